"""Sequences of different lengths that lie one after the other, with no padding."""

from __future__ import annotations

from collections.abc import Callable

from jitort.ir.dtypes import INT64
from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import Expr, KernelError, Scalar, all_of, as_expr, as_index, check, when
from jitort.ir.guards import require
from jitort.ir.sizes import Size
from jitort.lower.ops.operands import require_shape
from jitort.lower.tensor import Tensor, compute, reduction


def checked_bounds(offsets: Tensor, tokens: Size) -> Tensor:
    """Where each sequence starts, and where the last one ends."""
    require_shape(offsets, "the cumulative sequence lengths", None)
    batch = offsets.shape[0] - 1
    require(batch > 0, "the cumulative sequence lengths must have at least two elements", error=InvalidArgument)
    failure = KernelError("the cumulative sequence lengths must rise from 0 to the number of tokens")

    def element(b: Size) -> Expr:
        own = offsets[b].cast(INT64)
        rises = when(b > 0, own >= offsets[b - 1].cast(INT64), own.eq(0))
        return check(all_of(rises, own >= 0, when(b < batch, own <= tokens, own.eq(tokens))), own, failure)

    return compute(offsets.shape, element).stored()


def sequence_of(bounds: Tensor, tokens: Size) -> Tensor:
    """The sequence that each token belongs to."""
    inner = (bounds.shape[0] - 2,)
    return reduction("add", (tokens,), inner, lambda t, b: (bounds[b[0] + 1] <= as_expr(t[0])).cast(INT64)).stored()


def earlier(position: Expr, start: Expr, own: Callable[[Size], Expr], past: Callable[[Size], Expr], kept: Size) -> Expr:
    """A token of a sequence, which may be among the `kept` ones before its start."""
    return when(position >= start, own(as_index(position)), past(as_index(position - start + kept)))


def captured(counts: Tensor | None, capacity: int, bounds: Tensor) -> Callable[[Size, Size], Scalar]:
    """Whether a sequence's token is among the first few, which a speculative decoder may want to replay."""
    require(0 <= capacity <= 8, "state_update_capacity must be from 0 to 8", error=InvalidArgument)
    is_paired = (counts is None) == (capacity == 0)
    require(is_paired, "capture_count and state_update_capacity must be given together", error=InvalidArgument)
    if counts is None:
        return lambda *_: False
    require_shape(counts, "capture_count", bounds.shape[0] - 1)
    return lambda b, n: (counts[b].cast(INT64) > as_expr(n)) & (bounds[b] + as_expr(n) < bounds[b + 1])
