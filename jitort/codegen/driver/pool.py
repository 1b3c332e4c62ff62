"""The thread pool. This is native code: see `llvm.translator`.

A caller cuts its tasks into chunks, and the chunks into a range for each thread. A thread works through its own range,
so it meets the same data in kernel after kernel, and then steals from the others. Concurrent callers post a job each.

A range's *tickets* count the chunks that nobody has taken. Whoever takes one may read the job, which cannot end before
that chunk does. So a caller never waits for a worker that is asleep, or has lost its core. Each worker that hears of a
job wakes two more, so 64 threads are awake after six steps.

Arm reorders plain loads and stores, so each is ordered by a pair of atomic operations on one word:

    a job's fields and inputs      the caller publishes tickets        a helper takes one
    a chunk's results and status   its helper counts it as finished    the caller finds none unfinished
    a job's reuse                  its caller frees it                 the next caller claims it

Additions to a word carry on what came before them, so the first pair holds for every ticket, and the second for every
helper. `wanted` and `most_jobs` are hints: an old value loses help, and never a chunk. The atomic operations are
sequentially consistent, but for `publish`, which a later load could overtake: an addition or a swap always comes
between. tests/codegen/pool_model.py runs this code in every order, and checks all that.
"""

from __future__ import annotations

from jitort.codegen.driver.primitives import (
    atomic_add,
    atomic_load,
    atomic_swap,
    call_kernel,
    float_mode,
    post_semaphore,
    publish,
    relax,
    swap_float_mode,
    wait_semaphore,
    yield_thread,
)
from jitort.codegen.llvm.translator import address_of
from jitort.ir.compiled.abi import APART, Job, Pool, Worker
from jitort.ir.compiled.structs import Words

CHUNKS_FOR_A_THREAD = 8
_LEAST_SHARED_WORK = 1 << 19  # Handing out less, a few microseconds' worth, takes longer than doing it.
_WORK_FOR_A_THREAD = 1 << 17  # that is worth waking it for
_SPINS_BEFORE_YIELD = 256


def run_tasks(
    pool: Pool, kernel: int, arguments: Words, first: int, end: int, work: int, scratch: int, scratch_stride: int
) -> int:
    """Run some tasks of a kernel, with the workers' help if that pays. It gives the kernel's status."""
    threads = min(min(pool.threads, end - first), work // _WORK_FOR_A_THREAD)
    job = claim_job(pool) if threads > 1 and work >= _LEAST_SHARED_WORK else Job(0)
    if not job:
        return call_kernel(kernel, arguments, first, end, scratch)
    job.kernel, job.arguments, job.first, job.end, job.status = kernel, arguments, first, end, 0
    job.scratch, job.scratch_stride, job.ranges = scratch, scratch_stride, threads
    job.chunk = (end - first - 1) // (threads * CHUNKS_FOR_A_THREAD) + 1
    job.chunks = (end - first - 1) // job.chunk + 1
    publish(unfinished_of(job), job.chunks)
    for n in range(threads):
        publish(tickets_of(job, n), start_of_range(job, n + 1) - start_of_range(job, n))
    publish(address_of(pool.board.wanted), threads)
    atomic_add(address_of(pool.board.announcements), 1)
    wake_children(pool, 0)
    help_with(pool, job, 0)
    spins = 0
    while atomic_load(unfinished_of(job)):
        spins = spin(spins)
    status = job.status
    publish(address_of(job.is_taken), 0)
    return status


def serve(worker: Worker) -> None:
    """The life of a worker thread. It returns once the pool is closed."""
    pool, board, heard, spins = worker.pool, worker.pool.board, 0, 0
    swap_float_mode(float_mode(pool.flushes))
    while not atomic_load(address_of(board.is_closed)):
        announcements = atomic_load(address_of(board.announcements))
        if announcements != heard:
            heard, spins = announcements, 0
            wake_children(pool, worker.number)
            for n in range(atomic_load(address_of(board.most_jobs))):
                help_with(pool, Job(pool.jobs + n * pool.job_bytes), worker.number)
        elif spins < pool.spins:
            spins = spin(spins)
        else:
            sleep(worker, heard)


def claim_job(pool: Pool) -> Job:
    """None is free only if there are more callers than threads, and then no worker would find a core."""
    for n in range(pool.threads):
        job = Job(pool.jobs + n * pool.job_bytes)
        if not atomic_swap(address_of(job.is_taken), 1):
            while atomic_load(address_of(pool.board.most_jobs)) <= n:
                atomic_swap(address_of(pool.board.most_jobs), n + 1)
            return job
    return Job(0)


def unfinished_of(job: Job) -> int:
    return job.address + APART


def tickets_of(job: Job, number: int) -> int:
    return job.address + (2 + number) * APART


def start_of_range(job: Job, number: int) -> int:
    return number * job.chunks // job.ranges


def help_with(pool: Pool, job: Job, thread: int) -> None:
    for step in range(pool.threads):
        if not atomic_load(unfinished_of(job)):
            break
        number, done = (thread + step) % pool.threads, 0
        while atomic_load(tickets_of(job, number)) > 0:
            ticket = atomic_add(tickets_of(job, number), -1)
            if ticket > 0:
                run_chunk(job, start_of_range(job, number + 1) - ticket, thread)
                done += 1
        if done:
            atomic_add(unfinished_of(job), -done)


def run_chunk(job: Job, chunk: int, thread: int) -> None:
    first, scratch = job.first + chunk * job.chunk, job.scratch + thread * job.scratch_stride
    status = call_kernel(job.kernel, job.arguments, first, min(first + job.chunk, job.end), scratch)
    if status:
        atomic_swap(address_of(job.status), status)


def spin(spins: int) -> int:
    """One turn of waiting. Now and then it gives the core to any thread that has work and no core."""
    relax()
    if spins % _SPINS_BEFORE_YIELD == _SPINS_BEFORE_YIELD - 1:
        yield_thread()
    return spins + 1


def wake_children(pool: Pool, parent: int) -> None:
    for number in range(2 * parent + 1, min(2 * parent + 3, atomic_load(address_of(pool.board.wanted)))):
        worker = Worker(pool.workers + number * APART)
        if atomic_load(address_of(worker.is_asleep)) and atomic_swap(address_of(worker.is_asleep), 0):
            post_semaphore(worker.semaphore)


def sleep(worker: Worker, heard: int) -> None:
    """It says so before its last look at the board, and a caller looks after posting: one of them sees the other."""
    atomic_swap(address_of(worker.is_asleep), 1)
    has_news = atomic_load(address_of(worker.pool.board.announcements)) != heard
    if not has_news or not atomic_swap(address_of(worker.is_asleep), 0):  # If it has been woken, it takes that post.
        wait_semaphore(worker.semaphore, -1)
