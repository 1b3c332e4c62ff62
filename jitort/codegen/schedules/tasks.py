"""What all schedules share: blocks, vector steps, splitting of loops, and the number of threads."""

from __future__ import annotations

import math
from collections.abc import Sequence

from jitort.ir import sizes
from jitort.ir.expr import Expr, as_expr, as_index, walk
from jitort.ir.loops import Builder
from jitort.ir.sizes import Size, Symbol, Var, least

THREADS = Symbol("threads", low=1)  # It may shape the tasks, but never the order of a sum.
WANTED_TASKS = 6 * THREADS - 5  # With several threads, there are some tasks for each, so that they finish together.
WORK_OF_AN_INSTRUCTION = 3  # for one element, in the time of a product's floating-point operations
_SHORTEST_RUN = 8  # elements; a shorter run is not worth vectorising

Values = dict[Var, Size]


def named(b: Builder, size: Size) -> Size:
    """The size as a single unknown, which keeps the indices that are built on it short."""
    return size if isinstance(size, int) else as_index(b.let(as_expr(size)))


def even_blocks(extent: Size, most: int, multiple: int = 1) -> int:
    """The size of equal blocks, of about `most` or less, that cover the extent."""
    if not isinstance(extent, int):
        return max(most // multiple, 1) * multiple
    blocks = -(-extent // max(most, 1))
    return min(-(-extent // (blocks * multiple)) * multiple, extent)


def part(extent: Size, size: Size, block: Size) -> Size:
    """How much of the extent lies in the given block."""
    return (
        size if extent == size or (isinstance(size, int) and extent % size == 0) else least(extent - block * size, size)
    )


def split_loops(variables: Sequence[Var], exprs: Sequence[Expr]) -> tuple[tuple[Var, ...], Values]:
    """Cut in two each loop that an index divides into long runs, as behind a reshape. Returns as `merge_loops` does."""
    indices = {index for expr in walk(*exprs) for index in expr.indices}
    loops: list[Var] = []
    values: Values = {}
    for var in variables:
        divisors = sizes.divisors_of(var, indices)
        run: Size = math.gcd(*[divisor for divisor in divisors if isinstance(divisor, int)])
        if len(divisors) == 1 and not isinstance(divisors[0], int):
            run = divisors[0]
        if (not isinstance(run, int) or run >= _SHORTEST_RUN) and var.extent % run == 0:
            loops += Var(var.extent // run, var.name), Var(run, var.name)
            values[var] = loops[-2] * run + loops[-1]
        else:
            loops.append(var)
    return tuple(loops), values
