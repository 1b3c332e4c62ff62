"""Runs Python on other threads: for a stack that is deep enough, or to share work."""

from __future__ import annotations

import ctypes
import math
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from ctypes import c_int, c_size_t, c_uint64, c_void_p
from typing import Any, Generic, TypeVar

from jitort.ir.errors import Fail
from jitort.runtime.system.float_mode import DefaultFloatMode
from jitort.runtime.system.libraries import declare
from jitort.runtime.system.processor import default_threads
from jitort.runtime.system.threads import join_thread, start_thread

T = TypeVar("T")

_DEEP_ENOUGH = 1 << 20  # bytes
_SECONDS_ALONE = 0.01


def on_deep_stack(function: Callable[[], T]) -> T:
    """Call it here, or if this thread's stack is small, on another thread while this one waits."""
    if _stack_bytes() >= _DEEP_ENOUGH:
        return function()
    return _Thread(function).result()


def share_work(jobs: list[Callable[[], object]], most_threads: int) -> None:
    """For jobs that mostly run without Python's lock. Other threads join in once this one has been busy a while."""
    pending = jobs[::-1]

    def work(until: float = math.inf) -> None:
        try:
            while time.monotonic() < until and (job := _pop(pending)):
                job()
        except BaseException:
            pending.clear()
            raise

    def help() -> None:
        with DefaultFloatMode():
            work()

    work(until=time.monotonic() + _SECONDS_ALONE)
    with ExitStack() as joined:
        with suppress(Fail):  # The system allows no more threads.
            for _ in range(min(len(pending), most_threads, default_threads()) - 1):
                joined.callback(_Thread(help).result)
        work()


def _pop(items: list[T]) -> T | None:
    with suppress(IndexError):
        return items.pop()
    return None


class _Thread(Generic[T]):
    """One of the system's own, which starts even while Python shuts down, and whatever has patched `threading`."""

    def __init__(self, function: Callable[[], T]) -> None:
        self._results = results = list[T]()
        self._errors = errors = list[BaseException]()

        def call(_: Any) -> None:
            try:
                results.append(function())
            except BaseException as error:
                errors.append(error)

        self._callback = ctypes.CFUNCTYPE(None, c_void_p)(call)
        self._handle = start_thread(ctypes.cast(self._callback, c_void_p).value or 0, 0)

    def result(self) -> T:
        join_thread(self._handle)
        if self._errors:
            raise self._errors.pop()
        return self._results[0]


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
