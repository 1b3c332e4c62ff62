"""How the runtime and the generated code meet. All words are 64-bit, and all addresses multiples of 64.

    status = drive(plan, arrays, workspace, pool, fuel, fresh)
    serve(pool, worker)
    status = kernel(arguments, first_task, end_task, scratch)

`drive` runs a stage's script. `arrays` is a Python tuple of the stage's inputs and then its results, as C-contiguous
numpy arrays. With `fresh` it starts from the top; without, it goes on from where it paused. It pauses once it has done
`fuel` units of work, which lets Python see signals and flags. With no fuel it pauses after each kernel.

`serve` is the life of a worker thread, numbered from 1. It returns once the pool is closed.

Both compute in IEEE 754's default mode, but for what the pool says of denormals, and give the thread its own mode back.
"""

from enum import IntEnum

DRIVE, SERVE = "jitort_drive", "jitort_serve"
DONE, PAUSED = 0, -1  # A positive status is a kernel's failure, counted from 1.
FUEL = 1 << 32  # some tens of milliseconds
ONE_INSTRUCTION = -1  # as fuel
ALIGNMENT = 64


class PlanWord(IntEnum):
    """A plan's header. The frame follows it, with zeros for the arrays, and the blocks as offsets in the workspace."""

    SCRIPT = 0  # address
    ARRAYS = 1  # how many
    BLOCKS = 2  # how many
    FRAME_WORDS = 3
    SCRATCH = 4  # offset in the workspace of the first thread's scratch memory
    SCRATCH_STRIDE = 5  # bytes from one thread's to the next
    FRAME = 6


class WorkspaceWord(IntEnum):
    """A workspace's header. It is followed by the frame, and by room for as many words as the script has."""

    LINE = 0  # of the script: where to go on, or the call that failed
    TASK = 1
    FRAME = 2


class PoolWord(IntEnum):
    """A pool starts as zeros, but for the words before CLOSED and the workers' locks."""

    THREADS = 0  # with the caller's own
    SPINS = 1  # how often an idle worker looks for work before it sleeps
    ACQUIRE = 2  # address of PyThread_acquire_lock
    RELEASE = 3  # address of PyThread_release_lock
    YIELD = 4  # address of sched_yield
    FLUSHES = 5  # whether denormal numbers are taken for zero
    CLOSED = 6  # To close the pool, set this, and then release every worker's lock.
    BUSY = 8  # A caller that finds the pool busy does the work alone.
    TICKETS = 16
    UNFINISHED = 24
    JOB = 32
    WORKERS = 48  # WORKER_WORDS for each thread number; the first is a PyThread lock, held from the start


WORKER_WORDS = 8
