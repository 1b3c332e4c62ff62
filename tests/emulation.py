"""Runs a model's aarch64 code under qemu-user.

The model, which must have one stage, becomes a small executable: the driver's image, the stage's, and all the memory
that they are given. It starts the workers, drives the run, and prints the outputs.
"""

import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from jitort.compiler import Compiler, build_driver
from jitort.ir import dtypes
from jitort.ir.compiled import abi
from jitort.ir.compiled.abi import APART, Status
from jitort.ir.compiled.stage import WEIGHT, Sample
from jitort.ir.program import Settings
from jitort.runtime.execution.driver import load_driver
from jitort.runtime.execution.failures import kernel_error
from jitort.runtime.execution.probing import probe
from jitort.runtime.execution.store import MemoryStore
from jitort.runtime.session.request import first_entry
from jitort.runtime.system.libraries import ARCHITECTURE

# The first traps on anything after ARMv8.0.
PROCESSORS = {"armv8": "cortex-a53", "neoverse-n1": "neoverse-n1", "neoverse-v1": "max"}
QEMU, ASSEMBLER, LINKER = "qemu-aarch64", "aarch64-linux-gnu-as", "aarch64-linux-gnu-ld"
ROOT = Path("/usr/aarch64-linux-gnu")
LIBRARIES = [ROOT / "lib/libm.so.6", ROOT / "lib/libc.so.6"]

needs_qemu = pytest.mark.skipif(
    not (all(map(shutil.which, (QEMU, ASSEMBLER, LINKER))) and all(map(Path.exists, LIBRARIES))),
    reason="It needs Debian's qemu-user, binutils-aarch64-linux-gnu and libc6-arm64-cross",
)

_DYNAMIC = "-rpath-link", ROOT / "lib", "-dynamic-linker", "/lib/ld-linux-aarch64.so.1"
_SPINS = 100  # So few that workers also fall asleep, and are woken.
_CODE = f"""
.macro invoke function, arguments:vararg
    .set position, 0
    .irp argument, \\arguments
        .irp n, 0, 1, 2, 3, 4, 5
            .if position == \\n
                ldr x\\n, =\\argument
            .endif
        .endr
        .set position, position + 1
    .endr
    bl \\function
.endm

.global _start
_start:
    {{start_workers}}
    invoke {{begin}}, run, dispatch, {{count}}, outputs
    ldr x0, [x0, {abi.Frame.values.offset}]
    ldr x1, =arguments
    ldr x2, ={{count}} * 8
    bl memcpy
1:  invoke {{drive}}, run
    cmp x0, {Status.PAUSED.value}
    b.eq 1b
    ldr x1, =status
    str x0, [x1]
    invoke write, 1, status, 8
    invoke write, 1, run+{abi.Run.detail.offset}, 8
    {{print_results}}
    invoke _exit, 0
"""
_SYSTEM = {"wait_semaphore": "sem_wait", "post_semaphore": "sem_post", "yield_thread": "sched_yield"}
_driver = cache(build_driver)


def run_emulated(proto, feeds, cpu, threads=1, precision="float32"):
    """All of the model's outputs, from the code that is generated for `cpu`."""
    compiler, store = Compiler(proto.SerializeToString(), Settings(cpu, precision=precision)), MemoryStore()
    entry = first_entry(compiler.signature, feeds)
    samples = {name: Sample.of(feeds[name]) for name in entry.arguments}
    stage = compiler.stage(entry, samples, store)
    assert not stage.entries and not stage.host_steps
    sizes = probe(load_driver(_driver(ARCHITECTURE)), [stage], list(samples.values()), threads)
    results = {each.name: np.empty(sizes.shape(each.shape), dtypes.BY_NAME[each.dtype].numpy) for each in stage.results}
    outputs, driver = [results[name] for name in entry.wanted], _driver("aarch64")
    with tempfile.TemporaryDirectory() as folder:
        e = _Executable(Path(folder))
        e.image("driver", driver, {name: 0 for _, name in driver.imports if name.startswith("Py")} | _SYSTEM)
        weights = {WEIGHT.format(n): e.array(f"weight{n}", store.weight(key)) for n, key in enumerate(stage.weights)}
        e.image("stage", stage.image, weights)
        e.struct("dispatch", abi.Dispatch, scripts=e.words("scripts", [f"stage+{stage.start}", 0]))
        e.words("arguments", [e.value(f"input{n}", feeds[name]) for n, name in enumerate(entry.arguments)])
        e.words("outputs", [0] * len(outputs))
        e.words("status", [0])
        e.struct(
            "run",
            abi.Run,
            pool=_define_pool(e, threads),
            workspace=e.define("workspace", f".space {sizes[stage.workspace]}, 0xFF"),  # What is unwritten is NaN.
            workspace_bytes=sizes[stage.workspace],
            destinations=e.words("destinations", [e.value(f"output{n}", y) for n, y in enumerate(outputs)]),
        )
        serve, begin, drive = (f"driver+{driver.exports[name]}" for name in ("serve", "begin", "drive"))
        code = _CODE.format(
            start_workers="\n".join(f"invoke pthread_create, thread, 0, {serve}, worker{n}" for n in range(1, threads)),
            print_results="\n".join(f"invoke write, 1, output{n}_data, {y.nbytes}" for n, y in enumerate(outputs)),
            count=len(samples),
            begin=begin,
            drive=drive,
        )
        printed = e.run(code, PROCESSORS[cpu])
    status, detail = np.frombuffer(printed, np.int64, 2).tolist()
    if status != Status.DONE:
        (call,) = [call for call in stage.calls.values() if call.errors]
        raise kernel_error(call, detail)
    offset = 16
    for y in outputs:
        y[...] = np.frombuffer(printed, y.dtype, y.size, offset).reshape(y.shape)
        offset += y.nbytes
    return outputs


def _define_pool(e, threads):
    for n in range(threads):  # To glibc, zeros are a semaphore at zero.
        e.define(f"semaphore{n}", ".space 32")
    for n in range(threads):
        e.struct(f"worker{n}", abi.Worker, pool="pool", number=n, semaphore=f"semaphore{n}")
    job_bytes = (2 + threads) * APART
    e.words("thread", [0])
    jobs, board = e.define("jobs", f".space {threads * job_bytes}"), e.struct("board", abi.Board)
    fields = {"workers": "worker0", "jobs": jobs, "job_bytes": job_bytes, "board": board}
    return e.struct("pool", abi.Pool, threads=threads, spins=_SPINS, **fields)


class _Executable:
    def __init__(self, folder):
        self.folder, self.data = folder, []

    def file(self, name, content):
        (self.folder / name).write_bytes(content)
        return name

    def define(self, label, directive, alignment=APART):
        self.data.append(f".balign {alignment}\n{label}: {directive}\n")
        return label

    def array(self, label, array):
        return self.define(label, f'.incbin "{self.file(label, array.tobytes())}"')

    def words(self, label, words):
        return self.define(label, f".quad {', '.join(map(str, words or [0]))}")

    def struct(self, label, kind, **fields):
        return self.words(label, [fields.get(name, 0) for name in kind.__annotations__])

    def value(self, label, array):
        data, shape = self.array(f"{label}_data", array), self.words(f"{label}_shape", array.shape)
        type = dtypes.from_numpy(array.dtype).code
        return self.struct(label, abi.Value, data=data, type=type, rank=array.ndim, shape=shape, references=2)

    def image(self, label, image, addresses):
        words = np.frombuffer(image.content.ljust(-(-len(image.content) // 8) * 8, b"\0"), np.int64).tolist()
        for offset in image.rebased:
            words[offset // 8] = f"{label}+{words[offset // 8]}"
        for offset, name in image.imports:
            words[offset // 8] = addresses.get(name, name)
        self.define(label, f".quad {', '.join(map(str, words))}", 4096)

    def run(self, code, processor):
        """What it prints."""
        source = "".join([code, '.section .image, "awx"\n', *self.data])
        self._command(ASSEMBLER, self.file("main.s", source.encode()), "-o", "main.o")
        self._command(LINKER, "main.o", *LIBRARIES, *_DYNAMIC, "-o", "model")
        return self._command(QEMU, "-cpu", processor, "-L", ROOT, "model")

    def _command(self, *words):
        finished = subprocess.run(words, cwd=self.folder, capture_output=True, timeout=120)
        assert finished.returncode == 0, f"{words[0]} ended with {finished.returncode}: {finished.stderr.decode()}"
        return finished.stdout
