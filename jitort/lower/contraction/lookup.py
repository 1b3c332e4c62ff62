"""A one-hot row times a matrix is a row of that matrix."""

from __future__ import annotations

import numpy as np

from jitort.ir.dtypes import BOOL, INT64
from jitort.ir.expr import Expr, Rewriter, as_expr, as_index, when
from jitort.ir.sizes import Var
from jitort.ir.target import Target
from jitort.lower.contraction.product import Sum, definition, stored
from jitort.lower.tensor import Tensor, compute, folding


def as_lookup(total: Sum, _: Target) -> Tensor | None:
    k, *more = total.depth
    hot = None if more else _hot_position(total.left, k)
    if hot is None:
        return None
    table = stored(total.right, (*total.batch, k, total.column))
    values = folding.constant(table.subject)
    if values is None or not np.isfinite(values).all():  # Zero times infinity would not vanish.
        return None
    row = Rewriter({k: as_index(hot)})(table)
    found = when((hot >= 0) & (hot < k.extent), row, 0)
    result = compute(total.shape, lambda *index: Rewriter(dict(zip(total.axes, index)))(found))
    result.innermost = total.axes.index(total.column)
    return result


def _hot_position(value: Expr, k: Var) -> Expr | None:
    """The integer `n`, if the value is `n == k` as a number."""
    for _ in range(4):
        if value.op == "cast" and value.args[0].dtype is BOOL:
            value = value.args[0]
        elif (inner := definition(value)) is not None:
            value = inner
    if value.op != "eq" or not value.args[0].dtype.is_integer:
        return None
    position, counter = sorted(value.args, key=lambda side: k in side.free)
    return position.cast(INT64) if k not in position.free and _counts(counter, k) else None


def _counts(value: Expr, k: Var) -> bool:
    """Whether the value is `k` itself, perhaps from a table."""
    if value is as_expr(k):
        return True
    table = folding.constant(stored(value, [k]).subject) if value.free == {k} else None
    return table is not None and np.array_equal(table, np.arange(len(table)))
