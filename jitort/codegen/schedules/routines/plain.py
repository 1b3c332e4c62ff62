"""The bodies of the routines whose sums stay in registers for the whole depth."""

from __future__ import annotations

from functools import partial

from jitort.codegen.schedules.tasks import named, part
from jitort.codegen.schedules.tiles import Sums, Tile
from jitort.ir import sizes
from jitort.ir.dtypes import INT32, INT64, UINT8, DType
from jitort.ir.expr import Expr, apply, as_expr, as_index, const, when, where
from jitort.ir.loops import Buffer, Register, loaded_as
from jitort.ir.sizes import Size, Symbol, ceil_div, least
from jitort.ir.target import CACHE_LINE

_RUN = 32  # terms that a single row sums before it adds them to its total


class Writer:
    """Its parameters are in the order in which kernels pass them."""

    most_prefetches = 4  # side by side; more would slow the arithmetic

    def __init__(self, tile: Tile, sums: DType | None = None) -> None:
        self.tile, self.b = tile, tile.b
        buffers = [Buffer(dtype, 0) for dtype in (UINT8, INT64, INT64, tile.dtype, sums or tile.dtype)]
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
                done = (
                    self.multiply_blocks(sums, starts, offset, panel, tap)
                    if tile.block_product and rows % 2 == 0
                    else 0
                )
                for k in tile.unrolled(self.count - done, partial(self.prefetch, panel), tap * self.count):
                    tile.accumulate(sums, lefts, [self.right_at(panel, tap, done + k, j) for j in tile.columns])
                    self.advance(offset)
            for total, place in places.items():
                b.store(place, total.value)

    def multiply_blocks(self, sums: Sums, starts: list[Size], offset: Register, panel: Size, tap: Size) -> Size:
        """Two steps at a time, if the left's words are neighbours. Gives how many it has taken."""
        b, tile, size = self.b, self.tile, self.tile.dtype.itemsize
        pairs = as_index(b.let(where(as_expr(self.step).eq(size), as_expr(self.count // 2), 0)))
        lefts = [self.left_at(start + size * sizes.lane(2), offset) for start in starts]
        tile.swap_blocks(sums)
        for pair in b.loop(pairs, "k"):
            self.prefetch(panel, tap * self.count + 2 * pair, 2)
            tile.accumulate_blocks(
                sums, lefts, *[[self.right_at(panel, tap, 2 * pair + n, j) for j in tile.columns] for n in range(2)]
            )
            b.assign(offset, offset.value + 2 * size)
        tile.swap_blocks(sums)
        return 2 * pairs

    def prefetch(self, panel: Size, done: Size, steps: int = 0) -> None:
        """A little in each round, from several parts of the share: memory delivers several streams faster than one."""
        stride, length, step = self.prefetching
        round_bytes = (steps or self.tile.unroll) * self.tile.width * self.tile.dtype.itemsize
        streams = min(max(round_bytes // (2 * CACHE_LINE), 1), self.most_prefetches)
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
