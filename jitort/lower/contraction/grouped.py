"""Products in which the data picks a matrix for each row, as in a mixture of experts.

The matrices lie side by side, packed as for one wide product. Rows that picked the same one form a group, and a task
multiplies one group by one panel. So a matrix that no row picked is never read, and any other about once.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial

from jitort.ir import fused, sizes
from jitort.ir.dtypes import FLOAT32, INT64
from jitort.ir.expr import Expr, Rewriter, apply, as_expr, as_index, const, minimum
from jitort.ir.loops import Register
from jitort.ir.record import record
from jitort.ir.sizes import Size, Var, ceil_div, lane, least
from jitort.ir.target import Target
from jitort.lower.contraction.narrow.halves import WideningProduct, as_half_product
from jitort.lower.contraction.narrow.rounding import ByteProduct
from jitort.lower.contraction.product import Sum, in_panels
from jitort.lower.tensor import Tensor
from jitort.lower.tensor.procedure import Procedure

_MOST_ROWS = 96  # of a group: they stay in L2 from one panel to the next
_FEW_ROWS = 2  # For more rows, widening a panel once into scratch is cheaper than widening it for each.
_UNROLL = 4


@record
class Groups:
    """Each choice of a matrix has a slot. A group is `counts` slots from `firsts`, and unused groups count none."""

    slots: Tensor  # of each row's choices
    rows: Tensor  # of each slot
    matrices: Tensor
    firsts: Tensor
    counts: Tensor


def group_rows(choices: Tensor, matrices: int) -> Groups:
    """A counting sort of the choices, which have the shape (rows, choices of each) and must be in range."""
    p, most = Procedure(work=choices.size), least(choices.size, choices.size // _MOST_ROWS + matrices)
    slots, rows = p.array(choices.shape, INT64), p.array((choices.size,), INT64)
    owners, firsts, counts = (p.array((most,), INT64) for _ in range(3))
    places, slot, group = p.scratch((matrices,), INT64), p.register(0), p.register(0)
    for n in p.loop(most):
        for table in owners, firsts, counts:
            p.store(table[n], 0)
    for matrix in p.loop(matrices):
        p.store(places[matrix], 0)
    for index in p.loops(choices.shape):
        tally = places[as_index(choices[index])]
        p.store(tally, tally + 1)
    for matrix in p.loop(matrices):
        end = p.let(slot.value + places[matrix])
        p.store(places[matrix], slot.value)
        with p.repeat_while(slot.value < end):
            count = p.let(minimum(end - slot.value, _MOST_ROWS))
            for table, value in (owners, as_expr(matrix)), (firsts, slot.value), (counts, count):
                p.store(table[as_index(group.value)], value)
            p.increase(slot, count)
            p.increase(group)
    for index in p.loops(choices.shape):
        place = places[as_index(choices[index])]
        own = p.let(place)
        p.store(slots[index], own)
        p.store(rows[as_index(own)], index[0])
        p.store(place, own + 1)
    return Groups(*p.results(slots, rows, owners, firsts, counts))


def float_product(target: Target, a: Tensor, weights: Tensor) -> Tensor:
    """`a` times weights of shape (columns, depth), in a form that `grouped_product` takes."""
    row, column, depth = sizes.variable(a.shape[0]), Var(weights.shape[0]), sizes.fixed(weights.shape[1])
    unroll = math.gcd(depth, _UNROLL)
    outer, inner = Var(depth // unroll, "k"), Var(unroll, "k")
    k = outer * unroll + inner
    total = Sum((row, column), column, (outer, inner), a[row, k], weights[column, k])
    width = target.panel_width(column.extent, a.dtype)
    return as_half_product(total, target) or WideningProduct(
        total, in_panels(total.right, (), total.depth, column, width)
    )


def grouped_product(target: Target, wide: Tensor, groups: Groups, rows: Tensor | None, bias: Tensor) -> Tensor:
    """For each slot, the columns of a wide product that belong to its matrix, plus that matrix's row of `bias`.

    `wide` comes from `float_product` or `block_product`, and only lends its operands. `rows` has its row for each slot,
    unless its rows are the slots.
    """
    assert isinstance(wide, WideningProduct | ByteProduct)
    return (_Bytes if isinstance(wide, ByteProduct) else _Floats)(target, wide, groups, rows, bias).result()


class _Grouped:
    def __init__(
        self, target: Target, wide: WideningProduct | ByteProduct, groups: Groups, rows: Tensor | None, bias: Tensor
    ) -> None:
        self.target, self.wide, self.rows, self.bias = target, wide, rows, bias
        self.lanes, self.width, count = target.lanes(wide.dtype), wide.right.width, sizes.fixed(bias.shape[1])
        self.columns = [start + lane(self.lanes) for start in range(0, self.width, self.lanes)]
        self.is_aligned = count % self.width == 0  # Otherwise a matrix shares its outer panels with its neighbours.
        slots, panels = groups.rows.size, ceil_div(count, self.width) + (not self.is_aligned)
        work = 8 * slots * count * sizes.product(fused.extents(wide.depth))
        work *= wide.runs.words if isinstance(wide, ByteProduct) else 1
        self.p = p = Procedure(tasks=(groups.counts.size, panels), work=work)
        self.y, (group, panel) = p.array((slots, count), wide.dtype), p.index
        self.matrix, self.first, self.count = (
            as_index(p.let(table[group])) for table in (groups.matrices, groups.firsts, groups.counts)
        )
        self.panel = as_index(p.let(as_expr(self.matrix * count // self.width + panel)))

    def result(self) -> Tensor:
        overlaps = as_expr(self.panel * self.width) < as_expr((self.matrix + 1) * self.y.shape[1])
        with self.p.branch((as_expr(self.count) > 0) & overlaps):
            self.multiply()
        return self.p.results(self.y)[0]

    def multiply(self) -> None:
        raise NotImplementedError

    def tiles(self, *heights: int) -> Iterator[list[Size]]:
        """Loops over the group's slots, in tiles of each height in turn. The last height must be 1."""
        done = self.p.register(0)
        for height in dict.fromkeys(heights):
            with self.p.repeat_while(done.value + height <= as_expr(self.count)):
                first = as_index(self.p.let(done.value + as_expr(self.first)))
                yield [first + n for n in range(height)]
                self.p.increase(done, height)

    def row(self, slot: Size) -> dict[Var, Size]:
        row = slot if self.rows is None else as_index(self.p.let(self.rows[slot]))
        return dict.fromkeys(self.wide.rows, row)

    def place(self, column: Size) -> dict[Var, Size]:
        return {self.wide.right.panel: self.panel, self.wide.right.offset: column}

    def steps(self, depth: Sequence[Var]) -> Iterator[dict[Var, Size]]:
        """Loops over the depth, with its last axis unrolled."""
        for index in self.p.loops(fused.extents(tuple(depth[:-1]))):
            yield from (dict(zip(depth, (*index, n))) for n in range(sizes.fixed(depth[-1].extent)))

    def sums(self, rows: int, zero: Expr) -> list[list[Register]]:
        return [[self.p.register(zero, self.lanes) for _ in self.columns] for _ in range(rows)]

    def accumulate(self, op: str, sums: list[list[Register]], lefts: list[Expr], rights: list[Expr]) -> None:
        vectors = [self.p.let(right, self.lanes) for right in rights]
        for left, row_sums in zip(lefts, sums):
            for vector, total in zip(vectors, row_sums):
                self.p.assign(total, apply(op, vector, left, total.value))

    def finish(self, slot: Size, totals: Sequence[Expr]) -> None:
        count = self.y.shape[1]
        for offset, total in zip(self.columns, totals):
            column = self.panel * self.width - self.matrix * count + offset
            with self.p.branch(self.is_aligned or (as_expr(column) >= 0) & (as_expr(column) < count)):
                self.p.store(self.y[slot, column], total + self.bias[self.matrix, column])


class _Floats(_Grouped):
    def multiply(self) -> None:
        p, depth, right = self.p, self.wide.depth, self.wide.right
        height = self.target.tile_rows(len(self.columns))
        if right.value.op == "read":
            self.multiply_by(right.value, height, height // 2, 1)
            return
        with p.branch(as_expr(self.count) <= _FEW_ROWS):
            self.multiply_by(right.value, 1)
        with p.otherwise():
            widened = p.scratch((*fused.extents(depth), self.width), self.wide.dtype)[*depth, right.offset]
            for step in self.steps(depth):
                for at in (Rewriter(self.place(column) | step) for column in self.columns):
                    p.store(at(widened), at(right.value))
            self.multiply_by(widened, height, height // 2, 1)

    def multiply_by(self, right: Expr, *heights: int) -> None:
        for slots in self.tiles(*heights):
            rows, sums = [*map(self.row, slots)], self.sums(len(slots), const(0, self.wide.dtype))
            for step in self.steps(self.wide.depth):
                lefts = [Rewriter(row | step)(self.wide.left) for row in rows]
                self.accumulate("fma", sums, lefts, [Rewriter(self.place(j) | step)(right) for j in self.columns])
            for slot, row_sums in zip(slots, sums):
                self.finish(slot, [total.value for total in row_sums])


class _Bytes(_Grouped):
    """A run's integer sums fill the registers, so the float sums stay in scratch."""

    wide: ByteProduct

    def multiply(self) -> None:
        p, wide, runs, (run,) = self.p, self.wide, self.wide.runs, self.wide.depth
        height = self.target.tile_rows(len(self.columns), 4 + len(self.columns))
        kept = p.scratch((height, self.width), FLOAT32)

        def left(row: dict[Var, Size], position: Size, word: Size) -> Expr:
            return Rewriter(row)(wide.left.subject[*wide.left.indices[:-2], position, word])

        def right(column: Size, position: Size, word: Size) -> Expr:
            return Rewriter(self.place(column) | {run: position, wide.word: word})(wide.right.value)

        for slots in self.tiles(height, min(height, 2), 1):
            rows, totals = [*map(self.row, slots)], [[kept[n, j] for j in self.columns] for n in range(len(slots))]
            for total in [total for row_totals in totals for total in row_totals]:
                p.store(total, 0)
            for position in p.loop(run.extent, "run"):
                lefts = [partial(left, row, position) for row in rows]
                rights = [partial(right, j, position) for j in self.columns]
                sums = [[p.register(runs.start(words), self.lanes) for _ in rights] for words in lefts]
                for word in p.loop(runs.code_words, "k"):
                    for half in range(2):
                        codes = [runs.codes(words, half, word) for words in rights]
                        self.accumulate(
                            "dot_bytes", sums, [each(half * runs.code_words + word) for each in lefts], codes
                        )
                for words, row_sums, row_totals in zip(lefts, sums, totals):
                    for weights, running, total in zip(rights, row_sums, row_totals):
                        p.store(total, runs.added(total, running.value, words, weights, self.target))
            for slot, row_totals in zip(slots, totals):
                self.finish(slot, row_totals)
