"""The schedule for elementwise work and reductions.

    for each task: a run of rows
      for each row
        for each nest: its loops

Vectors run either along each nest's own loops (softmax over a contiguous axis) or across neighbouring rows
(elementwise work, pooling and depthwise convolution with channels last), whichever touches memory more cheaply.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from jitort.codegen.schedules.tasks import WORK_OF_AN_INSTRUCTION, merge_loops, vector_steps
from jitort.ir import sizes
from jitort.ir.dtypes import FLOAT32
from jitort.ir.expr import Expr, Rewriter, across, apply, cost, fma, identity, walk
from jitort.ir.fused import Nest, RowPasses, extents
from jitort.ir.loops import Buffer, Builder, Kernel
from jitort.ir.sizes import Size, Var
from jitort.ir.target import Target

_TASK_INSTRUCTIONS = 1 << 15  # Enough that finding its rows is a small part of a task.
_MOST_UNROLLED = 32  # terms of a reduction

Values = dict[Var, Size]


def schedule_rows(passes: RowPasses, target: Target) -> Kernel:
    rows, nests = _merged(passes)
    lanes = target.lanes(FLOAT32)
    along = sum(min(_price(nest, var, lanes) for var in (None, *nest.axes, *nest.over)) for nest in nests)
    prices = {var: sum(_price(nest, var, lanes, across_rows=True) for nest in nests) for var in reversed(rows)}
    vector_row = min(prices, key=prices.__getitem__) if prices and min(prices.values()) < along else None
    if vector_row is not None:
        rows = (*[var for var in rows if var is not vector_row], vector_row)
    wide = lanes * (4 if any(nest.over for nest in nests) else 2)

    row_work = sum(sizes.product(extents(nest.axes + nest.over)) * (cost(nest.value) + 1) for nest in nests)
    split, run = _split(rows, sizes.estimate(row_work), wide if vector_row is not None else 1)
    task_shape = (*extents(rows[:split]), *[sizes.ceil_div(var.extent, run) for var in rows[split : split + 1]])
    task = Var(sizes.product(task_shape), "task")
    b, place = Builder(), sizes.unflatten(task, task_shape)

    def row_loops(position: int, values: Values) -> Iterator[tuple[Values, int]]:
        if position == len(rows):
            yield values, 1
            return
        var = rows[position]
        start = place[-1] * run if position == split and task_shape[-1] != 1 else 0
        count = var.extent if start == 0 else run if var.extent % run == 0 else sizes.least(var.extent - start, run)
        if var is vector_row:
            unit = next(unit for unit in (wide, lanes, 1) if var.extent % unit == 0)  # Known to leave no tail.
            count = count // unit * unit if start != 0 else count
            yield from ((values | {var: start + i}, width) for i, width in vector_steps(b, count, wide, lanes))
        else:
            for i in b.loop(count):
                yield from row_loops(position + 1, values | {var: start + i})

    for values, width in row_loops(min(split, len(rows)), dict(zip(rows[:split], place))):
        row = _Row(b, width, lanes if vector_row is None else 1)
        for nest in nests:
            row.run(nest, values)
    return Kernel(task, b.block, sizes.product(extents(rows)) * row_work * WORK_OF_AN_INSTRUCTION)


def _merged(passes: RowPasses) -> tuple[tuple[Var, ...], list[Nest]]:
    rows, of_rows = merge_loops(passes.rows, [expr for nest in passes.nests for expr in (nest.target, nest.value)])
    nests = []
    for nest in passes.nests:
        axes, of_axes = merge_loops(nest.axes, [nest.target, nest.value])
        over, of_over = merge_loops(nest.over, [nest.value])
        rewrite = Rewriter(of_rows | of_axes | of_over)
        nests.append(replace(nest, target=rewrite(nest.target), axes=axes, value=rewrite(nest.value), over=over))
    return rows, nests


def _price(nest: Nest, var: Var | None, lanes: int, across_rows: bool = False) -> float:
    """About how long one row of the nest takes with vectors along `var`."""
    trips = max(sizes.estimate(sizes.product(extents(nest.axes + nest.over))), 1)
    if var is None:
        return trips * (cost(nest.value) + 1)
    scattered = sum(
        sizes.stride(sizes.substitute(expr.indices[0], {var: Var(1 << 20) * lanes + lane}), lane) not in (0, 1)
        for expr in walk(nest.value, nest.target)
        if expr.op == "load" and not (across_rows and expr.subject.scratch) and var in expr.free
        for lane in [Var(lanes)]
    )
    extent = max(sizes.estimate(var.extent), 1)
    steps = trips / extent * -(-extent // lanes)
    return steps * (cost(nest.value) + 1 + 2 * lanes * scattered) + (trips / extent * 8 if var in nest.over else 0)


def _split(rows: Sequence[Var], row_work: int, multiple: int) -> tuple[int, int]:
    """Which loop is cut into tasks, and into runs of what length. The loops outside it count tasks too."""
    work, position = max(row_work, 1), len(rows) - 1
    while position > 0 and work * sizes.estimate(rows[position].extent) < _TASK_INSTRUCTIONS:
        work, position, multiple = max(work * sizes.estimate(rows[position].extent), 1), position - 1, 1
    return max(position, 0), -(-_TASK_INSTRUCTIONS // (work * multiple)) * multiple


class _Row:
    """Writes the nests for one row, or for `width` rows side by side. Its own loops may take `lanes` at a time."""

    def __init__(self, b: Builder, width: int, lanes: int) -> None:
        self.b, self.width, self.lanes = b, width, lanes
        self.scalars: dict[Buffer, Expr] = {}  # A local without axes stays in a register.
        self.widened: dict[Buffer, Buffer] = {}

    def resolve(self, expr: Expr) -> Expr | None:
        if expr.op != "load" or not expr.subject.scratch:
            return None
        buffer = expr.subject
        if buffer in self.scalars:
            return self.scalars[buffer]
        if buffer not in self.widened:
            self.widened[buffer] = Buffer(buffer.dtype, buffer.length * self.width, scratch=True)
        return self.widened[buffer][expr.indices[0] * self.width + sizes.lane(self.width)]

    def run(self, nest: Nest, values: Values) -> None:
        candidates = (*reversed(nest.axes + nest.over), None) if self.lanes > 1 else (None,)
        vector = min(candidates, key=lambda var: _price(nest, var, self.lanes))
        for inner, width in self.loops(nest.axes, vector, values, 2 * self.lanes):
            lanes = max(width, self.width)
            result = self.reduce(nest, vector, inner, lanes) if nest.over else Rewriter(inner, self.resolve)(nest.value)
            if nest.target.subject.scratch and not nest.axes:
                self.scalars[nest.target.subject] = self.b.let(result, self.width)
            else:
                self.b.store(Rewriter(inner, self.resolve)(nest.target), result)

    def loops(
        self, variables: Sequence[Var], vector: Var | None, values: Values, wide: int
    ) -> Iterator[tuple[Values, int]]:
        outer = [var for var in variables if var is not vector]
        for index in self.b.loops(extents(tuple(outer))):
            inner = values | dict(zip(outer, index))
            if vector is None or vector not in variables:
                yield inner, 1
            else:
                steps = vector_steps(self.b, vector.extent, wide, self.lanes)
                yield from ((inner | {vector: i}, width) for i, width in steps)

    def reduce(self, nest: Nest, vector: Var | None, values: Values, lanes: int) -> Expr:
        b, start = self.b, identity(nest.combiner, nest.value.dtype)
        if vector in nest.over:
            totals = {width: b.register(start, width) for width in (4 * self.lanes, self.lanes)}
            for inner, width in self.loops(nest.over, vector, values, 4 * self.lanes):
                b.assign(totals[width], self.combine(nest, totals[width].value, inner))
            return apply(nest.combiner, *[b.let(across(nest.combiner, total.value)) for total in totals.values()])
        looped = nest.over
        while looped and _is_short(nest.over[len(looped) - 1 :]):
            looped = looped[:-1]
        unrolled = nest.over[len(looped) :]
        total = b.register(start, lanes)
        for inner, _ in self.loops(looped, None, values, 1):
            for point in itertools.product(*[range(sizes.estimate(var.extent)) for var in unrolled]):
                b.assign(total, self.combine(nest, total.value, inner | dict(zip(unrolled, point))))
        return total.value

    def combine(self, nest: Nest, total: Expr, values: Values) -> Expr:
        term = Rewriter(values, self.resolve)(nest.value)
        if nest.combiner == "add" and term.op == "mul":
            return fma(term.args[0], term.args[1], total)
        return apply(nest.combiner, total, term)


def _is_short(variables: tuple[Var, ...]) -> bool:
    trips = sizes.product(extents(variables))
    return isinstance(trips, int) and trips <= _MOST_UNROLLED
