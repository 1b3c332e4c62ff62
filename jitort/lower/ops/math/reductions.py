"""Reductions and running totals along axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from jitort.ir.dtypes import BOOL, FLOAT64, INT64
from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import Expr, V, apply, as_expr, const, exp, identity, lift, log, maximum, sqrt, where
from jitort.ir.guards import pin, require
from jitort.ir.sizes import Shape, ceil_div, greatest, lane, product
from jitort.lower.ops.math.elementwise import log1p
from jitort.lower.registry import lowering
from jitort.lower.tensor import Tensor, reduction
from jitort.lower.tensor.known import Sizes, known_ints, known_size
from jitort.lower.tensor.procedure import Procedure

_COLUMNS = 16

Reducer: TypeAlias = Callable[[Tensor, Sequence[int], bool], Tensor]


def _reduces(operator: str, real: bool = False) -> Callable[[Reducer], Reducer]:
    """Register a function of a tensor, its axes and `keepdims`. If it is `real`, integers go through float64."""

    def register(function: Reducer) -> Reducer:
        @lowering(operator)
        def lower(x: Tensor, axes: Sizes | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
            chosen: Sequence[int] = [] if axes is None else known_ints(axes)
            if not chosen and not noop_with_empty_axes:
                chosen = range(x.rank)
            operand = x.as_type(FLOAT64) if real and not x.dtype.is_float else x
            return function(operand, chosen, bool(keepdims)).as_type(x.type)

        return function

    return register


@_reduces("ReduceSum")
def reduce_sum(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    return x.sum(axes, keepdims)


@_reduces("ReduceProd")
def reduce_prod(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    return x.reduce("mul", axes, keepdims)


@_reduces("ReduceMean")
def reduce_mean(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    count = product(x.shape[axis] for axis in {x.axis(axis) for axis in axes})
    total = (x.as_type(INT64) if x.dtype.is_integer and x.dtype.bits < 64 else x).sum(axes, keepdims)
    return total / greatest(count, 1)  # The standard leaves the mean of nothing undefined. onnxruntime gives 0.


@_reduces("ReduceMax")
def reduce_max(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    return x.reduce("or" if x.dtype is BOOL else "max", axes, keepdims)


@_reduces("ReduceMin")
def reduce_min(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    return x.reduce("and" if x.dtype is BOOL else "min", axes, keepdims)


@_reduces("ReduceSumSquare")
def reduce_sum_square(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    return (x * x).sum(axes, keepdims)


@_reduces("ReduceL1")
def reduce_l1(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    return abs(x).sum(axes, keepdims)


@_reduces("ReduceL2", real=True)
def reduce_l2(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    return sqrt(reduce_sum_square(x, axes, keepdims))


@_reduces("ReduceLogSum", real=True)
def reduce_log_sum(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    return log(x.sum(axes, keepdims))


@_reduces("ReduceLogSumExp", real=True)
def reduce_log_sum_exp(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    top = x.reduce("larger", axes, keepdims=True)
    shift = where(abs(top) < math.inf, top, 0)  # An infinite shift would turn everything into NaN.
    result = log(exp(x - shift).sum(axes, keepdims=True)) + shift
    return result if keepdims else result.sum(axes)


@lowering("ArgMax")
def arg_max(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    return _position_of("max", x, axis, bool(keepdims), bool(select_last_index))


@lowering("ArgMin")
def arg_min(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    return _position_of("min", x, axis, bool(keepdims), bool(select_last_index))


def _position_of(extreme: str, x: Tensor, axis: int, keepdims: bool, last: bool) -> Tensor:
    """Where the extreme lies. As in onnxruntime, a NaN wins if it comes first, and is passed over elsewhere."""
    axis = x.axis(axis)
    before, extent, after = x.around(axis)
    require(extent > 0, f"the axis {axis} of the shape {{}} is empty", x.shape, error=InvalidArgument)
    best = (where(x.ne(x), identity(extreme, x.dtype), x) if x.dtype.is_float else x).reduce(extreme, axis)

    def candidate(i: Shape, k: Shape) -> Expr:
        value = x[*i[:axis], *k, *i[axis:]]
        return where(value.eq(best[i]), as_expr(k[0]), 0 if last else extent - 1)

    found = reduction("max" if last else "min", before + after, (extent,), candidate)
    if x.dtype.is_float:
        found = where(x.pick(axis, 0).ne(x.pick(axis, 0)), 0, found)
    return (found.unsqueeze(axis) if keepdims else found).as_type(INT64)


@lowering("CumSum", since=11)
def cum_sum(x: Tensor, axis: Sizes, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return _running(partial(apply, "add"), 0, x, pin(known_size(axis)), bool(exclusive), bool(reverse))


@lowering("CumProd", since=26)
def cum_prod(x: Tensor, axis: Sizes, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return _running(partial(apply, "mul"), 1, x, pin(known_size(axis)), bool(exclusive), bool(reverse))


@lowering("LogCumSumExp", since=29)
def log_cum_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    return _running(_log_add_exp, -math.inf, x.as_type(FLOAT64), axis).as_type(x.type)


def _log_add_exp(a: V, b: V) -> V:
    return lift(lambda a, b: maximum(a, b) + log1p(exp(where(a.eq(b), 0, -abs(a - b)))), a, b)


def _running(
    combine: Callable[[Expr, Expr], Expr],
    start: float,
    x: Tensor,
    axis: int,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    before, extent, after = x.around(axis)
    # Neighbouring columns run side by side, so that each step takes whole cache lines.
    columns = after[-1] if after else 1
    lanes = 1 if columns == 1 else _COLUMNS
    p = Procedure(tasks=(*before, *after[:-1], ceil_div(columns, lanes)), work=x.size)
    *outer, block = p.index
    totals, total = p.array(x.shape, x.dtype), p.register(const(start, x.dtype), lanes)
    place = [*outer, column := block * lanes + lane(lanes)][: x.rank - 1]
    for step in p.loop(extent):
        with p.branch(columns % lanes == 0 or column < columns):
            index = *place[: len(before)], extent - 1 - step if reverse else step, *place[len(before) :]
            following = p.let(combine(total.value, x[index]), lanes)
            p.store(totals[index], total.value if exclusive else following)
            p.assign(total, following)
    return p.results(totals)[0]
