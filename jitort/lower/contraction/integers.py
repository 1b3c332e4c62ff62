"""Exact products of small integers, two terms to an instruction. Dequantised floats shed their scales to join in."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from jitort.ir import fused, sizes
from jitort.ir.dtypes import FLOAT32, INT16, INT32
from jitort.ir.expr import Expr, Rewriter, walk, when
from jitort.ir.sizes import Data, Size, Var
from jitort.ir.target import Target
from jitort.lower.contraction.product import Sum, Tiled, as_word, definition, in_panels, stored
from jitort.lower.tensor import Computed, Constant, Tensor, compute

_DEEPEST = 12  # steps from an operand back to its codes


@dataclass(frozen=True)
class Steps:
    """An operand as `count * scale`. `count` is an int32 from `low` to `high`, made straight from narrow codes."""

    count: Expr
    low: int
    high: int
    scale: Expr | None = None

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)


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


def is_quantized(tensor: Tensor) -> bool:
    return _small_steps(tensor[[sizes.variable(extent) for extent in tensor.shape]]) is not None


def _small_steps(value: Expr) -> Steps | None:
    steps = steps_of(value)
    return steps if steps and steps.low >= INT16.lowest and steps.high <= INT16.highest else None


def as_integer_product(total: Sum, target: Target) -> Tensor | None:
    left, right = _small_steps(total.left), _small_steps(total.right)
    if left is None or right is None:
        return None
    scales = [steps.scale for steps in (left, right) if steps.scale is not None]
    if total.left.dtype is FLOAT32:  # Integer sums may wrap around, but these may not.
        most_terms = sizes.bounds(sizes.product(fused.extents(total.depth)))[1]
        if most_terms * left.magnitude * right.magnitude > INT32.highest:
            return None
        if any(not scale.free.isdisjoint(total.depth) for scale in scales):
            return None
    sums = PairProduct(total, left.count, right.count, target.panel_width(total.column.extent, INT32))
    if total.left.dtype is INT32:
        return sums
    value = sums[total.axes].cast(FLOAT32)
    if scales:
        value *= scales[0] * scales[1] if scales[1:] else scales[0]
    return compute(total.shape, lambda *index: Rewriter(dict(zip(total.axes, index)))(value))


class PairProduct(Tiled):
    """Both operands are int16, and each word holds two neighbours along the last axis of the depth."""

    def __init__(self, total: Sum, left: Expr, right: Expr, width: int) -> None:
        *outer, k = total.depth
        pair = Var(sizes.ceil_div(k.extent, 2), "k")
        self.batch, self.rows, self.depth = total.batch, total.rows, (*outer, pair)
        self.left = Rewriter({k: 2 * pair})(_in_halves(total, left))
        even, odd = (when(i < k.extent, Rewriter({k: i})(right), 0) for i in (2 * pair, 2 * pair + 1))
        self.right = in_panels(even & 0xFFFF | odd << 16, self.batch, self.depth, total.column, width)
        bound = (*self.depth, self.right.panel, self.right.offset)
        super().__init__(total.axes, total.column, bound, (self.left, self.right.value))

    def kernel(self, load: Callable[[Expr], Expr], epilogue: fused.Epilogue) -> fused.Fused:
        right, left = replace(self.right, value=load(self.right.value)), as_word(load(self.left))
        return fused.PairContraction(self.batch, self.rows, self.column, self.depth, right, left, epilogue)


def _in_halves(total: Sum, count: Expr) -> Expr:
    """A read of the left operand as int16, contiguous along the last axis of the depth, with room for whole pairs."""
    k, read = total.depth[-1], total.left
    own = [var for var in (*total.batch, *total.rows, *total.depth[:-1]) if var in count.free]
    axes = [*own, k]
    index: list[Size] = [*axes]
    along = [axis for axis, i in enumerate(read.indices) if k in sizes.free(i)]
    if read.op == "read" and len(along) == 1 and sizes.stride(read.indices[along[0]], k) == 1:
        source = [Var(extent) for extent in read.subject.shape]
        is_windowed = sizes.estimate(sizes.product(var.extent for var in axes)) > sizes.estimate(read.subject.size)
        if is_windowed and (steps := steps_of(read.subject[source])):  # The image is stored, and not each window.
            order = sorted(range(len(source)), key=lambda axis: axis in along)
            axes, index, count = [source[n] for n in order], [read.indices[n] for n in order], steps.count
    if count.op == "when":
        _keep_codes(count)
    last = axes[-1]
    if k.extent % 2 != 0:
        roomy = Var(last.extent + 1)
        count, last = when(roomy < last.extent, Rewriter({last: roomy})(count), 0), roomy
    return stored(count.cast(INT16), (*axes[:-1], last)).subject[index]


def _keep_codes(padded: Expr) -> None:
    """Codes that were computed within a padded copy could not be the epilogue of the product that they come from."""
    for part in walk(padded):
        if part.op == "read" and isinstance(part.subject, Computed) and not part.subject.is_constant:
            part.subject.pinned = True
