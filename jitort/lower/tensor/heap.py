"""A binary heap within a procedure, which sorts as much as is asked of it."""

from __future__ import annotations

from collections.abc import Callable

from jitort.ir.dtypes import INT64
from jitort.ir.expr import Expr, Scalar, as_expr, as_index, minimum, where
from jitort.ir.sizes import Size
from jitort.lower.tensor.procedure import Procedure


class Heap:
    """Holds up to `capacity` positions. `precedes(a, b)` orders them, and may add statements to the procedure."""

    def __init__(self, p: Procedure, capacity: Size, precedes: Callable[[Size, Size], Expr]) -> None:
        self._p, self._slots = p, p.scratch((capacity,), INT64)
        self._precedes = lambda a, b: p.let(precedes(as_index(a), as_index(b)))
        self.count = p.register(0)

    def _at(self, slot: Expr) -> Expr:
        return self._slots[as_index(slot)]

    def push(self, position: Scalar) -> None:
        p = self._p
        item, hole, rising = p.let(as_expr(position)), p.register(self.count.value), p.register(True)
        with p.repeat_while(rising.value & (hole.value > 0)):
            parent = p.let((hole.value - 1) >> 1)
            p.assign(rising, self._precedes(item, self._at(parent)))
            with p.branch(rising.value):
                p.store(self._at(hole.value), self._at(parent))
                p.assign(hole, parent)
        p.store(self._at(hole.value), item)
        p.increase(self.count)

    def pop(self) -> Size:
        """Remove the first position. There must be one."""
        p, count = self._p, self.count.value
        p.increase(self.count, -1)
        first, item = p.let(self._slots[0]), p.let(self._at(count))
        hole, sinking = p.register(0), p.register(True)
        left = hole.value * 2 + 1
        with p.repeat_while(sinking.value & (left < count)):
            right = p.let(minimum(left + 1, count - 1))
            child = p.let(where(self._precedes(self._at(right), self._at(left)), right, left))
            p.assign(sinking, self._precedes(self._at(child), item))
            with p.branch(sinking.value):
                p.store(self._at(hole.value), self._at(child))
                p.assign(hole, child)
        p.store(self._at(hole.value), item)
        return as_index(first)


def below(a: Expr, b: Expr) -> Expr:
    """`a < b` in an order where NaN is above every number."""
    return (a < b) | (a.eq(a) & b.ne(b)) if a.dtype.is_float else a < b
