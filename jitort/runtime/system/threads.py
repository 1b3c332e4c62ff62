"""The system's own threads and semaphores, which know nothing of Python, and hooks around a fork."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable, Collection
from ctypes import c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p

from jitort.ir.errors import Fail
from jitort.runtime.system.functions import allocate_zeros, free, function_address
from jitort.runtime.system.libraries import declare, last_error

_NAME = "jitort-worker"
_STACK_BYTES = 4 << 20

_post = ctypes.CFUNCTYPE(c_int, c_void_p)(function_address("post_semaphore"))


def create_semaphore() -> int:
    """It starts at zero."""
    if not (handle := _create_semaphore()):
        raise Fail(f"Cannot create a semaphore: {last_error().strerror}")
    return handle


def post_semaphore(handle: int) -> None:
    _post(handle)


def destroy_semaphore(handle: int) -> None:
    _destroy_semaphore(handle)


def start_thread(function: int, argument: int, processors: Collection[int] = ()) -> int:
    """Runs the native `function(argument)`, on those logical processors if any are given. It must be joined.

    If this raises, the function has not run.
    """
    count = os.cpu_count() or 1
    if any(not 0 <= processor < count for processor in processors):
        raise _cannot_start(processors, f"this machine's are 0 to {count - 1}")
    return _start_thread(function, argument, processors)


def join_thread(handle: int) -> None:
    _join_thread(handle)


def on_fork(
    before: Callable[[], object] | None = None,
    in_parent: Callable[[], object] | None = None,
    in_child: Callable[[], object] | None = None,
) -> None:
    hooks = {"before": before, "after_in_parent": in_parent, "after_in_child": in_child}
    if sys.platform != "win32" and any(hooks.values()):
        os.register_at_fork(**{when: hook for when, hook in hooks.items() if hook})


def _cannot_start(processors: Collection[int], cause: str | None) -> Fail:
    pinned = f" pinned to the logical processors {sorted(processors)}" if processors else ""
    return Fail(f"Cannot start a thread{pinned}: {cause}")


if sys.platform == "win32":
    _SUSPENDED, _STACK_IS_RESERVED, _FOR_EVER = 0x4, 0x10000, 0xFFFFFFFF
    _GROUP_SIZE = 64
    _close = _destroy_semaphore = declare("CloseHandle", c_int, c_void_p)

    def _create_semaphore() -> int:
        return declare("CreateEventW", c_void_p, c_void_p, c_int, c_int, c_void_p)(None, False, False, None)

    def _start_thread(function: int, argument: int, processors: Collection[int]) -> int:
        groups = {processor // _GROUP_SIZE for processor in processors}
        if len(groups) > 1:
            raise _cannot_start(processors, f"Windows keeps a thread within one group of {_GROUP_SIZE}")
        create = declare("CreateThread", c_void_p, c_void_p, c_size_t, c_void_p, c_void_p, c_uint32, c_void_p)
        if not (thread := create(None, _STACK_BYTES, function, argument, _SUSPENDED | _STACK_IS_RESERVED, None)):
            raise _cannot_start((), last_error().strerror)
        if processors:
            affinity = (c_uint64 * 2)(sum({1 << processor % _GROUP_SIZE for processor in processors}), *groups)
            if not declare("SetThreadGroupAffinity", c_int, c_void_p, c_void_p, c_void_p)(thread, affinity, None):
                cause = last_error().strerror
                declare("TerminateThread", c_int, c_void_p, c_uint32)(thread, 1)  # It has not run, so it holds no lock.
                _close(thread)
                raise _cannot_start(processors, cause)
        declare("SetThreadDescription", c_int, c_void_p, ctypes.c_wchar_p)(thread, _NAME)
        declare("ResumeThread", c_uint32, c_void_p)(thread)
        return thread

    def _join_thread(handle: int) -> None:
        declare("WaitForSingleObject", c_uint32, c_void_p, c_uint32)(handle, _FOR_EVER)
        _close(handle)

else:
    _OPAQUE_WORDS = 16  # room for any system's sem_t or pthread_attr_t
    _join = declare("pthread_join", c_int, c_void_p, c_void_p)

    def _start_thread(function: int, argument: int, processors: Collection[int]) -> int:
        attributes, thread = (c_uint64 * _OPAQUE_WORDS)(), c_void_p()
        declare("pthread_attr_init", c_int, c_void_p)(attributes)
        try:
            declare("pthread_attr_setstacksize", c_int, c_void_p, c_size_t)(attributes, _STACK_BYTES)
            create = declare("pthread_create", c_int, c_void_p, c_void_p, c_void_p, c_void_p)
            error = _pin(attributes, processors) if processors else 0
            if error := error or create(ctypes.byref(thread), attributes, function, argument):
                raise _cannot_start(processors, os.strerror(error))
        finally:
            declare("pthread_attr_destroy", c_int, c_void_p)(attributes)
        if sys.platform == "linux":  # On macOS a thread can name only itself.
            declare("pthread_setname_np", c_int, c_void_p, c_char_p)(thread, _NAME.encode())
        return thread.value or 0

    def _pin(attributes: object, processors: Collection[int]) -> int:
        if sys.platform != "linux":
            raise _cannot_start(processors, "this system cannot pin threads")
        size = 8 * (max(processors) // 64 + 1)
        mask = sum({1 << processor for processor in processors}).to_bytes(size, "little")
        return declare("pthread_attr_setaffinity_np", c_int, c_void_p, c_size_t, c_char_p)(attributes, size, mask)

    def _join_thread(handle: int) -> None:
        _join(handle, None)

    if sys.platform == "darwin":
        _destroy_semaphore = declare("dispatch_release", None, c_void_p)

        def _create_semaphore() -> int:
            return declare("dispatch_semaphore_create", c_void_p, ctypes.c_long)(0)

    else:

        def _create_semaphore() -> int:
            handle = allocate_zeros(8 * _OPAQUE_WORDS)
            declare("sem_init", c_int, c_void_p, c_int, c_uint32)(handle, False, 0)
            return handle

        def _destroy_semaphore(handle: int) -> None:
            declare("sem_destroy", c_int, c_void_p)(handle)
            free(handle)
