"""The four functions of the header. They do for the driver what `runtime.execution.hosting` does in Python."""

from __future__ import annotations

from jitort.aot.export.native import libc
from jitort.aot.export.native.messages import (
    FAIL,
    INVALID_ARGUMENT,
    MESSAGE_BYTES,
    NO_MEMORY,
    say,
    say_failure,
    the_model,
)
from jitort.aot.export.native.processor import choose_program, default_threads
from jitort.aot.export.native.structs import Session, Text, Workers
from jitort.aot.export.native.tensors import are_valid, give_outputs, own_outputs, say_inputs, take_inputs
from jitort.aot.export.native.weights import load_weights, the_library, unload_weights
from jitort.aot.export.native.workers import close_pool, keep_pool, make_pool
from jitort.codegen.driver.interpreter import abandon, begin, drive, free_frames
from jitort.codegen.driver.primitives import atomic_swap, free, from_int32, load_byte, malloc, publish, store_byte
from jitort.codegen.driver.values import set_value
from jitort.codegen.llvm.translator import address_named, address_of
from jitort.ir.compiled.abi import ALIGNMENT, MOST_BYTES, Run, Status, Value, Values
from jitort.ir.compiled.structs import WORD, Words

MOST_THREADS = 1024

_PAGE, _LEAST_IN_HUGE_PAGES, _HUGE_PAGES = 1 << 16, 4 << 20, 14
_MOST_SPARE = 1 << 28  # bytes of a workspace


def open_session(threads: int) -> Session:
    session, count = new_session(), from_int32(threads)
    if not session:
        the_library().has_starved = True
        keep_open_error(0)
        return Session(0)
    if count < 0 or count > MOST_THREADS:
        say(session.message, b"The number of threads must be from 0 to %ld, and is %ld", MOST_THREADS, count)
    elif make_pool(session.workers, count or default_threads(), session.message) and join_library(session):
        session.run.pool = session.workers.pool
        keep_open_error(0)
        return session
    keep_open_error(session.message)
    free_session(session)
    return Session(0)


def run_session(session: Session, inputs: int, outputs: int) -> int:
    if not session:
        return INVALID_ARGUMENT
    if atomic_swap(address_of(session.is_running), True):
        session.was_shared = True
        return INVALID_ARGUMENT
    store_byte(session.message, 0)
    code = compute(session, inputs, outputs)
    abandon(session.run)
    if not code:  # Only now do the last outputs go, since they may have been this run's inputs.
        session.outputs, session.held = session.held, session.outputs
        give_outputs(session.held, outputs)
    drop_outputs(session, session.outputs)
    publish(address_of(session.is_running), False)
    return code


def session_error(session: Session) -> Text:
    if not session:
        return open_error()
    if session.was_shared and not load_byte(session.message):
        return b"Two threads have run one session at once. Open a session for each thread"
    return session.message


def close_session(session: Session) -> None:
    if not session:
        return
    free_session(session)
    library = the_library()
    libc.pthread_mutex_lock(address_named("lock"))
    library.sessions -= 1
    if not library.sessions:
        unload_weights()
    libc.pthread_mutex_unlock(address_named("lock"))


# Opening


def new_session() -> Session:
    """Its parts lie in one block."""
    count = the_model().output_count
    session = Session(libc.calloc(1, Session.SIZE + Run.SIZE + Workers.SIZE + (2 + 2 * count) * WORD + MESSAGE_BYTES))
    if session:
        session.run = Run(session.address + Session.SIZE)
        session.workers = Workers(session.run.address + Run.SIZE)
        session.run.entropy = Words(session.workers.address + Workers.SIZE)
        session.outputs = Values(session.run.entropy[2:].address)
        session.held, session.message = session.outputs[count:], session.outputs[2 * count :].address
    return session


def free_session(session: Session) -> None:
    close_pool(session.workers)
    drop_outputs(session, session.held)
    free_frames(session.run)
    free(session.workspace)
    free(session.address)


def join_library(session: Session) -> int:
    """Whether it worked. The first session loads the weights."""
    library = the_library()
    libc.pthread_mutex_lock(address_named("lock"))
    library.program = library.program or choose_program(session.message)
    is_ready = library.program.address and (library.sessions or load_weights(session.workers.pool, session.message))
    library.sessions += is_ready != 0
    libc.pthread_mutex_unlock(address_named("lock"))
    draw_seed(session.run.entropy)
    return is_ready


def draw_seed(entropy: Words) -> None:
    """The clock and the process's number serve where there is no /dev."""
    libc.clock_gettime(0, entropy.address)
    entropy[0], entropy[1] = entropy[0] << 32 ^ entropy[1] ^ libc.getpid() << 44, 0
    descriptor = from_int32(libc.open(b"/dev/urandom", libc.READ_ONLY))
    if descriptor >= 0:
        libc.read(descriptor, entropy.address, WORD)
        libc.close(descriptor)


def keep_open_error(message: int) -> None:
    """For this thread. With 0 it has none."""
    library = the_library()
    libc.pthread_mutex_lock(address_named("lock"))
    if message and not library.has_key:
        library.has_key = not from_int32(libc.pthread_key_create(address_of(library.key), free))
    if library.has_key:
        free(libc.pthread_getspecific(library.key))
        libc.pthread_setspecific(library.key, libc.strdup(message) if message else 0)
    libc.pthread_mutex_unlock(address_named("lock"))


def open_error() -> Text:
    library = the_library()
    libc.pthread_mutex_lock(address_named("lock"))
    message = libc.pthread_getspecific(library.key) if library.has_key else 0
    libc.pthread_mutex_unlock(address_named("lock"))
    return message or (NO_MEMORY if library.has_starved else b"")


# Running


def compute(session: Session, inputs: int, outputs: int) -> int:
    run, message, model = session.run, session.message, the_model()
    if (model.input_count and not inputs) or not outputs:
        say(message, b"The array of %s is NULL", b"inputs" if outputs else b"outputs")
        return INVALID_ARGUMENT
    if not are_valid(inputs, message):
        return INVALID_ARGUMENT
    if not keep_pool(session.workers, message):
        return FAIL
    frame = begin(run, the_library().program.dispatch, model.input_count, session.outputs)
    if not frame or not take_inputs(frame.values, inputs):
        say(message, NO_MEMORY)
        return FAIL
    status = drive(run)
    while status == Status.PAUSED or (status == Status.NEEDS_WORKSPACE and grow_workspace(session, run.detail)):
        status = drive(run)
    match status:
        case Status.DONE:
            return 0 if own_outputs(run, session.outputs, message) else FAIL
        case Status.NEEDS_WORKSPACE:
            say(message, b"Cannot allocate %ld bytes of memory for intermediate values", run.detail)
            return FAIL
        case Status.NO_STAGE:
            is_first = run.frame.dispatch == the_library().program.dispatch
            say(message, b"No exported program serves the shape or the values of ")
            say(message, b"the inputs " if is_first else b"what the model has computed from the inputs ")
            say_inputs(message, inputs)
            say(message, b". They may not fit the model. If they do, export it with them as --inputs or --dim")
            return INVALID_ARGUMENT
    return say_failure(message, run, status)


def grow_workspace(session: Session, size: int) -> int:
    """Whether it worked. Room to spare saves a slowly growing shape an allocation for every run."""
    run = session.run
    free(session.workspace)
    session.workspace, run.workspace_bytes = 0, 0
    if size <= MOST_BYTES and not allocate_workspace(session, size + min(size, _MOST_SPARE)):
        allocate_workspace(session, size)
    if run.workspace_bytes >= _LEAST_IN_HUGE_PAGES:
        libc.madvise(run.workspace + _PAGE - 1 & -_PAGE, run.workspace_bytes - _PAGE & -_PAGE, _HUGE_PAGES)
    return session.workspace != 0


def allocate_workspace(session: Session, size: int) -> int:
    session.workspace = malloc(size + ALIGNMENT)
    if session.workspace:
        session.run.workspace, session.run.workspace_bytes = session.workspace + ALIGNMENT - 1 & -ALIGNMENT, size
    return session.workspace


def drop_outputs(session: Session, values: Values) -> None:
    for n in range(the_model().output_count):
        set_value(session.run, values, n, Value(0))
