"""The schedule for elementwise work and reductions.

    for each task: a run of rows
      for each row
        for each nest: its loops

Vectors run either along each nest's own loops (softmax over a contiguous axis) or across neighbouring rows
(elementwise work, pooling and depthwise convolution with channels last), whichever touches memory more cheaply.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace

from jitort.codegen.schedules import windows
from jitort.codegen.schedules.tasks import WORK_OF_AN_INSTRUCTION, Values, split_loops
from jitort.codegen.schedules.transposes import schedule_transposing
from jitort.ir import sizes, strides
from jitort.ir.dtypes import BOOL, FLOAT32
from jitort.ir.expr import Expr, Rewriter, across, apply, const, cost, fma, identity, walk
from jitort.ir.fused import Nest, RowPasses, extents, merge_loops
from jitort.ir.loops import Buffer, Builder, Kernel
from jitort.ir.sizes import Compound, Size, Var
from jitort.ir.target import Target

_TASK_INSTRUCTIONS = 1 << 15  # Enough work that computing a task's indices is a small part of it.
_TRANSPOSITION = 12  # instructions for each vector


def schedule_rows(passes: RowPasses, target: Target) -> Kernel:
    passes = _reshaped(_reshaped(passes, split_loops), merge_loops)
    rows, nests = passes.rows, list(passes.nests)
    lanes, local = target.lanes(FLOAT32), {nest.target.subject for nest in nests[:-1]}
    along = sum(min(_price(nest, var, lanes) for var in (None, *nest.axes, *nest.over)) for nest in nests)
    prices = {var: sum(_price(nest, var, lanes, local) for nest in nests) for var in reversed(rows)}
    vector_row = min(prices, key=prices.__getitem__) if prices and min(prices.values()) < along else None
    if rows[1:] and (turn := _turn(rows, nests, lanes, min(along, *prices.values()))):
        return schedule_transposing(rows, nests[0], *turn, lanes)
    if vector_row is not None:
        rows = (*[var for var in rows if var is not vector_row], vector_row)
    sliding = rows[-2] if vector_row is not None and rows[1:] and windows.slides(nests, rows[-2]) else None
    wide = lanes * (1 if sliding else 4 if any(nest.over for nest in nests) else 2)

    row_work = sum(sizes.product(extents(nest.axes + nest.over)) * (cost(nest.value) + 1) for nest in nests)
    if sliding is None:
        split, run = _split(rows, sizes.estimate(row_work), wide if vector_row is not None else 1)
    else:
        split, run = _split(rows[:-1], sizes.estimate(row_work * rows[-1].extent), 8 * windows.TOGETHER)
    task_shape = (*extents(rows[:split]), *[sizes.ceil_div(var.extent, run) for var in rows[split : split + 1]])
    task = Var(sizes.product(task_shape), "task")
    b, place = Builder(), sizes.unflatten(task, task_shape)

    def row_loops(position: int, places: list[Values]) -> None:
        """`places` has the rows that are computed together."""
        if position == len(rows):
            _run_all(nests, [_Row(b, local, values, 1, lanes) for values in places])
            return
        var = rows[position]
        start = place[-1] * run if position == split and task_shape[-1] != 1 else 0
        count = var.extent if start == 0 else run if var.extent % run == 0 else sizes.least(var.extent - start, run)
        if var is vector_row:
            unit = next(unit for unit in (wide, lanes, 1) if var.extent % unit == 0)  # Known to leave no tail.
            for i, width in b.vectors(count // unit * unit if start != 0 else count, wide, lanes):
                _run_all(nests, [_Row(b, local, values | {var: start + i}, width, 1) for values in places])
        elif var is sliding:
            for positions in windows.slide(b, start, count):
                row_loops(position + 1, [places[0] | {var: i} for i in positions])
        else:
            for i in b.loop(count):
                row_loops(position + 1, [places[0] | {var: start + i}])

    row_loops(min(split, len(rows)), [dict(zip(rows[:split], place))])
    return Kernel(task, b.block, sizes.product(extents(rows)) * row_work * WORK_OF_AN_INSTRUCTION)


def _reshaped(passes: RowPasses, reshape: Callable[..., tuple[tuple[Var, ...], Values]]) -> RowPasses:
    rows, of_rows = reshape(passes.rows, [expr for nest in passes.nests for expr in (nest.target, nest.value)])
    nests = []
    for nest in passes.nests:
        axes, of_axes = reshape(nest.axes, [nest.target, nest.value])
        over, of_over = reshape(nest.over, [nest.value])
        rewrite = Rewriter(of_rows | of_axes | of_over)
        nests.append(replace(nest, target=rewrite(nest.target), axes=axes, value=rewrite(nest.value), over=over))
    return RowPasses(rows, tuple(nests))


def _price(nest: Nest, var: Var | None, lanes: int, interleaved: Container[Buffer] = ()) -> float:
    """About how long one row of the nest takes with vectors along `var`."""
    trips = max(sizes.estimate(sizes.product(extents(nest.axes + nest.over))), 1)
    if var is None:
        return trips * (cost(nest.value) + 1)
    scattered = sum(
        _share_of_a_gather(
            sizes.substitute(expr.indices[0], {var: Var(1 << 20) * lanes + lane}), lane, expr is nest.target
        )
        for expr in walk(nest.value, nest.target)
        if expr.op == "load" and expr.subject not in interleaved and var in expr.free
        for lane in [Var(lanes)]
    )
    extent = max(sizes.estimate(var.extent), 1)
    steps = trips / extent * -(-extent // lanes)
    return steps * (cost(nest.value) + 1 + 2 * lanes * scattered) + (trips / extent * 8 if var in nest.over else 0)


def _share_of_a_gather(position: Size, lane: Var, is_stored: bool) -> float:
    step = sizes.stride(position, lane)
    if step in (0, 1):
        return 0
    if is_stored:
        return 1
    if step is None:
        return 1 / 8 if _runs_mostly(position, lane) else 1
    return abs(step) / 16 if isinstance(step, int) and abs(step) <= 4 else 1


def _runs_mostly(position: Size, lane: Var) -> bool:
    """Whether most vectors are contiguous: they are, unless the index wraps around every few lanes."""
    quotients = [atom for atom in sizes.atoms(position) if isinstance(atom, Compound) and lane in atom.free]
    is_long = all(sizes.estimate(atom.right) >= 4 * lane.extent for atom in quotients if atom.op == "//")
    return is_long and strides.rises_by_at_most_one(position, lane)


def _turn(rows: Sequence[Var], nests: list[Nest], lanes: int, price: float) -> tuple[Var, Var] | None:
    """The loops along which to read and to write, if a transposition in between is cheaper than the given price."""
    nest = nests[0]
    if nests[1:] or nest.axes or nest.over or nest.target.parts or nest.target.dtype is BOOL:
        return None
    written = next((var for var in rows if sizes.stride(nest.target.indices[0], var) == 1), None)
    loads_only = replace(nest, target=const(0, BOOL))
    read = min(reversed(rows), key=lambda var: _price(loads_only, var, lanes))
    if written is None or written is read:
        return None
    padding = math.prod(-(-n // lanes) * lanes / n for n in (max(sizes.estimate(v.extent), 1) for v in (read, written)))
    is_cheaper = _price(loads_only, read, lanes) + _TRANSPOSITION * padding / lanes < price
    return (read, written) if is_cheaper else None


def _split(rows: Sequence[Var], row_work: int, multiple: int) -> tuple[int, int]:
    """Which loop is cut into tasks, and into runs of what length. The loops outside it count tasks too."""
    work, position = max(row_work, 1), len(rows) - 1
    while position > 0 and work * sizes.estimate(rows[position].extent) < _TASK_INSTRUCTIONS:
        work, position, multiple = max(work * sizes.estimate(rows[position].extent), 1), position - 1, 1
    return max(position, 0), -(-_TASK_INSTRUCTIONS // (work * multiple)) * multiple


class _Row:
    """One row, or `width` rows side by side. Its own loops may take `lanes` at a time."""

    def __init__(self, b: Builder, local: Container[Buffer], values: Values, width: int, lanes: int) -> None:
        self.b, self.local, self.values, self.width, self.lanes = b, local, values, width, lanes
        self.scalars: dict[Buffer, Expr] = {}  # A local without axes stays in a register.
        self.widened: dict[Buffer, Buffer] = {}

    def at(self, expr: Expr, inner: Values) -> Expr:
        return Rewriter(self.values | inner, self._local)(expr)

    def put(self, nest: Nest, inner: Values, result: Expr) -> None:
        if nest.target.subject in self.local and not nest.axes:
            self.scalars[nest.target.subject] = self.b.let(result, self.width)
        else:
            self.b.store(self.at(nest.target, inner), result)

    def loops(self, variables: Sequence[Var], vector: Var | None, wide: int = 1) -> Iterator[tuple[Values, int]]:
        outer = [var for var in variables if var is not vector]
        for index in self.b.loops(extents(tuple(outer))):
            inner = dict(zip(outer, index))
            if vector is None or vector not in variables:
                yield inner, 1
            else:
                steps = self.b.vectors(vector.extent, wide, self.lanes)
                yield from ((inner | {vector: i}, width) for i, width in steps)

    def _local(self, expr: Expr) -> Expr | None:
        if expr.op != "load" or expr.subject not in self.local:
            return None
        buffer = expr.subject
        if buffer in self.scalars:
            return self.scalars[buffer]
        if buffer not in self.widened:
            self.widened[buffer] = Buffer(buffer.dtype, buffer.length * self.width, scratch=True)
        return self.widened[buffer][expr.indices[0] * self.width + sizes.lane(self.width)]


def _run_all(nests: list[Nest], rows: list[_Row]) -> None:
    for nest in nests:
        _run(nest, rows)


def _run(nest: Nest, rows: list[_Row]) -> None:
    lead = rows[0]
    candidates = (*reversed(nest.axes + nest.over), None) if lead.lanes > 1 else (None,)
    vector = min(candidates, key=lambda var: _price(nest, var, lead.lanes))
    for inner, width in lead.loops(nest.axes, vector, 2 * lead.lanes):
        if vector in nest.over:
            results = [_reduce_along(nest, lead, inner, vector)]
        elif nest.over:
            results = _reduce_lanewise(nest, rows, inner, max(width, lead.width))
        else:
            results = [row.at(nest.value, inner) for row in rows]
        for row, result in zip(rows, results, strict=True):
            row.put(nest, inner, result)


def _reduce_along(nest: Nest, row: _Row, outer: Values, vector: Var | None) -> Expr:
    """Vectors run along the reduction, so their lanes are combined at the end."""
    b, start = row.b, identity(nest.combiner, nest.value.dtype)
    totals = {width: b.register(start, width) for width in (4 * row.lanes, row.lanes)}
    for inner, width in row.loops(nest.over, vector, 4 * row.lanes):
        b.assign(totals[width], _combine(nest, totals[width].value, row.at(nest.value, outer | inner)))
    return apply(nest.combiner, *[b.let(across(nest.combiner, total.value)) for total in totals.values()])


def _reduce_lanewise(nest: Nest, rows: list[_Row], outer: Values, lanes: int) -> list[Expr]:
    """Each lane has a total of its own. The last loop is unrolled, so that neighbouring windows share their loads."""
    b, last = rows[0].b, nest.over[-1]
    unrolled = (
        isinstance(last.extent, int) and last.extent <= windows.MOST_TAPS and (len(rows) > 1 or not nest.over[1:])
    )
    points: list[Values] = [{last: n} for n in range(sizes.fixed(last.extent))] if unrolled else [{}]
    totals = [b.register(identity(nest.combiner, nest.value.dtype), lanes) for _ in rows]
    for inner, _ in rows[0].loops(nest.over[: -1 if unrolled else None], None):
        shared = {var: value for var, value in rows[0].values.items() if rows[-1].values[var] == value}
        value = Rewriter(shared | outer | inner)(nest.value) if rows[1:] else nest.value  # Once, and not for each term.
        terms = [row.at(value, outer | inner | point) for row in rows for point in points]
        for number, term in windows.in_order(b, terms, lanes):
            total = totals[number // len(points)]
            b.assign(total, _combine(nest, total.value, term))
    return [total.value for total in totals]


def _combine(nest: Nest, total: Expr, term: Expr) -> Expr:
    if nest.combiner == "add" and term.op == "mul":
        return fma(term.args[0], term.args[1], total)
    if nest.combiner == "add" and term.op == "dot_pairs":
        return apply(term.op, *term.args[:2], total + term.args[2])
    return apply(nest.combiner, total, term)
