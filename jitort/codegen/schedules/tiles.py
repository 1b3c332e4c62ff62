"""The register tile that every product is computed with: a few rows by a few vectors of sums."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from jitort.codegen.schedules.tasks import Values
from jitort.ir import sizes
from jitort.ir.dtypes import INT32, DType
from jitort.ir.expr import Expr, Rewriter, apply, const, fma, node, walk
from jitort.ir.fused import Epilogue
from jitort.ir.layouts.runs import Runs
from jitort.ir.loops import Builder, Register
from jitort.ir.sizes import Size
from jitort.ir.target import Target

UNROLL = 4
_BLOCK_PRODUCTS = {
    "dot_quads": ("i8mm", "block_bytes"),
    "dot_bytes": ("i8mm", "block_bytes"),
    "dot_bfloat16": ("bf16", "block_bfloat16"),
}

Sums = list[list[Register]]  # by row, and then by vector
Prefetch = Callable[[Size], None]  # takes the number of steps of the depth that are done


class Tile:
    def __init__(self, b: Builder, target: Target, width: int, dtype: DType, multiply_add: str = "fma") -> None:
        self.b, self.target, self.width, self.dtype, self.multiply_add = b, target, width, dtype, multiply_add
        self.kind = multiply_add  # in the names of routines
        self.lanes = target.lanes(dtype)
        self.columns = [start + sizes.lane(self.lanes) for start in range(0, width, self.lanes)]
        feature, block_product = _BLOCK_PRODUCTS.get(multiply_add, ("", ""))
        self.block_product = block_product if feature in target.features else ""
        self.rows = target.tile_rows(len(self.columns), _spare_registers(target, multiply_add, len(self.columns)))
        # With other integer products, LLVM would reorder the additions of several steps, and run out of registers.
        is_one_instruction = multiply_add in ("fma", "dot_bfloat16") or (
            multiply_add == "dot_quads" and target.dots_bytes
        )
        self.unroll = UNROLL if is_one_instruction else 1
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

    def swap_blocks(self, sums: Sums) -> None:
        """Between two rows by four columns, and the two squares that `accumulate_blocks` works on."""
        for upper, lower in zip(sums[::2], sums[1::2]):
            for a, b in zip(upper, lower):
                squares = [self.shuffled(a.value, b.value, order) for order in ((0, 1, 4, 5), (2, 3, 6, 7))]
                self.b.assign(a, squares[0])
                self.b.assign(b, squares[1])

    def accumulate_blocks(self, sums: Sums, lefts: Sequence[Expr], *rights: Sequence[Expr]) -> None:
        """Two steps of the depth, by Arm's matrix instructions. Each left has two lanes, and the rows are even."""
        rows = [self.shuffled(a, b, (0, 1, 2, 3)) for a, b in zip(lefts[::2], lefts[1::2], strict=True)]
        for n, (first, second) in enumerate(zip(*rights)):
            for half, order in enumerate(((0, 4, 1, 5), (2, 6, 3, 7))):
                columns = self.shuffled(first, second, order)
                for pair, row_sums in zip(rows, sums[half::2]):
                    self.b.assign(row_sums[n], apply(self.block_product, columns, pair, row_sums[n].value))

    def shuffled(self, a: Expr, b: Expr, order: tuple[int, ...]) -> Expr:
        return self.b.let(node("shuffle", a.dtype, (a, b), subject=order), len(order))

    def unrolled(self, count: Size, each_round: Prefetch | None = None, done: Size = 0) -> Iterator[Size]:
        """A loop over `count` steps of the depth. `done` earlier ones count for the prefetch."""
        unroll = count if isinstance(count, int) and 0 < count <= 2 * self.unroll + 1 else self.unroll
        rounds = count // unroll
        for step in self.b.loop(rounds, "k"):
            if each_round:
                each_round(done + step * unroll)
            yield from (step * unroll + n for n in range(unroll))
        yield from (rounds * unroll + k for k in self.b.loop(count - rounds * unroll, "k"))


class RunTile(Tile):
    """Its integer sums cover one run. Memory has their float totals."""

    def __init__(self, b: Builder, target: Target, width: int, runs: Runs) -> None:
        super().__init__(b, target, width, INT32, "dot_bytes")
        self.runs, self.kind = runs, f"runs_{runs.bits}_{runs.words}_{int(runs.has_zeros)}"


def _spare_registers(target: Target, multiply_add: str, vectors: int) -> int:
    match multiply_add:
        case "dot_quads":
            return 1 if target.dots_bytes else 3  # the left element, a product, and the ones that widen it
        case "dot_pairs":
            return 4 + vectors if "neon" in target.features else 2  # There, each half needs a register.
        case "dot_bytes":
            return 1 if target.dots_bytes else 3  # With fewer, LLVM spills some sums.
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
