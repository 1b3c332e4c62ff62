"""Tensors of numbers, and what can be asked of any value and of a tensor's type."""

from __future__ import annotations

from jitort.capi.layout import (
    IN_PYTHON,
    MOST_RANK,
    NOT_THE_CPU,
    Allocator,
    Code,
    Form,
    Kind,
    MemoryInfo,
    TypeInfo,
    Value,
)
from jitort.capi.native.handles import constant, drop, failure, give, hold, invalid, new_handle, out_of_memory
from jitort.capi.native.system import shared
from jitort.codegen.driver.primitives import memmove, store_int32
from jitort.codegen.llvm.translator import call_address
from jitort.ir.compiled.abi import MOST_BYTES
from jitort.ir.compiled.structs import WORD, Words
from jitort.ir.dtypes import STRING

_TOO_MANY = 2.0**62  # elements


def element_bits(type: int) -> int:
    return shared().element_bits[type] if type > 0 and type < shared().type_count else 0


def element_count(shape: Words, rank: int) -> int:
    """It is -1 if a size is unknown, or if no tensor could have that shape."""
    count, estimate = 1, 1.0
    for axis in range(rank):
        if shape[axis] < 0:
            return -1
        count, estimate = count * shape[axis], estimate * float(max(shape[axis], 1))
    return count if estimate < _TOO_MANY else -1


def new_tensor(type: int, shape: Words, rank: int) -> Value:
    """It has no data yet."""
    value = Value(new_handle(Kind.Value, Value.SIZE + rank * WORD))
    if value:
        value.form, value.type, value.rank, value.shape = Form.TENSOR, type, rank, Words(value.address + Value.SIZE)
        memmove(value.shape.address, shape.address, rank * WORD)
        value.size = (element_count(shape, rank) * element_bits(type) + 7) // 8
    return value


def check_tensor(type: int, shape: Words, rank: int) -> int:
    if not element_bits(type):
        return failure(Code.NOT_IMPLEMENTED, b"The tensor's element type is not one that jitort has")
    if rank < 0 or rank > MOST_RANK:
        return invalid(b"A tensor may have at most 64 dimensions")
    if rank and not shape:
        return invalid(b"The tensor's shape is null")
    for axis in range(rank):
        if shape[axis] < 0:
            return invalid(b"tried creating tensor with negative value in shape")
    if element_count(shape, rank) < 0 or element_count(shape, rank) > MOST_BYTES:
        return invalid(b"The tensor's shape is too large")
    return Code.OK


def CreateTensorWithDataAsOrtValue(
    info: MemoryInfo, data: int, size: int, shape: Words, rank: int, type: int, out: Words
) -> int:
    if type == STRING.code:
        return invalid(b"Strings cannot lie in the caller's memory. Use CreateTensorAsOrtValue and FillStringTensor")
    status = invalid(NOT_THE_CPU) if info.device_type else check_tensor(type, shape, rank)
    if status:
        return status
    value = new_tensor(type, shape, rank)
    if not value:
        return out_of_memory()
    if value.size and (not data or (size >= 0 and size < value.size)):
        drop(value)
        return invalid(b"not enough space: the data is null, or has fewer bytes than the tensor's shape needs")
    value.data, value.info = data, MemoryInfo(hold(info))
    return give(out, value.address)


def CreateTensorWithDataAndDeleterAsOrtValue(
    deleter: Allocator, data: int, size: int, shape: Words, rank: int, type: int, out: Words
) -> int:
    status = CreateTensorWithDataAsOrtValue(info_of(deleter), data, size, shape, rank, type, out)
    if not status:
        Value(out[0]).allocator = deleter
    return status


def CreateTensorAsOrtValue(allocator: Allocator, shape: Words, rank: int, type: int, out: Words) -> int:
    if type == STRING.code:
        return IN_PYTHON
    info = info_of(allocator)
    status = invalid(NOT_THE_CPU) if info.device_type else check_tensor(type, shape, rank)
    if status:
        return status
    value = with_data_from(allocator, new_tensor(type, shape, rank))
    if value and info.address != shared().info.address:
        value.info = MemoryInfo(hold(info))
    return give(out, value.address)


def info_of(allocator: Allocator) -> MemoryInfo:
    info = MemoryInfo(call_address(allocator.info, allocator) if allocator.info else 0)
    return info if info and info.kind == Kind.MemoryInfo else shared().info


def with_data_from(allocator: Allocator, value: Value) -> Value:
    """If there is no memory the value is dropped, and this gives 0."""
    if value and value.size:
        value.allocator, value.data = allocator, call_address(allocator.alloc, allocator, value.size)
        if not value.data:
            drop(value)
            return Value(0)
    return value


def holds_numbers(value: Value) -> int:
    return value.form == Form.TENSOR and value.type != STRING.code and not value.is_empty


def require_numbers(value: Value) -> int:
    if holds_numbers(value):
        return Code.OK
    if value.type == STRING.code:
        return invalid(b"Strings have no data to point to. Use GetStringTensorContent and FillStringTensor")
    return invalid(b"The value is not a tensor")


def GetTensorMutableData(value: Value, out: Words) -> int:
    out[0] = value.data
    return require_numbers(value)


def GetTensorData(value: Value, out: Words) -> int:
    return GetTensorMutableData(value, out)


def GetTensorSizeInBytes(value: Value, out: Words) -> int:
    out[0] = value.size
    return require_numbers(value)


def TensorAt(value: Value, index: Words, count: int, out: Words) -> int:
    if not holds_numbers(value):
        return require_numbers(value)
    if element_bits(value.type) < 8:
        return invalid(b"An element of under eight bits has no address")
    if count != value.rank or (count and not index):
        return invalid(b"The location must have an index for each of the tensor's dimensions")
    position = 0
    for axis in range(count):
        if index[axis] < 0 or index[axis] >= value.shape[axis]:
            return invalid(b"The location lies outside the tensor")
        position = position * value.shape[axis] + index[axis]
    out[0] = value.data + position * element_bits(value.type) // 8
    return Code.OK


def GetTensorMemoryInfo(value: Value, out: Words) -> int:
    out[0] = (value.info or shared().info).address
    return Code.OK if has_shape(value) else invalid(b"The value is not a tensor")


def IsTensor(value: Value, out: int) -> None:
    store_int32(out, value.form == Form.TENSOR)


def IsSparseTensor(value: Value, out: int) -> None:
    store_int32(out, value.form == Form.SPARSE_TENSOR)


def HasValue(value: Value, out: int) -> None:
    store_int32(out, not value.is_empty)


def GetValueType(value: Value, out: int) -> None:
    store_int32(out, value.form)


# Types and shapes


def has_shape(value: Value) -> int:
    return (value.form == Form.TENSOR or value.form == Form.SPARSE_TENSOR) and not value.is_empty


def GetTensorTypeAndShape(value: Value, out: Words) -> int:
    if not has_shape(value):
        return invalid(b"The value is not a tensor")
    info = TypeInfo(new_handle(Kind.TypeInfo, TypeInfo.SIZE + value.rank * WORD))
    if info:
        info.form, info.type, info.rank, info.has_shape = value.form, value.type, value.rank, True
        info.shape = Words(info.address + TypeInfo.SIZE)
        memmove(info.shape.address, value.shape.address, value.rank * WORD)
    return give(out, info.address)


def GetTypeInfo(value: Value, out: Words) -> int:
    return GetTensorTypeAndShape(value, out) if has_shape(value) else IN_PYTHON


def GetTensorElementTypeAndShapeDataReference(value: Value, type: int, shape: Words, rank: Words) -> int:
    if not has_shape(value):
        return invalid(b"The value is not a tensor")
    store_int32(type, value.type)
    shape[0], rank[0] = value.shape.address if value.rank else 0, value.rank
    return Code.OK


def GetOnnxTypeFromTypeInfo(info: TypeInfo, out: int) -> None:
    store_int32(out, info.form)


def CastTypeInfoToTensorInfo(info: TypeInfo, out: Words) -> None:
    out[0] = info.address if info.form == Form.TENSOR or info.form == Form.SPARSE_TENSOR else 0


def CastTypeInfoToSequenceTypeInfo(info: TypeInfo, out: Words) -> None:
    out[0] = info.address if info.form == Form.SEQUENCE else 0


def CastTypeInfoToMapTypeInfo(info: TypeInfo, out: Words) -> None:
    out[0] = info.address if info.form == Form.MAP else 0


def CastTypeInfoToOptionalTypeInfo(info: TypeInfo, out: Words) -> None:
    out[0] = info.address if info.form == Form.OPTIONAL else 0


def GetTensorElementType(info: TypeInfo, out: int) -> None:
    store_int32(out, info.type)


def GetDimensionsCount(info: TypeInfo, out: Words) -> None:
    out[0] = info.rank


def GetDimensions(info: TypeInfo, sizes: Words, room: int) -> int:
    """As in onnxruntime, a short array gets the first sizes."""
    count = min(info.rank, room) if room >= 0 else info.rank
    if count and not sizes:
        return invalid(b"The array for the dimensions is null")
    memmove(sizes.address, info.shape.address, count * WORD)
    return Code.OK


def GetSymbolicDimensions(info: TypeInfo, names: Words, room: int) -> int:
    """Those of a value's own type have no names."""
    if info.object or not names or room < 0:
        return IN_PYTHON
    for axis in range(min(info.rank, room)):
        names[axis] = constant(b"")
    return Code.OK


def GetTensorShapeElementCount(info: TypeInfo, out: Words) -> None:
    out[0] = element_count(info.shape, info.rank)


def TensorTypeAndShape_HasShape(info: TypeInfo) -> int:
    return info.has_shape
