"""The register tile that every product is computed with: a few rows by a few vectors of sums."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from jitort.codegen.schedules.tasks import Values
from jitort.ir import sizes
from jitort.ir.dtypes import DType
from jitort.ir.expr import Expr, Rewriter, apply, const, fma, walk
from jitort.ir.fused import Epilogue
from jitort.ir.loops import Builder, Register
from jitort.ir.sizes import Size
from jitort.ir.target import Target

UNROLL = 4

Sums = list[list[Register]]  # by row, and then by vector
Prefetch = Callable[[Size], None]  # takes the number of steps of the depth that are done


class Tile:
    def __init__(self, b: Builder, target: Target, width: int, dtype: DType, multiply_add: str = "fma") -> None:
        self.b, self.width, self.dtype, self.multiply_add = b, width, dtype, multiply_add
        self.lanes = target.lanes(dtype)
        self.columns = [start + sizes.lane(self.lanes) for start in range(0, width, self.lanes)]
        self.rows = target.tile_rows(len(self.columns), _spare_registers(target, multiply_add, len(self.columns)))
        # With other integer products, LLVM would reorder the additions of several steps, and run out of registers.
        self.unroll = UNROLL if multiply_add == "fma" or (multiply_add == "dot_quads" and target.dots_bytes) else 1
        self.wide = self.lanes * (2 - len(self.columns) % 2)  # the widest vector that divides a panel

    def sums(self, rows: int) -> Sums:
        return [[self.b.register(const(0, self.dtype), self.lanes) for _ in self.columns] for _ in range(rows)]

    def each(self, sums: Sums, rows: Sequence[Size]) -> Iterator[tuple[Register, Size, Size]]:
        """Each sum with its row and its columns."""
        for row, row_sums in zip(rows, sums, strict=True):
            yield from ((total, row, column) for total, column in zip(row_sums, self.columns))

    def accumulate(self, sums: Sums, lefts: Sequence[Expr], rights: Sequence[Expr]) -> None:
        """One step of the depth: adds the outer product."""
        vectors = [self.b.let(right, self.lanes) for right in rights]
        for left, row_sums in zip(lefts, sums):
            for vector, total in zip(vectors, row_sums):
                self.b.assign(total, apply(self.multiply_add, vector, left, total.value))

    def unrolled(self, count: Size, each_round: Prefetch | None = None, done: Size = 0) -> Iterator[Size]:
        """A loop over `count` steps of the depth. `done` earlier ones count for the prefetch."""
        unroll = count if isinstance(count, int) and 0 < count <= 2 * self.unroll + 1 else self.unroll
        rounds = count // unroll
        for step in self.b.loop(rounds, "k"):
            if each_round:
                each_round(done + step * unroll)
            yield from (step * unroll + n for n in range(unroll))
        yield from (rounds * unroll + k for k in self.b.loop(count - rounds * unroll, "k"))


def _spare_registers(target: Target, multiply_add: str, vectors: int) -> int:
    match multiply_add:
        case "dot_quads":
            return 1 if target.dots_bytes else 3  # the left element, a product, and the ones that widen it
        case "dot_pairs":
            return 4 + vectors if "neon" in target.features else 2  # There, each half needs a register.
        case "dot_bytes":
            return 4 + vectors
    return 0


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
