"""Transposes a square at a time, in registers, and the schedule for elementwise work that changes the layout.

for each task: a block of two loops
  compute it into scratch, with vectors along the loop that suits the loads
  transpose it
  store it, with vectors along the other loop
"""

from __future__ import annotations

from collections.abc import Callable

from jitort.codegen.schedules.tasks import WORK_OF_AN_INSTRUCTION, named, part
from jitort.ir import sizes
from jitort.ir.expr import Expr, Rewriter, cost, node
from jitort.ir.fused import Nest, extents
from jitort.ir.loops import Buffer, Builder, Kernel
from jitort.ir.sizes import Size, Var, ceil_div

_READ, _WRITTEN = 64, 32  # the sides of a block, whose two copies fill half of L1

Matrix = Callable[[Size, Size], Expr]  # the element at a row and a column, which is contiguous along the columns


def schedule_transposing(rows: tuple[Var, ...], nest: Nest, read: Var, written: Var, lanes: int) -> Kernel:
    b, outer = Builder(), tuple(var for var in rows if var not in (read, written))
    sides = {var: _READ if var is read else _WRITTEN for var in rows if var not in outer}
    shape = (*extents(outer), *[ceil_div(var.extent, side) for var, side in sides.items()])
    task = Var(sizes.product(shape), "task")
    place = dict(zip((*outer, *sides), [named(b, index) for index in sizes.unflatten(task, shape)]))
    width, height = (named(b, part(var.extent, sides[var], place[var])) for var in (read, written))
    computed, turned = (Buffer(nest.value.dtype, _READ * _WRITTEN, scratch=True) for _ in range(2))

    def at(i: Size, j: Size) -> Rewriter:
        return Rewriter(place | {written: place[written] * _WRITTEN + i, read: place[read] * _READ + j})

    for i in b.loop(height):
        for j, _ in b.vectors(width, lanes, lanes):
            b.store(computed[i * _READ + j], at(i, j)(nest.value))
    transpose(b, lambda j, i: turned[j * _WRITTEN + i], lambda i, j: computed[i * _READ + j], height, width, lanes)
    for j in b.loop(width):
        for i, _ in b.vectors(height, lanes, lanes):
            b.store(at(i, j)(nest.target), turned[j * _WRITTEN + i])
    return Kernel(task, b.block, sizes.product(extents(rows)) * (cost(nest.value) + 4) * WORK_OF_AN_INSTRUCTION)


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
