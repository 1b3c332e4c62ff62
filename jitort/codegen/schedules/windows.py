"""Reductions over sliding windows: pools and depthwise convolutions.

Neighbouring windows are reduced together, which shares their loads and hides the latency of each sum. They share the
tests for padding too, which then cost so little that the border needs no loop of its own.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from jitort.codegen.schedules.tasks import even_blocks, named
from jitort.ir import sizes
from jitort.ir.expr import Expr, Rewriter, walk
from jitort.ir.fused import Nest
from jitort.ir.loops import Builder
from jitort.ir.sizes import Size, Var, ceil_div, least

TOGETHER = 8
MOST_TAPS = 9  # the largest window that is unrolled
_FEWEST = 4  # the fewest windows that are worth reducing together


def slides(nests: Sequence[Nest], var: Var) -> bool:
    """Whether the kernel reduces small windows that move along `var`."""
    windows = [nest for nest in nests if nest.over and sizes.estimate(nest.over[-1].extent) <= MOST_TAPS]
    reads = [(load, nest.over[-1]) for nest in windows for load in walk(nest.value) if load.op == "load"]
    moves = any({var, tap} <= load.free for load, tap in reads)
    is_short = isinstance(var.extent, int) and var.extent < _FEWEST
    return moves and not is_short and not any(nest.axes for nest in nests)


def slide(b: Builder, start: Size, count: Size) -> Iterator[list[Size]]:
    """Loops over `count` positions from `start`, and yields those to compute together."""
    together = even_blocks(count, TOGETHER)
    with b.branch(count >= together):
        for group in b.loop(ceil_div(count, together)):
            first = named(b, start + least(group * together, count - together))  # The last may repeat a few windows.
            yield [first + n for n in range(together)]
    if not isinstance(count, int):
        with b.otherwise():
            yield from ([start + i] for i in b.loop(count))


def in_order(b: Builder, terms: Sequence[Expr], lanes: int) -> Iterator[tuple[int, Expr]]:
    """Each term with its number, such that an element is loaded once, and is done with before the next."""
    padded: dict[Expr, Expr] = {}
    for number, term in sorted(enumerate(terms), key=lambda pair: _position(pair[1])):
        for operand in term, *term.args * (term.op in ("mul", "dot_pairs")):
            if operand.op == "when" and operand not in padded:
                padded[operand] = b.let(operand, lanes)
        yield number, Rewriter({}, padded.get)(term)


def _position(term: Expr) -> int:
    load = next((part for part in walk(term) if part.op == "load"), None)
    return 0 if load is None else sizes.terms(load.indices[0]).get((), 0)
