"""Turns ONNX's tensors into Weights, which refer to no proto."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from jitort.graph.file.parsing import TensorData
from jitort.graph.limits import MAX_SPARSE_ELEMENTS, check_rank
from jitort.graph.model import Weight
from jitort.graph.standard import SparseTensorProto, TensorProto
from jitort.graph.value_types import element_type, text
from jitort.ir import dtypes, errors
from jitort.ir.dtypes import DType
from jitort.ir.layouts import packing

# Where the elements are if not in `raw_data`. All other types keep their bits in `int32_data`.
_FIELDS = {
    dtypes.FLOAT32: ("float_data", np.float32),
    dtypes.FLOAT64: ("double_data", np.float64),
    dtypes.INT64: ("int64_data", np.int64),
    dtypes.UINT32: ("uint64_data", np.uint64),
    dtypes.UINT64: ("uint64_data", np.uint64),
}


def weight_of(array: np.ndarray, dtype: DType) -> Weight:
    array.flags.writeable = False
    return Weight(dtype, array.shape, lambda: array)


def replacement_for(tensor: TensorProto | SparseTensorProto, name: str, array: np.ndarray) -> Weight:
    """The caller's own array in place of an initializer, whose data is never read."""
    values = tensor.values if isinstance(tensor, SparseTensorProto) else tensor
    dtype, shape = element_type(values.data_type, name), tuple(tensor.dims)
    if dtypes.from_numpy(array.dtype) is not dtype or array.shape != shape:
        raise errors.InvalidArgument(
            f"The initializer {name!r} is {dtype.numpy.name}{list(shape)}, "
            f"and its replacement is {array.dtype.name}{list(array.shape)}"
        )
    is_frozen = array.flags.owndata and not array.flags.writeable  # as a session's own copy is
    return weight_of(np.array(array, order="C", copy=None if is_frozen else True), dtype)


class TensorReader:
    def __init__(self, data: TensorData) -> None:
        self._data = data
        # A function's constants are read once for each call. Holding the proto keeps its id from being reused.
        self._known: dict[int, tuple[object, Weight]] = {}

    def read(self, tensor: TensorProto | SparseTensorProto, name: str) -> Weight:
        if id(tensor) not in self._known:
            weight = self._dense(tensor, name) if isinstance(tensor, TensorProto) else self._sparse(tensor, name)
            self._known[id(tensor)] = tensor, weight
        return self._known[id(tensor)][1]

    def _dense(self, tensor: TensorProto, name: str) -> Weight:
        dtype, shape = element_type(tensor.data_type, name), _checked_shape(tensor.dims[:], name)
        count = math.prod(shape)
        if dtype is dtypes.STRING:
            _check_size(name, shape, len(tensor.string_data), count, "strings")
            return weight_of(np.array([text(item) for item in tensor.string_data], object).reshape(shape), dtype)

        is_packed, size = packing.is_packed(dtype), packing.byte_count(dtype, shape)
        if tensor.data_location == TensorProto.EXTERNAL:
            content = self._external_bytes(tensor, name, shape, size)
        elif tensor.HasField("raw_data"):
            content = self._data.raw(tensor.raw_data)
        else:
            content = _listed_bytes(tensor, dtype)
            if dtype.bits == 6:  # Alone among the small types, these are listed one by one.
                content, size, is_packed = content & 0x3F, count, False
        _check_size(name, shape, len(content), size, "bytes")

        if is_packed:
            return Weight(dtype, shape, partial(packing.unpack, content, dtype, shape))
        if dtype is dtypes.BOOL:
            content = content != 0  # Generated code counts on 0 and 1.
        return weight_of(content.view(dtype.numpy).reshape(shape), dtype)

    def _external_bytes(self, tensor: TensorProto, name: str, shape: tuple[int, ...], size: int) -> np.ndarray:
        entries = {entry.key: text(entry.value) for entry in tensor.external_data}
        try:
            location, offset, length = entries["location"], int(entries.get("offset", 0)), int(entries.get("length", 0))
        except (KeyError, ValueError):
            raise errors.Fail(f"The tensor {name!r} describes its external data wrongly: {entries}") from None
        if offset < 0:
            raise errors.Fail(f"The external data of the tensor {name!r} has the negative offset {offset}")
        _check_size(name, shape, length or size, size, "bytes of external data")
        return self._data.external(location, offset, size)

    def _sparse(self, tensor: SparseTensorProto, name: str) -> Weight:
        shape = _checked_shape(tensor.dims[:], name)
        if math.prod(shape) > MAX_SPARSE_ELEMENTS:
            raise errors.Fail(f"The sparse tensor {name!r} exceeds the limit of {MAX_SPARSE_ELEMENTS:,} elements")
        values = self._dense(tensor.values, name)
        if len(values.shape) != 1:
            raise errors.InvalidGraph(f"The values of the sparse tensor {name!r} must have one dimension")
        indices = self._dense(tensor.indices, name).load() if values.shape[0] else np.zeros(0, np.int64)
        positions = _flat_positions(indices, values.shape[0], shape, name)
        return Weight(values.dtype, shape, partial(_scatter, values, positions, shape))


def _checked_shape(sizes: Sequence[int], name: str) -> tuple[int, ...]:
    check_rank(len(sizes), name)
    # Beside a 0, any other size would pass the check of the data's length. numpy refuses those that overflow.
    if min(sizes, default=0) < 0 or math.prod(filter(None, sizes)) >= 2**59:
        raise errors.InvalidGraph(f"The tensor {name!r} has the impossible shape {list(sizes)}")
    return tuple(sizes)


def _check_size(name: str, shape: tuple[int, ...], found: int, needed: int, unit: str) -> None:
    if found != needed:
        raise errors.Fail(f"The tensor {name!r} holds {found} {unit}, and its shape {list(shape)} needs {needed}")


def _listed_bytes(tensor: TensorProto, dtype: DType) -> np.ndarray:
    field, listed_as = _FIELDS.get(dtype, ("int32_data", np.int32))
    elements = np.array(getattr(tensor, field), listed_as)
    if elements.itemsize != dtype.itemsize:
        elements = elements.astype(dtypes.UNSIGNED_BY_BYTES[dtype.itemsize].numpy)
    return elements.view(np.uint8)


def _flat_positions(indices: np.ndarray, count: int, shape: tuple[int, ...], name: str) -> np.ndarray:
    if indices.dtype.kind != "i" or indices.shape not in ((count,), (count, len(shape))) or not shape:
        raise errors.InvalidGraph(f"The indices of the sparse tensor {name!r} do not fit its values and its shape")
    bounds = np.array(shape if indices.ndim == 2 else math.prod(shape))
    if ((indices < 0) | (indices >= bounds)).any():
        raise errors.InvalidGraph(f"An index of the sparse tensor {name!r} is out of range for {list(shape)}")
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return (indices * np.array(strides)).sum(axis=1) if indices.ndim == 2 else indices


def _scatter(values: Weight, positions: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    dense = np.full(shape, "", object) if values.dtype is dtypes.STRING else np.zeros(shape, values.dtype.numpy)
    dense.reshape(-1)[positions] = values.load()
    return dense
