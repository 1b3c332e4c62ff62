"""Has LLVM turn its IR into an ELF object or into assembly. No other part of the compiler speaks to llvmlite.

It imports nothing of jitort, so that it starts quickly as a process of its own: see `backend.Batch`.
"""

from __future__ import annotations

import marshal
import os
import sys
from functools import cache, lru_cache
from queue import Empty, Queue, SimpleQueue
from threading import Thread, get_ident
from types import SimpleNamespace
from typing import Any, BinaryIO

OBJECT, OPTIMISED_OBJECT, ASSEMBLY = "object", "optimised object", "assembly"
IDLE_SECONDS = 3

# It pages LLVM's code in while the parent still lowers.
_FIRST_JOB = """define void @f(ptr %p, i1 %c) {
br label %a
a: %v = load <8 x float>, ptr %p
%w = fadd <8 x float> %v, %v
store <8 x float> %w, ptr %p
br i1 %c, label %a, label %b
b: ret void }"""

# A named CPU would bring all of its features, and a machine is tested only for the target's.
_BASELINE_CPUS = {"x86_64": "x86-64", "aarch64": "generic"}


def compile_text(text: str, product: str, architecture: str, features: tuple[str, ...], system: str) -> bytes:
    """`system` is part of a triple, such as `windows`, or empty for this machine's."""
    import llvmlite.binding as llvm

    machine = _machine(architecture, features, system or llvm.get_process_triple(), get_ident())
    module = llvm.parse_assembly(text, llvm.create_context())  # A shared context would keep every constant for ever.
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    if product == OPTIMISED_OBJECT:
        builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1))
        builder.getModulePassManager().run(module, builder)
    return machine.emit_assembly(module).encode() if product == ASSEMBLY else machine.emit_object(module)


def send(pipe: BinaryIO, message: Any) -> None:
    content = marshal.dumps(message)
    pipe.write(len(content).to_bytes(8) + content)
    pipe.flush()


def receive(pipe: BinaryIO) -> Any:
    size = int.from_bytes(pipe.read(8))
    content = pipe.read(size)
    if not size or len(content) < size:
        raise EOFError
    return marshal.loads(content)


@cache
def _initialize() -> None:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


@lru_cache(16)
def _machine(architecture: str, features: tuple[str, ...], system: str, thread: int) -> Any:
    import llvmlite.binding as llvm

    _initialize()
    triple, reserved = _convention(architecture, system)
    listed = ",".join(f"+{feature}" for feature in [*features, *reserved])
    return llvm.Target.from_triple(triple).create_target_machine(
        _BASELINE_CPUS[architecture], listed, 2, "pic", "small"
    )


def _convention(architecture: str, system: str) -> tuple[str, list[str]]:
    """A triple for ELF objects that the system can call, and the features that spare the system's registers."""
    if "linux" in system:
        return f"{architecture}-unknown-linux-gnu", []
    if architecture == "aarch64":
        return "aarch64-unknown-none-elf", ["reserve-x18"]
    return ("x86_64-pc-windows-msvc-elf" if "windows" in system else "x86_64-unknown-none-elf"), []


def _serve() -> None:
    """Compile jobs as they come. None asks for all their results. The process ends with its input, or when idle."""
    messages: SimpleQueue[Any] = SimpleQueue()
    pipe = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # On Windows a library may not load while standard input is read.
    Thread(target=_listen, args=(pipe, messages), daemon=True).start()
    import llvmlite.binding as llvm

    # llvmlite lets one thread at a time into LLVM. Ours share no context and no machine, so they need not wait.
    _initialize()
    llvm.ffi.lib._lock._lock = SimpleNamespace(acquire=lambda: None, release=lambda: None)
    compile_text(_FIRST_JOB, OBJECT, "x86_64" if "x86" in llvm.get_process_triple() else "aarch64", (), "")
    jobs: Queue[Any] = Queue()
    results: list[bytes | str] = []
    threads, reduces_strength = 0, True
    while True:
        try:
            message = messages.get(timeout=None if results else IDLE_SECONDS)
        except Empty:
            _end()
        if message is None:
            jobs.join()
            send(sys.stdout.buffer, results)
            results = []
            continue
        most_threads, reduce_strength, arguments = message
        if reduce_strength != reduces_strength:  # That pass takes half of LLVM's time, and its switch is global.
            jobs.join()
            llvm.set_option("jitort", f"-disable-lsr={int(not reduce_strength)}")
            reduces_strength = reduce_strength
        if threads <= jobs.unfinished_tasks and threads < most_threads:
            Thread(target=_work, args=(jobs,), daemon=True).start()
            threads += 1
        results.append(b"")
        jobs.put((results, len(results) - 1, arguments))


def _work(jobs: Queue[Any]) -> None:
    try:
        while True:
            results, position, arguments = jobs.get()
            try:
                results[position] = compile_text(*arguments)
            except RuntimeError as error:
                results[position] = str(error)
            jobs.task_done()
    finally:
        _end()


def _listen(pipe: BinaryIO, jobs: SimpleQueue[Any]) -> None:
    """The parent never waits to hand over a job."""
    try:
        while True:
            jobs.put(receive(pipe))
    finally:
        _end()


def _end() -> None:
    """Even `os._exit` runs libraries' cleanup on Windows, which may wait for ever for the lock of a stopped thread."""
    os.kill(os.getpid(), 9)


if __name__ == "__main__":
    _serve()
