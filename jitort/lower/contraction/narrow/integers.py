"""Exact products of small integers: of bytes where the target can, and else of int16."""

from __future__ import annotations

from functools import partial

import numpy as np

from jitort.ir import fused
from jitort.ir.dtypes import INT8, INT16, INT32, UINT8, DType
from jitort.ir.expr import Expr, const, when
from jitort.ir.record import record
from jitort.ir.sizes import Var
from jitort.ir.target import Target
from jitort.lower.contraction.narrow.steps import IntegerSum, as_integer_sum, steps_of
from jitort.lower.contraction.narrow.words import WordProduct, in_words
from jitort.lower.contraction.product import Sum, tensor_of
from jitort.lower.tensor import Tensor, folding


def as_integer_product(total: Sum, target: Target) -> Tensor | None:
    counts = as_integer_sum(total)
    if counts is None:
        return None
    width = target.panel_width(total.column.extent, INT32)
    sums = _by_bytes(counts, width, target) if target.multiplies_bytes else None
    if sums is None:
        left = in_words(total, counts.left.count, _count, lambda count: count.cast(INT16))
        sums = WordProduct(total, left, counts.right.count.cast(INT16), width, fused.PairContraction)[total.axes]
    return counts.scaled(sums)


def _count(value: Expr) -> Expr | None:
    steps = steps_of(value)
    return steps.count if steps else None


@record
class _Bytes:
    """An integer operand as `code - zero`: a byte and its zero point."""

    code: Expr
    zero: Expr


def _as_bytes(count: Expr, dtype: DType) -> _Bytes | None:
    """The operand as codes of the given type, and a zero point that such a code can hold."""

    def code_of(value: Expr) -> Expr | None:
        return value.args[0] if value.op == "cast" and value.args[0].dtype in (INT8, UINT8) else None

    if count.op == "when":  # Padding has the value 0, whose code is the zero point.
        inner = _as_bytes(count.args[1], dtype)
        if inner is None or inner.zero.free:
            return None
        return _Bytes(when(count.args[0], inner.code, inner.zero), inner.zero)
    minuend, subtrahend = count.args if count.op == "sub" else (count, const(0, INT32))
    code, zero = code_of(minuend), code_of(subtrahend)
    if code is not None and subtrahend.op == "const" and code.dtype.lowest <= subtrahend.subject <= code.dtype.highest:
        zero = subtrahend.cast(code.dtype)
    if code is None or zero is None or zero.dtype is not code.dtype:
        return None
    return _Bytes(code.as_byte(dtype), zero.as_byte(dtype))


def _by_bytes(counts: IntegerSum, width: int, target: Target) -> Expr | None:
    """The sum of `(a - y) * (w - z)` is that of `a * w`, less `y` times that of `w - z`, and `z` times that of `a`."""
    total, dtype = counts.total, INT8 if "neon" in target.features else UINT8
    left, right = _as_bytes(counts.left.count, dtype), _as_bytes(counts.right.count, INT8)
    if left is None or right is None or not (left.zero.free | right.zero.free).isdisjoint(total.depth):
        return None
    may_saturate = not target.dots_bytes and not _has_small_pairs(right.code, total)
    if may_saturate and not _is_zero(left.zero):  # Its codes lie around the zero point, so most pairs are large.
        return None

    def code(count: Expr) -> Expr:
        found = _as_bytes(count, dtype)
        assert found
        return found.code

    codes, kind = (
        in_words(total, counts.left.count, _count, code),
        partial(fused.QuadContraction, may_saturate=may_saturate),
    )
    sums = WordProduct(total, codes, right.code, width, kind)[total.axes]
    for zero, term in (left.zero, counts.right.count), (right.zero, codes.cast(INT32)):
        if not _is_zero(zero):
            own = [axis for axis in total.axes if axis in term.free]
            sums -= zero.cast(INT32) * tensor_of(term, own, total.depth)[own]
    return sums


def _is_zero(value: Expr) -> bool:
    values = folding.constant(tensor_of(value, [atom for atom in value.free if isinstance(atom, Var)]))
    return values is not None and not values.any()


def _has_small_pairs(weight: Expr, total: Sum) -> bool:
    """Whether any bytes times two neighbouring weights fit in an int16, as with weights of seven bits."""
    weights = folding.constant(tensor_of(weight, (*total.batch, total.column, *total.depth)))
    if weights is None:
        return False
    pairs = weights[..., 1::2].astype(np.int16) + weights[..., : weights.shape[-1] - 1 : 2]
    return int(np.abs(pairs).max(initial=0)) * UINT8.highest <= INT16.highest
