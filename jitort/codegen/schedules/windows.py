"""Reductions over sliding windows: pools and depthwise convolutions.

Neighbouring windows are reduced together, which shares their loads and hides the latency of each sum. Padding is a
test on every load, so the windows that lie wholly inside get a loop without those tests.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from jitort.codegen.schedules.tiles import named
from jitort.ir import sizes
from jitort.ir.expr import Expr, Rewriter, as_expr, as_index, walk, where
from jitort.ir.fused import Nest
from jitort.ir.loops import Builder
from jitort.ir.sizes import Lane, Size, Symbol, Var, ceil_div, greatest, least

TOGETHER = 8
MOST_TAPS = 9  # that are unrolled


def slides(nests: Sequence[Nest], var: Var) -> bool:
    """Whether the kernel reduces small windows that move along `var`."""
    windows = [nest for nest in nests if nest.over and sizes.estimate(nest.over[-1].extent) <= MOST_TAPS]
    reads = [(load, nest.over[-1]) for nest in windows for load in walk(nest.value) if load.op == "load"]
    moves = any({var, tap} <= load.free for load, tap in reads)
    is_short = isinstance(var.extent, int) and var.extent < TOGETHER
    return moves and not is_short and not any(nest.axes for nest in nests)


def slide(b: Builder, var: Var, start: Size, count: Size, nests: list[Nest]) -> Iterator[tuple[list[Size], list[Nest]]]:
    """Loops over `count` positions from `start`. Yields those to compute together, and the nests to do it with."""
    low: Size = start
    high, inner = start + count, []
    for nest in nests:
        tests = {test: margins for test in walk(nest.value) if (margins := _margins(test, var, nest))}
        for step, rest in (margin for margins in tests.values() for margin in margins):
            low, high = (greatest(low, -(rest // step)), high) if step > 0 else (low, least(high, rest // -step + 1))
        inner.append(replace(nest, value=Rewriter({}, dict.fromkeys(tests, as_expr(True)).get)(nest.value)))
    low = named(b, low)
    inside = as_index(b.let(where(high - low >= TOGETHER, high - low, 0)))
    for group in b.loop(ceil_div(inside, TOGETHER)):
        first = low + named(b, least(group * TOGETHER, inside - TOGETHER))  # The last may repeat a few windows.
        yield [first + n for n in range(TOGETHER)], inner
    for i in b.loop(count - inside):
        yield [as_index(b.let(where(start + i < low, start + i, start + i + inside)))], nests


def _margins(test: Expr, var: Var, nest: Nest) -> list[tuple[int, Size]]:
    """If this tests a tap's position along `var`: `step * var + rest >= 0`, for the first tap and for the last."""
    if test.op != "natural" or not nest.over:
        return []
    margin, tap = test.indices[0], nest.over[-1]
    step = sizes.stride(margin, var)
    if not isinstance(step, int) or step == 0 or not isinstance(sizes.stride(margin, tap), int):
        return []
    if not all(isinstance(atom, Symbol) for atom in test.free - {var, tap}):
        return []
    return [(step, sizes.substitute(margin, {var: 0, tap: end})) for end in (0, tap.extent - 1)]


def unswitched(b: Builder, values: list[Expr], tap: Var | None) -> Iterator[list[Expr]]:
    """Branches once on a test that all the values share, such as for a row of padding. Yields them for each side."""
    tests = {part.args[0] for part in walk(*values) if part.op == "when"}
    test = tests.pop() if len(tests) == 1 and tap is not None else None
    if test is None or tap in test.free or any(isinstance(atom, Lane) for atom in test.free) or _reads(test):
        yield values
        return
    with b.branch(test):
        yield [*map(Rewriter({}, {test: as_expr(True)}.get), values)]
    with b.otherwise():
        yield [*map(Rewriter({}, {test: as_expr(False)}.get), values)]


def _reads(test: Expr) -> bool:
    return any(part.op in ("load", "check") for part in walk(test))


def position(term: Expr) -> int:
    """Where its first load lies. Terms in this order are done with each load before they need the next."""
    load = next((part for part in walk(term) if part.op == "load"), None)
    return 0 if load is None else sizes.terms(load.indices[0]).get((), 0)
