"""Sparse tensors, as containers for a caller's arrays. Operators see them dense."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, NoReturn

import numpy as np

from jitort.ir import dtypes
from jitort.runtime.values.devices import OrtDevice


class OrtSparseFormat(IntEnum):
    ORT_SPARSE_UNDEFINED = 0
    ORT_SPARSE_COO = 1
    ORT_SPARSE_CSRC = 2
    ORT_SPARSE_BLOCK_SPARSE = 4


class _IndexView:
    def __init__(self, indices: np.ndarray) -> None:
        self._indices = indices

    def indices(self) -> np.ndarray:
        return self._indices


class _CsrView:
    def __init__(self, inner: np.ndarray, outer: np.ndarray) -> None:
        self._inner, self._outer = inner, outer

    def inner(self) -> np.ndarray:
        return self._inner

    def outer(self) -> np.ndarray:
        return self._outer


class SparseTensor:
    """Made by one of its static methods, which copy nothing."""

    def __init__(self, *parts: Any) -> None:
        """From a format, a shape, values and indices. As in onnxruntime, it also wraps what `run` has given."""
        if isinstance(parts[0], SparseTensor):
            vars(self).update(vars(parts[0]))
        else:
            self._hold(*parts)

    def _hold(self, format: OrtSparseFormat, shape: Sequence[int], values: np.ndarray, *indices: np.ndarray) -> None:
        values = values.astype(object) if values.dtype.kind == "U" else values
        self._format, self._shape, self._values = format, tuple(map(int, shape)), values
        self._indices = [np.asarray(part) for part in indices]
        if dtypes.from_numpy(values.dtype) is None or any(part.dtype.kind not in "iu" for part in self._indices):
            raise RuntimeError("A sparse tensor needs values of an ONNX type, and indices that are integers")
        self._positions()

    @staticmethod
    def sparse_coo_from_numpy(
        dense_shape: Sequence[int], values: np.ndarray, coo_indices: np.ndarray, ort_device: OrtDevice | None = None
    ) -> SparseTensor:
        """The indices are a flat position for each value, or a row of coordinates for each."""
        return SparseTensor(OrtSparseFormat.ORT_SPARSE_COO, dense_shape, values, coo_indices)

    @staticmethod
    def sparse_csr_from_numpy(
        dense_shape: Sequence[int],
        values: np.ndarray,
        inner_indices: np.ndarray,
        outer_indices: np.ndarray,
        ort_device: OrtDevice | None = None,
    ) -> SparseTensor:
        """The inner indices are each value's column. The outer ones say where each row starts, and the last ends."""
        return SparseTensor(OrtSparseFormat.ORT_SPARSE_CSRC, dense_shape, values, inner_indices, outer_indices)

    @staticmethod
    def blocksparse_from_numpy(
        dense_shape: Sequence[int], values: np.ndarray, indices: np.ndarray, ort_device: OrtDevice | None = None
    ) -> SparseTensor:
        """The values are [blocks, height, width], and the indices [2, blocks]: rows and columns, counted in blocks."""
        return SparseTensor(OrtSparseFormat.ORT_SPARSE_BLOCK_SPARSE, dense_shape, values, indices)

    @staticmethod
    def from_dense(dense: np.ndarray) -> SparseTensor:
        """In COO form, with flat positions."""
        positions = np.flatnonzero(dense != ("" if dense.dtype == object else 0)).astype(np.int64)
        return SparseTensor.sparse_coo_from_numpy(dense.shape, dense.reshape(-1)[positions], positions)

    def to_cuda(self, ort_device: OrtDevice) -> NoReturn:
        raise RuntimeError("jitort has memory only on the device 'cpu'")

    def values(self) -> np.ndarray:
        return self._values

    def dense_shape(self) -> list[int]:
        return list(self._shape)

    def format(self) -> OrtSparseFormat:
        return self._format

    def data_type(self) -> str:
        return f"sparse_tensor({dtypes.from_numpy(self._values.dtype)})"

    def device_name(self) -> str:
        return "cpu"

    def as_coo_view(self) -> _IndexView:
        return _IndexView(*self._indices_of(OrtSparseFormat.ORT_SPARSE_COO))

    def as_csrc_view(self) -> _CsrView:
        return _CsrView(*self._indices_of(OrtSparseFormat.ORT_SPARSE_CSRC))

    def as_blocksparse_view(self) -> _IndexView:
        return _IndexView(*self._indices_of(OrtSparseFormat.ORT_SPARSE_BLOCK_SPARSE))

    # What onnxruntime's `run` gives has these names.
    get_coo_data, get_csrc_data, get_blocksparse_data = as_coo_view, as_csrc_view, as_blocksparse_view

    def to_dense(self) -> np.ndarray:
        dense = np.full(self._shape, "" if self._values.dtype == object else 0, self._values.dtype)
        dense.reshape(-1)[self._positions()] = self._values
        return dense

    def _indices_of(self, format: OrtSparseFormat) -> list[np.ndarray]:
        if format != self._format:
            raise RuntimeError(f"The sparse tensor's format is {self._format.name}, and not {format.name}")
        return self._indices

    def _positions(self) -> np.ndarray:
        """Where each value lies in the flattened dense tensor."""
        try:
            positions = _POSITIONS[self._format](self._shape, self._values.shape, *self._indices)
            if positions.shape != self._values.shape:
                raise ValueError(f"they place {list(positions.shape)} values")
        except ValueError as error:
            raise RuntimeError(
                f"The indices of a sparse tensor do not fit its shape {list(self._shape)} "
                f"and its {list(self._values.shape)} values: {error}"
            ) from None
        return positions


_Shape = tuple[int, ...]


def _coo_positions(shape: _Shape, values: _Shape, indices: np.ndarray) -> np.ndarray:
    if indices.ndim == 1:
        return np.asarray(np.ravel_multi_index([indices], [math.prod(shape)]))
    return np.asarray(np.ravel_multi_index(tuple(indices.T), shape))


def _csr_positions(shape: _Shape, values: _Shape, inner: np.ndarray, outer: np.ndarray) -> np.ndarray:
    height, _ = shape
    if not inner.size and not outer.size:
        return inner
    if outer.shape != (height + 1,) or outer[0] != 0 or outer[-1] != inner.size:
        raise ValueError(f"there must be {height + 1} outer indices, that rise from 0 to {inner.size}")
    rows = np.repeat(np.arange(height), np.diff(outer).astype(np.int64))
    return np.asarray(np.ravel_multi_index((rows, inner), shape))


def _block_positions(shape: _Shape, values: _Shape, indices: np.ndarray) -> np.ndarray:
    _, height, width = values
    row, column = indices.astype(np.int64).reshape(2, -1, 1, 1)
    rows, columns = row * height + np.arange(height)[:, None], column * width + np.arange(width)
    return np.asarray(np.ravel_multi_index((rows, columns), shape))


_POSITIONS: dict[OrtSparseFormat, Callable[..., np.ndarray]] = {
    OrtSparseFormat.ORT_SPARSE_COO: _coo_positions,
    OrtSparseFormat.ORT_SPARSE_CSRC: _csr_positions,
    OrtSparseFormat.ORT_SPARSE_BLOCK_SPARSE: _block_positions,
}
