"""Keeps deep recursion off a small stack. `threading.stack_size` allows 32 KB, and musl's threads have 128 KB."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from ctypes import c_int, c_size_t, c_uint64, c_void_p
from typing import Any, TypeVar

from jitort.runtime.system.libraries import declare
from jitort.runtime.system.threads import join_thread, start_thread

T = TypeVar("T")

_DEEP_ENOUGH = 1 << 20  # bytes


def on_deep_stack(function: Callable[[], T]) -> T:
    """Call it here, or if this thread's stack is small, on another thread while this one waits."""
    if _stack_bytes() >= _DEEP_ENOUGH:
        return function()
    results: list[T] = []
    errors: list[BaseException] = []

    def call(_: Any) -> None:
        try:
            results.append(function())
        except BaseException as error:
            errors.append(error)

    callback = ctypes.CFUNCTYPE(None, c_void_p)(call)
    join_thread(start_thread(ctypes.cast(callback, c_void_p).value or 0, 0))
    if errors:
        raise errors.pop()
    return results[0]


def _stack_bytes() -> int:
    if sys.platform == "win32":
        low, high = c_size_t(), c_size_t()
        declare("GetCurrentThreadStackLimits", None, c_void_p, c_void_p)(ctypes.byref(low), ctypes.byref(high))
        return high.value - low.value
    thread = declare("pthread_self", c_void_p)()
    if sys.platform == "darwin":
        return declare("pthread_get_stacksize_np", c_size_t, c_void_p)(thread)
    attributes, size = (c_uint64 * 16)(), c_size_t(_DEEP_ENOUGH)
    if not declare("pthread_getattr_np", c_int, c_void_p, c_void_p)(thread, attributes):
        declare("pthread_attr_getstacksize", c_int, c_void_p, c_void_p)(attributes, ctypes.byref(size))
        declare("pthread_attr_destroy", c_int, c_void_p)(attributes)
    return size.value
