"""Softmax and its relatives. Before opset 13, they work on all axes from the given one on."""

from __future__ import annotations

from collections.abc import Sequence

from jitort.ir.expr import as_expr, exp, where
from jitort.ir.sizes import product
from jitort.lower.ops.math.elementwise import log1p
from jitort.lower.ops.math.reductions import arg_max
from jitort.lower.ops.operands import axes_from
from jitort.lower.registry import lowering
from jitort.lower.tensor import Tensor, compute


@lowering("Softmax", since=13)
def softmax(x: Tensor, *, axis: int | Sequence[int] = -1) -> Tensor:
    weights = exp(_below_zero(x, axis))
    return weights * (1 / weights.sum(axis, keepdims=True))


@lowering("LogSoftmax", since=13)
def log_softmax(x: Tensor, *, axis: int | Sequence[int] = -1) -> Tensor:
    shifted = _below_zero(x, axis)
    # The largest term is 1. It stays out of the sum, in which it would swamp terms that are all tiny.
    is_peak = shifted.eq(0)
    ties = is_peak.as_type(x.dtype).sum(axis, keepdims=True) - 1
    return shifted - log1p(where(is_peak, 0, exp(shifted)).sum(axis, keepdims=True) + ties)


def _below_zero(x: Tensor, axis: int | Sequence[int]) -> Tensor:
    """Shifted so that `exp` cannot overflow. A NaN that the maximum passes over still reaches the sum."""
    return x - x.reduce("larger", axis, keepdims=True)


@lowering("Hardmax", since=13)
def hardmax(x: Tensor, *, axis: int = -1) -> Tensor:
    if not x.around(axis)[1] > 0:
        return x
    winner = arg_max(x, axis=axis)
    return compute(x.shape, lambda *i: (winner[i].eq(as_expr(i[axis])) & x[i].eq(x[i])).cast(x.dtype))  # No NaN wins.


@lowering("Softmax")
def flattening_softmax(x: Tensor, *, axis: int = 1) -> Tensor:
    return softmax(x, axis=axes_from(x, axis))


@lowering("LogSoftmax")
def flattening_log_softmax(x: Tensor, *, axis: int = 1) -> Tensor:
    return log_softmax(x, axis=axes_from(x, axis))


@lowering("Hardmax")
def flattening_hardmax(x: Tensor, *, axis: int = 1) -> Tensor:
    before, extent, after = x.around(axis)
    return hardmax(x.reshape(*before, extent * product(after))).reshape(*x.shape)
