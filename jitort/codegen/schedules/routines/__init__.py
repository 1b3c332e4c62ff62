"""The inner loops of products, as routines that all kernels call. They are compiled when the package is built.

    sums[row, panel, j] += left[starts[row] + offsets[tap] + k * step] * right[panel, tap, k, j]

The two tables let one routine serve every shape, stride and window, as in Dukhan, "The indirect convolution
algorithm". A routine's name says all that it depends on, beside the target.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from jitort.codegen.schedules.tasks import named
from jitort.codegen.schedules.tiles import RunTile, Tile
from jitort.ir import sizes
from jitort.ir.dtypes import INT64
from jitort.ir.expr import Expr, Scalar, as_expr, as_index, where
from jitort.ir.loops import Builder
from jitort.ir.sizes import Size, Var, ceil_div
from jitort.ir.target import Target


class Left(NamedTuple):
    """Elements such as `first` are given as loads, and stand for their addresses. Distances here are in bytes."""

    first: Expr
    starts: Expr  # the first entry of a table, with one for each row
    rows: Size
    offsets: Expr  # another, with one for each tap
    taps: Size
    length: Size  # of a tap
    step: Size


class Panels(NamedTuple):
    first: Expr
    number: Size
    stride: Size  # in elements


class Later(NamedTuple):
    """Panels that are needed later. Of each, a call prefetches a part, so that `shares` calls cover `depth` steps."""

    first: Expr
    stride: Size
    depth: Size
    share: Size
    shares: Size


def along_depth(left: Expr, rows: tuple[Var, ...], depth: tuple[Var, ...]) -> tuple[Size | None, Size]:
    """The part of the left's index that the depth adds, if all rows agree on it, and its step in the last loop."""
    if left.op != "load" or left.parts:
        return None, 0
    index = left.indices[0]
    along, step = index - sizes.substitute(index, dict.fromkeys(depth, 0)), sizes.stride(index, depth[-1])
    if step is None or not sizes.free(along).isdisjoint(rows) or any(isinstance(v, Var) for v in sizes.free(step)):
        return None, 0
    return along, step


def multiply_tile(
    tile: Tile,
    left: Left,
    right: Panels,
    sums: Expr,
    row_stride: Size,
    carries: Scalar = 0,
    later: Later | None = None,
    mask: Expr | None = None,
) -> None:
    """Up to a tile's rows. With `carries` the sums go on from what they hold. A `mask` keeps some bits of the left."""
    if later:
        row_bytes = tile.width * later.first.subject.dtype.itemsize
        length = ceil_div(later.depth * row_bytes, later.shares)
        start = _address(later.first) + later.share * length
        prefetch = start, later.stride * later.first.subject.dtype.itemsize, length, ceil_div(row_bytes, later.shares)
    else:
        prefetch = _address(right.first), 0, 0, 0
    name, masks = ("tile", ()) if mask is None else ("masked", (mask,))
    _call(tile, name, left, right, sums, carries, row_stride, *prefetch, *masks)


def multiply_row(tile: Tile, streams: int, left: Left, right: Panels, sums: Expr, carries: Scalar) -> None:
    """One row, and that many panels side by side: memory delivers several streams much faster than one."""
    _call(tile, f"row{streams}", left, right, sums, carries)


def most_streams(tile: Tile, target: Target) -> int:
    vectors = len(tile.columns)
    return min((target.registers - 4) // vectors - 2 * isinstance(tile, RunTile), 6)  # A run has its codes and sums.


def streamed_panels(b: Builder, count: Size, streams: int) -> Iterator[list[Size]]:
    """A loop that gives a panel for each stream. A stream takes neighbours, so it is long enough to be followed.

    One that has run out repeats the first stream's panel, since a panel's sums may be carried on only in one turn.
    """
    turns = named(b, ceil_div(count, streams))
    for turn in b.loop(turns, "panel"):
        panels = [as_expr(turn + n * turns) for n in range(1, streams)]
        yield [turn, *[as_index(b.let(where(panel < count, panel, as_expr(turn)))) for panel in panels]]


def name_of(tile: Tile, kind: str) -> str:
    return f"{kind}.{tile.kind}.{tile.dtype.name}.{tile.width}"


def _address(load: Expr) -> Expr:
    return load.subject.address(load.indices[0])


def _call(tile: Tile, kind: str, left: Left, right: Panels, sums: Expr, *others: Scalar) -> None:
    addresses = map(_address, (left.first, left.starts, left.offsets, right.first, sums))
    numbers = left.rows, left.taps, left.length, left.step, right.number, right.stride, *others
    tile.b.call(name_of(tile, kind), [*addresses, *[as_expr(number).cast(INT64) for number in numbers]], sums.subject)
