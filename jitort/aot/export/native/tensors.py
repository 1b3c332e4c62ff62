"""Checks the caller's tensors, and turns them into the driver's values and back."""

from __future__ import annotations

from jitort.aot.export.native.messages import NO_MEMORY, say, say_shape, say_type, say_value, the_model
from jitort.aot.export.native.structs import MOST_RANK, Input, Tensor
from jitort.codegen.driver.primitives import from_int32, memmove
from jitort.codegen.driver.values import allocate_data, byte_size, new_value, set_value
from jitort.codegen.llvm.translator import address_of
from jitort.ir.compiled.abi import MOST_BYTES, Run, Value, Values
from jitort.ir.compiled.structs import WORD, Words

_TENSOR_BYTES = (2 + MOST_RANK) * WORD


def tensor_at(tensors: int, position: int) -> Tensor:
    return Tensor(tensors + position * _TENSOR_BYTES)


def type_of(tensor: Tensor) -> int:
    return from_int32(tensor.type_and_rank)


def rank_of(tensor: Tensor) -> int:
    return tensor.type_and_rank >> 32


def shape_of(tensor: Tensor) -> Words:
    return Words(address_of(tensor.shape))


def say_tensor(message: int, tensor: Tensor) -> None:
    say_type(message, type_of(tensor))
    say_shape(message, shape_of(tensor), rank_of(tensor))


def are_valid(inputs: int, message: int) -> int:
    input = the_model().inputs
    for n in range(the_model().input_count):
        if not is_valid(input, tensor_at(inputs, n), message):
            return False
        input = input.next
    return True


def is_valid(input: Input, tensor: Tensor, message: int) -> int:
    rank, shape = rank_of(tensor), shape_of(tensor)
    if type_of(tensor) != input.type:
        say(message, b"The input %s has the wrong type: it is of ", input.name)
        say_type(message, type_of(tensor))
        say(message, b", and must be %s", input.declared)
        return False
    if rank < 0 or rank > MOST_RANK or (input.rank >= 0 and rank != input.rank):
        say(message, b"The input %s has the wrong rank: it has %ld, and must be %s", input.name, rank, input.declared)
        return False
    is_empty, estimate = False, 1.0
    for axis in range(rank):
        if shape[axis] < 0 or (input.rank >= 0 and input.shape[axis] >= 0 and shape[axis] != input.shape[axis]):
            say(message, b"The input %s has the wrong shape: it is ", input.name)
            say_tensor(message, tensor)
            say(message, b", and must be %s", input.declared)
            return False
        is_empty, estimate = is_empty or not shape[axis], estimate * float(max(shape[axis], 1))
    if estimate > float(MOST_BYTES):
        say(message, b"The input %s is too large for any memory: it is ", input.name)
        say_tensor(message, tensor)
        return False
    if not tensor.data and not is_empty:
        say(message, b"The input %s has NULL for its data", input.name)
        return False
    return True


def say_inputs(message: int, inputs: int) -> None:
    """Neighbours of one shape are named once, as a decoder has dozens."""
    input = the_model().inputs
    for n in range(the_model().input_count):
        if not n or not have_one_shape(tensor_at(inputs, n - 1), tensor_at(inputs, n)):
            say(message, b", %s " if n else b"%s ", input.name)
            say_tensor(message, tensor_at(inputs, n))
        input = input.next


def have_one_shape(a: Tensor, b: Tensor) -> int:
    differences = a.type_and_rank ^ b.type_and_rank
    for axis in range(0 if differences else rank_of(a)):
        differences |= shape_of(a)[axis] ^ shape_of(b)[axis]
    return not differences


def take_inputs(values: Values, inputs: int) -> int:
    """Whether there was memory. The data stays where it is."""
    for n in range(the_model().input_count):
        tensor = tensor_at(inputs, n)
        values[n] = value_like(type_of(tensor), shape_of(tensor), rank_of(tensor))
        if not values[n]:
            return False
        values[n].data = tensor.data
    return True


def value_like(type: int, shape: Words, rank: int) -> Value:
    value = new_value(type, rank)
    if value:
        memmove(value.shape.address, shape.address, rank * WORD)
    return value


def own_outputs(run: Run, values: Values, message: int) -> int:
    """Whether all can be given. One that is an input is copied."""
    for n in range(the_model().output_count):
        number = the_model().numbers[n]
        value = values[number]
        if value.rank > MOST_RANK:
            say(message, b"The output number %ld has more than %ld dimensions: it is ", n, MOST_RANK)
            say_value(message, value)
            return False
        if not value.memory:
            copy = value_like(value.type, value.shape, value.rank)
            has_copy = copy.address and allocate_data(copy, byte_size(copy))
            if has_copy:
                memmove(copy.data, value.data, byte_size(copy))
            set_value(run, values, number, copy)
            if not has_copy:
                say(message, NO_MEMORY)
                return False
    return True


def give_outputs(values: Values, outputs: int) -> None:
    for n in range(the_model().output_count):
        tensor, value = tensor_at(outputs, n), values[the_model().numbers[n]]
        tensor.data, tensor.type_and_rank = value.data, value.type | value.rank << 32
        for axis in range(MOST_RANK):
            shape_of(tensor)[axis] = value.shape[axis] if axis < value.rank else 0
