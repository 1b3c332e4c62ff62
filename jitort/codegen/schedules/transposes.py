"""Transposes a square at a time, in registers."""

from __future__ import annotations

from collections.abc import Callable

from jitort.ir import sizes
from jitort.ir.expr import Expr, node
from jitort.ir.loops import Builder
from jitort.ir.sizes import Size

Matrix = Callable[[Size, Size], Expr]  # the element at a row and a column, which is contiguous along the columns


def transpose(b: Builder, target: Matrix, source: Matrix, rows: Size, columns: Size, lanes: int) -> None:
    """`target(j, i) = source(i, j)`. Both must have room for whole squares."""
    lane = sizes.lane(lanes)
    for i, j in b.loops((sizes.ceil_div(rows, lanes), sizes.ceil_div(columns, lanes))):
        vectors = [b.let(source(i * lanes + n, j * lanes + lane), lanes) for n in range(lanes)]
        for side in (1 << power for power in range(lanes.bit_length() - 1)):
            vectors = [b.let(_with_blocks_swapped(vectors, n, side), lanes) for n in range(lanes)]
        for n, vector in enumerate(vectors):
            b.store(target(j * lanes + n, i * lanes + lane), vector)


def _with_blocks_swapped(vectors: list[Expr], row: int, side: int) -> Expr:
    """A row of the square, after each two-by-two group of blocks with that side has swapped its other corners."""
    lanes, pair = len(vectors), (vectors[row & ~side], vectors[row | side])
    order = tuple((lanes if n & side else 0) + (n & ~side | row & side) for n in range(lanes))
    return node("shuffle", pair[0].dtype, pair, subject=order)
