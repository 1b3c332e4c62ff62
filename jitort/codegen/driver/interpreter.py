"""The interpreter of scripts: see `ir.compiled.script`. This is native code: see `llvm.translator`."""

from __future__ import annotations

from jitort.codegen.driver.pool import CHUNKS_FOR_A_THREAD, run_tasks
from jitort.codegen.driver.primitives import atomic_add, float_mode, free, load_byte, malloc, realloc, swap_float_mode
from jitort.codegen.driver.values import (
    LARGEST,
    allocate_data,
    ask_host,
    byte_size,
    count_between,
    element_of,
    is_alike,
    new_value,
    place_in,
    provide_data,
    put_row,
    release,
    retain,
    set_value,
    take_row,
)
from jitort.codegen.llvm.translator import address_of
from jitort.ir.compiled.abi import FUEL, Dispatch, Frame, Run, Status, Value, Values
from jitort.ir.compiled.script import HEADER, Op, Relation
from jitort.ir.compiled.structs import WORD, Words

_WORK_OF_A_CALL, _WORK_OF_A_TRIP = 2048, 256
_OUT_OF_RANGE = 2.0**62  # The difference between a sum that has wrapped around and its estimate is at least 2**64.


def begin(run: Run, dispatch: Dispatch, argument_count: int, outputs: Values) -> Frame:
    """Start a graph, within the current one if there is one. The caller then gives the frame its arguments."""
    if not run.frame:
        run.allocated = 0
    place = address_of(run.frame.callee) if run.frame else address_of(run.root)
    frame = Frame(Words(place)[0] or new_frame())
    Words(place)[0] = frame.address
    if not frame or not reserve(frame, argument_count):
        return Frame(0)
    frame.caller, frame.dispatch, frame.line, frame.outputs, frame.draw = run.frame, dispatch, Words(0), outputs, 0
    frame.argument_count, frame.value_count, run.frame = argument_count, argument_count, frame
    for n in range(argument_count):
        frame.values[n] = Value(0)
    return frame


def drive(run: Run) -> int:
    """It computes in the pool's float mode, and gives the thread its own back."""
    own_mode = swap_float_mode(float_mode(run.pool.flushes))
    status: int = Status.RUNNING
    run.fuel = FUEL
    while status == Status.RUNNING:
        frame = run.frame
        if not frame.line:
            frame.untried = frame.dispatch.scripts
            status = try_next_stage(frame)
        else:
            line = frame.line
            run.instruction, frame.line = line, line[line[1] :]
            status = execute(run, frame, line[0], line[HEADER:], line[1] - HEADER)
            if status == Status.RUNNING and run.fuel < 0:
                status = Status.PAUSED
    swap_float_mode(own_mode)
    return status


def abandon(run: Run) -> None:
    """Release all that a run holds, wherever it has stopped."""
    while run.frame:
        leave(run, run.frame)
    release(run, run.granted)
    run.granted, run.task = Value(0), 0


def free_frames(run: Run) -> None:
    while run.root:
        frame, run.root = run.root, run.root.callee
        free(frame.values.address)
        free(frame.address)


def execute(run: Run, frame: Frame, op: int, at: Words, count: int) -> int:
    """One instruction, whose `count` operands are `at` that place. The frame points past it already."""
    words, values = frame.words, frame.values
    match op:
        case Op.BEGIN:
            return size_frame(frame, at[0], at[1], at[2])
        case Op.EXPECT:
            if not is_expected(values[at[0]], at[1], at[2:], count - 2):
                return try_next_stage(frame)
        case Op.DIMENSION:
            words[at[0]] = values[at[1]].shape[at[2]]
        case Op.ELEMENT:
            if at[2] >= count_between(values[at[1]], 0, values[at[1]].rank):
                return try_next_stage(frame)
            words[at[0]] = element_of(values[at[1]], at[2])
        case Op.THREADS:
            words[at[0]] = run.pool.threads
        case Op.WANTED:
            words[at[0]] = is_wanted(run, at[1], at[2:], count - 2)
        case Op.SUM:
            words[at[0]] = sum_of_terms(frame, at[1:], count - 1)
        case Op.QUOTIENT:
            if frame.has_overflowed and abs(float(word(frame, at[1]))) > _OUT_OF_RANGE:
                return Status.FAILED
            words[at[0]] = quotient(word(frame, at[1]), max(word(frame, at[2]), 1))
        case Op.MINIMUM:
            words[at[0]] = min(word(frame, at[1]), word(frame, at[2]))
        case Op.MAXIMUM:
            words[at[0]] = max(word(frame, at[1]), word(frame, at[2]))
        case Op.GUARD | Op.ASSERT:
            if not holds(at[0], word(frame, at[1])):
                return try_next_stage(frame) if op == Op.GUARD else Status.FAILED
        case Op.ACCEPT:
            if word(frame, at[0]) > run.workspace_bytes:
                return ask_host(run, Status.NEEDS_WORKSPACE, word(frame, at[0]))
            run.fuel -= _WORK_OF_A_CALL
            return Status.STEPPED if run.is_stepping else Status.RUNNING

        case Op.ALLOCATE:
            return allocate(run, shaped(run, at[0], at[1], at[3:], count - 3), at[2])
        case Op.ALIAS:
            if not shaped(run, at[0], at[1], at[4:], count - 4):
                return Status.OUT_OF_MEMORY
            place_in(values[at[0]], values[at[3]], at[2] + 1)
        case Op.ADDRESS:
            words[at[0]] = values[at[1]].data
        case Op.BLOCK:
            words[at[0]] = run.workspace + word(frame, at[1])
        case Op.FUNCTIONS:
            words[at[0]] = run.functions
        case Op.ENTROPY:
            frame.draw = frame.draw or atomic_add(address_of(run.entropy[1]), 1) + 1
            words[at[0]], words[at[1]], words[at[2]] = address_of(words[at[1]]), run.entropy[0], frame.draw - 1
        case Op.KERNEL:
            return launch(run, frame, at, count)

        case Op.SKIP:
            if not is_wanted(run, at[1], at[2:], count - 2):
                frame.line = run.instruction[at[0] :]
        case Op.TEST:
            if word(frame, at[1]) >= word(frame, at[2]) or not word(frame, at[3]):
                frame.line = run.instruction[at[0] :]
        case Op.NEXT:
            words[at[1]] += 1
            run.fuel -= _WORK_OF_A_TRIP
            frame.line = run.instruction[at[0] :]
        case Op.SET:
            words[at[0]] = word(frame, at[1])
        case Op.SWAP:
            words[at[0]], words[at[1]] = words[at[1]], words[at[0]]
        case Op.BYTE:
            words[at[0]] = load_byte(word(frame, at[1]))

        case Op.ITEM:
            if values[at[1]].type <= 0 or count_between(values[at[1]], 0, values[at[1]].rank) != 1:
                return Status.FAILED
            words[at[0]] = element_of(values[at[1]], 0)
        case Op.SCALAR:
            return make_scalar(run, at[0], at[1], at[2], word(frame, at[3]))
        case Op.MOVE:
            set_value(run, values, at[0], retain(values[at[1]]) if at[1] >= 0 else Value(0))
        case Op.TAKE:
            return take_row(run, values, at[0], values[at[1]], at[2], word(frame, at[3]))
        case Op.PUT:
            return put_row(run, values, at[0], values[at[1]], at[2], word(frame, at[3]), word(frame, at[4]))
        case Op.CALL:
            callee = begin(run, Dispatch(word(frame, at[0])), count - 2, values[at[1] :])
            if not callee:
                return Status.OUT_OF_MEMORY
            for n in range(count - 2):
                callee.values[n] = retain(values[at[2 + n]])
        case Op.OUTPUT:
            set_value(run, frame.outputs, at[0], retain(values[at[1]]))
        case Op.CONTINUE:
            continue_with(run, frame, Dispatch(word(frame, at[0])), at[1:], count - 1)
        case Op.RETURN:
            leave(run, frame)
            return Status.RUNNING if run.frame else Status.DONE

        case Op.GROW:
            if word(frame, at[3]) >= values[at[1]].shape[at[2]]:
                return Status.NEEDS_GROWTH
        case Op.HOST:
            return Status.NEEDS_HOST
    return Status.RUNNING


def word(frame: Frame, operand: int) -> int:
    return (frame.words if operand >= 0 else frame.script)[operand]


# Frames


def new_frame() -> int:
    address = malloc(Frame.SIZE)
    for n in range(Frame.SIZE // WORD if address else 0):
        Words(address)[n] = 0
    return address


def reserve(frame: Frame, words: int) -> int:
    """Whether the frame's block now has that many words."""
    if words > frame.capacity:
        block = realloc(frame.values.address, words * WORD)
        if not block:
            return False
        frame.values, frame.capacity = Values(block), words
    return True


def size_frame(frame: Frame, values: int, words: int, spare: int) -> int:
    if not reserve(frame, values + words + spare):
        return Status.OUT_OF_MEMORY
    for n in range(frame.argument_count, values):
        frame.values[n] = Value(0)
    frame.value_count, frame.words = values, Words(frame.values[values:].address)
    frame.spare, frame.has_overflowed = frame.words[words:], False
    return Status.RUNNING


def try_next_stage(frame: Frame) -> int:
    frame.script, frame.line, frame.untried = Words(frame.untried[0]), Words(frame.untried[0]), frame.untried[1:]
    return Status.RUNNING if frame.script else Status.NO_STAGE


def release_values(run: Run, frame: Frame) -> None:
    for n in range(frame.value_count):
        release(run, frame.values[n])


def continue_with(run: Run, frame: Frame, dispatch: Dispatch, arguments: Words, count: int) -> None:
    passed = Values(frame.spare.address)
    for n in range(count):
        passed[n] = retain(frame.values[arguments[n]])
    release_values(run, frame)
    for n in range(count):
        frame.values[n] = passed[n]
    frame.dispatch, frame.line, frame.argument_count, frame.value_count = dispatch, Words(0), count, count


def leave(run: Run, frame: Frame) -> None:
    release_values(run, frame)
    run.frame = frame.caller


# Guards and sizes


def is_expected(value: Value, type: int, shape: Words, rank: int) -> int:
    """A negative type allows the front of a larger array."""
    if (value.type != type and value.type != abs(type)) or value.rank != rank:
        return False
    for axis in range(rank):  # noqa: SIM110
        if shape[axis] >= 0 and shape[axis] != value.shape[axis]:
            return False
    return True


def holds(relation: int, number: int) -> int:
    return number >= 0 if relation == Relation.AT_LEAST else (number == 0) == (relation == Relation.EQUAL)


def sum_of_terms(frame: Frame, at: Words, length: int) -> int:
    """It is exact if the sum fits, even where a term does not. An estimate in floats tells whether it does."""
    total, estimate, position = 0, 0.0, 0
    while position < length:
        term, rough = at[position + 1], float(at[position + 1])
        for n in range(at[position]):
            factor = word(frame, at[position + 2 + n])
            term, rough = term * factor, rough * float(factor)
        total, estimate, position = total + term, estimate + rough, position + 2 + at[position]
    if abs(estimate - float(total)) < _OUT_OF_RANGE:
        return total
    frame.has_overflowed = True
    return -LARGEST - 1 if estimate < 0.0 else LARGEST


def quotient(number: int, divisor: int) -> int:
    return number // divisor if number >= 0 else -1 - (-1 - number) // divisor


def is_wanted(run: Run, first: int, mask: Words, count: int) -> int:
    if not run.wanted:
        return True
    common = 0
    for n in range(count):
        common |= run.wanted[first + n] & mask[n]
    return common != 0


# Results


def shaped(run: Run, position: int, type: int, shape: Words, rank: int) -> Value:
    """A new value of the frame, with no data yet."""
    value = new_value(type, rank)
    set_value(run, run.frame.values, position, value)
    for axis in range(rank if value else 0):
        value.shape[axis] = word(run.frame, shape[axis])
    return value


def allocate(run: Run, value: Value, output: int) -> int:
    if not value or byte_size(value) < 0:
        return Status.OUT_OF_MEMORY
    destination = run.destinations[output] if run.destinations and output >= 0 else Value(0)
    if destination and is_alike(destination, value):
        place_in(value, destination, output + 1)
        return Status.RUNNING
    return provide_data(run, value, byte_size(value))


def make_scalar(run: Run, position: int, type: int, rank: int, number: int) -> int:
    value = new_value(type, rank)
    set_value(run, run.frame.values, position, value)
    if not value or not allocate_data(value, WORD):
        return Status.OUT_OF_MEMORY
    for axis in range(rank):
        value.shape[axis] = 1
    Words(value.data)[0] = number
    return Status.RUNNING


# Kernels


def launch(run: Run, frame: Frame, at: Words, count: int) -> int:
    """A long kernel is run in parts, with pauses between them.

    The last argument is the number of threads. A kernel that can pause within a task has two more: the work that is
    worth a pause, and 0. It is given the number of slices and the stride of its tasks' scratch memory in their place.
    """
    for n in range(5, count):
        frame.spare[n - 5] = word(frame, at[n])
    first, tasks, work = run.task, word(frame, at[1]), max(word(frame, at[2]), 0)
    if not frame.spare[count - 6]:
        slices, frame.spare[count - 7] = work // max(tasks, 1) // frame.spare[count - 7], 0
        if slices and tasks > 0:
            frame.spare[count - 7], frame.spare[count - 6] = slices + 1, word(frame, at[4])
            return launch_slice(run, frame, word(frame, at[0]), tasks, word(frame, at[3]), word(frame, at[4]))
    end = min(tasks, first + tasks_between_pauses(tasks, work // FUEL, run.pool.threads)) if work > FUEL else tasks
    work, scratch, stride = min(work, FUEL), word(frame, at[3]), word(frame, at[4])
    run.detail = run_tasks(run.pool, word(frame, at[0]), frame.spare, first, end, work, scratch, stride)
    run.fuel -= work + _WORK_OF_A_CALL
    if run.detail:
        return Status.FAILED
    if end < tasks:
        frame.line, run.task = run.instruction, end
        return Status.PAUSED
    run.task = 0
    return Status.STEPPED if run.is_stepping else Status.RUNNING


def launch_slice(run: Run, frame: Frame, kernel: int, tasks: int, scratch: int, stride: int) -> int:
    """One slice of a task for each thread. Scratch memory stays with the task, and starts with its phase.

    `run.task` is twice the first of these tasks, and 1 more once they have begun.
    """
    first, is_over = run.task // 2, True
    end = min(first + run.pool.threads, tasks)
    if run.task == 2 * first:
        for n in range(end - first):
            Words(scratch + n * stride)[0] = 0
    run.detail = run_tasks(run.pool, kernel, frame.spare, first, end, FUEL, scratch - first * stride, 0)
    if run.detail:
        return Status.FAILED
    for n in range(end - first):
        if Words(scratch + n * stride)[0] >= 0:
            is_over = False
    if is_over and end == tasks:
        run.task, run.fuel = 0, -1
        return Status.STEPPED if run.is_stepping else Status.RUNNING
    frame.line, run.task = run.instruction, 2 * end if is_over else 2 * first + 1
    return Status.PAUSED


def tasks_between_pauses(tasks: int, pauses: int, threads: int) -> int:
    """Several for each thread balance the load, unless even one is long."""
    return max(tasks // pauses, threads * min(tasks * CHUNKS_FOR_A_THREAD // pauses + 1, CHUNKS_FOR_A_THREAD))
