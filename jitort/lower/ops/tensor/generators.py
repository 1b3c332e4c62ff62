"""Tensors that are made from a few numbers."""

from __future__ import annotations

import numpy as np

from jitort.ir.dtypes import FLOAT32, FLOAT64, INT64
from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import KernelError, all_of, ceil, check, maximum
from jitort.ir.guards import require
from jitort.ir.sizes import ceil_div, greatest
from jitort.lower.ops.operands import scalar
from jitort.lower.ops.tensor.casts import numeric_type
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import MOST_ELEMENTS, Tensor, compute, from_array, full, valid_shape
from jitort.lower.tensor.known import known_size, known_sizes


@lowering("ConstantOfShape", since=9)
def constant_of_shape(shape: Tensor, *, value: np.ndarray | None = None) -> Tensor:
    filler = full((), 0, FLOAT32) if value is None else from_array(value)
    element = scalar(filler, "value")
    return compute(valid_shape(known_sizes(shape)), lambda *_: element).as_type(filler.type)


@lowering("Range", since=11)
def range_(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1, site: Site) -> Tensor:
    if start.dtype.is_float:
        wide = FLOAT64 if start.type.bits == 16 and numeric_type(stash_type) is FLOAT64 else start.dtype
        return _float_range(start.as_type(wide), limit.as_type(wide), delta.as_type(wide), site).as_type(start.type)
    first, last, step = known_size(start), known_size(limit), known_size(delta)
    sign = 1 if step > 0 else -1
    require(step * sign > 0, "delta cannot be zero", error=InvalidArgument)
    count = greatest(ceil_div((last - first) * sign, step * sign), 0)
    return compute(valid_shape([count]), lambda i: first + i * step).as_type(start.type)


def _float_range(start: Tensor, limit: Tensor, delta: Tensor, site: Site) -> Tensor:
    first, last, step = scalar(start, "start"), scalar(limit, "limit"), scalar(delta, "delta")
    steps = ceil((last.cast(FLOAT64) - first.cast(FLOAT64)) / step.cast(FLOAT64))
    failure = KernelError("delta is zero, or the range is too large for any memory")
    count = check(step.ne(0) & (steps <= MOST_ELEMENTS), maximum(steps, 0).cast(INT64), failure)
    return compute(valid_shape(site.measure(compute((), lambda: count))), lambda i: first + step * i)


@lowering("EyeLike", since=9)
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    require(x.rank == 2, "the shape {} is not that of a matrix", x.shape, error=InvalidArgument)
    ones = compute(x.shape, lambda row, column: all_of(column >= row + k, column <= row + k))
    return ones.as_type(numeric_type(x.type.code if dtype is None else dtype))
