"""Sparse tensors. The Fill functions copy the caller's arrays, and the Use functions borrow them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jitort.capi.functions.devices import require_cpu
from jitort.capi.handles import Owned, object_of
from jitort.capi.layout import Allocator, Form, MemoryInfo, TypeInfo, Value
from jitort.capi.memory import array_at, texts_at
from jitort.capi.values import (
    Sparse,
    content_of,
    element_type,
    new_shaped,
    new_value,
    shape_at,
    shape_of,
    type_info_of,
)
from jitort.ir.dtypes import STRING
from jitort.ir.errors import InvalidArgument
from jitort.ir.layouts.packing import is_packed
from jitort.runtime.memory.addresses import address_of
from jitort.runtime.values.sparse import OrtSparseFormat, SparseTensor

_COO, _CSR = OrtSparseFormat.ORT_SPARSE_COO, OrtSparseFormat.ORT_SPARSE_CSRC
_BLOCKS = OrtSparseFormat.ORT_SPARSE_BLOCK_SPARSE
_INDICES = {0: (_COO, 0), 1: (_CSR, 0), 2: (_CSR, 1), 3: (_BLOCKS, 0)}  # by OrtSparseIndicesFormat


def CreateSparseTensorAsOrtValue(allocator: Allocator, shape: int, rank: int, type: int) -> Value:
    return _new_sparse(shape_at(shape, rank), _values_at(0, (0,), type))


def CreateSparseTensorWithValuesAsOrtValue(
    info: MemoryInfo, data: int, shape: int, rank: int, values_shape: int, values_rank: int, type: int
) -> Value:
    require_cpu(info)
    if type == STRING.code:
        raise InvalidArgument("Strings cannot lie in the caller's memory. Use CreateSparseTensorAsOrtValue")
    return _new_sparse(shape_at(shape, rank), _values_at(data, shape_at(values_shape, values_rank), type))


def FillSparseTensorCoo(value: Value, info: MemoryInfo, shape: int, rank: int, data: int, *indices: int) -> None:
    values = _copied_values(value, info, shape, rank, data)
    _set(value, _COO, values, _coordinates(value, values, *indices).copy())


def FillSparseTensorCsr(value: Value, info: MemoryInfo, shape: int, rank: int, data: int, *indices: int) -> None:
    _set(value, _CSR, _copied_values(value, info, shape, rank, data), *map(np.copy, _inner_and_outer(*indices)))


def FillSparseTensorBlockSparse(
    value: Value, info: MemoryInfo, shape: int, rank: int, data: int, *indices: int
) -> None:
    _set(value, _BLOCKS, _copied_values(value, info, shape, rank, data), _blocks(*indices).copy())


def UseCooIndices(value: Value, *indices: int) -> None:
    _set(value, _COO, values := _values(value), _coordinates(value, values, *indices))


def UseCsrIndices(value: Value, *indices: int) -> None:
    _set(value, _CSR, _values(value), *_inner_and_outer(*indices))


def UseBlockSparseIndices(value: Value, *indices: int) -> None:
    _set(value, _BLOCKS, _values(value), _blocks(*indices))


def GetSparseTensorFormat(value: Value) -> int:
    return _sparse(value).format


def GetSparseTensorValuesTypeAndShape(value: Value) -> TypeInfo:
    return type_info_of(_values(value))


def GetSparseTensorValues(value: Value) -> int:
    if value.type == STRING.code:
        raise InvalidArgument("Strings have no data to point to. Use GetStringTensorContent")
    return _sparse(value).values.handle.data


def GetSparseTensorIndicesTypeShape(value: Value, which: int) -> TypeInfo:
    return type_info_of(_indices(value, which))


def GetSparseTensorIndices(value: Value, which: int) -> tuple[int, int]:
    indices = _indices(value, which)
    return indices.size, address_of(indices) if indices.size else 0


def _new_sparse(shape: tuple[int, ...], values: np.ndarray) -> Value:
    held = Owned(new_value(values))
    return new_shaped(Form.SPARSE_TENSOR, element_type(held.handle.type), shape, Sparse(held))


def _sparse(value: Value) -> Sparse:
    if value.form != Form.SPARSE_TENSOR:
        raise InvalidArgument("The value is not a sparse tensor")
    return object_of(value)


def _values(value: Value) -> np.ndarray:
    return content_of(_sparse(value).values.handle)


def _indices(value: Value, which: int) -> np.ndarray:
    format, position = _INDICES.get(which, (None, 0))
    if (sparse := _sparse(value)).format != format:
        raise InvalidArgument(f"A tensor of the format {sparse.format.name} has no indices of the kind {which}")
    return sparse.indices[position]


def _values_at(data: int, shape: tuple[int, ...], type: int) -> np.ndarray:
    if is_packed(dtype := element_type(type)):
        raise InvalidArgument(f"A sparse tensor cannot have elements of the type {dtype}")
    if dtype is STRING:
        return np.array(texts_at(data, math.prod(shape), "values"), object).reshape(shape)
    return array_at(data, math.prod(shape), dtype.numpy, "values").reshape(shape)


def _copied_values(value: Value, info: MemoryInfo, shape: int, rank: int, data: int) -> np.ndarray:
    require_cpu(info)
    _sparse(value)
    return _values_at(data, shape_at(shape, rank), value.type).copy()


def _coordinates(value: Value, values: np.ndarray, address: int, count: int) -> np.ndarray:
    """A flat position for each value, or else a row of coordinates."""
    indices = array_at(address, count, np.int64, "indices")
    return indices if count == values.size else indices.reshape(values.size, value.rank)


def _inner_and_outer(inner: int, inner_count: int, outer: int, outer_count: int) -> tuple[np.ndarray, np.ndarray]:
    return array_at(inner, inner_count, np.int64, "indices"), array_at(outer, outer_count, np.int64, "indices")


def _blocks(shape: int, rank: int, address: int) -> np.ndarray:
    sizes = shape_at(shape, rank)
    return array_at(address, math.prod(sizes), np.int32, "indices").reshape(sizes)


def _set(value: Value, format: OrtSparseFormat, values: np.ndarray, *indices: Any) -> None:
    if (sparse := _sparse(value)).format:
        raise InvalidArgument("The sparse tensor has its indices already")
    if format != _BLOCKS:  # onnxruntime takes blocks in any arrangement, so only a run refuses them.
        SparseTensor(format, shape_of(value), values, *indices)
    sparse.values, sparse.format, sparse.indices = Owned(new_value(values)), format, indices
