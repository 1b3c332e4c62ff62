"""The schedule for matrix products and convolutions.

    for each task: a block of rows and a block of panels
      for each block of the depth          the right operand's block stays in L2, while the next one is prefetched
        for each tile of rows
          for each panel                     a shared routine
            for k: the tile's sums, in registers, += a column of the left * a row of the panel
          after the last block of the depth: the epilogue, along the tile's rows

The three levels follow Goto and van de Geijn, "Anatomy of high-performance matrix multiplication", but the left
operand is not packed: its elements are broadcast from where they lie, whatever their strides.
"""

from __future__ import annotations

from typing import NamedTuple

from jitort.codegen.schedules import routines
from jitort.codegen.schedules.routines import Later, Left, Panels
from jitort.codegen.schedules.tasks import THREADS, WANTED_TASKS, Values, even_blocks, named, part
from jitort.codegen.schedules.tiles import UNROLL, Tile, finish
from jitort.ir import sizes
from jitort.ir.dtypes import INT64
from jitort.ir.expr import Expr, Rewriter, as_index, walk, where
from jitort.ir.fused import Contraction, extents, merge_loops
from jitort.ir.loops import Buffer, Builder, Kernel
from jitort.ir.sizes import Shape, Size, Var, ceil_div, greatest, least
from jitort.ir.target import Target

_MOST_TILES = 48  # in a block of rows
_LEAST_TILES = 4  # that share a block of weights, if there are other ways to make tasks


class _Shares(NamedTuple):
    tiles: Size  # of rows, in all
    panels: Size  # in a block of columns
    row_blocks: Size
    column_blocks: Size
    parts: Size  # of a block of rows


def schedule_contraction(contraction: Contraction, target: Target) -> Kernel:
    return Schedule(contraction, target).kernel()


class Schedule:
    least_columns = 64  # of a block
    stream_panels = 1  # that one stream of a single row's task reads

    def __init__(self, c: Contraction, target: Target) -> None:
        self.c, self.b, self.width = c, Builder(), c.right.width
        self.depth, merged = merge_loops(c.depth, [c.left, c.right.value])
        self.left, self.right = Rewriter(merged)(c.left), Rewriter(merged)(c.right.value)
        self.packed = next((e for e in walk(self.right) if e.op == "load" and self.depth[-1] in e.free), None)
        self.tile = self.new_tile(target)
        self.row_count = sizes.product(extents(c.rows))
        self.inner = sizes.product(extents(self.depth[1:])) * self.step_words()
        self.depth_step, block_panels = self.blocking(target)
        self.depth_blocks = greatest(ceil_div(self.depth[0].extent, self.depth_step), 1)
        self.piece = self.depth_step * self.inner * self.width  # elements of one panel in one block

        self.is_streamed = ceil_div(c.right.panel.extent, block_panels) * self.depth_blocks != 1
        may_be_alone = self.row_count == 1 or (
            self.is_streamed and len(c.rows) < 3 and not isinstance(self.row_count, int)
        )
        self.streams = even_blocks(c.right.panel.extent, self.most_streams(target)) if may_be_alone else 1
        alone = self.streams * self.stream_panels if self.streams > 1 else 1  # A single row reuses no panel.
        self.most_panels = block_panels
        self.widest = greatest(block_panels, alone * self.is_one_row()) if alone > block_panels else block_panels
        self.shares = self.share_among_threads()

        tiles, row_blocks = self.shares.tiles, self.shares.row_blocks
        kept_rows = self.tile.rows * (1 if self.depth_blocks == 1 else ceil_div(tiles, row_blocks))
        self.row_stride = self.most_panels * self.width
        self.sums = Buffer(
            c.epilogue.total.dtype, greatest(kept_rows * self.row_stride, alone * self.width), scratch=True
        )

        # The routines find the left operand by tables. If tables cannot describe it, each tile's rows are copied.
        block_shape: Shape = self.depth_step, *extents(self.depth[1:])
        *most_taps, self.most_count = block_shape
        self.starts, self.offsets = (Buffer(INT64, n, scratch=True) for n in (self.tile.rows, sizes.product(most_taps)))
        self.along_depth, self.step = routines.along_depth(self.left, c.rows, self.depth)
        self.copy = Buffer(self.left.dtype, self.tile.rows * self.depth_step * self.inner, scratch=True)
        self.left_bytes = (self.copy if self.along_depth is None else self.left.subject).dtype.itemsize

    def is_one_row(self) -> Size:
        """1 or 0, if there are any rows."""
        return greatest(2 - self.row_count, 0)

    def share_among_threads(self) -> _Shares:
        """Threads cut the rows of a block into parts. Where there are too few rows for that, blocks get narrower."""
        items, all_panels = sizes.product(extents(self.c.batch)), self.c.right.panel.extent
        tiles = ceil_div(self.row_count, self.tile.rows)
        for_each = all_panels * items * ceil_div(tiles, _LEAST_TILES) // (3 * THREADS - 2)
        if self.streams > 1:  # One row has a task for each thread, which keeps its streams long.
            for_each = greatest(for_each, ceil_div(all_panels * items * self.is_one_row(), THREADS))
        panels = greatest(least(self.widest, for_each), 1)
        column_blocks, row_blocks = ceil_div(all_panels, panels), ceil_div(tiles, _MOST_TILES)
        parts = ceil_div(WANTED_TASKS, items * row_blocks * column_blocks)
        return _Shares(tiles, panels, row_blocks, column_blocks, greatest(least(parts, tiles // row_blocks), 1))

    def new_tile(self, target: Target) -> Tile:
        return Tile(self.b, target, self.width, self.c.epilogue.total.dtype)

    def step_words(self) -> int:
        """How many rows of a panel one step of the depth takes."""
        return 1

    def blocking(self, target: Target) -> tuple[int, int]:
        """How many steps of the outermost depth, and how many panels, make one block of the right operand."""
        itemsize, inner = self.right.dtype.itemsize, max(sizes.estimate(self.inner), 1)

        # The left operand's tile and one panel pass through L1 together.
        most_depth = target.l1_bytes * 2 // ((self.tile.rows + min(self.width, 16)) * itemsize)
        step = even_blocks(self.depth[0].extent, most_depth // inner, UNROLL if inner == 1 else 1)

        # Nothing prefetches the first block, so blocks are small. Each reads the left operand again, so they span some
        # columns, as far as a third of L2 allows: the next block and the other operands must fit too.
        fitting = target.l2_bytes // (step * inner * self.width * itemsize)
        panels = min(max(fitting // 12, self.least_columns // self.width), fitting // 3)
        return step, even_blocks(self.c.right.panel.extent, panels)

    def most_streams(self, target: Target) -> int:
        return routines.most_streams(self.tile, target) if self.right.op == "load" else 1

    def kernel(self) -> Kernel:
        c, b, height = self.c, self.b, self.tile.rows
        # A thread's tasks are neighbours, and the same in each run. In this order they have the fewest weights.
        task = Var(sizes.product((*extents(c.batch), *self.shares[2:])), "task")
        tiles, self.panels, row_blocks, column_blocks, parts = (named(b, size) for size in self.shares)
        *batch, row_block, column_block, own = sizes.unflatten(
            task, (*extents(c.batch), row_blocks, column_blocks, parts)
        )
        self.batch: Values = dict(zip(c.batch, batch))
        share, shares = named(b, row_block * parts + own), named(b, row_blocks * parts)
        first_tile, end = (named(b, (share + n) * tiles // shares) for n in (0, 1))
        self.first_row, self.tile_count = first_tile * height, named(b, end - first_tile)
        self.first_panel = named(b, column_block * self.panels)
        self.panel_count = named(b, part(c.right.panel.extent, self.panels, column_block))
        for block in b.loop(self.depth_blocks, "block"):
            self.pass_over(block)
        volume = sizes.product(extents((*c.batch, c.column, *c.depth)))
        return Kernel(task, b.block, 2 * volume * greatest(self.row_count, 4))  # Under 4 rows, memory sets the time.

    def pass_over(self, block: Size) -> None:
        """All the task's rows and panels, for one block of the depth."""
        b, height = self.b, self.tile.rows
        self.prepare(block)
        for tile in b.loop(self.tile_count, "tile"):
            row, kept = self.first_row + tile * height, 0 if self.depth_blocks == 1 else tile * height
            self.multiply_tile(row, kept, block, tile)
            with b.branch(block >= self.depth_blocks - 1):
                self.epilogue(row, kept)

    def prepare(self, block: Size) -> None:
        *outer, _ = self.depth_of(block)
        for index in self.b.loops(tuple(outer)):
            tap = sizes.flatten(index, tuple(outer))
            at = self.batch | self.depth_at(block, (*index, 0))
            offset = tap * self.most_count if self.along_depth is None else sizes.substitute(self.along_depth, at)
            self.b.store(self.offsets[tap], offset * self.left_bytes)

    def multiply_tile(self, row: Size, kept: Size, block: Size, tile: Size) -> None:
        b, left, sums = self.b, self.rows_at(row, block), self.sum_at(kept, 0)
        alone = self.is_alone()
        if alone is not False:
            with b.branch(alone):
                routines.multiply_row(self.tile, self.streams, left, self.panels_at(block), sums, block)
        if alone is not True:
            with b.branch(alone is False or self.row_count >= 2):
                self.multiply(left, sums, block, self.later(block, tile))

    def is_alone(self) -> bool | sizes.Comparison:
        """Whether the routine for a single row serves."""
        return self.streams > 1 and self.row_count < 2

    def multiply(self, left: Left, sums: Expr, block: Size, later: Later | None) -> None:
        routines.multiply_tile(self.tile, left, self.panels_at(block), sums, self.row_stride, block, later)

    def rows_at(self, first: Size, block: Size) -> Left:
        b, (*outer, count), rows = self.b, self.depth_of(block), self.rows_from(first)
        for n in b.loop(rows, "row"):
            if self.along_depth is None:
                self.copy_row(start := n * self.offsets.length * self.most_count, self.row(first + n), block)
            else:
                start = sizes.substitute(self.left.indices[0] - self.along_depth, self.row(first + n))
            b.store(self.starts[n], start * self.left_bytes)
        buffer, step = self.left.subject, self.step
        if self.along_depth is None:
            buffer, step = self.copy, 1
        return Left(
            buffer[0], self.starts[0], rows, self.offsets[0], sizes.product(outer), count, step * self.left_bytes
        )

    def copy_row(self, start: Size, row: Values, block: Size) -> None:
        *outer, count = self.depth_of(block)
        for *index, k in self.b.loops((*outer, count)):
            place = self.copy[start + sizes.flatten(index, tuple(outer)) * self.most_count + k]
            self.b.store(place, Rewriter(row | self.depth_at(block, (*index, k)))(self.left))

    def rows_from(self, first: Size) -> Size:
        height = self.tile.rows
        return height if self.row_count % height == 0 else least(self.row_count - first, height)

    def panels_at(self, block: Size) -> Panels:
        first = Rewriter(self.place(0, 0) | self.depth_at(block, (0,) * len(self.depth)))(self.right)
        return Panels(first, self.panel_count, self.panel_stride(self.right))

    def panel_stride(self, packed: Expr) -> Size:
        return sizes.stride(packed.indices[0], self.c.right.panel) or 0

    def row(self, position: Size) -> Values:
        return self.batch | dict(zip(self.c.rows, sizes.unflatten(position, extents(self.c.rows))))

    def sum_at(self, row: Size, column: Size) -> Expr:
        return self.sums[row * self.row_stride + column]

    def place(self, panel: Size, column: Size) -> Values:
        return self.batch | {self.c.right.panel: self.first_panel + panel, self.c.right.offset: column}

    def depth_of(self, block: Size) -> Shape:
        """The extents of the depth's loops within the block. An empty depth has a block too, for its epilogue."""
        extent = self.depth[0].extent
        steps = part(extent, self.depth_step, block)
        return least(steps, extent) if isinstance(steps, int) else steps, *extents(self.depth[1:])

    def depth_at(self, block: Size, index: Shape) -> Values:
        return dict(zip(self.depth, (index[0] + block * self.depth_step, *index[1:])))

    def later(self, block: Size, tile: Size) -> Later | None:
        """The corresponding panels of the next block. All tiles of rows share their prefetching evenly."""
        packed = self.packed
        if not self.is_streamed or packed is None or not isinstance(packed.subject.length, int):
            return None
        ahead = self.panels * self.depth[0].extent * self.inner * self.width
        if self.depth_blocks != 1:
            ahead = as_index(where(block < self.depth_blocks - 1, (block + 1) * self.piece, ahead))
        start = sizes.substitute(packed.indices[0], self.place(0, 0) | dict.fromkeys(self.depth, 0)) + ahead
        stride, depth = self.panel_stride(packed), self.depth_step * self.inner
        return Later(packed.subject[start], stride, depth, tile, self.tile_count)

    def epilogue(self, first_row: Size, kept: Size) -> None:
        c, b = self.c, self.b
        first_column, count = self.first_panel * self.width, self.panel_count * self.width
        if c.column.extent % self.width != 0:
            count = least(c.column.extent - first_column, count)
        for offset in b.loop(self.rows_from(first_row)):
            row = self.row(first_row + offset)
            for column, _ in b.vectors(count, self.tile.wide, self.tile.lanes):
                finish(b, c.epilogue, row | {c.column: first_column + column}, self.sum_at(kept + offset, column))
