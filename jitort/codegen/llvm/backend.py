"""Turns LLVM IR into an ELF object file. No other part of the compiler speaks to llvmlite."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache

import llvmlite.binding as llvm

from jitort.ir.target import Target

# A named CPU would bring all of its features, and a machine is tested only for the target's.
_BASELINE_CPUS = {"x86_64": "x86-64", "aarch64": "generic"}


def module_text(functions: Iterable[str], declarations: Iterable[str], target: Target) -> str:
    bits = 8 * target.vector_bytes
    widths = f'"prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
    attributes = f'attributes #0 = {{ nounwind null_pointer_is_valid {widths} "tune-cpu"="{target.cpu}" }}'
    return "\n\n".join([*functions, "\n".join(declarations), attributes]) + "\n"


def object_code(text: str, target: Target, reduce_strength: bool = True) -> bytes:
    with _strength_reduction(reduce_strength):
        return _machine(target).emit_object(_parse(text, target))


def optimised_code(text: str, target: Target) -> bytes:
    """For IR whose locals are still on the stack, and whose small functions are still to be inlined."""
    module = _parse(text, target)
    builder = llvm.create_pass_builder(_machine(target), llvm.create_pipeline_tuning_options(speed_level=1))
    builder.getModulePassManager().run(module, builder)
    return _machine(target).emit_object(module)


def assembly(text: str, target: Target, reduce_strength: bool = True) -> str:
    with _strength_reduction(reduce_strength):
        return _machine(target).emit_assembly(_parse(text, target))


@contextmanager
def _strength_reduction(reduce_strength: bool) -> Iterator[None]:
    """Loop strength reduction takes half of LLVM's time. Its switch is global, so LLVM's other users must wait."""
    with llvm.ffi.lib._lock:
        llvm.set_option("jitort", f"-disable-lsr={int(not reduce_strength)}")
        try:
            yield
        finally:
            llvm.set_option("jitort", "-disable-lsr=0")


def _parse(text: str, target: Target) -> llvm.ModuleRef:
    module = llvm.parse_assembly(text, llvm.create_context())  # A shared context would keep every constant for ever.
    module.triple, module.data_layout = _machine(target).triple, str(_machine(target).target_data)
    module.verify()
    return module


@cache
def _machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    triple, reserved = _convention(target.architecture, llvm.get_process_triple())
    features = ",".join(f"+{feature}" for feature in [*sorted(target.features), *reserved])
    cpu = _BASELINE_CPUS[target.architecture]
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, 2, "pic", "small")


def _convention(architecture: str, host: str) -> tuple[str, list[str]]:
    """A triple for ELF objects that the host's system can call, and the features that spare the system's registers."""
    if "linux" in host:
        return f"{architecture}-unknown-linux-gnu", []
    if architecture == "aarch64":
        return "aarch64-unknown-none-elf", ["reserve-x18"]
    return ("x86_64-pc-windows-msvc-elf" if "windows" in host else "x86_64-unknown-none-elf"), []
