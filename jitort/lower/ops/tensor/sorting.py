"""Operators that put elements in order. Equal elements keep the order that they had."""

from __future__ import annotations

from jitort.ir.dtypes import FLOAT32, INT64, STRING
from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import Expr, all_of, as_index, const, maximum, where
from jitort.ir.guards import require
from jitort.ir.sizes import Size, ceil_div, greatest, lane, product
from jitort.lower.registry import OnHost, Site, lowering
from jitort.lower.tensor import Tensor, compute, compute_parts, full, valid_shape
from jitort.lower.tensor.heap import Heap, below
from jitort.lower.tensor.known import Sizes, known_size
from jitort.lower.tensor.procedure import Procedure
from jitort.lower.tensor.sorter import Sorter, key_of, key_type

_STEPS_TO_PLACE = 16  # a guess at the operations that one element takes in a heap


@lowering("TopK")
def top_k(x: Tensor, k: Sizes, *, axis: int = -1, largest: int = 1, sorted: int = 1, site: Site) -> list[Tensor]:
    rows, count = x.move_axis(axis, -1), known_size(k)
    *batch, length = rows.shape
    for condition in count >= 0, count <= length:
        require(condition, "k is {}, which is out of range for a dimension of {}", count, length, error=InvalidArgument)
    p, lanes = Procedure(tasks=tuple(batch), work=x.size * 2), site.target.lanes(FLOAT32)
    values, places = p.array((*batch, count), x.dtype), p.array((*batch, count), INT64)
    dtype, groups = key_type(x.dtype), ceil_div(2 * count, lanes) * lanes
    sorter, bound = Sorter(p, length, dtype, lanes), p.register(const(dtype.lowest, dtype))

    def key(i: Size) -> Expr:
        return key_of(rows[*p.index, i]) if largest else ~key_of(rows[*p.index, i])

    # Each group holds every so many elements. The k-th best of their bests lets few more than k elements pass.
    with p.branch(all_of(count > 0, length >= 2 * groups)):
        bests = p.scratch((groups,), dtype)
        for step in p.loop(groups // lanes):
            column, best = step * lanes + lane(lanes), p.register(const(dtype.lowest, dtype), lanes)
            for turn in p.loop(length // greatest(groups, 1)):
                p.assign(best, maximum(best.value, key(turn * groups + column)))
            p.store(bests[column], best.value)
        for group in p.loop(groups):
            sorter.add(bests[group], 0)
        sorter.sort()
        p.assign(bound, sorter.key(count - 1))
        sorter.clear()
    sorter.add_those(length, key, lambda i: key(i) >= bound.value)
    sorter.sort()
    for i in p.loop(count):
        p.store(values[*p.index, i], rows[*p.index, sorter.place(i)])
        p.store(places[*p.index, i], sorter.place(i))
    top, found = p.results(values, places)
    return [top.move_axis(-1, axis).as_type(x.type), found.move_axis(-1, axis).as_type(INT64)]


@lowering("Unique", since=11)
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1, site: Site) -> list[Tensor]:
    if x.type is STRING:  # The numbers that stand for strings are in no order.
        raise OnHost(axis=axis, sorted=sorted)
    x, axis = (x.reshape(x.size).as_type(x.type), 0) if axis is None else (x, axis)
    before, length, after = x.around(axis)
    rows = x.move_axis(axis, 0).reshape(length, product(before + after))
    leaders, leader_of, ranks, tallies, total = map(site.keep, _groups(rows, bool(sorted)))
    shape = valid_shape(site.measure(total))
    return [
        compute_parts((before, shape, after), lambda i, j, k: x[*i, as_index(leaders[j]), *k]).as_type(x.type),
        leaders.slice(0, 0, shape[0]).as_type(INT64),
        compute((length,), lambda i: ranks[as_index(leader_of[i])]).as_type(INT64),
        compute(shape, lambda i: tallies[as_index(leaders[i])]).as_type(INT64),
    ]


def _groups(rows: Tensor, ascending: bool) -> list[Tensor]:
    """Group equal rows under the first of them, their leader.

    The results are the leaders in order, each row's leader, each leader's rank and tally, and the number of leaders.
    """
    length, width = rows.shape
    p = Procedure(work=rows.size * _STEPS_TO_PLACE)
    leaders, leader_of, ranks, tallies = (p.copy_of(full((length,), 0, INT64)) for _ in range(4))
    total, leader, found = p.array((), INT64), p.register(0), p.register(0)

    def compare(a: Size, b: Size) -> Expr:
        sign, column = p.register(0), p.register(0)
        with p.repeat_while(sign.value.eq(0) & (column.value < width)):
            first, second = (rows[row, as_index(column.value)] for row in (a, b))
            p.assign(sign, below(second, first).cast(INT64) - below(first, second).cast(INT64))
            p.increase(column)
        return sign.value

    def enrol(row: Size) -> None:
        p.store(leaders[as_index(found.value)], row)
        p.store(ranks[row], found.value)
        p.increase(found)

    heap = Heap(p, length, lambda a, b: compare(a, b) < where(a < b, 1, 0))
    for i in p.loop(length):
        heap.push(i)
    for _ in p.loop(length):
        row, current = heap.pop(), as_index(leader.value)
        with p.branch(compare(current, row).ne(0) | found.value.eq(0)):
            p.assign(leader, row)
            enrol(row)
        p.store(leader_of[row], leader.value)
        p.store(tallies[current], tallies[current] + 1)
    if not ascending:
        p.assign(found, 0)
        for i in p.loop(length):
            with p.branch(leader_of[i].eq(i)):
                enrol(i)
    p.store(total[()], found.value)
    return p.results(leaders, leader_of, ranks, tallies, total)
