"""A mode in which touching memory just outside a buffer kills the process.

Each run is made twice on copies of its inputs: once with each buffer starting right after an unreadable page, and once
with each ending right before one. What has not been written yet holds NaN.
"""

import ctypes
import mmap
import sys
from contextlib import contextmanager
from unittest import mock

import numpy as np

from jitort.codegen.driver import memory_plan, script
from jitort.ir.compiled.script import Op
from jitort.ir.dtypes import UINT8
from jitort.runtime.execution.executor import Executor
from jitort.runtime.execution.store import MemoryStore
from jitort.runtime.memory.addresses import address_of
from jitort.runtime.memory.allocators import Arena, Arenas
from jitort.runtime.system.libraries import C_LIBRARY

_PAGE = mmap.PAGESIZE


def _forbid(page):
    start, size = ctypes.c_void_p(page), ctypes.c_size_t(_PAGE)
    if sys.platform == "win32":
        assert ctypes.windll.kernel32.VirtualProtect(start, size, 1, ctypes.byref(ctypes.c_uint32()))  # PAGE_NOACCESS
    else:
        assert C_LIBRARY.mprotect(start, size, 0) == 0


def fenced_bytes(size, at_end):
    length = -(-size // _PAGE) * _PAGE
    memory = np.frombuffer(mmap.mmap(-1, length + 2 * _PAGE), np.uint8)
    memory[_PAGE:-_PAGE] = 0xFF
    for start in 0, _PAGE + length:
        _forbid(address_of(memory) + start)
    return memory[_PAGE + (length - size) * at_end :][:size]


def fenced(array, at_end):
    copy = fenced_bytes(array.nbytes, at_end).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class _FencedArenas(Arenas):
    def __init__(self, at_end):
        super().__init__(keep=False)
        self.at_end, self.is_controlled = at_end, True

    def bytes(self, size):
        return fenced_bytes(size, self.at_end)

    def allocate(self, size):
        return Arena(self.bytes(size))


@contextmanager
def guard_pages():
    """It holds for the stages that are compiled meanwhile. Weights only end at a page."""
    run, weight = Executor.run, MemoryStore.weight

    def run_fenced(executor, invocation, arguments, is_checked=True):
        if invocation.dispatcher.entry.aliases or isinstance(executor.arenas, _FencedArenas):
            return run(executor, invocation, arguments, is_checked)  # Copies would not share their memory.
        draws = executor._entropy[1]
        for at_end in False, True:
            executor._entropy[1] = draws
            copies = tuple(fenced(x, at_end) if _is_numeric(x) else x for x in arguments)
            outputs = run(executor.under(None, arenas=_FencedArenas(at_end)), invocation, copies, is_checked)
        return outputs

    with (
        mock.patch.object(Executor, "run", run_fenced),
        mock.patch.object(MemoryStore, "weight", lambda store, key: fenced(weight(store, key), True)),
        mock.patch.object(script._Writer, "bind_blocks", _allocate_each),
    ):
        yield


def _is_numeric(value):
    return type(value) is np.ndarray and value.dtype.kind not in "OUST"


def _allocate_each(writer, plan):
    """Temporaries are allocated as results are, so the workspace holds only scratch memory."""
    a = writer.a
    for buffer in plan.lives:
        size = a.largest([a.size(memory_plan.byte_size(buffer))])
        a.emit(Op.ALLOCATE, position := a.new_values(), UINT8.code, -1, size)
        writer.places[buffer] = a.compute(Op.ADDRESS, position)
    return a.constant(0)
