"""Exact products of small integers, four bytes or two int16 to a word, with the words along the depth's last axis."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from jitort.ir import fused, sizes
from jitort.ir.dtypes import INT8, INT16, INT32, UINT8, DType
from jitort.ir.expr import Expr, Rewriter, const, walk, when
from jitort.ir.loops import loaded_as
from jitort.ir.record import record
from jitort.ir.sizes import Size, Var
from jitort.ir.target import Target
from jitort.lower.contraction.product import Sum, Tiled, in_panels, stored, tensor_of
from jitort.lower.contraction.steps import IntegerSum, as_integer_sum, steps_of
from jitort.lower.tensor import Computed, Constant, Tensor, folding


def as_integer_product(total: Sum, target: Target) -> Tensor | None:
    counts = as_integer_sum(total)
    if counts is None:
        return None
    width = target.panel_width(total.column.extent, INT32)
    sums = _by_bytes(counts, width, target) if target.multiplies_bytes else None
    if sums is None:
        left = _in_memory(total, counts.left.count, lambda count: count.cast(INT16))
        sums = _WordProduct(total, left, counts.right.count.cast(INT16), width, fused.PairContraction)[total.axes]
    return counts.scaled(sums)


def word_of(parts: list[Expr]) -> Expr:
    """Four bytes or two int16, the first lowest."""
    bits = 32 // len(parts)
    return reduce(operator.or_, [(part.cast(INT32) & (1 << bits) - 1) << n * bits for n, part in enumerate(parts)])


def _constant_words(weights: Tensor, word: Var) -> Tensor:
    """The same as `word_of` along the last axis, without its arithmetic."""
    shape = tuple(map(sizes.fixed, (*weights.shape[:-1], word.extent)))

    def load() -> np.ndarray:
        words, values = np.zeros(shape, np.int32), folding.fold(weights)
        words.view(values.dtype)[..., : values.shape[-1]] = values
        return words

    return Constant(shape, INT32, load, lambda: f"words {folding.digest(weights)}")


class _WordProduct(Tiled):
    """`left` is a read whose memory is padded to whole words. `right` is of the same width, and is packed here."""

    def __init__(self, total: Sum, left: Expr, right: Expr, width: int, kind: Callable[..., fused.Fused]) -> None:
        *outer, k = total.depth
        count = INT32.itemsize // left.dtype.itemsize
        word = Var(sizes.ceil_div(k.extent, count), "k")
        places = [count * word + n for n in range(count)]
        self.batch, self.rows, self.depth, self.kind = total.batch, total.rows, (*outer, word), kind
        self.lefts = [Rewriter({k: place})(left) for place in places]
        others = [var for var in (*self.batch, total.column, *outer) if var in right.free]
        if folding.worth_folding(weights := tensor_of(right, (*others, k))):
            words = _constant_words(weights, word)[*others, word]
        else:
            words = word_of([when(place < k.extent, Rewriter({k: place})(right), 0) for place in places])
        self.right = in_panels(words, self.batch, self.depth, total.column, width)
        bound = (*self.depth, self.right.panel, self.right.offset)
        super().__init__(total.axes, total.column, bound, (self.lefts[0], self.right.value))

    def contiguous_reads(self) -> Iterable[tuple[Expr, Var]]:
        return [(self.lefts[0], self.depth[-1])]

    def kernel(self, load: Callable[[Expr], Expr], epilogue: fused.Epilogue) -> fused.Fused:
        first, second, *_ = lefts = [*map(load, self.lefts)]
        left = loaded_as(INT32, first) if second.indices[0] == first.indices[0] + 1 else word_of(lefts)
        right = replace(self.right, value=load(self.right.value))
        return self.kind(self.batch, self.rows, self.column, self.depth, right, left, epilogue)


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

    codes, kind = _in_memory(total, counts.left.count, code), partial(fused.QuadContraction, may_saturate=may_saturate)
    sums = _WordProduct(total, codes, right.code, width, kind)[total.axes]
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


def _in_memory(total: Sum, count: Expr, encode: Callable[[Expr], Expr]) -> Expr:
    """A read of the left operand's encoded counts, which can go on to the end of the last word."""
    k, read, value = total.depth[-1], total.left, encode(count)
    spare = -k.extent % (INT32.itemsize // value.dtype.itemsize)
    if value.op == "read" and spare == 0 and _can_run_along(value, k):
        return value
    axes = [*[var for var in (*total.batch, *total.rows, *total.depth[:-1]) if var in count.free], k]
    index: list[Size] = [*axes]
    along = [axis for axis, i in enumerate(read.indices) if k in sizes.free(i)]
    if read.op == "read" and len(along) == 1 and sizes.stride(read.indices[along[0]], k) == 1:
        source = [Var(extent) for extent in read.subject.shape]
        repeats = sizes.estimate(sizes.product(var.extent for var in axes)) > sizes.estimate(read.subject.size)
        is_windowed = repeats or any(len(sizes.free(i).intersection(axes)) > 1 for i in read.indices[along[0] + 1 :])
        if is_windowed and (steps := steps_of(read.subject[source])):  # The image is stored, and not each window.
            order = sorted(range(len(source)), key=lambda axis: axis in along)
            axes, index, value = [source[n] for n in order], [read.indices[n] for n in order], encode(steps.count)
    if count.op == "when":
        _keep_codes(value)
    last = axes[-1]
    if spare != 0:
        padded = Var(last.extent + spare)
        value, last = when(padded < last.extent, Rewriter({last: padded})(value), 0), padded
    return stored(value, (*axes[:-1], last)).subject[index]


def _can_run_along(read: Expr, k: Var) -> bool:
    """Whether the tensor is contiguous along `k`, or can be laid out so."""
    steps = [sizes.stride(index, k) for index in read.indices]
    moving = [step for step in steps if step != 0]
    return moving == [1] and (steps[-1] == 1 or (isinstance(read.subject, Computed) and not read.subject.is_constant))


def _keep_codes(padded: Expr) -> None:
    """Stores the codes. Inlined into a padded copy, they could not be the epilogue of the product that makes them."""
    for part in walk(padded):
        if part.op == "read" and isinstance(part.subject, Computed) and not part.subject.is_constant:
            part.subject.pinned = True
