"""Tells the keys that a mask hides without multiplying them, however the mask was built.

If the score only rises or only falls with the product, its values at the product's two extremes bound it. A key is
hidden if that bound is minus infinity, or so far below another key's score that its weight would be exactly zero.
"""

from __future__ import annotations

import math
from itertools import pairwise

import numpy as np

from jitort.codegen.schedules.tasks import Values
from jitort.ir.dtypes import FLOAT32
from jitort.ir.expr import Expr, Rewriter, Scalar, apply, as_expr, minimum, walk, where
from jitort.ir.fused import Attention

LOWEST = float(np.finfo(np.float32).min)

_MONOTONIC = frozenset({"add", "sub", "mul", "neg", "tanh", "min", "max", "larger", "div", "select"})
_VANISHING = 128.0  # exp of less than its negative is zero.


class Mask:
    """`selects` says that it replaces scores by minus infinity. Otherwise only a finite bound on the product helps."""

    def __init__(self, a: Attention) -> None:
        self.a, steps = a, _steps_from_product(a)
        others = [arg for step, inner in pairwise(steps) for arg in step.args if arg is not inner]
        self.may_hide = any(a.key in each.free for each in others)
        self.selects = any(step.op == "select" and any(map(_is_minus_infinity, step.args)) for step in steps)
        self.varies_by_query = self.may_hide and not a.score.free.isdisjoint(a.rows)

    def score(self, values: Values, product: Scalar) -> Expr:
        return Rewriter(values, {self.a.product.value: as_expr(product, FLOAT32)}.get)(self.a.score)

    def hides(self, values: Values, limit: Expr | float = math.inf, floor: Expr | float = LOWEST) -> Expr:
        """Whether the score is below the floor for any product within the limit."""
        return (self.score(values, limit) < floor) & (self.score(values, -limit) < floor)

    def floor(self, values: Values, limit: Expr, maximum: Expr) -> Expr:
        """What is of no account beside that key's score, or beside the maximum so far."""
        surely = apply("larger", minimum(self.score(values, limit), self.score(values, -limit)), maximum)
        return apply("larger", surely - _VANISHING, LOWEST)


def shift(maximum: Expr) -> Expr:
    """What to subtract from the scores. If all so far are masked, they must count as nothing, and not as NaN."""
    return where(maximum > -math.inf, maximum, 0.0)


def _steps_from_product(a: Attention) -> list[Expr]:
    """From the score down to the product, if each step is monotonic."""
    steps = [a.score]
    while (step := steps[-1]) is not a.product.value:
        inner = [arg for arg in step.args if a.product.value in walk(arg)]
        if len(inner) != 1 or step.op not in _MONOTONIC or (step.op == "div" and inner[0] is step.args[1]):
            return []
        steps.append(inner[0])
    return steps


def _is_minus_infinity(value: Expr) -> bool:
    return value.op == "const" and value.subject == -math.inf
