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

from collections.abc import Callable, Iterator

from jitort.codegen.schedules.tasks import THREADS, merge_loops, vector_steps
from jitort.codegen.schedules.tiles import UNROLL, Tile, Values, even_blocks, finish, named, part
from jitort.ir import sizes
from jitort.ir.expr import Expr, Rewriter, as_index, where
from jitort.ir.fused import Contraction, extents
from jitort.ir.loops import Buffer, Builder, Kernel
from jitort.ir.sizes import Size, Var, ceil_div, greatest, least
from jitort.ir.target import Target

_MOST_TILES = 48  # in a block of rows


def schedule_contraction(contraction: Contraction, target: Target) -> Kernel:
    return _Schedule(contraction, target).kernel()


class _Schedule:
    def __init__(self, c: Contraction, target: Target) -> None:
        self.c, self.b, self.width = c, Builder(), c.right.width
        self.depth, merged = merge_loops(c.depth, [c.left, c.right.value])
        self.left, self.right = Rewriter(merged)(c.left), Rewriter(merged)(c.right.value)
        self.tile = Tile(self.b, target, self.width, c.epilogue.total.dtype)
        self.row_count = sizes.product(extents(c.rows))
        itemsize, panels = self.right.dtype.itemsize, c.right.panel.extent

        # The left operand's tile and one panel pass through L1 together.
        most_depth = target.l1_bytes * 2 // ((self.tile.rows + min(self.width, 16)) * itemsize)
        outer, self.inner = self.depth[0].extent, sizes.product(extents(self.depth[1:]))
        self.depth_step = even_blocks(outer, most_depth // sizes.estimate(self.inner), 1 if self.depth[1:] else UNROLL)
        self.depth_blocks = greatest(ceil_div(outer, self.depth_step), 1)
        self.piece = self.depth_step * self.inner * self.width  # elements of one panel in one block

        # A third of L2 for this block of the right operand, a third for the next, and the rest for what streams by.
        self.panels = even_blocks(panels, target.l2_bytes // 3 // (sizes.estimate(self.piece) * itemsize))
        self.column_blocks = ceil_div(panels, self.panels)

        # With several threads, there are some tasks for each, so that they finish together.
        tiles, others = ceil_div(self.row_count, self.tile.rows), self.column_blocks * sizes.product(extents(c.batch))
        wanted = greatest(ceil_div(tiles, _MOST_TILES), ceil_div(6 * THREADS - 5, others))
        self.tiles = greatest(ceil_div(tiles, wanted), 1)
        self.row_blocks = ceil_div(tiles, self.tiles)

        kept_rows = self.tile.rows * (1 if self.depth_blocks == 1 else self.tiles)
        self.sums = Buffer(self.tile.dtype, kept_rows * self.panels * self.width, scratch=True)

    def kernel(self) -> Kernel:
        c, b, height = self.c, self.b, self.tile.rows
        shape = (*extents(c.batch), self.row_blocks, self.column_blocks)
        task = Var(sizes.product(shape), "task")
        *batch, row_block, column_block = sizes.unflatten(task, shape)
        self.batch: Values = dict(zip(c.batch, batch))
        first_row = named(b, row_block * self.tiles) * height
        self.first_panel = named(b, column_block * self.panels)
        self.panel_count = part(c.right.panel.extent, self.panels, column_block)
        self.tile_count = named(b, least(ceil_div(self.row_count - first_row, height), self.tiles))
        for block in b.loop(self.depth_blocks, "block"):
            for tile in b.loop(self.tile_count, "tile"):
                row, kept = first_row + tile * height, 0 if self.depth_blocks == 1 else tile * height
                for offsets in self.tile.shapes(row, self.row_count):
                    lefts = [Rewriter(self.row(row + offset))(self.left) for offset in offsets]
                    for panel in b.loop(self.panel_count, "panel"):
                        self.multiply(lefts, [kept + offset for offset in offsets], panel, block, tile)
                with b.branch(block >= self.depth_blocks - 1):
                    self.epilogue(row, kept)
        volume = sizes.product(extents((*c.batch, c.column, *c.depth)))
        return Kernel(task, b.block, 2 * volume * greatest(self.row_count, 4))  # Few rows wait for memory instead.

    def row(self, position: Size) -> Values:
        return self.batch | dict(zip(self.c.rows, sizes.unflatten(position, extents(self.c.rows))))

    def sum_at(self, row: Size, column: Size) -> Expr:
        return self.sums[row * self.panels * self.width + column]

    def right_at(self, panel: Size, column: Size) -> Expr:
        place = {self.c.right.panel: self.first_panel + panel, self.c.right.offset: column}
        return Rewriter(self.batch | place)(self.right)

    def multiply(self, lefts: list[Expr], kept: list[Size], panel: Size, block: Size, tile: Size) -> None:
        b, sums = self.b, self.tile.sums(len(lefts))
        places = {total: self.sum_at(row, panel * self.width + j) for total, row, j in self.tile.each(sums, kept)}
        with b.branch(block > 0):
            for total, place in places.items():
                b.assign(total, place)
        steps = self.depth_steps(block, self.prefetcher(panel, block, tile))
        self.tile.accumulate(sums, lefts, lambda column: self.right_at(panel, column), steps)
        for total, place in places.items():
            b.store(place, total.value)

    def depth_steps(self, block: Size, prefetch: Callable[[Size], None] | None) -> Iterator[Values]:
        first = self.depth[0]
        *outer, count = part(first.extent, self.depth_step, block), *extents(self.depth[1:])
        if not outer and first.extent % UNROLL == 0 == self.depth_step % UNROLL:
            count = count // UNROLL * UNROLL  # Known to leave no tail.
        for index in self.b.loops(tuple(outer)):
            done = sizes.flatten((*index, 0), (*outer, count))
            for k in self.tile.unrolled(count, prefetch, done):
                values = dict(zip(self.depth, (*index, k)))
                yield values | {first: values[first] + block * self.depth_step}

    def prefetcher(self, panel: Size, block: Size, tile: Size) -> Callable[[Size], None] | None:
        """For what takes this panel's place in the next block."""
        if self.column_blocks * self.depth_blocks == 1 or not isinstance(self.right.subject.length, int):
            return None
        ahead = self.panels * self.depth[0].extent * self.inner * self.width
        if self.depth_blocks != 1:
            ahead = as_index(where(block < self.depth_blocks - 1, (block + 1) * self.piece, ahead))
        start = Rewriter(dict.fromkeys(self.depth, 0))(self.right_at(panel, 0)).indices[0] + ahead
        return self.tile.prefetcher(self.right.subject, start, self.depth_step * self.inner, tile, self.tile_count)

    def epilogue(self, first_row: Size, kept: Size) -> None:
        c, b, height = self.c, self.b, self.tile.rows
        first_column, count = self.first_panel * self.width, self.panel_count * self.width
        if c.column.extent % self.width != 0:
            count = least(c.column.extent - first_column, count)
        for offset in b.loop(height if self.row_count % height == 0 else least(self.row_count - first_row, height)):
            row = self.row(first_row + offset)
            for column, _ in vector_steps(b, count, self.tile.wide, self.tile.lanes):
                finish(b, c.epilogue, row | {c.column: first_column + column}, self.sum_at(kept + offset, column))
