"""The thread pool, written as loop IR.

A job is cut into chunks, and `TICKETS` counts those that nobody has taken. Whoever takes one may read the job, which
cannot end before that chunk does. So the caller never waits for a worker that is asleep, or has lost its core.
"""

from __future__ import annotations

from enum import IntEnum

from jitort.codegen.driver.words import Words, call
from jitort.ir.compiled import abi
from jitort.ir.compiled.abi import PoolWord
from jitort.ir.dtypes import INT64
from jitort.ir.expr import Expr, Scalar, as_expr, as_index, minimum, node
from jitort.ir.loops import Builder, Register

_LEAST_SHARED_WORK = 1 << 19  # Handing out less, a few microseconds' worth, takes longer than doing it.
CHUNKS_FOR_A_THREAD = 8
_SPINS_BEFORE_YIELD = 256


class _Job(IntEnum):
    FUNCTION, ARGUMENTS, FIRST, END, CHUNK, CHUNKS, SCRATCH, SCRATCH_STRIDE, STATUS = range(
        PoolWord.JOB, PoolWord.JOB + 9
    )


def run_tasks(
    b: Builder, pool: Words, kernel: Expr, arguments: Expr, first: Expr, end: Expr, work: Expr, *scratch: Expr
) -> Expr:
    """Run some tasks of a kernel, with the pool's help if that pays. Gives the status."""
    threads, status, shared = b.let(pool[PoolWord.THREADS]), b.register(0), b.register(False)
    with b.branch((threads > 1) & (work >= _LEAST_SHARED_WORK) & (end - first > 1)):
        b.assign(shared, pool.atomic("xchg", PoolWord.BUSY, 1).eq(0))
    with b.branch(shared.value):
        chunk = b.let((end - first - 1) / (threads * CHUNKS_FOR_A_THREAD) + 1)
        chunks = b.let((end - first - 1) / chunk + 1)
        job: list[Scalar] = [kernel, arguments, first, end, chunk, chunks, *scratch, 0]
        for word, value in zip(_Job, job, strict=True):
            b.store(pool[word], value)
        b.store(pool[PoolWord.UNFINISHED], chunks)
        b.let(pool.atomic("xchg", PoolWord.TICKETS, chunks))
        for n in b.loop(as_index(b.let(minimum(threads, chunks) - 1))):
            lock, asleep = _worker_words(as_expr(n + 1))
            with b.branch(pool.atomic("load", asleep).ne(0)), b.branch(pool.atomic("xchg", asleep, 0).ne(0)):
                b.let(call(pool[PoolWord.RELEASE], pool[lock]))
        _take_chunks(b, pool, as_expr(0))
        spins = b.register(0)
        with b.repeat_while(pool.atomic("load", PoolWord.UNFINISHED) > 0):
            _spin(b, pool, spins)
        b.assign(status, pool[_Job.STATUS])
        b.let(pool.atomic("xchg", PoolWord.BUSY, 0))
    with b.otherwise():
        b.assign(status, call(kernel, arguments, first, end, scratch[0]))
    return status.value


def _take_chunks(b: Builder, pool: Words, thread: Expr) -> None:
    ticket = b.register(pool.atomic("add", PoolWord.TICKETS, -1))
    with b.repeat_while(ticket.value > 0):
        first = b.let(pool[_Job.FIRST] + (pool[_Job.CHUNKS] - ticket.value) * pool[_Job.CHUNK])
        end, scratch = minimum(first + pool[_Job.CHUNK], pool[_Job.END]), thread * pool[_Job.SCRATCH_STRIDE]
        status = b.let(call(pool[_Job.FUNCTION], pool[_Job.ARGUMENTS], first, end, pool[_Job.SCRATCH] + scratch))
        with b.branch(status.ne(0)):
            b.let(pool.atomic("xchg", _Job.STATUS, status))
        b.let(pool.atomic("add", PoolWord.UNFINISHED, -1))
        b.assign(ticket, pool.atomic("add", PoolWord.TICKETS, -1))


def _spin(b: Builder, pool: Words, spins: Register) -> None:
    """One turn of waiting. Now and then it gives the core to any thread that has work and no core."""
    b.let(node("relax", INT64))
    b.assign(spins, spins.value + 1)
    with b.branch((spins.value & _SPINS_BEFORE_YIELD - 1).eq(0)):
        b.let(call(pool[PoolWord.YIELD]))


def _worker_words(thread: Expr) -> tuple[Expr, Expr]:
    """Where the thread's lock is, and whether it is asleep on it."""
    lock = thread * abi.WORKER_WORDS + int(PoolWord.WORKERS)
    return lock, lock + 1


def serve(b: Builder, pool_at: Expr, thread: Expr) -> Scalar:
    pool, spins, (lock, asleep) = Words(pool_at), b.register(0), _worker_words(thread)
    with b.repeat_while(pool.atomic("load", PoolWord.CLOSED).eq(0)):
        with b.branch(pool.atomic("load", PoolWord.TICKETS) > 0):
            _take_chunks(b, pool, thread)
            b.assign(spins, 0)
        _spin(b, pool, spins)
        with b.branch(spins.value > pool[PoolWord.SPINS]):
            b.let(pool.atomic("xchg", asleep, 1))
            waits = b.register(True)
            with b.branch(pool.atomic("load", PoolWord.TICKETS) > 0):  # Work came meanwhile.
                b.assign(waits, pool.atomic("xchg", asleep, 0).eq(0))  # If somebody woke us, take the lock back.
            with b.branch(waits.value):
                b.let(call(pool[PoolWord.ACQUIRE], pool[lock], 1))
            b.assign(spins, 0)
    return 0
