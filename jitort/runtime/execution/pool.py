"""The memory and the threads of a pool. The workers are the system's, and Python never sees them."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Collection, Sequence
from typing import Protocol

from jitort.ir.compiled import abi
from jitort.ir.compiled.abi import APART, Board, Worker
from jitort.ir.errors import Fail
from jitort.runtime.execution.driver import Driver
from jitort.runtime.system import threads
from jitort.runtime.system.functions import allocate_zeros, free
from jitort.runtime.system.locks import Lock

SPINS = 20_000  # about a millisecond, which bridges the gaps between kernels and between back-to-back runs

_pools: weakref.WeakSet[Pool] = weakref.WeakSet()


class ThreadMaker(Protocol):
    """The system, or a caller that brings its own threads."""

    def start_thread(self, function: int, argument: int, processors: Collection[int], /) -> int: ...

    def join_thread(self, handle: int, /) -> None: ...


class Pool:
    """Its threads start when it is first used, and end when it is dropped. `affinities` are the workers' processors."""

    def __init__(
        self,
        count: int,
        spinning: bool = True,
        denormal_as_zero: bool = False,
        affinities: Sequence[Collection[int]] = (),
        system: ThreadMaker = threads,
    ) -> None:
        self.threads, self.is_started, self._affinities = count, False, affinities
        self._lock, self._system = Lock(), system
        job_bytes = (2 + count) * APART
        self._shared_bytes = (1 + count) * APART + count * job_bytes
        block = allocate_zeros(2 * APART + self._shared_bytes)  # Idle workers may outlive the interpreter.
        self.native = pool = abi.Pool(block + -block % APART)
        pool.threads, pool.spins, pool.flushes = count, SPINS * spinning, denormal_as_zero
        pool.board, pool.workers = Board(pool.address + APART), pool.address + 2 * APART
        pool.jobs, pool.job_bytes = pool.workers + count * APART, job_bytes
        self._workers: list[tuple[Worker, int]] = []  # each with its thread
        weakref.finalize(self, _close, block, pool.board, self._workers, system).atexit = False
        _pools.add(self)

    def start(self, driver: Driver) -> None:
        with self._lock:
            for number in range(len(self._workers) + 1, self.threads):
                worker = Worker(self.native.workers + number * APART)
                worker.pool, worker.number = self.native, number
                worker.semaphore = worker.semaphore or threads.create_semaphore()
                processors = self._affinities[number - 1] if self._affinities else ()
                self._workers.append((worker, 0))  # Ctrl-C may lose its thread, which must not be started twice.
                try:
                    self._workers[-1] = worker, self._system.start_thread(driver.serve, worker.address, processors)
                except Fail:
                    self._workers.pop()
                    raise
            self.is_started = True

    def _forget_threads(self) -> None:
        ctypes.memset(self.native.board.address, 0, self._shared_bytes)
        self._workers.clear()
        self.is_started = False


def _close(block: int, board: Board, workers: list[tuple[Worker, int]], system: ThreadMaker) -> None:
    board.is_closed = True  # A worker that misses this plain store sees it after the post.
    for worker, _ in workers:
        threads.post_semaphore(worker.semaphore)
    if not all(thread for _, thread in workers):
        return  # One cannot be joined, so the memory stays.
    for _, thread in workers:
        system.join_thread(thread)
    for worker, _ in workers:  # Only now can no worker wake another.
        threads.destroy_semaphore(worker.semaphore)
    free(block)


def _after_fork() -> None:
    for pool in list(_pools):
        pool._forget_threads()


threads.on_fork(in_child=_after_fork)
