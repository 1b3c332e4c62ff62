"""A mode in which touching memory just outside a buffer kills the process.

Each native call runs twice on copies of its buffers: once with each starting right after an unreadable page, and once
with each ending right before one. What has not been written yet holds NaN.
"""

import ctypes
import mmap
from contextlib import contextmanager
from unittest import mock

import numpy as np

from jitort.codegen.driver import memory_plan
from jitort.ir.compiled.abi import PlanWord
from jitort.runtime.execution.executor import Executor
from jitort.runtime.execution.plan import Plan
from jitort.runtime.memory.addresses import address_of

_PAGE = mmap.PAGESIZE
_protect = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
    ("mprotect", ctypes.CDLL(None))
)


def fenced_bytes(size, at_end):
    length = -(-size // _PAGE) * _PAGE
    memory = np.frombuffer(mmap.mmap(-1, length + 2 * _PAGE), np.uint8)
    memory[_PAGE:-_PAGE] = 0xFF
    for start in 0, _PAGE + length:
        assert _protect(address_of(memory) + start, _PAGE, 0) == 0
    return memory[_PAGE + (length - size) * at_end :][:size]


def fenced(array, at_end):
    copy = fenced_bytes(array.nbytes, at_end).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@contextmanager
def guard_pages():
    """It holds for the stages that are compiled and bound meanwhile, and for runs on one Python thread."""
    bind, drive, bound = Plan.__init__, Executor._drive, {}

    def bind_and_note(plan, linked, sizes, threads):
        bind(plan, linked, sizes, threads)
        bound[plan] = sizes, threads

    def drive_fenced(executor, plan, arrays):
        if plan.linked.aliases or not all(array.flags.c_contiguous for array in arrays):
            drive(executor, plan, arrays)  # Copies would not share their memory, or keep their strides.
            return
        for at_end in False, True:
            _drive_on_copies(drive, executor, plan, arrays, *bound[plan], at_end)

    with (
        mock.patch.object(Plan, "__init__", bind_and_note),
        mock.patch.object(Executor, "_drive", drive_fenced),
        mock.patch.object(
            memory_plan, "plan_blocks", lambda lives, _: [memory_plan.Block([buffer]) for buffer in lives]
        ),
    ):
        yield


def _drive_on_copies(drive, executor, plan, arrays, sizes, threads, at_end):
    inputs, results = arrays[: len(plan.linked.inputs)], arrays[len(plan.linked.inputs) :]
    outputs = [fenced_bytes(x.nbytes, at_end).view(x.dtype).reshape(x.shape) for x in results]
    blocks = [fenced_bytes(size, at_end) for size in sizes.blocks]
    weights = [fenced(weight, at_end) for weight in plan.linked._weights]
    scratch = fenced_bytes(threads * int(plan._words[PlanWord.SCRATCH_STRIDE]), at_end)
    workspace = executor.arenas.take(plan.workspace)
    addresses = [address_of(block) - workspace.address for block in blocks] + list(map(address_of, weights))
    start = PlanWord.FRAME + len(arrays)
    plan._words[start : start + len(addresses)] = addresses
    plan._words[PlanWord.SCRATCH] = address_of(scratch) - workspace.address
    with mock.patch.object(executor.arenas, "take", lambda _: workspace):
        drive(executor, plan, (*[fenced(x, at_end) for x in inputs], *outputs))
    for result, output in zip(results, outputs):
        result[...] = output
