"""Products of narrow elements, two or four to a 32-bit word, with the words along the depth's last axis."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import reduce

import numpy as np

from jitort.ir import fused, sizes
from jitort.ir.dtypes import INT32, DType
from jitort.ir.expr import Expr, Rewriter, walk, when
from jitort.ir.loops import loaded_as
from jitort.ir.sizes import Size, Var
from jitort.lower.contraction.product import Sum, Tiled, in_panels, stored, tensor_of
from jitort.lower.tensor import Computed, Constant, Tensor, folding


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


class WordProduct(Tiled):
    """`left` is a read whose memory is padded to whole words. `right` is of the same width, and is packed here."""

    def __init__(
        self, total: Sum, left: Expr, right: Expr, width: int, kind: Callable[..., fused.Fused], dtype: DType = INT32
    ) -> None:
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
        self.dtype = dtype

    def contiguous_reads(self) -> Iterable[tuple[Expr, Var]]:
        return [(self.lefts[0], self.depth[-1])]

    def kernel(self, load: Callable[[Expr], Expr], epilogue: fused.Epilogue) -> fused.Fused:
        first, second, *_ = lefts = [*map(load, self.lefts)]
        left = loaded_as(INT32, first) if second.indices[0] == first.indices[0] + 1 else word_of(lefts)
        right = replace(self.right, value=load(self.right.value))
        return self.kind(self.batch, self.rows, self.column, self.depth, right, left, epilogue)


def in_words(total: Sum, count: Expr, count_of: Callable[[Expr], Expr | None], encode: Callable[[Expr], Expr]) -> Expr:
    """A read of the left operand's encoded counts, which can go on to the end of the last word.

    `count_of` gives the count for any element of the left tensor, as `count` is that for the operand.
    """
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
        pixel = count_of(read.subject[source]) if is_windowed else None
        if pixel is not None:  # The image is stored, and not each window.
            order = sorted(range(len(source)), key=lambda axis: axis in along)
            axes, index, value = [source[n] for n in order], [read.indices[n] for n in order], encode(pixel)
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
