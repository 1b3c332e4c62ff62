"""Worker threads. They are Python's, but spend their whole lives inside the driver's `serve`, without the GIL."""

from __future__ import annotations

import ctypes
import threading
import weakref
from typing import Any

import numpy as np

from jitort.ir.compiled.abi import WORKER_WORDS, PoolWord
from jitort.runtime.execution.library import Driver
from jitort.runtime.memory.addresses import address_of, aligned_bytes
from jitort.runtime.system.functions import function_address
from jitort.runtime.system.locks import COMPILING
from jitort.runtime.system.threads import on_fork

SPINS = 20_000  # about a millisecond, which bridges the gaps between kernels and between back-to-back runs

_allocate_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire_lock = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)
_release_lock = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThread_release_lock", ctypes.pythonapi))
_free_lock = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThread_free_lock", ctypes.pythonapi))

_started: weakref.WeakSet[Pool] = weakref.WeakSet()


class Pool:
    """Its threads start when it is first used, and end when it is dropped or the process exits."""

    def __init__(self, threads: int, spinning: bool = True, denormal_as_zero: bool = False) -> None:
        self.threads, self.spinning, self.denormal_as_zero = threads, spinning, denormal_as_zero
        self.address = 0  # until it is started

    def start(self, driver: Driver) -> int:
        with COMPILING:
            if not self.address:
                self._workers = _Workers(self.threads, SPINS if self.spinning else 0, self.denormal_as_zero)
                self._close = weakref.finalize(self, self._workers.stop)
                self._workers.start(driver)
                _started.add(self)
                self.address = self._workers.address
            return self.address

    def _forget_threads(self) -> None:
        self._close.detach()
        self.address = 0


class _Workers:
    """The memory that the workers share. Each of them keeps it alive, and none keeps the Pool alive."""

    def __init__(self, threads: int, spins: int, flushes: bool) -> None:
        self._locks = {worker: _allocate_lock() for worker in range(1, threads)}
        words = self._words = aligned_bytes(8 * (PoolWord.WORKERS + threads * WORKER_WORDS)).view(np.int64)
        words[:] = 0
        words[PoolWord.THREADS], words[PoolWord.SPINS] = threads, spins
        words[PoolWord.ACQUIRE], words[PoolWord.RELEASE] = _address(_acquire_lock), _address(_release_lock)
        words[PoolWord.YIELD], words[PoolWord.FLUSHES] = function_address("yield_thread"), flushes
        for worker, lock in self._locks.items():
            _acquire_lock(lock, 0)
            words[PoolWord.WORKERS + worker * WORKER_WORDS] = lock
            weakref.finalize(self, _free_lock, lock).atexit = False
        self.address = address_of(words)

    def start(self, driver: Driver) -> None:
        for worker in self._locks:
            threading.Thread(target=self._serve, args=(driver, worker), name=f"jitort-{worker}", daemon=True).start()

    def stop(self) -> None:
        self._words[PoolWord.CLOSED] = 1
        for lock in self._locks.values():
            _release_lock(lock)

    def _serve(self, driver: Driver, worker: int) -> None:
        driver.serve(self.address, worker)


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _after_fork() -> None:
    for pool in list(_started):
        pool._forget_threads()
    _started.clear()


on_fork(in_child=_after_fork)
