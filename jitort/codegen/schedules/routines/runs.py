"""The bodies of the routines for products in runs, as `ir.layouts.runs` lays them out. A step of the depth is one run.

A run's integer sums fill the registers, so the float totals stay in memory, and are visited once in each run.
"""

from __future__ import annotations

from functools import partial

from jitort.codegen.schedules.routines import streamed_panels
from jitort.codegen.schedules.routines.plain import Writer
from jitort.codegen.schedules.tasks import named
from jitort.codegen.schedules.tiles import RunTile, Sums
from jitort.ir import sizes
from jitort.ir.dtypes import FLOAT32, INT32
from jitort.ir.expr import Expr, apply, as_index, when
from jitort.ir.layouts.runs import Words
from jitort.ir.loops import Register
from jitort.ir.sizes import Size
from jitort.ir.target import CACHE_LINE

_BYTES_AHEAD = 1024  # in each stream: together, a little more than memory delivers within its latency


class RunWriter(Writer):
    most_prefetches = 2

    def __init__(self, tile: RunTile) -> None:
        super().__init__(tile, FLOAT32)
        self.runs, self.target = tile.runs, tile.target

    def left_word(self, start: Size, offset: Register, word: Size) -> Expr:
        return self.left_at(start + word * INT32.itemsize, offset)

    def right_word(self, first: Size, word: Size) -> Expr:
        return self.right[first + word * self.tile.width]

    def record_at(self, panel: Size, tap: Size, run: Size) -> Size:
        return panel * self.panel_stride + (tap * self.count + run) * self.runs.right_words * self.tile.width

    def multiply(self, rows: int) -> None:
        b, tile, runs = self.b, self.tile, self.runs
        starts = [named(b, as_index(self.starts[row])) for row in range(rows)]
        for panel in b.loop(self.panels, "panel"):
            totals = [
                [self.sums[row * self.row_stride + panel * tile.width + j] for j in tile.columns] for row in range(rows)
            ]
            with b.branch(self.carries < 1):
                for total in [total for row_totals in totals for total in row_totals]:
                    b.store(total, 0)
            for tap in b.loop(self.taps, "tap"):
                offset = b.register(self.offsets[tap])
                lefts: list[Words] = [partial(self.left_word, start, offset) for start in starts]
                for run in b.loop(self.count, "run"):
                    self.prefetch(panel, (tap * self.count + run) * runs.right_words, runs.right_words)
                    first = self.record_at(panel, tap, run)
                    rights: list[Words] = [partial(self.right_word, first + j) for j in tile.columns]
                    sums = self.dot(lefts, first, is_unrolled=rows == tile.rows)
                    for left, row_sums, row_totals in zip(lefts, sums, totals):
                        for right, running, total in zip(rights, row_sums, row_totals):
                            b.store(total, runs.added(total, running.value, left, right, self.target))
                    self.advance(offset)

    def dot(self, lefts: list[Words], first: Size, is_unrolled: bool) -> Sums:
        """Ragged tiles are too few to be worth unrolling."""
        b, tile, runs = self.b, self.tile, self.runs
        sums = [[b.register(runs.start(left), tile.lanes) for _ in tile.columns] for left in lefts]
        step = 2 if tile.block_product and len(lefts) % 2 == 0 else 1
        if step == 2:
            tile.swap_blocks(sums)
        for part in range(8 // runs.bits):
            if part:  # There is no register to keep the words in, so LLVM must not see that they are read again.
                first = as_index(b.let(apply("opaque", first)))
            count = runs.code_words // step
            for n in range(count) if is_unrolled else b.loop(count, "k"):
                codes = [
                    [runs.codes(partial(self.right_word, first + j), part, n * step + m) for j in tile.columns]
                    for m in range(step)
                ]
                words = [left(part * runs.code_words + n * step + sizes.lane(step)) for left in lefts]
                (tile.accumulate_blocks if step == 2 else tile.accumulate)(sums, words, *codes)
        if step == 2:
            tile.swap_blocks(sums)
        return sums

    def row(self, streams: int) -> None:
        b, tile = self.b, self.tile
        start = named(b, as_index(self.starts[0]))
        for panels in streamed_panels(b, self.panels, streams):
            places = [[self.sums[panel * tile.width + j] for j in tile.columns] for panel in panels]
            totals = [[b.register(when(self.carries > 0, place, 0), tile.lanes) for place in own] for own in places]
            for tap in b.loop(self.taps, "tap"):
                offset = b.register(self.offsets[tap])
                left = partial(self.left_word, start, offset)
                for run in b.loop(self.count, "run"):
                    for panel, own in zip(panels, totals):
                        self.add_run(own, left, self.record_at(panel, tap, run))
                    self.advance(offset)
            for own, own_places in zip(totals, places):
                for total, place in zip(own, own_places):
                    b.store(place, total.value)

    def add_run(self, totals: list[Register], left: Words, first: Size) -> None:
        b, tile, runs = self.b, self.tile, self.runs
        if not self.target.follows_streams:
            for ahead in range(0, runs.right_words * tile.width * INT32.itemsize, CACHE_LINE):
                b.prefetch(self.right.address(first + (_BYTES_AHEAD + ahead) // INT32.itemsize))
        rights = [partial(self.right_word, first + j) for j in tile.columns]
        sums = [b.register(runs.start(left), tile.lanes) for _ in rights]
        for word in range(runs.code_words):
            for part in range(8 // runs.bits):
                codes = [runs.codes(right, part, word) for right in rights]
                tile.accumulate([sums], [left(part * runs.code_words + word)], codes)
        for total, running, right in zip(totals, sums, rights):
            b.assign(total, runs.added(total.value, running.value, left, right, self.target))
