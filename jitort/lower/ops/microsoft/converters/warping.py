"""Dynamic time warping, with which Whisper aligns words to sound."""

from __future__ import annotations

import math

from jitort.ir.dtypes import INT32, INT64
from jitort.ir.expr import as_expr, as_index, const, where
from jitort.lower.ops.operands import require_shape
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor, compute, full, valid_shape
from jitort.lower.tensor.procedure import Procedure

_BOTH, _UP, _LEFT = range(3)  # where a cell is reached from


@lowering("com.microsoft.DynamicTimeWarping")
def time_warping(costs: Tensor, *, site: Site) -> Tensor:
    """The rows and the columns of the cheapest path from the first cell to the last."""
    require_shape(costs, "the costs", *([1] if costs.rank > 2 else []), None, None)
    backwards, total = map(site.keep, _path_from_the_end(costs.pick(0, 0) if costs.rank > 2 else costs))
    (length,) = valid_shape(site.measure(total))
    return compute((2, length), lambda axis, step: backwards[axis, length - 1 - step]).as_type(INT32)


def _path_from_the_end(costs: Tensor) -> list[Tensor]:
    """The path, and its length."""
    (rows, columns), far = costs.shape, const(math.inf, costs.dtype)
    p = Procedure(work=costs.size)
    sums, moves = p.copy_of(full((columns,), far, costs.dtype)), p.array(costs.shape, INT32)
    for i in p.loop(rows):
        diagonal, left = p.register(where(i > 0, far, 0)), p.register(far)
        for j in p.loop(columns):
            up = p.let(sums[j])
            # As in Whisper, any tie goes to the left, even if that costs more.
            from_both = p.let((diagonal.value < up) & (diagonal.value < left.value))
            from_up = p.let((up < diagonal.value) & (up < left.value))
            p.store(moves[i, j], where(from_both, _BOTH, where(from_up, _UP, _LEFT)).cast(INT32))
            p.assign(left, where(from_both, diagonal.value, where(from_up, up, left.value)) + costs[i, j])
            p.store(sums[j], left.value)
            p.assign(diagonal, up)

    path, total = p.copy_of(full((2, rows + columns), 0, INT64)), p.array((), INT64)
    row, column, length = p.register(as_expr(rows - 1)), p.register(as_expr(columns - 1)), p.register(0)
    with p.repeat_while((row.value >= 0) & (column.value >= 0)):
        p.store(path[0, as_index(length.value)], row.value)
        p.store(path[1, as_index(length.value)], column.value)
        move = p.let(moves[as_index(row.value), as_index(column.value)])
        p.increase(row, where(move.eq(_LEFT), 0, -1))
        p.increase(column, where(move.eq(_UP), 0, -1))
        p.increase(length)
    p.store(total[()], length.value)
    return p.results(path, total)
