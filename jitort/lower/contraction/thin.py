"""Products that reuse too little for a register tile to pay."""

from __future__ import annotations

from functools import reduce

from jitort.ir import sizes
from jitort.ir.expr import Expr, Rewriter, fma
from jitort.ir.sizes import Shape
from jitort.ir.target import Target
from jitort.lower.contraction.product import Sum, tensor_of
from jitort.lower.tensor import ROWS_AT_ONCE, Input, Tensor, reduction_in_blocks

_TINY = 4  # columns, and steps of the depth


def as_thin_product(total: Sum, _: Target) -> Tensor | None:
    (k, *more), right = total.depth, total.right
    if more or total.batch:
        return None
    if all(isinstance(var.extent, int) and var.extent <= _TINY for var in (k, total.column)) and total.rows:
        first, *others = [
            (at(total.left), at(right)) for n in range(sizes.fixed(k.extent)) for at in [Rewriter({k: n})]
        ]
        return tensor_of(
            reduce(lambda done, pair: fma(pair[0], pair[1], done), others, first[0] * first[1]), total.axes
        )
    if total.rows or right.op != "read" or not isinstance(right.subject, Input) or not right.indices:
        return None
    # One row reads each element of a fed matrix once, so packing it would take longer than multiplying.
    if k in sizes.free(right.indices[-1]):
        return tensor_of(total.left * right, total.axes, total.depth)

    def term(index: Shape, over: Shape) -> Expr:
        return Rewriter({total.column: index[total.axes.index(total.column)], k: over[0]})(total.left * right)

    return reduction_in_blocks("add", total.shape, k.extent, ROWS_AT_ONCE, term)
