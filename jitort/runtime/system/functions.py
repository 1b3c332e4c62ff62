"""The functions that generated code imports, and the heap on which it allocates."""

from __future__ import annotations

import ctypes
import sys
from ctypes import c_size_t, c_void_p
from functools import cache

from jitort.ir.errors import Fail
from jitort.runtime.system.libraries import C_LIBRARY, SYSTEM_LIBRARY, declare

# `wait_semaphore(handle, -1)` may return early on a signal. Windows counts one post at most until the next wait.
if sys.platform == "win32":
    _SYSTEM_NAMES = {
        "wait_semaphore": "WaitForSingleObject",
        "post_semaphore": "SetEvent",
        "yield_thread": "SwitchToThread",
        "__chkstk": "__chkstk",
    }
elif sys.platform == "darwin":
    _SYSTEM_NAMES = {
        "wait_semaphore": "dispatch_semaphore_wait",
        "post_semaphore": "dispatch_semaphore_signal",
        "yield_thread": "sched_yield",
    }
else:
    _SYSTEM_NAMES = {"wait_semaphore": "sem_wait", "post_semaphore": "sem_post", "yield_thread": "sched_yield"}

_calloc = declare("calloc", c_void_p, c_size_t, c_size_t, library=C_LIBRARY)
_free = declare("free", None, c_void_p, library=C_LIBRARY)


@cache
def function_address(name: str) -> int:
    """Of a function of the C library, or of `wait_semaphore`, `post_semaphore` or `yield_thread`."""
    try:
        function = SYSTEM_LIBRARY[_SYSTEM_NAMES[name]] if name in _SYSTEM_NAMES else C_LIBRARY[name]
    except AttributeError:
        raise Fail(f"The generated code calls {name}, which this system's C library lacks") from None
    return c_void_p.from_address(ctypes.addressof(function)).value or 0


def allocate_zeros(size: int) -> int:
    """On the heap of the `malloc`, `realloc` and `free` that generated code calls."""
    if not (address := 0 <= size <= sys.maxsize and _calloc(size or 1, 1)):
        raise MemoryError(f"Cannot allocate {size:,} bytes")
    return address


def free(address: int) -> None:
    _free(address)
