"""The inner loops of products, as routines that all kernels call. They are compiled when the package is built.

    sums[row, panel, j] += left[starts[row] + offsets[tap] + k * step] * right[panel, tap, k, j]

The two tables let one routine serve every shape, stride and window, as in Dukhan, "The indirect convolution
algorithm". A routine's name says all that it depends on, beside the target.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from jitort.codegen.schedules.tasks import named, part
from jitort.codegen.schedules.tiles import Tile
from jitort.ir import dtypes, sizes
from jitort.ir.dtypes import FLOAT32, INT32, INT64, UINT8
from jitort.ir.expr import Expr, Scalar, apply, as_expr, as_index, const, when
from jitort.ir.loops import Buffer, Builder, Register, Routine, loaded_as
from jitort.ir.sizes import Size, Symbol, Var, ceil_div, least
from jitort.ir.target import CACHE_LINE, Target

_RUN = 32  # terms that a single row sums before it adds them to its total
_MOST_PREFETCHES = 4  # side by side; more would slow the arithmetic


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
    return min((target.registers - 4) // len(tile.columns), 6)


def common_routines(target: Target) -> Iterator[str]:
    """The names of those that are worth building beforehand."""
    kinds = [(FLOAT32, "fma"), (INT32, "dot_quads" if target.multiplies_bytes else "dot_pairs")]
    kinds += [(INT32, "dot_pairs")] * (target.multiplies_bytes and not target.dots_bytes)
    for dtype, multiply_add in kinds:
        for vectors in range(1, 5 if target.registers >= 32 else 4):
            tile = Tile(Builder(), target, vectors * target.lanes(dtype), dtype, multiply_add)
            yield _name(tile, "tile")
            if multiply_add == "dot_quads" and not target.dots_bytes:
                yield _name(tile, "masked")
            elif multiply_add != "dot_pairs":
                yield from (_name(tile, f"row{streams}") for streams in range(2, most_streams(tile, target) + 1))


def build_routine(name: str, target: Target) -> Routine:
    kind, multiply_add, dtype, width = name.split(".")
    writer = _Writer(Tile(Builder(), target, int(width), dtypes.BY_NAME[dtype], multiply_add))
    if kind.startswith("row"):
        writer.row(int(kind.removeprefix("row")))
    else:
        writer.tiles(is_masked=kind == "masked")
    return Routine(tuple(writer.parameters), writer.b.block)


def _name(tile: Tile, kind: str) -> str:
    return f"{kind}.{tile.multiply_add}.{tile.dtype.name}.{tile.width}"


def _address(load: Expr) -> Expr:
    return load.subject.address(load.indices[0])


def _call(tile: Tile, kind: str, left: Left, right: Panels, sums: Expr, *others: Scalar) -> None:
    addresses = map(_address, (left.first, left.starts, left.offsets, right.first, sums))
    numbers = left.rows, left.taps, left.length, left.step, right.number, right.stride, *others
    tile.b.call(_name(tile, kind), [*addresses, *[as_expr(number).cast(INT64) for number in numbers]], sums.subject)


class _Writer:
    """Its parameters are in the order of `_call`."""

    def __init__(self, tile: Tile) -> None:
        self.tile, self.b = tile, tile.b
        buffers = [Buffer(dtype, 0) for dtype in (UINT8, INT64, INT64, tile.dtype, tile.dtype)]
        self.left, self.starts, self.offsets, self.right, self.sums = buffers
        self.parameters: list[Buffer | Symbol] = [*buffers]
        self.rows, self.taps, self.count, self.step = self.numbers("rows", "taps", "count", "step")
        self.panels, self.panel_stride, self.carries = self.numbers("panels", "panel_stride", "carries")

    def numbers(self, *names: str) -> list[Symbol]:
        symbols = [*map(Symbol, names)]
        self.parameters += symbols
        return symbols

    def right_at(self, panel: Size, tap: Size, k: Size, column: Size) -> Expr:
        return self.right[panel * self.panel_stride + (tap * self.count + k) * self.tile.width + column]

    def left_at(self, start: Size, offset: Register) -> Expr:
        return loaded_as(self.tile.dtype, self.left[start + as_index(offset.value)])

    def advance(self, offset: Register) -> None:
        """If LLVM saw the steps, it would keep an address for each row in each step of a round, on the stack."""
        self.b.assign(offset, apply("opaque", offset.value + self.step))

    def tiles(self, is_masked: bool) -> None:
        (self.row_stride,) = self.numbers("row_stride")
        self.parameters.append(later := Buffer(UINT8, 0))
        self.later, self.prefetching = later, self.numbers("later_stride", "later_length", "later_step")
        self.mask = as_expr(self.numbers("mask")[0], INT32) if is_masked else None
        for rows in range(self.tile.rows, 0, -1):
            with self.b.branch(as_expr(self.rows).eq(rows)):
                self.multiply(rows)
            self.tile.unroll = 1  # Ragged tiles are too few to be worth the code.

    def multiply(self, rows: int) -> None:
        b, tile = self.b, self.tile
        starts = [named(b, as_index(self.starts[row])) for row in range(rows)]
        for panel in b.loop(self.panels, "panel"):
            sums = tile.sums(rows)
            places = {
                total: self.sums[row * self.row_stride + panel * tile.width + j]
                for total, row, j in tile.each(sums, range(rows))
            }
            with b.branch(self.carries > 0):
                for total, place in places.items():
                    b.assign(total, place)
            for tap in b.loop(self.taps, "tap"):
                offset = b.register(self.offsets[tap])
                lefts = [self.left_at(start, offset) for start in starts]
                lefts = lefts if self.mask is None else [left & self.mask for left in lefts]
                for k in tile.unrolled(self.count, partial(self.prefetch, panel), tap * self.count):
                    tile.accumulate(sums, lefts, [self.right_at(panel, tap, k, j) for j in tile.columns])
                    self.advance(offset)
            for total, place in places.items():
                b.store(place, total.value)

    def prefetch(self, panel: Size, done: Size) -> None:
        """A little in each round, from several parts of the share: memory delivers several streams faster than one."""
        stride, length, step = self.prefetching
        lines = self.tile.unroll * self.tile.width * self.tile.dtype.itemsize // CACHE_LINE  # that a round reads
        streams = min(max(lines // 2, 1), _MOST_PREFETCHES)
        for stream in range(streams):
            start = panel * stride + stream * ceil_div(length, streams)
            self.b.prefetch(self.later.address(start + done * ceil_div(step, streams)))

    def row(self, streams: int) -> None:
        """The arithmetic waits for memory, so it can afford short runs, which round far less than one long sum."""
        b, tile = self.b, self.tile
        start = named(b, as_index(self.starts[0]))
        for turn in b.loop(ceil_div(self.panels, streams), "panel"):
            panels = [named(b, least(turn * streams + n, self.panels - 1)) for n in range(streams)]
            columns = [(panel, j) for panel in panels for j in tile.columns]
            places = [self.sums[panel * tile.width + j] for panel, j in columns]
            totals = [b.register(when(self.carries > 0, place, 0), tile.lanes) for place in places]
            for tap in b.loop(self.taps, "tap"):
                offset = b.register(self.offsets[tap])
                for run in b.loop(ceil_div(self.count, _RUN), "run"):
                    sums = [b.register(const(0, tile.dtype), tile.lanes) for _ in totals]
                    for k in b.loop(part(self.count, _RUN, run), "k"):
                        for running, (panel, j) in zip(sums, columns):
                            right, left = self.right_at(panel, tap, run * _RUN + k, j), self.left_at(start, offset)
                            b.assign(running, apply(tile.multiply_add, right, left, running.value))
                        self.advance(offset)
                    for total, running in zip(totals, sums):
                        b.assign(total, total.value + running.value)
            for total, place in zip(totals, places):
                b.store(place, total.value)
