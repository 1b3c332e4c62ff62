"""Strings, sequences and maps, and the parts of type infos that native code does not hold."""

from __future__ import annotations

import ctypes
from itertools import accumulate
from typing import Any

import numpy as np

from jitort.capi.handles import attach, handles_at, object_of
from jitort.capi.layout import MOST_RANK, Allocator, Form, Kind, TypeInfo, Value
from jitort.capi.memory import array_at, encode, place_words, strings_at, texts_at, words_at, write_words
from jitort.capi.values import (
    Container,
    Strings,
    TypeDetails,
    content_of,
    new_type_info,
    new_value,
    new_zeros,
    shape_at,
    tensor_of,
    write_into,
)
from jitort.ir import dtypes
from jitort.ir.compiled.signature import ValueInfo
from jitort.ir.compiled.structs import WORD
from jitort.ir.errors import Fail, InvalidArgument
from jitort.runtime.execution.executor import unshared
from jitort.runtime.system.functions import allocate_zeros, free
from jitort.runtime.system.locks import Lock
from jitort.runtime.values.feeds import split_type

_lock = Lock()


def CreateTensorAsOrtValue(allocator: Allocator, shape: int, rank: int, type: int) -> Value:
    """Only for strings."""
    return new_zeros(dtypes.STRING, shape_at(shape, rank))


def _strings(value: Value, position: int | None = None) -> Strings:
    if value.type != dtypes.STRING.code:
        raise InvalidArgument("The value is not a tensor of strings")
    strings = object_of(value if value.form == Form.TENSOR else object_of(value).values.handle)
    if position is not None and position not in range(len(strings)):
        raise InvalidArgument(f"element index is out of bounds: it is {position}, and there are {len(strings)}")
    return strings


def FillStringTensor(value: Value, texts: int, count: int) -> None:
    if count != len(strings := _strings(value)):
        raise InvalidArgument(f"The tensor has {len(strings)} strings, and {count} are given")
    strings[:] = strings_at(texts, count, "strings")


def FillStringTensorElement(value: Value, text: str, position: int) -> None:
    _strings(value, position)[position] = encode(text)


def GetResizedStringTensorElementBuffer(value: Value, position: int, length: int) -> int:
    strings = _strings(value, position)
    buffer, kept = bytearray(length), strings[position][:length]
    buffer[: len(kept)], strings[position] = kept, buffer
    return ctypes.addressof((ctypes.c_char * length).from_buffer(buffer))


def GetStringTensorDataLength(value: Value) -> int:
    return sum(map(len, _strings(value)))


def GetStringTensorElementLength(value: Value, position: int) -> int:
    return len(_strings(value, position)[position])


def GetStringTensorElement(value: Value, room: int, position: int, buffer: int) -> None:
    _write(buffer, room, _strings(value, position)[position])


def GetStringTensorContent(value: Value, buffer: int, room: int, offsets: int, offset_count: int) -> None:
    if offset_count != len(strings := _strings(value)):
        raise Fail(f"The tensor has {len(strings)} strings, and there is room for {offset_count} offsets")
    _write(buffer, room, b"".join(strings))
    write_words(offsets, offset_count, [*accumulate(map(len, strings), initial=0)][:-1], "offsets")


def _write(buffer: int, room: int, content: bytes | bytearray) -> None:
    if 0 <= room < len(content):
        raise Fail(f"The buffer is too small: it has {room} bytes, and needs {len(content)}")
    array_at(buffer, len(content), np.uint8, "bytes")[:] = np.frombuffer(content, np.uint8)


def _container(value: Value) -> Container:
    if value.form not in (Form.SEQUENCE, Form.MAP) or value.is_empty:
        raise Fail("The value is not a sequence or a map")
    return object_of(value)


def GetValueCount(value: Value) -> int:
    content = _container(value).content
    return len(content) if value.form == Form.SEQUENCE else 2


def GetValue(value: Value, position: int, allocator: Allocator) -> Value:
    """A map's keys come first, in order, and then its values."""
    if position not in range(count := GetValueCount(value)):
        raise Fail(f"The index {position} is out of range: the count is {count}")
    container = _container(value)
    content, inner = container.content, split_type(container.type)[1]
    if value.form == Form.SEQUENCE:
        return new_value(unshared(content[position]), inner)
    key_type, _, item_type = inner.partition(",")
    keys = sorted(content, key=encode if key_type == "string" else None)
    items = [content[key] for key in keys] if position else keys
    return new_value(np.array(items, dtypes.BY_NAME[split_type(item_type)[1] if position else key_type].numpy))


def CreateValue(address: int, count: int, form: int) -> Value:
    values = [*map(Value, handles_at(address, count, Kind.Value, "values"))]
    if form not in (Form.SEQUENCE, Form.MAP) or not values:
        raise Fail("Only a sequence or a map can be made, and from at least one value")
    types = [_type_of(value) for value in values]
    if form == Form.SEQUENCE:
        if len(set(types)) > 1 or values[0].form not in (Form.TENSOR, Form.MAP):
            raise Fail(f"A sequence needs tensors or maps of one type, and is given {sorted(set(types))}")
        return new_value([unshared(content_of(value)) for value in values], f"seq({types[0]})")
    arrays = [*map(tensor_of, values)]
    if len(arrays) != 2 or arrays[0].size != arrays[1].size or types[0] not in ("tensor(string)", "tensor(int64)"):
        raise Fail("A map needs a tensor of int64 or string keys, and one of as many values")
    content: dict[Any, Any] = {}
    for key, item in zip(arrays[0].ravel().tolist(), arrays[1].ravel().tolist()):
        content.setdefault(key, item)  # As in onnxruntime, a repeated key keeps its first value.
    return new_value(content, f"map({split_type(types[0])[1]},{types[1]})")


def _type_of(value: Value) -> str:
    return f"tensor({dtypes.BY_CODE[value.type]})" if value.type else object_of(value).type


def CopyTensors(environment: Any, sources: int, targets: int, stream: int, count: int) -> None:
    pairs = zip(handles_at(sources, count, Kind.Value, "sources"), handles_at(targets, count, Kind.Value, "targets"))
    for source, target in pairs:
        new, old = tensor_of(Value(source)), tensor_of(Value(target))
        if (new.dtype, new.size) != (old.dtype, old.size):
            raise InvalidArgument(f"Cannot copy {new.dtype}{list(new.shape)} to {old.dtype}{list(old.shape)}")
        write_into(Value(target), new)


def GetTypeInfo(value: Value) -> TypeInfo:
    """Only for what is no tensor."""
    return new_type_info(ValueInfo("", _type_of(value)))


def _details(info: TypeInfo) -> TypeDetails:
    """One that native code has made gets them on demand."""
    if not info.object:
        with _lock:
            if not info.object:
                attach(info, TypeDetails())
    return object_of(info)


def CreateTensorTypeAndShapeInfo() -> TypeInfo:
    return new_type_info(ValueInfo("", "tensor(float)"))


def SetTensorElementType(info: TypeInfo, type: int) -> None:
    info.type = type


def SetDimensions(info: TypeInfo, sizes: int, rank: int) -> None:
    if not 0 <= rank <= MOST_RANK:
        raise InvalidArgument(f"A tensor may have at most {MOST_RANK} dimensions")
    shape, old = words_at(sizes, rank, "dimensions"), info.memory
    info.memory = allocate_zeros(WORD * rank)
    info.rank, info.shape, info.has_shape = rank, place_words(info.memory, shape), True
    free(old)


def SetSymbolicDimensions(info: TypeInfo, names: int, count: int) -> None:
    _details(info).symbols = texts_at(names, count, "names")


def GetSymbolicDimensions(info: TypeInfo, names: int, room: int) -> None:
    details = _details(info)
    symbols = [*details.symbols, *[""] * (info.rank - len(details.symbols))][: room if room >= 0 else None]
    write_words(names, len(symbols), [*map(details.texts.address, symbols)], "names")


def GetDenotationFromTypeInfo(info: TypeInfo) -> tuple[int, int]:
    details = _details(info)
    return details.texts.address(details.denotation), len(encode(details.denotation))


def _inner(info: TypeInfo, form: Form) -> ValueInfo:
    if info.form != form or not (inner := _details(info).inner):
        raise InvalidArgument(f"The type is a {Form(info.form).name.lower()}, and not a {form.name.lower()}")
    return inner


def GetMapKeyType(info: TypeInfo) -> int:
    _inner(info, Form.MAP)
    return info.type


def GetMapValueType(info: TypeInfo) -> TypeInfo:
    return new_type_info(_inner(info, Form.MAP))


def GetSequenceElementType(info: TypeInfo) -> TypeInfo:
    return new_type_info(_inner(info, Form.SEQUENCE))


def GetOptionalContainedTypeInfo(info: TypeInfo) -> TypeInfo:
    return new_type_info(_inner(info, Form.OPTIONAL))
