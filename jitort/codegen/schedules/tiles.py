"""The register tile that every product is computed with: a few rows by a few vectors of sums."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from jitort.codegen.schedules.tasks import Values, named
from jitort.ir import sizes
from jitort.ir.dtypes import INT32, DType
from jitort.ir.expr import Expr, Rewriter, apply, const, fma, walk
from jitort.ir.fused import Epilogue
from jitort.ir.loops import Buffer, Builder, Register
from jitort.ir.sizes import Size, ceil_div, least
from jitort.ir.target import CACHE_LINE, Target

UNROLL = 4
_SUMS_IN_FLIGHT = 8  # Two multiply-adds start in each cycle, and take four.
_MOST_STREAMS = 4  # of prefetches; more would slow the arithmetic

Sums = list[list[Register]]  # by row, and then by vector
Prefetch = Callable[[Size], None]  # takes the number of steps of the depth that are done


class Tile:
    def __init__(self, b: Builder, target: Target, width: int, dtype: DType, multiply_add: str = "fma") -> None:
        self.b, self.width, self.dtype, self.multiply_add = b, width, dtype, multiply_add
        self.lanes = target.lanes(dtype)
        self.columns = [start + sizes.lane(self.lanes) for start in range(0, width, self.lanes)]
        self.rows = target.tile_rows(len(self.columns))
        self.few = -(-_SUMS_IN_FLIGHT // len(self.columns))  # Fewer rows than these would be no faster.
        self.unroll = UNROLL
        self.wide = self.lanes * (2 - len(self.columns) % 2)  # the widest vector that divides a panel

    def shapes(self, row: Size, count: Size) -> Iterator[list[Size]]:
        """Branches for a full tile at `row` of `count`, and for a ragged one. Yields their rows, counted from `row`."""
        b, rest = self.b, count % self.rows
        if isinstance(rest, int) and rest in (0, count):
            yield list(range(rest or self.rows))
            return
        with b.branch(row + self.rows <= count):
            yield list(range(self.rows))
        with b.otherwise():
            if isinstance(rest, int):
                yield list(range(rest))
                return
            # If fewer rows remain than a small tile has, the last row is computed repeatedly.
            few, left = min(self.few, self.rows), count - row
            for step in b.loop(ceil_div(left, few)):
                yield [named(b, least(step * few + offset, left - 1)) for offset in range(few)]

    def sums(self, rows: int) -> Sums:
        return [[self.b.register(const(0, self.dtype), self.lanes) for _ in self.columns] for _ in range(rows)]

    def each(self, sums: Sums, rows: Sequence[Size]) -> Iterator[tuple[Register, Size, Size]]:
        """Each sum with its row and its columns."""
        for row, row_sums in zip(rows, sums, strict=True):
            yield from ((total, row, column) for total, column in zip(row_sums, self.columns))

    def accumulate(
        self, sums: Sums, lefts: Sequence[Expr], right: Callable[[Size], Expr], steps: Iterable[Values]
    ) -> None:
        """For each step of the depth, add the outer product of `lefts` and `right(columns)`."""
        rights = [right(column) for column in self.columns]
        for values in steps:
            at = Rewriter(values)
            vectors = [self.b.let(at(vector), self.lanes) for vector in rights]
            for left, row_sums in zip(lefts, sums):
                for vector, total in zip(vectors, row_sums):
                    self.b.assign(total, apply(self.multiply_add, vector, at(left), total.value))

    def unrolled(self, count: Size, each_round: Prefetch | None = None, done: Size = 0) -> Iterator[Size]:
        """A loop over `count` steps of the depth. `done` earlier ones count for the prefetch."""
        unroll = count if isinstance(count, int) and 0 < count <= 2 * self.unroll + 1 else self.unroll
        rounds = count // unroll
        for step in self.b.loop(rounds, "k"):
            if each_round:
                each_round(done + step * unroll)
            yield from (step * unroll + n for n in range(unroll))
        yield from (rounds * unroll + k for k in self.b.loop(count - rounds * unroll, "k"))

    def prefetcher(self, buffer: Buffer, start: Size, depth: Size, tile: Size, tiles: Size) -> Prefetch:
        """Fetches a panel that is needed later, a little in each round. All tiles of rows share that work evenly.

        Each walks several parts of its share side by side, since memory delivers several streams faster than one.
        """
        lines = self.unroll * self.width * buffer.dtype.itemsize // CACHE_LINE  # that a round reads
        streams = min(max(lines // 2, 1), _MOST_STREAMS)
        step = ceil_div(self.width, tiles * streams)  # elements for each step of the depth
        length = ceil_div(depth * self.width, tiles * streams)

        def each_round(done: Size) -> None:
            for stream in range(streams):
                self.b.prefetch(buffer.address(start + (tile * streams + stream) * length + done * step))

        return each_round


def integer_tile(b: Builder, target: Target, width: int, multiply_add: str) -> Tile:
    tile = Tile(b, target, width, INT32, multiply_add)
    if multiply_add == "dot_quads":
        spare = 1 if target.dots_bytes else 3  # the left element, a product, and the ones that widen it
    else:
        spare = 4 + len(tile.columns) if "neon" in target.features else 2  # There, each half needs a register.
    tile.rows = target.tile_rows(len(tile.columns), spare)
    # LLVM would reorder the additions of several steps, and run out of registers.
    tile.unroll = UNROLL if multiply_add == "dot_quads" and target.dots_bytes else 1
    return tile


def finish(b: Builder, epilogue: Epilogue, values: Values, total: Expr) -> None:
    at = Rewriter(values, {epilogue.total.value: total}.get)
    b.store(at(epilogue.target), at(Rewriter({}, _fused_multiply_add)(epilogue.value)))


def _fused_multiply_add(value: Expr) -> Expr | None:
    """Fuses only where a sum is involved, whose rounding is unspecified anyway. Other arithmetic stays as it is."""
    if value.op == "add" and value.dtype.is_float:
        for product, addend in value.args, value.args[::-1]:
            if product.op == "mul" and any(part.op == "local" for part in walk(product)):
                return fma(product.args[0], product.args[1], addend)
    return None
