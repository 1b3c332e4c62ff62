"""Recognises quantised operands: small integers, perhaps times a scale."""

from __future__ import annotations

from dataclasses import replace

from jitort.ir import fused, sizes
from jitort.ir.dtypes import FLOAT32, INT16, INT32
from jitort.ir.expr import Expr, when
from jitort.ir.record import record
from jitort.ir.sizes import Data
from jitort.lower.contraction.product import Sum, definition, tensor_of
from jitort.lower.tensor import Constant, Tensor

_DEEPEST = 12  # steps from an operand back to its codes


@record
class Steps:
    """An operand as `count * scale`. `count` is an int32 from `low` to `high`, made straight from narrow codes."""

    count: Expr
    low: int
    high: int
    scale: Expr | None = None

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    @property
    def fits_int16(self) -> bool:
        return self.low >= INT16.lowest and self.high <= INT16.highest


def steps_of(value: Expr, fuel: int = _DEEPEST) -> Steps | None:
    if fuel == 0 or any(isinstance(atom, Data) for atom in value.free):
        return None
    if value.dtype.is_integer and value.dtype.bits <= 16:
        dtype = value.subject.type if isinstance(value.subject, Constant) else value.dtype
        return Steps(value.cast(INT32), int(dtype.lowest), int(dtype.highest))
    if value.dtype not in (INT32, FLOAT32):
        return None
    if value.op == "const" and value.dtype is INT32:
        return Steps(value, value.subject, value.subject)
    if (inner := definition(value)) is not None:
        return steps_of(inner, fuel - 1)
    match value.op:
        case "cast" if value.args[0].dtype.is_integer:
            return steps_of(value.args[0], fuel - 1)
        case "sub" if value.dtype is INT32:
            a, b = (steps_of(arg, fuel - 1) for arg in value.args)
            if a and b and a.magnitude + b.magnitude <= INT32.highest:
                return Steps(a.count - b.count, a.low - b.high, a.high - b.low)
        case "mul" if value.dtype is FLOAT32:
            if (a := steps_of(value.args[0], fuel - 1)) and a.scale is None:
                return replace(a, scale=value.args[1])
        case "when" if value.args[2].op == "const" and value.args[2].subject == 0:
            if (a := steps_of(value.args[1], fuel - 1)) and (a.scale is None or not a.scale.free):
                return Steps(when(value.args[0], a.count, 0), min(a.low, 0), max(a.high, 0), a.scale)
    return None


@record
class IntegerSum:
    """A sum of products whose operands fit in int16, once the scales of dequantised floats are factored out."""

    total: Sum
    left: Steps
    right: Steps

    def scaled(self, sums: Expr) -> Tensor:
        """The original sum, given that of the counts."""
        total, scales = self.total, [steps.scale for steps in (self.left, self.right) if steps.scale is not None]
        value = sums.cast(total.left.dtype)
        if scales:
            value *= scales[0] * scales[1] if scales[1:] else scales[0]
        return tensor_of(value, total.axes)


def as_integer_sum(total: Sum) -> IntegerSum | None:
    left, right = steps_of(total.left), steps_of(total.right)
    if not (left and right and left.fits_int16 and right.fits_int16):
        return None
    if total.left.dtype is FLOAT32:  # Integer sums may wrap around, but these may not.
        most_terms = sizes.bounds(sizes.product(fused.extents(total.depth)))[1]
        if most_terms * left.magnitude * right.magnitude > INT32.highest:
            return None
        if any(steps.scale is not None and not steps.scale.free.isdisjoint(total.depth) for steps in (left, right)):
            return None
    return IntegerSum(total, left, right)
