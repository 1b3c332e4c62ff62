"""Products whose right operand is narrow in memory. They change the inside of the schedule for plain products."""

from __future__ import annotations

from collections.abc import Iterator

from jitort.codegen.schedules import routines
from jitort.codegen.schedules.contraction import Schedule
from jitort.codegen.schedules.routines import Later, Left
from jitort.codegen.schedules.tasks import Values
from jitort.codegen.schedules.tiles import UNROLL, RunTile, Tile
from jitort.ir import sizes
from jitort.ir.dtypes import FLOAT32, INT32
from jitort.ir.expr import Expr, Rewriter, across, as_index, const, when, where
from jitort.ir.fused import (
    BfloatContraction,
    ByteContraction,
    Contraction,
    PairContraction,
    QuadContraction,
    WideningContraction,
)
from jitort.ir.loops import Buffer, Kernel, loaded_as
from jitort.ir.sizes import Size
from jitort.ir.target import CACHE_LINE, Target

_FEW_ROWS = 2  # For more rows, widening once into scratch is cheaper than widening for each.
_MOST_STREAMS = 4
_EVEN_BYTES = 0x00FF00FF


def schedule_pairs(contraction: PairContraction, target: Target) -> Kernel:
    return _Pairs(contraction, target).kernel()


def schedule_quads(contraction: QuadContraction, target: Target) -> Kernel:
    return (_WaryQuads if contraction.may_saturate else _Quads)(contraction, target).kernel()


def schedule_widening(contraction: WideningContraction, target: Target) -> Kernel:
    return _Widening(contraction, target).kernel()


def schedule_bfloats(contraction: BfloatContraction, target: Target) -> Kernel:
    return _Bfloats(contraction, target).kernel()


def schedule_bytes(contraction: ByteContraction, target: Target) -> Kernel:
    return _Bytes(contraction, target).kernel()


class _Pairs(Schedule):
    def new_tile(self, target: Target) -> Tile:
        return Tile(self.b, target, self.width, INT32, "dot_pairs")


class _Quads(Schedule):
    def new_tile(self, target: Target) -> Tile:
        return Tile(self.b, target, self.width, INT32, "dot_quads")


class _WaryQuads(_Quads):
    """Two products cannot overflow an int16 if their left bytes sum to less than 256, as after a ReLU most do.

    A tile of rows that has a larger pair takes two passes, one for its even bytes and one for the odd.
    """

    def most_streams(self, target: Target) -> int:
        return 1  # The path for one row does not look at its bytes.

    def multiply(self, left: Left, sums: Expr, block: Size, later: Later | None) -> None:
        b, lanes, right = self.b, self.tile.lanes, self.panels_at(block)
        pairs = b.register(const(0, INT32), lanes)
        for row, tap in b.loops((left.rows, left.taps)):
            start = as_index(self.starts[row] + self.offsets[tap]) // self.left_bytes
            for k, _ in b.vectors(left.length, lanes, lanes):
                word = loaded_as(INT32, left.first.subject[start + k * (left.step // self.left_bytes)])
                b.assign(pairs, pairs.value | (word & _EVEN_BYTES) + (word >> 8 & _EVEN_BYTES))
        with b.branch((across("or", pairs.value) & ~_EVEN_BYTES).eq(0)):
            super().multiply(left, sums, block, later)
        with b.otherwise():
            for half in b.loop(2, "half"):
                mask = where(half < 1, const(_EVEN_BYTES, INT32), ~_EVEN_BYTES)
                routines.multiply_tile(self.tile, left, right, sums, self.row_stride, block + half, None, mask)


class _Widening(Schedule):
    """Many rows share a block that is widened into scratch. A few widen in registers, one row at a time."""

    stream_panels = 64

    def __init__(self, c: Contraction, target: Target) -> None:
        super().__init__(c, target)
        self.widened = Buffer(FLOAT32, self.most_panels * self.piece, scratch=True)
        self.narrow = self.right

    def most_streams(self, target: Target) -> int:
        """Codes take so long to widen that memory keeps up with one."""
        return 1 if self.depth[1:] else min(routines.most_streams(self.tile, target), _MOST_STREAMS)

    def is_alone(self) -> bool:
        return False

    def pass_over(self, block: Size) -> None:
        b, is_many = self.b, self.row_count > _FEW_ROWS
        if is_many is not False:
            with b.branch(is_many):
                self.widen(block)
                super().pass_over(block)
        if is_many is not True:
            with b.branch(self.row_count <= _FEW_ROWS):
                for row in b.loop(self.row_count, "row"):
                    for panels in routines.streamed_panels(b, self.panel_count, self.streams):
                        self.multiply_narrow(row, panels, block)
                with b.branch(block >= self.depth_blocks - 1):
                    self.epilogue(0, 0)

    def widen(self, block: Size) -> None:
        """Fills the scratch, which then stands for the right operand."""
        first, *inner = self.depth
        shape = (self.most_panels, self.depth_step, *[var.extent for var in inner], self.width)
        index = (self.c.right.panel - self.first_panel, first - block * self.depth_step, *inner, self.c.right.offset)
        self.right = self.widened[sizes.flatten(index, shape)]
        for panel in self.b.loop(self.panel_count, "panel"):
            for values in self.depth_steps(block):
                for column in self.tile.columns:
                    at = Rewriter(self.place(panel, column) | values)
                    self.b.store(at(self.right), at(self.narrow))

    def multiply_narrow(self, row: Size, panels: list[Size], block: Size) -> None:
        """Several streams need neither prefetching nor unrolling."""
        b, tile, left = self.b, self.tile, Rewriter(self.row(row))(self.left)
        places = [self.sum_at(row, panel * self.width + j) for panel in panels for j in tile.columns]
        sums = [b.register(when(block > 0, place, 0), tile.lanes) for place in places]
        rights = [Rewriter(self.place(panel, j))(self.narrow) for panel in panels for j in tile.columns]
        if panels[1:]:
            steps: Iterator[Values] = (self.depth_at(block, index) for index in b.loops(self.depth_of(block)))
        else:
            steps = self.depth_steps(block, (panels[0], self.later(block, 0)))
        for at in map(Rewriter, steps):
            for total, right in zip(sums, rights):
                tile.accumulate([[total]], [at(left)], [at(right)])
        for total, place in zip(sums, places):
            b.store(place, total.value)

    def depth_steps(self, block: Size, prefetched: tuple[Size, Later | None] = (0, None)) -> Iterator[Values]:
        """It may prefetch one of the later panels on the way."""
        (*outer, count), (panel, later) = self.depth_of(block), prefetched
        if not outer and self.depth[0].extent % UNROLL == 0 == self.depth_step % UNROLL:
            count = count // UNROLL * UNROLL  # Known to leave no tail.

        def prefetch(done: Size) -> None:
            if later:
                buffer, start = later.first.subject, later.first.indices[0] + panel * later.stride + done * self.width
                for line in range(0, UNROLL * self.width, 2 * CACHE_LINE // buffer.dtype.itemsize):
                    self.b.prefetch(buffer.address(start + line))

        for index in self.b.loops(tuple(outer)):
            for k in self.tile.unrolled(count, prefetch, sizes.flatten((*index, 0), (*outer, count))):
                yield self.depth_at(block, (*index, k))


class _Bfloats(Schedule):
    def new_tile(self, target: Target) -> Tile:
        return Tile(self.b, target, self.width, FLOAT32, "dot_bfloat16")


class _Bytes(Schedule):
    c: ByteContraction
    least_columns, stream_panels = 128, 64

    def new_tile(self, target: Target) -> Tile:
        return RunTile(self.b, target, self.width, self.c.runs)

    def step_words(self) -> int:
        return self.c.runs.right_words
