"""The one lock under which anything is compiled or linked."""

import sys
import threading
from contextlib import ExitStack

from jitort.runtime.system.float_mode import DefaultFloatMode
from jitort.runtime.system.threads import on_fork


class _CompileLock:
    """It is reentrant. Its holder computes in the default float mode, as what it makes may serve other processes."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._held: list[ExitStack] = []

    def __enter__(self) -> None:
        with ExitStack() as held:
            held.enter_context(self._lock)
            held.enter_context(DefaultFloatMode())
            self._held.append(held.pop_all())

    def __exit__(self, *_: object) -> None:
        self._held.pop().close()


COMPILING = _CompileLock()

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


on_fork(before=_before_fork, in_parent=_after_fork, in_child=_after_fork)
