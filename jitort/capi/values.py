"""Turns the C API's values and type infos into what a session takes and gives, and back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jitort.capi.handles import Owned, hold, new_handle, object_of
from jitort.capi.layout import MOST_RANK, Form, Kind, TypeInfo, Value
from jitort.capi.memory import Texts, decode, encode, place_words, words_at
from jitort.ir import dtypes, errors
from jitort.ir.compiled.signature import ValueInfo
from jitort.ir.compiled.structs import WORD
from jitort.ir.dtypes import STRING, DType
from jitort.ir.errors import InvalidArgument
from jitort.ir.layouts.packing import byte_count, is_packed, pack, unpack
from jitort.runtime.memory.addresses import address_of, aligned_bytes
from jitort.runtime.values.feeds import split_type
from jitort.runtime.values.ort_value import wrap_output
from jitort.runtime.values.sparse import OrtSparseFormat, SparseTensor

Strings = list[bytes | bytearray]  # the object of a tensor of strings

_FORMS = {"tensor": Form.TENSOR, "seq": Form.SEQUENCE, "map": Form.MAP, "optional": Form.OPTIONAL}


@dataclass
class Container:
    """The object of a sequence, a map or an empty optional."""

    type: str
    content: Any


@dataclass
class Sparse:
    """The object of a sparse tensor. Its handle has the dense shape."""

    values: Owned[Value]
    format: OrtSparseFormat = OrtSparseFormat.ORT_SPARSE_UNDEFINED
    indices: Sequence[np.ndarray] = ()


@dataclass
class TypeDetails:
    """The object of a type info."""

    symbols: Sequence[str] = ()
    denotation: str = ""
    inner: ValueInfo | None = None  # a sequence's items, a map's values, or an optional's content
    texts: Texts = field(default_factory=Texts)


class _Memory(Owned[Value]):
    """The base of an array that lies in a value, and keeps it alive."""

    def __init__(self, value: Value) -> None:
        super().__init__(Value(hold(value.address)))
        self.__array_interface__ = {"version": 3, "data": (value.data, False), "shape": (value.size,), "typestr": "|u1"}


def element_type(code: int) -> DType:
    if code not in dtypes.BY_CODE:
        raise errors.NotImplemented(f"The element type {code} is not one that jitort has")
    return dtypes.BY_CODE[code]


def shape_at(address: int, rank: int) -> tuple[int, ...]:
    if not 0 <= rank <= MOST_RANK:
        raise InvalidArgument(f"A tensor may have at most {MOST_RANK} dimensions")
    if min(shape := words_at(address, rank, "dimensions"), default=0) < 0:
        raise InvalidArgument(f"tried creating tensor with negative value in shape {shape}")
    return tuple(shape)


def shape_of(value: Value | TypeInfo) -> tuple[int, ...]:
    return tuple(value.shape.first(value.rank)) if value.rank else ()


def memory_of(value: Value) -> np.ndarray:
    """The bytes of a tensor of numbers."""
    return np.asarray(_Memory(value)) if value.size else np.empty(0, np.uint8)


def content_of(value: Value) -> Any:
    """An array of numbers shares the value's memory, unless its elements are packed."""
    if value.form == Form.SPARSE_TENSOR:
        sparse: Sparse = object_of(value)
        if not sparse.format:
            raise InvalidArgument("The sparse tensor has no indices yet")
        return SparseTensor(sparse.format, shape_of(value), content_of(sparse.values.handle), *sparse.indices)
    if value.form != Form.TENSOR or value.is_empty:
        return object_of(value).content
    dtype, shape = dtypes.BY_CODE[value.type], shape_of(value)
    if dtype is STRING:
        return np.array([*map(decode, object_of(value))], object).reshape(shape)
    memory = memory_of(value)
    return unpack(memory, dtype, shape) if is_packed(dtype) else memory.view(dtype.numpy).reshape(shape)


def tensor_of(value: Value) -> np.ndarray:
    if value.form != Form.TENSOR or value.is_empty:
        raise InvalidArgument("The value is not a tensor")
    return content_of(value)


def write_into(value: Value, array: np.ndarray) -> None:
    """The array has the tensor's type and count of elements."""
    dtype = dtypes.BY_CODE[value.type]
    if dtype is STRING:
        object_of(value)[:] = map(encode, array.flat)
    elif is_packed(dtype):
        memory_of(value)[:] = pack(array, dtype)
    else:
        memory_of(value).view(dtype.numpy)[:] = array.reshape(-1)


def new_shaped(form: Form, dtype: DType, shape: Sequence[int], object: Any, **fields: Any) -> Value:
    value = new_handle(Value, Kind.Value, object, WORD * len(shape), form=form, type=dtype.code, **fields)
    value.rank, value.shape = len(shape), place_words(value.address + Value.SIZE, shape)
    return value


def new_zeros(dtype: DType, shape: tuple[int, ...]) -> Value:
    """Strings are empty."""
    if dtype is STRING:
        return new_shaped(Form.TENSOR, STRING, shape, [b""] * math.prod(shape))
    memory = aligned_bytes(byte_count(dtype, shape))
    memory.fill(0)
    return new_shaped(Form.TENSOR, dtype, shape, memory, data=address_of(memory), size=memory.size)


def new_value(content: Any, declared: str = "") -> Value:
    """It shares the content. `declared` is the model's word for its type."""
    if isinstance(content, np.ndarray | np.generic):
        array = np.asarray(content, order="C")
        dtype = dtypes.from_numpy(array.dtype)
        assert dtype
        if dtype is STRING:
            return new_shaped(Form.TENSOR, dtype, array.shape, [*map(encode, array.ravel().tolist())])
        memory = pack(array, dtype) if is_packed(dtype) else array
        place = {"data": address_of(memory), "size": memory.nbytes} if memory.size else {}
        return new_shaped(Form.TENSOR, dtype, array.shape, memory, **place)
    if isinstance(content, SparseTensor):
        values = Owned(new_value(content.values()))
        sparse = Sparse(values, content.format(), content._indices)
        return new_shaped(Form.SPARSE_TENSOR, dtypes.BY_CODE[values.handle.type], content.dense_shape(), sparse)
    type = wrap_output(content, declared).data_type()
    type = split_type(type)[1] if content is None else type
    form = _FORMS.get(split_type(type)[0], Form.UNKNOWN)
    return new_handle(Value, Kind.Value, Container(type, content), form=form, is_empty=content is None)


def new_type_info(info: ValueInfo) -> TypeInfo:
    kind, inner = split_type(info.type)
    form, element, shape = _FORMS.get(kind, Form.UNKNOWN), "", info.shape
    details = TypeDetails([size if isinstance(size, str) else "" for size in shape or ()], info.denotation)
    if form == Form.TENSOR:
        form, element = Form.SPARSE_TENSOR if info.is_sparse else form, inner
    elif form == Form.MAP:
        element, _, item = inner.partition(",")
        details.inner = ValueInfo("", item)
    elif inner.startswith("tensor"):
        details.inner = ValueInfo("", inner, info.inner_shape)
    else:
        details.inner = ValueInfo("", inner, inner_shape=info.inner_shape)
    sizes = [size if isinstance(size, int) else -1 for size in shape or ()]
    made = new_handle(TypeInfo, Kind.TypeInfo, details, WORD * len(sizes), form=form, has_shape=shape is not None)
    made.type = dtypes.BY_NAME[element].code if element in dtypes.BY_NAME else 0
    made.rank, made.shape = len(sizes), place_words(made.address + TypeInfo.SIZE, sizes)
    return made


def type_info_of(array: np.ndarray) -> TypeInfo:
    return new_type_info(ValueInfo("", f"tensor({dtypes.from_numpy(array.dtype)})", array.shape))
