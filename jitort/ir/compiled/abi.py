"""How the driver, the kernels and the host meet. The host is whatever runs the driver, such as a Python session.

    status = drive(run)
    status = kernel(arguments, first_task, end_task, scratch)

`drive` carries a run through the scripts of its stages: see `script`. It calls kernels and a few functions of the
system, and never the host. Where it needs the host it returns a `Status`, and the next call goes on from there.
"""

from __future__ import annotations

from enum import IntEnum

from jitort.ir.compiled.structs import Array, Struct, Words

ALIGNMENT = 64  # of weights, workspaces and results
FUEL = 1 << 32  # work between two pauses: some tens of milliseconds
MOST_BYTES = 1 << 47  # more than a process can address
OPAQUE = 0  # the type of a value that only the host can look into
SHARED = -1  # see `Value.claim`
APART = 128  # bytes between words that different threads write
# The low bits of a kernel's status count its errors from 1. The others hold a number for the error's text.
ERROR_BITS = 16
MOST_SHOWN = 10**14  # A number is clamped to this.


class Status(IntEnum):
    """Why the driver has returned. `Run.instruction` is where."""

    RUNNING = 0
    DONE = 1
    PAUSED = 2  # Its fuel is spent, and the host may look at signals and flags.
    STEPPED = 3  # It has chosen a stage or finished a kernel, and `Run.is_stepping`.
    NO_STAGE = 4  # None accepts the frame's arguments.
    NEEDS_WORKSPACE = 5  # of `Run.detail` bytes
    NEEDS_MEMORY = 6  # `Run.detail` bytes, in `Run.granted`
    NEEDS_HOST = 7  # to carry out a host step
    NEEDS_GROWTH = 8  # of the array that an input lies in
    FAILED = 9  # `Run.detail` is a kernel's status.
    OUT_OF_MEMORY = 10


class Value(Struct):
    """The first four fields describe a tensor. A negative type marks one that is the front of a larger array."""

    data: int
    type: int  # ONNX's number
    rank: int
    shape: Words
    references: int
    memory: int  # the block that the driver has allocated for the data, if it has
    capacity: int  # of that block, in bytes
    base: Value  # or else the value in whose memory it lies
    owner: int  # the host's object for it, which the host releases: see `Run.released`
    claim: int  # Only the output before this number may be this very memory. With 0 any may, and with SHARED none.
    next: Value


class Values(Array[Value]):
    ITEM = Value


class Dispatch(Struct):
    """The host replaces the list whole, and keeps the old one until the runs that may have seen it are over."""

    scripts: Words  # of the stages for one entry, in the order in which to try them, and then 0


class Frame(Struct):
    """The state of one graph: the model's own, or the body of a loop."""

    caller: Frame
    callee: Frame  # It is kept from one call to the next.
    dispatch: Dispatch
    untried: Words  # the rest of its scripts
    script: Words
    line: Words  # the next instruction; with 0, the search for a stage begins
    values: Values
    value_count: int
    argument_count: int  # The arguments are the first values.
    words: Words
    spare: Words  # where an instruction gathers its arguments
    capacity: int  # in words, of the block that holds these three
    outputs: Values
    has_overflowed: int  # whether a sum of the stage has saturated
    draw: int  # the number of its random stream, counted from 1; 0 until it needs one


class Pool(Struct):
    """The host fills in this, and each worker's first three fields. All else starts as zeros."""

    threads: int  # with the caller's own
    spins: int  # how often an idle worker looks for work before it sleeps
    flushes: int  # whether denormal numbers are taken for zero
    workers: int  # the address of a Worker for each thread, APART; the first stands for the callers
    jobs: int  # the address of a Job for each thread, each `job_bytes` long
    job_bytes: int
    board: Board


class Board(Struct):
    """What idle workers watch."""

    announcements: int  # It counts the jobs that have been posted.
    wanted: int  # how many threads the latest can use
    most_jobs: int  # that have ever run at once
    is_closed: int


class Worker(Struct):
    pool: Pool
    number: int
    semaphore: int
    is_asleep: int


class Job(Struct):
    """Some tasks of a kernel, in chunks. After it come a count of unfinished chunks, and the ranges' tickets, APART."""

    is_taken: int
    kernel: int
    arguments: Words
    first: int
    end: int
    chunk: int  # tasks in each
    chunks: int
    ranges: int
    scratch: int
    scratch_stride: int
    status: int


class Run(Struct):
    """One run at a time, on one thread."""

    pool: Pool
    functions: int  # the address of a table of the user's scalar operators
    entropy: Words  # the session's seed, and the count of its random streams
    workspace: int
    workspace_bytes: int
    wanted: Words  # a bit for each output; 0 for all
    destinations: Values  # for each output, memory that it may be written to; 0 for none
    host_allocates: int
    granted: Value
    is_stepping: int
    fuel: int
    root: Frame
    frame: Frame
    instruction: Words
    task: int  # the first that is left of a kernel that has paused
    detail: int
    released: Value  # a list of values that are no longer in use, and have an owner
    allocated: int  # bytes, since the run began
    announced: int  # the most that `values.announce` has told of


class Request(Struct):
    """What a Python host asks of a run, whatever the values are."""

    dispatch: Dispatch
    wanted: Words
    output_count: int  # of the graph
    asked: Words  # the outputs' numbers, in the caller's order
    asked_count: int
    unshared: int  # the function that copies an output, if it may not be given as it is


class Python(Struct):
    """What the binding must know of Python and numpy. All but the first are objects."""

    header_bytes: int  # of every object
    array_type: int
    dtypes: Words  # by ONNX's number; 0 for one that has not been met
    none: int


class PythonRun(Struct):
    run: Run
    python: Python
    status: int
    outputs: Values
    output_count: int
    is_running: int
    own_mode: int  # the thread's float mode before the run. Host steps too compute in the default one.
