"""The schedule for matrix products and convolutions.

    for each task: a block of rows and a block of panels
      for each block of the depth          the right operand's block stays in L2, while the next one is prefetched
        for each tile of rows
          for each panel
            for k: the tile's sums, in registers, += a column of the left * a row of the panel
          after the last block of the depth: the epilogue, along the tile's rows

The three levels follow Goto and van de Geijn, "Anatomy of high-performance matrix multiplication", but the left
operand is not packed: its elements are broadcast from where they lie, whatever their strides.
"""

from __future__ import annotations

from collections.abc import Iterator

from jitort.codegen.schedules.tasks import THREADS, Values, even_blocks, merge_loops, named, part, vector_steps
from jitort.codegen.schedules.tiles import UNROLL, Prefetch, Sums, Tile, finish
from jitort.ir import sizes
from jitort.ir.expr import Expr, Rewriter, apply, as_index, const, walk, when, where
from jitort.ir.fused import Contraction, extents
from jitort.ir.loops import Buffer, Builder, Kernel
from jitort.ir.sizes import Shape, Size, Var, ceil_div, greatest, least
from jitort.ir.target import Target

_MOST_TILES = 48  # in a block of rows
_LEAST_COLUMNS = 64  # of a block
_RUN = 32  # terms that a single row sums before it adds them to its total


def schedule_contraction(contraction: Contraction, target: Target) -> Kernel:
    return Schedule(contraction, target).kernel()


class Schedule:
    def __init__(self, c: Contraction, target: Target) -> None:
        self.c, self.b, self.width = c, Builder(), c.right.width
        self.depth, merged = merge_loops(c.depth, [c.left, c.right.value])
        self.left, self.right = Rewriter(merged)(c.left), Rewriter(merged)(c.right.value)
        self.packed = next((e for e in walk(self.right) if e.op == "load" and self.depth[-1] in e.free), None)
        self.tile = self.new_tile(target)
        self.row_count = sizes.product(extents(c.rows))
        self.inner = sizes.product(extents(self.depth[1:]))
        self.depth_step, block_panels = self.blocking(target)
        self.depth_blocks = greatest(ceil_div(self.depth[0].extent, self.depth_step), 1)
        self.piece = self.depth_step * self.inner * self.width  # elements of one panel in one block

        self.unroll = self.tile.unroll
        is_streamed = ceil_div(c.right.panel.extent, block_panels) * self.depth_blocks != 1
        may_be_alone = self.row_count == 1 or (is_streamed and len(c.rows) < 3 and not isinstance(self.row_count, int))
        self.streams = 1
        if self.right.op == "load" and may_be_alone:
            self.streams = even_blocks(c.right.panel.extent, self.most_streams(target))
        self.most_panels = max(block_panels, self.streams)
        self.panels = greatest(block_panels, self.streams * (2 - self.row_count))  # A single row reuses no panel.
        self.column_blocks = ceil_div(c.right.panel.extent, self.panels)

        # With several threads, there are some tasks for each, so that they finish together.
        tiles, others = ceil_div(self.row_count, self.tile.rows), self.column_blocks * sizes.product(extents(c.batch))
        wanted = greatest(ceil_div(tiles, _MOST_TILES), ceil_div(6 * THREADS - 5, others))
        self.tiles = greatest(ceil_div(tiles, wanted), 1)
        self.row_blocks = ceil_div(tiles, self.tiles)

        kept_rows = self.tile.rows * (1 if self.depth_blocks == 1 else self.tiles)
        self.sums = Buffer(c.epilogue.total.dtype, kept_rows * self.most_panels * self.width, scratch=True)

    def new_tile(self, target: Target) -> Tile:
        return Tile(self.b, target, self.width, self.c.epilogue.total.dtype)

    def blocking(self, target: Target) -> tuple[int, int]:
        """How many steps of the outermost depth, and how many panels, make one block of the right operand."""
        itemsize, inner = self.right.dtype.itemsize, max(sizes.estimate(self.inner), 1)

        # The left operand's tile and one panel pass through L1 together.
        most_depth = target.l1_bytes * 2 // ((self.tile.rows + min(self.width, 16)) * itemsize)
        step = even_blocks(self.depth[0].extent, most_depth // inner, 1 if self.depth[1:] else UNROLL)

        # Nothing prefetches the first block, so blocks are small. Each reads the left operand again, so they span some
        # columns, as far as a third of L2 allows: the next block and the other operands must fit too.
        fitting = target.l2_bytes // (step * inner * self.width * itemsize)
        panels = min(max(fitting // 12, _LEAST_COLUMNS // self.width), fitting // 3)
        return step, even_blocks(self.c.right.panel.extent, panels)

    def most_streams(self, target: Target) -> int:
        return min((target.registers - 4) // len(self.tile.columns), 6)

    def kernel(self) -> Kernel:
        c, b, height = self.c, self.b, self.tile.rows
        shape = (*extents(c.batch), self.row_blocks, self.column_blocks)
        task = Var(sizes.product(shape), "task")
        *batch, row_block, column_block = sizes.unflatten(task, shape)
        self.batch: Values = dict(zip(c.batch, batch))
        self.first_row = named(b, row_block * self.tiles) * height
        self.first_panel = named(b, column_block * self.panels)
        self.panel_count = named(b, part(c.right.panel.extent, self.panels, column_block))
        self.tile_count = named(b, least(ceil_div(self.row_count - self.first_row, height), self.tiles))
        for block in b.loop(self.depth_blocks, "block"):
            self.pass_over(block)
        volume = sizes.product(extents((*c.batch, c.column, *c.depth)))
        return Kernel(task, b.block, 2 * volume * greatest(self.row_count, 4))  # Under 4 rows, memory sets the time.

    def pass_over(self, block: Size) -> None:
        """All the task's rows and panels, for one block of the depth."""
        b, height = self.b, self.tile.rows
        for tile in b.loop(self.tile_count, "tile"):
            row, kept = self.first_row + tile * height, 0 if self.depth_blocks == 1 else tile * height
            alone = self.streams > 1 and self.row_count < 2
            if alone is not False:
                with b.branch(alone):
                    self.multiply_one_row(block)
            if alone is not True:
                with b.branch(alone is False or self.row_count >= 2):
                    self.multiply_tile(row, kept, block, tile)
            with b.branch(block >= self.depth_blocks - 1):
                self.epilogue(row, kept)

    def multiply_tile(self, row: Size, kept: Size, block: Size, tile: Size) -> None:
        for offsets in self.tile.shapes(row, self.row_count):
            rows = [self.row(row + offset) for offset in offsets]
            is_usual = offsets == list(range(self.tile.rows)) or self.row_count == len(offsets)
            self.tile.unroll = self.unroll if is_usual else 1  # The ragged tile is not worth the time to compile.
            self.multiply_rows(rows, [kept + offset for offset in offsets], block, tile)

    def multiply_rows(self, rows: list[Values], kept: list[Size], block: Size, tile: Size) -> None:
        for panel in self.b.loop(self.panel_count, "panel"):
            self.multiply(rows, kept, panel, block, tile)

    def multiply_one_row(self, block: Size) -> None:
        """Several panels side by side: memory delivers several streams much faster than one.

        The arithmetic waits for memory, so it can afford to sum in short runs, which round far less than one long one.
        """
        b, tile, first, left = self.b, self.tile, self.depth[0], Rewriter(self.row(0))(self.left)
        *outer, count = self.depth_of(block)
        for step in b.loop(ceil_div(self.panel_count, self.streams), "panel"):
            panels = [named(b, least(step * self.streams + n, self.panel_count - 1)) for n in range(self.streams)]
            columns = [(panel, j) for panel in panels for j in tile.columns]
            places = [self.sum_at(0, panel * self.width + j) for panel, j in columns]
            totals = [b.register(when(block > 0, place, 0), tile.lanes) for place in places]
            rights = [Rewriter(self.place(panel, j))(self.right) for panel, j in columns]
            for *index, run in b.loops((*outer, ceil_div(count, _RUN))):
                sums = [b.register(const(0, total.dtype), tile.lanes) for total in totals]
                for k in b.loop(part(count, _RUN, run), "k"):
                    values = dict(zip(self.depth, (*index, run * _RUN + k)))
                    at = Rewriter(values | {first: values[first] + block * self.depth_step})
                    for running, right in zip(sums, rights):
                        b.assign(running, apply(tile.multiply_add, at(right), at(left), running.value))
                for total, running in zip(totals, sums):
                    b.assign(total, total.value + running.value)
            for total, place in zip(totals, places):
                b.store(place, total.value)

    def row(self, position: Size) -> Values:
        return self.batch | dict(zip(self.c.rows, sizes.unflatten(position, extents(self.c.rows))))

    def sum_at(self, row: Size, column: Size) -> Expr:
        return self.sums[row * self.most_panels * self.width + column]

    def place(self, panel: Size, column: Size) -> Values:
        return self.batch | {self.c.right.panel: self.first_panel + panel, self.c.right.offset: column}

    def multiply(self, rows: list[Values], kept: list[Size], panel: Size, block: Size, tile: Size) -> None:
        b, sums, lefts = self.b, self.tile.sums(len(rows)), [Rewriter(row)(self.left) for row in rows]
        places = {total: self.sum_at(row, panel * self.width + j) for total, row, j in self.tile.each(sums, kept)}
        with b.branch(block > 0):
            for total, place in places.items():
                b.assign(total, place)
        self.accumulate(sums, lefts, panel, block, self.prefetcher(panel, block, tile))
        for total, place in places.items():
            b.store(place, total.value)

    def accumulate(self, sums: Sums, lefts: list[Expr], panel: Size, block: Size, prefetch: Prefetch | None) -> None:
        steps = self.depth_steps(block, prefetch)
        self.tile.accumulate(sums, lefts, lambda column: Rewriter(self.place(panel, column))(self.right), steps)

    def depth_of(self, block: Size) -> Shape:
        """The extents of the depth's loops within the block. An empty depth has a block too, for its epilogue."""
        extent = self.depth[0].extent
        steps = part(extent, self.depth_step, block)
        return least(steps, extent) if isinstance(steps, int) else steps, *extents(self.depth[1:])

    def depth_steps(self, block: Size, prefetch: Prefetch | None) -> Iterator[Values]:
        first = self.depth[0]
        *outer, count = self.depth_of(block)
        if not outer and first.extent % UNROLL == 0 == self.depth_step % UNROLL:
            count = count // UNROLL * UNROLL  # Known to leave no tail.
        for index in self.b.loops(tuple(outer)):
            done = sizes.flatten((*index, 0), (*outer, count))
            for k in self.tile.unrolled(count, prefetch, done):
                values = dict(zip(self.depth, (*index, k)))
                yield values | {first: values[first] + block * self.depth_step}

    def prefetcher(self, panel: Size, block: Size, tile: Size) -> Prefetch | None:
        """Prefetches the corresponding panel of the next block."""
        packed = self.packed
        if self.column_blocks * self.depth_blocks == 1 or packed is None or not isinstance(packed.subject.length, int):
            return None
        ahead = self.panels * self.depth[0].extent * self.inner * self.width
        if self.depth_blocks != 1:
            ahead = as_index(where(block < self.depth_blocks - 1, (block + 1) * self.piece, ahead))
        start = Rewriter(self.place(panel, 0) | dict.fromkeys(self.depth, 0))(packed).indices[0] + ahead
        return self.tile.prefetcher(packed.subject, start, self.depth_step * self.inner, tile, self.tile_count)

    def epilogue(self, first_row: Size, kept: Size) -> None:
        c, b, height = self.c, self.b, self.tile.rows
        first_column, count = self.first_panel * self.width, self.panel_count * self.width
        if c.column.extent % self.width != 0:
            count = least(c.column.extent - first_column, count)
        for offset in b.loop(height if self.row_count % height == 0 else least(self.row_count - first_row, height)):
            row = self.row(first_row + offset)
            for column, _ in vector_steps(b, count, self.tile.wide, self.tile.lanes):
                finish(b, c.epilogue, row | {c.column: first_column + column}, self.sum_at(kept + offset, column))
