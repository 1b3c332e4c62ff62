"""The schedule for matrix products and convolutions.

    for each task: a block of rows and a block of panels
      for each block of the depth          the right operand's block stays in L2, while the next one is prefetched
        for each tile of rows              the left operand's rows stay in L1
          for each panel
            for k: the tile's sums, in registers, += a column of the left * a row of the panel
          after the last block of the depth: the epilogue, along the tile's rows

The three levels follow Goto and van de Geijn, "Anatomy of high-performance matrix multiplication", but the left
operand is not packed: its elements are broadcast from where they lie, whatever their strides.
"""

from __future__ import annotations

from collections.abc import Iterator

from jitort.codegen.schedules.tasks import THREADS, merge_loops, vector_steps
from jitort.ir import sizes
from jitort.ir.expr import Expr, Rewriter, as_expr, as_index, const, fma, where
from jitort.ir.fused import Contraction, extents
from jitort.ir.loops import Buffer, Builder, Kernel
from jitort.ir.sizes import Size, Var, ceil_div, greatest, least
from jitort.ir.target import CACHE_LINE, Target

_UNROLL = 4
_MOST_TILES = 48  # in a block of rows
_SUMS_IN_FLIGHT = 8  # Two multiply-adds start in each cycle, and take four.

Values = dict[Var, Size]


def schedule_contraction(contraction: Contraction, target: Target) -> Kernel:
    return _Schedule(contraction, target).kernel()


def _even(extent: Size, most: int, multiple: int = 1) -> Size:
    """The size of equal blocks, of about `most` or less, that cover the extent."""
    if not isinstance(extent, int):
        return most
    return ceil_div(ceil_div(extent, ceil_div(extent, most)), multiple) * multiple


def _part(extent: Size, size: Size, block: Size) -> Size:
    """How much of the extent lies in the given block."""
    if block == 0 and size == extent:
        return extent
    return size if isinstance(size, int) and extent % size == 0 else least(extent - block * size, size)


class _Schedule:
    def __init__(self, c: Contraction, target: Target) -> None:
        self.c, self.b = c, Builder()
        self.depth, merged = merge_loops(c.depth, [c.left, c.right])
        self.left, self.right = Rewriter(merged)(c.left), Rewriter(merged)(c.right)
        self.row_count = sizes.product(extents(c.rows))
        self.lanes = target.lanes(c.right.dtype)
        self.vectors = c.width // self.lanes
        self.tile_rows = target.tile_rows(self.vectors)
        itemsize = c.right.dtype.itemsize

        # The left operand's tile and one panel pass through L1 together.
        most_depth = target.l1_bytes * 2 // ((self.tile_rows + min(c.width, 16)) * itemsize)
        outer, inner = self.depth[0].extent, sizes.product(extents(self.depth[1:]))
        self.depth_step = _even(outer, max(most_depth // sizes.estimate(inner), 1), 1 if self.depth[1:] else _UNROLL)
        self.depth_step = least(self.depth_step, outer) if isinstance(outer, int) else self.depth_step
        self.depth_blocks = greatest(ceil_div(outer, self.depth_step), 1)
        self.piece = self.depth_step * inner * c.width  # elements of one panel in one block

        # A third of L2 for this block of the right operand, a third for the next, and the rest for what streams by.
        self.panels = _even(c.panel.extent, max(target.l2_bytes // 3 // (sizes.estimate(self.piece) * itemsize), 1))
        self.column_blocks = ceil_div(c.panel.extent, self.panels)
        self.prefetches = isinstance(c.right.subject.length, int) and self.column_blocks * self.depth_blocks != 1

        # With several threads, there are some tasks for each, so that they finish together.
        tiles, others = ceil_div(self.row_count, self.tile_rows), self.column_blocks * sizes.product(extents(c.batch))
        wanted = greatest(ceil_div(tiles, _MOST_TILES), ceil_div(6 * THREADS - 5, others))
        self.tiles = greatest(ceil_div(tiles, wanted), 1)
        self.row_blocks = ceil_div(tiles, self.tiles)

        kept_rows = self.tile_rows * (1 if self.depth_blocks == 1 else self.tiles)
        self.sums = Buffer(c.total.dtype, kept_rows * self.panels * c.width, scratch=True)

    def kernel(self) -> Kernel:
        c, b = self.c, self.b
        shape = (*extents(c.batch), self.row_blocks, self.column_blocks)
        task = Var(sizes.product(shape), "task")
        *batch, row_block, column_block = sizes.unflatten(task, shape)
        self.batch: Values = dict(zip(c.batch, batch))
        first_row = self.named(row_block * self.tiles) * self.tile_rows
        self.first_panel = self.named(column_block * self.panels) if self.column_blocks != 1 else 0
        self.panel_count = _part(c.panel.extent, self.panels, column_block if self.column_blocks != 1 else 0)
        self.tile_count = self.named(least(ceil_div(self.row_count - first_row, self.tile_rows), self.tiles))
        for depth_block in b.loop(self.depth_blocks, "block"):
            for tile in b.loop(self.tile_count, "tile"):
                row = first_row + tile * self.tile_rows
                kept = 0 if self.depth_blocks == 1 else tile * self.tile_rows
                for offsets in self.tile_shapes(row):
                    rows = [self.row(row + offset) for offset in offsets]
                    for panel in b.loop(self.panel_count, "panel"):
                        self.multiply(rows, [kept + offset for offset in offsets], panel, depth_block, tile)
                with b.branch(depth_block >= self.depth_blocks - 1):
                    self.epilogue(row, kept)
        volume = sizes.product(extents((*c.batch, c.column, *c.depth)))
        return Kernel(task, b.block, 2 * volume * greatest(self.row_count, 4))  # Few rows wait for memory instead.

    def named(self, size: Size) -> Size:
        """The size as a single unknown, which keeps the indices that are built on it short."""
        return size if isinstance(size, int) else as_index(self.b.let(as_expr(size)))

    def row(self, position: Size) -> Values:
        return self.batch | dict(zip(self.c.rows, sizes.unflatten(position, extents(self.c.rows))))

    def tile_shapes(self, row: Size) -> Iterator[list[Size]]:
        """Branches for a full tile and for the last, ragged one. It yields their rows, counted from `row`."""
        b, rest = self.b, self.row_count % self.tile_rows
        if rest == 0 or self.row_count == rest:
            yield list(range(sizes.estimate(rest) or self.tile_rows))
            return
        with b.branch(row + self.tile_rows <= self.row_count):
            yield list(range(self.tile_rows))
        with b.otherwise():
            if isinstance(rest, int):
                yield list(range(rest))
                return
            # Fewer rows than these would be no faster. Where there are too many, the last is done again.
            few, left = min(-(-_SUMS_IN_FLIGHT // self.vectors), self.tile_rows), self.row_count - row
            for step in b.loop(ceil_div(left, few)):
                yield [self.named(least(step * few + offset, left - 1)) for offset in range(few)]

    def sum_at(self, row: Size, column: Size) -> Expr:
        return self.sums[row * self.panels * self.c.width + column]

    def multiply(self, rows: list[Values], kept: list[Size], panel: Size, depth_block: Size, tile: Size) -> None:
        c, b = self.c, self.b
        columns = [vector * self.lanes + sizes.lane(self.lanes) for vector in range(self.vectors)]
        places = [[self.sum_at(row, panel * c.width + column) for column in columns] for row in kept]
        sums = [[b.register(const(0, c.total.dtype), self.lanes) for _ in columns] for _ in rows]
        pairs = [pair for row in zip(sums, places) for pair in zip(*row)]
        with b.branch(depth_block > 0):
            for total, place in pairs:
                b.assign(total, place)
        lefts = [Rewriter(row)(self.left) for row in rows]
        rights = [Rewriter(self.batch | {c.panel: self.first_panel + panel, c.offset: j})(self.right) for j in columns]
        for values in self.depth_steps(depth_block, panel, tile):
            at = Rewriter(values)
            vectors = [b.let(at(right), self.lanes) for right in rights]
            for left, row_sums in zip(lefts, sums):
                for vector, total in zip(vectors, row_sums):
                    b.assign(total, fma(at(left), vector, total.value))
        for total, place in pairs:
            b.store(place, total.value)

    def depth_steps(self, block: Size, panel: Size, tile: Size) -> Iterator[Values]:
        b, first = self.b, self.depth[0]
        *outer, count = _part(first.extent, self.depth_step, block), *extents(self.depth[1:])
        for index in b.loops(tuple(outer)):

            def at(k: Size, index: sizes.Shape = index) -> Values:
                values = dict(zip(self.depth, (*index, k)))
                return values | {first: values[first] + block * self.depth_step}

            unroll = count if isinstance(count, int) and count <= 2 * _UNROLL else _UNROLL
            rounds = count // unroll
            for step in b.loop(rounds, "k"):
                if self.prefetches:
                    done = sizes.flatten((*index, step), (*outer, rounds)) if outer else step
                    self.prefetch(block, panel, tile, done, unroll)
                yield from (at(step * unroll + n) for n in range(unroll))
            if self.depth[-1].extent % unroll != 0:
                yield from (at(rounds * unroll + k) for k in b.loop(count - rounds * unroll, "k"))

    def prefetch(self, block: Size, panel: Size, tile: Size, step: Size, unroll: int) -> None:
        """Fetch a little of what takes this panel's place in the next block. The tiles share that work evenly."""
        c, buffer = self.c, self.right.subject
        whole_panel = sizes.product(extents(self.depth)) * c.width
        ahead = self.panels * whole_panel
        if self.depth_blocks != 1:
            ahead = as_index(where(block < self.depth_blocks - 1, (block + 1) * self.piece, ahead))
        start = Rewriter(self.batch | {c.panel: self.first_panel + panel, c.offset: 0} | dict.fromkeys(self.depth, 0))
        lines = max(unroll * c.width * buffer.dtype.itemsize // CACHE_LINE // 2, 1)
        stride = ceil_div(unroll * c.width // lines, self.tile_count)
        share = ceil_div(self.piece, self.tile_count)
        for line in range(lines):
            position = start(self.right).indices[0] + ahead + tile * share + (step * lines + line) * stride
            self.b.prefetch(buffer.address(position))

    def epilogue(self, first_row: Size, kept: Size) -> None:
        c, b = self.c, self.b
        first_column = self.first_panel * c.width
        count = self.panel_count * c.width
        if c.column.extent % c.width != 0:
            count = c.column.extent if self.column_blocks == 1 else least(c.column.extent - first_column, count)
        rows = (
            self.tile_rows
            if self.row_count % self.tile_rows == 0
            else least(self.row_count - first_row, self.tile_rows)
        )
        for offset in b.loop(rows):
            row = self.row(first_row + offset)
            for column, _ in vector_steps(b, count, self.lanes * (2 - self.vectors % 2), self.lanes):
                total = self.sum_at(kept + offset, column)
                at = Rewriter(row | {c.column: first_column + column}, {c.total.value: total}.get)
                b.store(at(c.target), at(c.value))
