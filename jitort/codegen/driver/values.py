"""The tensors that pass between stages, and their memory. This is native code: see `llvm.translator`."""

from __future__ import annotations

from jitort.codegen.driver.primitives import free, load_byte, malloc, memmove, realloc
from jitort.ir.compiled.abi import ALIGNMENT, MOST_BYTES, Run, Status, Value, Values
from jitort.ir.compiled.structs import WORD, Words
from jitort.ir.dtypes import BY_CODE, UINT64

LARGEST = (1 << 63) - 1
_MOST_ANNOUNCED = 31 << 20  # glibc ignores blocks of over 32 MB.
_LOG_SIZES = sum((dtype.itemsize.bit_length() - 1) << 2 * code for code, dtype in BY_CODE.items())  # two bits for each
_UNSIGNED = sum(1 << code for code, dtype in BY_CODE.items() if dtype.kind in "ub")


def item_size(type: int) -> int:
    return 1 << (_LOG_SIZES >> 2 * abs(type) & 3)


def count_between(value: Value, start: int, end: int) -> int:
    """The product of those dimensions."""
    count = 1
    for axis in range(start, end):
        count *= value.shape[axis]
    return count


def byte_size(value: Value) -> int:
    """It is -1 if no array could have that shape."""
    estimate = float(item_size(value.type))
    for axis in range(value.rank):
        if value.shape[axis] < 0:
            return -1
        estimate *= float(max(value.shape[axis], 1))
    size = item_size(value.type) * count_between(value, 0, value.rank)
    return size if estimate < float(LARGEST) and size <= MOST_BYTES else -1


def element_of(value: Value, position: int) -> int:
    """A float gives its bits, and the largest uint64 saturate."""
    size, bits = item_size(value.type), 0
    for n in range(size):
        bits |= load_byte(value.data + position * size + n) << 8 * n
    if value.type == UINT64.code and bits < 0:
        return LARGEST
    return bits if _UNSIGNED >> value.type & 1 else bits << 64 - 8 * size >> 64 - 8 * size


def new_value(type: int, rank: int) -> Value:
    """It has one reference, and no shape or data yet. It is 0 if there is no memory."""
    value = Value(malloc(Value.SIZE + rank * WORD))
    if value:
        for n in range(Value.SIZE // WORD):
            Words(value.address)[n] = 0
        value.type, value.rank, value.references = type, rank, 1
        value.shape = Words(value.address + Value.SIZE)
    return value


def allocate_data(value: Value, size: int) -> int:
    """Whether it worked. Data that the value has already is kept."""
    offset, memory = value.data - value.memory, realloc(value.memory, size + ALIGNMENT) if size >= 0 else 0
    if memory:
        value.memory, value.data = memory, (memory + ALIGNMENT - 1) & -ALIGNMENT
        if value.capacity and value.data != memory + offset:
            memmove(value.data, memory + offset, value.capacity)
        value.capacity = size
    return memory != 0


def provide_data(run: Run, value: Value, size: int) -> int:
    """As `allocate_data`, but from the host if it wants to allocate. It gives a status."""
    if not run.host_allocates or size < 0:
        announce(run, size)
        return Status.RUNNING if allocate_data(value, size) else Status.OUT_OF_MEMORY
    if not run.granted:
        return ask_host(run, Status.NEEDS_MEMORY, size)
    memmove(run.granted.data, value.data, value.capacity)
    release(run, value.base)
    value.data, value.capacity, value.base, run.granted = run.granted.data, size, run.granted, Value(0)
    return Status.RUNNING


def announce(run: Run, size: int) -> None:
    """Keeps glibc from giving a run's results back to the system, only to fault their pages in again in the next run.

    It holds on to twice the largest block that it has seen freed. So it is shown one as large as all the results.
    """
    run.allocated = min(run.allocated + min(max(size, 0), _MOST_ANNOUNCED), _MOST_ANNOUNCED)
    if run.allocated > run.announced:
        run.announced = min(run.allocated + run.allocated // 2, _MOST_ANNOUNCED)
        free(malloc(run.announced))


def ask_host(run: Run, status: int, detail: int) -> int:
    """The instruction is carried out again afterwards."""
    run.frame.line, run.detail = run.instruction, detail
    return status


def place_in(value: Value, base: Value, claim: int) -> None:
    value.data, value.base, value.claim = base.data, retain(base), claim


def retain(value: Value) -> Value:
    if value:
        value.references += 1
    return value


def release(run: Run, value: Value) -> None:
    if not value:
        return
    value.references -= 1
    if not value.references:
        release(run, value.base)
        if value.owner:
            value.next, run.released = run.released, value
        else:
            free(value.memory)
            free(value.address)


def set_value(run: Run, values: Values, position: int, value: Value) -> None:
    """It takes over the caller's reference."""
    old, values[position] = values[position], value
    release(run, old)


def is_alike(a: Value, b: Value) -> int:
    if a.type != b.type or a.rank != b.rank:
        return False
    for axis in range(a.rank):  # noqa: SIM110
        if a.shape[axis] != b.shape[axis]:
            return False
    return True


def take_row(run: Run, values: Values, position: int, stack: Value, axis: int, index: int) -> int:
    row = new_value(stack.type, stack.rank - 1)
    set_value(run, values, position, row)
    if not row:
        return Status.OUT_OF_MEMORY
    for n in range(row.rank):
        row.shape[n] = stack.shape[n + (n >= axis)]
    status = provide_data(run, row, byte_size(row))
    if status == Status.RUNNING:
        copy_row(row, stack, axis, index, False)
    return status


def put_row(run: Run, values: Values, position: int, row: Value, axis: int, index: int, length: int) -> int:
    """The first row makes the stack. It fails if a later one has another type or shape."""
    axis += row.rank + 1 if axis < 0 else 0
    if row.type <= 0 or axis < 0 or axis > row.rank:
        return Status.FAILED
    stack = values[position] or new_value(row.type, row.rank + 1)
    values[position] = stack
    if not stack:
        return Status.OUT_OF_MEMORY
    if stack.type != row.type or stack.rank != row.rank + 1:
        return Status.FAILED
    for n in range(row.rank):
        if stack.data and stack.shape[n + (n >= axis)] != row.shape[n]:
            return Status.FAILED
        stack.shape[n + (n >= axis)] = row.shape[n]
    stack.shape[axis] = length
    size = byte_size(stack)
    if size < 0:
        return Status.OUT_OF_MEMORY
    status = (
        Status.RUNNING if stack.data and size <= stack.capacity else provide_data(run, stack, size + stack.capacity)
    )
    if status == Status.RUNNING:
        copy_row(row, stack, axis, index, True)
    return status


def copy_row(row: Value, stack: Value, axis: int, index: int, into_stack: int) -> None:
    size = item_size(row.type) * count_between(row, axis, row.rank)
    for n in range(count_between(row, 0, axis) if size else 0):
        own, stacked = row.data + n * size, stack.data + (n * stack.shape[axis] + index) * size
        memmove(stacked if into_stack else own, own if into_stack else stacked, size)
