"""The memory and the threads of a session's pool, as `runtime.execution.pool` has them for Python."""

from __future__ import annotations

from jitort.aot.export.native import libc
from jitort.aot.export.native.messages import NO_MEMORY, say, the_model
from jitort.aot.export.native.structs import Workers
from jitort.codegen.driver.pool import serve
from jitort.codegen.driver.primitives import atomic_swap, free, from_int32, post_semaphore
from jitort.codegen.llvm.translator import address_of
from jitort.ir.compiled.abi import APART, Board, Pool, Worker
from jitort.ir.compiled.structs import WORD, Words

_STACK_BYTES = 4 << 20
_OPAQUE_BYTES = 128  # room for a sem_t and a pthread_t, for a sigset_t, or for a pthread_attr_t
_SET_MASK = 2


def make_pool(workers: Workers, threads: int, message: int) -> int:
    """Whether it worked. Either way, `close_pool` undoes it."""
    job_bytes = (2 + threads) * APART
    workers.memory = libc.calloc(1, (3 + threads) * APART + threads * job_bytes)
    workers.threads = libc.calloc(threads + 3, _OPAQUE_BYTES)
    if not workers.memory or not workers.threads:
        say(message, NO_MEMORY)
        return False
    pool = workers.pool = Pool(workers.memory + APART - 1 & -APART)
    pool.threads, pool.spins, pool.flushes = threads, the_model().spins, the_model().flushes
    pool.board, pool.workers = Board(pool.address + APART), pool.address + 2 * APART
    pool.jobs, pool.job_bytes = pool.workers + threads * APART, job_bytes
    return start_workers(workers, message)


def keep_pool(workers: Workers, message: int) -> int:
    """Whether it has its threads. The child of a fork starts its own."""
    pool = workers.pool
    if pool.threads == 1 or workers.process == from_int32(libc.getpid()):
        return True
    libc.memset(pool.board.address, 0, pool.jobs + pool.threads * pool.job_bytes - pool.board.address)
    return start_workers(workers, message)


def close_pool(workers: Workers) -> None:
    if workers.started and workers.process == from_int32(libc.getpid()):
        atomic_swap(address_of(workers.pool.board.is_closed), True)
        for n in range(workers.started):
            post_semaphore(semaphore_of(workers, n))
        for n in range(workers.started):
            libc.pthread_join(handle_of(workers, n)[0], 0)
        for n in range(workers.started):  # Only now can no worker wake another.
            libc.sem_destroy(semaphore_of(workers, n))
    free(workers.memory)
    free(workers.threads)


def start_workers(workers: Workers, message: int) -> int:
    """They take no signals, which are for the program's own threads."""
    attributes = semaphore_of(workers, workers.pool.threads)
    signals, own_signals, error = attributes + _OPAQUE_BYTES, attributes + 2 * _OPAQUE_BYTES, 0
    libc.pthread_attr_init(attributes)
    libc.pthread_attr_setstacksize(attributes, _STACK_BYTES)
    libc.sigfillset(signals)
    libc.pthread_sigmask(_SET_MASK, signals, own_signals)
    workers.started, workers.process = 0, from_int32(libc.getpid())
    while not error and workers.started < workers.pool.threads - 1:
        error = start_worker(workers, workers.started, attributes)
        workers.started += not error
    libc.pthread_sigmask(_SET_MASK, own_signals, 0)
    libc.pthread_attr_destroy(attributes)
    if error:
        say(message, b"Cannot start a thread: %s", libc.strerror(error))
    return not error


def start_worker(workers: Workers, n: int, attributes: int) -> int:
    worker = Worker(workers.pool.workers + (n + 1) * APART)
    worker.pool, worker.number, worker.semaphore = workers.pool, n + 1, semaphore_of(workers, n)
    libc.sem_init(worker.semaphore, False, 0)
    error = from_int32(libc.pthread_create(handle_of(workers, n).address, attributes, serve, worker.address))
    if not error:
        libc.pthread_setname_np(handle_of(workers, n)[0], b"jitort-worker")
    return error


def semaphore_of(workers: Workers, n: int) -> int:
    return workers.threads + n * _OPAQUE_BYTES


def handle_of(workers: Workers, n: int) -> Words:
    return Words(semaphore_of(workers, n + 1) - WORD)
