"""Large tables of narrow weights, such as embeddings, of which a run reads only a few rows."""

from __future__ import annotations

from jitort.ir import sizes
from jitort.ir.expr import Expr, Rewriter
from jitort.ir.sizes import Shape
from jitort.lower.contraction.narrow.halves import half_bits
from jitort.lower.contraction.narrow.steps import steps_of
from jitort.lower.tensor import Tensor, narrow_types

_SMALL = 1 << 16  # elements


def looked_up(table: Tensor, index: Shape) -> Expr:
    """`table[index]`, widened after it is read, so that the whole table is not widened ahead of time."""
    if not table.is_constant or sizes.estimate(table.size) <= _SMALL:
        return table[index]
    axes = [sizes.variable(extent) for extent in table.shape]
    value = table[axes]
    if (bits := half_bits(value)) is not None:
        value = narrow_types.widen(bits, value.subject.type)
    elif (steps := steps_of(value)) and steps.scale is not None:
        value = steps.count.cast(value.dtype) * steps.scale
    return Rewriter(dict(zip(axes, index)))(value)
