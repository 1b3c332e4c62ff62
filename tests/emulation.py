"""Runs a model's aarch64 code under qemu-user.

The session is an ordinary one, but each of its native calls becomes a small executable: the driver, the kernels, and
all the memory that they are given. It starts the workers, drives the stage, and prints the results.
"""

import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
from support import session

from jitort.ir.compiled import abi
from jitort.ir.compiled.abi import PoolWord, WorkspaceWord
from jitort.ir.target import TARGETS
from jitort.runtime.execution.executor import Executor
from jitort.runtime.memory.addresses import address_of

PROCESSORS = {"armv8": "cortex-a53", "neoverse-n1": "neoverse-n1"}  # The first traps on anything after ARMv8.0.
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

worker:
    mov x1, x0
    ldr x0, =pool
    b {abi.SERVE}
acquire: b sem_wait
release: b sem_post
relinquish: b sched_yield

.global _start
_start:
    {{start_workers}}
    invoke {abi.DRIVE}, plan, arrays, workspace, pool, {abi.ONE_INSTRUCTION}, 1
1:  cmp x0, {abi.PAUSED}
    b.ne 2f
    invoke {abi.DRIVE}, plan, arrays, workspace, pool, {abi.ONE_INSTRUCTION}, 0
    b 1b
2:  ldr x1, =status
    str x0, [x1]
    invoke write, 1, status, 8
    invoke write, 1, workspace+{8 * WorkspaceWord.LINE}, 8
    {{print_results}}
    invoke _exit, 0
.data
"""


def run_emulated(proto, feeds, cpu, threads=1):
    """All of the model's outputs, from the code that is generated for `cpu`."""
    with (
        patch("jitort.api.choose_target", lambda _: TARGETS[cpu]),
        patch("jitort.runtime.session.base.load_driver", lambda code: SimpleNamespace(code=code, drive=None)),
        patch("jitort.runtime.execution.plan.Library", _Unlinked),
        patch.object(Executor, "_drive", lambda *call: _drive(*call, PROCESSORS[cpu])),
    ):
        return session(proto, threads=threads).run(None, feeds)


class _Unlinked:
    """In place of a `Library`. A function's address only stands for its name."""

    def __init__(self, objects, functions):
        self.objects, self.names = objects, {id(name): name for name in functions}

    def address(self, function):
        return next(address for address, name in self.names.items() if name == function)


class _Executable:
    def __init__(self, folder):
        self.folder, self.data = folder, []

    def file(self, name, content):
        (self.folder / name).write_bytes(content)
        return name

    def define(self, label, directive):
        self.data.append(f".balign {abi.ALIGNMENT}\n{label}: {directive}\n")
        return label

    def array(self, label, array):
        return self.define(label, f'.incbin "{self.file(label, array.tobytes())}"')

    def words(self, label, words):
        return self.define(label, f".quad {', '.join(map(str, words))}")

    def run(self, code, objects, processor):
        """What it prints."""
        files = [self.file(f"{n}.o", content) for n, content in enumerate(objects)]
        self._command(ASSEMBLER, self.file("main.s", "".join([code, *self.data]).encode()), "-o", "main.o")
        self._command(LINKER, "main.o", *files, *LIBRARIES, *_DYNAMIC, "-o", "stage")
        return self._command(QEMU, "-cpu", processor, "-L", ROOT, "stage")

    def _command(self, *words):
        finished = subprocess.run(words, cwd=self.folder, capture_output=True, timeout=120)
        assert finished.returncode == 0, f"{words[0]} ended with {finished.returncode}: {finished.stderr.decode()}"
        return finished.stdout


def _drive(executor, plan, arrays, processor):
    linked, threads = plan.linked, executor.pool.threads
    results = dict(list(enumerate(arrays))[len(linked.inputs) :])
    code = _CODE.format(
        start_workers="\n".join(f"invoke pthread_create, thread, 0, worker, {n}" for n in range(1, threads)),
        print_results="\n".join(f"invoke write, 1, data{n}, {array.nbytes}" for n, array in results.items()),
    )
    with tempfile.TemporaryDirectory() as folder:
        executable = _Executable(Path(folder))
        _define_plan(executable, plan)
        _define_arrays(executable, arrays)
        _define_pool(executable, threads)
        printed = executable.run(code, [executor.driver.code, *linked._library.objects], processor)
    status, line = np.frombuffer(printed, np.int64, 2).tolist()
    if status != abi.DONE:
        raise linked.failure(line, status)
    offset = 16
    for array in results.values():
        array[...] = np.frombuffer(printed, array.dtype, array.size, offset).reshape(array.shape)
        offset += array.nbytes


def _define_plan(executable, plan):
    linked = plan.linked
    pointed_at = [linked.script, *linked._weights]
    labels = {address_of(array): executable.array(f"constant{n}", array) for n, array in enumerate(pointed_at)}
    labels |= linked._library.names
    executable.words("plan", [labels.get(word, word) for word in plan._words.tolist()])
    executable.define("workspace", f".space {plan.workspace}, 0xFF")  # Whatever is read before it is written is NaN.
    executable.words("status", [0])


def _define_arrays(executable, arrays):
    """Of a tuple and of numpy's arrays, only the words that the driver reads."""
    for n, array in enumerate(arrays):
        executable.words(f"array{n}", [*[0] * (object.__basicsize__ // 8), executable.array(f"data{n}", array)])
    executable.words("arrays", [*[0] * (tuple.__basicsize__ // 8), *[f"array{n}" for n in range(len(arrays))]])


def _define_pool(executable, threads):
    words = [0] * (PoolWord.WORKERS + threads * abi.WORKER_WORDS)
    words[PoolWord.THREADS], words[PoolWord.SPINS] = threads, _SPINS
    words[PoolWord.ACQUIRE], words[PoolWord.RELEASE], words[PoolWord.YIELD] = "acquire", "release", "relinquish"
    for n in range(1, threads):  # To glibc, zeros are a semaphore that is held.
        words[PoolWord.WORKERS + n * abi.WORKER_WORDS] = executable.define(f"lock{n}", ".space 32")
    executable.words("pool", words)
    executable.words("thread", [0])
