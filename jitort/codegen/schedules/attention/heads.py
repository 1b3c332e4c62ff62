"""Groups the heads that share their keys and values, so that one task reads those for them all."""

from __future__ import annotations

from jitort.codegen.schedules.tasks import Values, named
from jitort.ir import sizes
from jitort.ir.expr import Rewriter, walk
from jitort.ir.fused import Attention
from jitort.ir.loops import Builder
from jitort.ir.sizes import Shape, Size, Var


class Heads:
    """`shape` counts the groups, and each has `members` heads."""

    def __init__(self, a: Attention) -> None:
        self.batch = a.batch
        shared = [(var, size) for var in reversed(a.batch) if (size := _sharing(a, var)) > 1]
        self.var: Var | None = shared[0][0] if shared else None
        self.members = shared[0][1] if shared else 1
        self.shape: Shape = tuple(var.extent // self.members if var is self.var else var.extent for var in a.batch)

    def group(self, b: Builder, index: Shape) -> Values:
        """Its first head."""
        return {var: named(b, i) * (self.members if var is self.var else 1) for var, i in zip(self.batch, index)}

    def member(self, group: Values, number: Size) -> Values:
        return group if self.var is None else group | {self.var: group[self.var] + number}


def _sharing(a: Attention, var: Var) -> int:
    """How many neighbouring values of the variable read the same keys and values."""
    if not isinstance(var.extent, int):
        return 1
    indices = [index for part in walk(a.keys, a.values) for index in part.indices]
    for size in var.extent, *sizes.divisors_of(var, indices):
        if isinstance(size, int) and size > 1 and var.extent % size == 0:
            member = Var(size)
            at = Rewriter({var: Var(var.extent // size) * size + member})
            if member not in at(a.keys).free | at(a.values).free:
                return size
    return 1
