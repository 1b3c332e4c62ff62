"""Locks that survive a fork."""

import logging  # noqa: F401 (Its hooks around a fork must be older than ours, so that its lock is taken last.)
import sys
import threading
from contextlib import ExitStack
from weakref import WeakSet

from jitort.runtime.system.float_mode import DefaultFloatMode
from jitort.runtime.system.threads import on_fork

_locks: "WeakSet[Lock]" = WeakSet()


class Lock:
    """It is reentrant, and free in a forked child, so it suits work that may be left half done.

    Its holder computes in the default float mode, as what it makes may serve other processes.
    """

    def __init__(self) -> None:
        self._reset()
        _locks.add(self)

    def __enter__(self) -> None:
        with ExitStack() as held:
            held.enter_context(self._lock)
            held.enter_context(DefaultFloatMode())
            self._held.append(held.pop_all())

    def __exit__(self, *_: object) -> None:
        self._held.pop().close()

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._held: list[ExitStack] = []


COMPILING = Lock()  # The compiler's tables are shared. A fork waits for it, since it may be amid an import.

_held_for_fork: list[ExitStack] = []


def _before_fork() -> None:
    """A child that is forked while another thread holds one of these locks would wait for it for ever."""
    held = ExitStack()
    held.enter_context(COMPILING)
    if llvm := getattr(sys.modules.get("llvmlite.binding.ffi"), "lib", None):
        held.enter_context(llvm._lock)
    _held_for_fork.append(held)


def _after_fork() -> None:
    _held_for_fork.pop().close()


def _in_child() -> None:
    _after_fork()
    for lock in list(_locks):
        lock._reset()


on_fork(before=_before_fork, in_parent=_after_fork, in_child=_in_child)
