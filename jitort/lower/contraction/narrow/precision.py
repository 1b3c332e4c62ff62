"""Which float products a session's precision narrows: those with constant weights that are large enough to gain."""

from __future__ import annotations

from jitort.ir import fused, sizes
from jitort.ir.dtypes import FLOAT32
from jitort.ir.target import Target
from jitort.lower.contraction.narrow.bfloat16 import as_bfloat16_product
from jitort.lower.contraction.narrow.int8 import as_int8_product
from jitort.lower.contraction.product import Sum, tensor_of
from jitort.lower.tensor import Tensor, folding

# With fewer, narrowing the left operand takes what the product gains. Stems and routers are also sensitive.
_LEAST_CHANNELS, _LEAST_COLUMNS = 32, 32


def as_narrowed_product(total: Sum, target: Target, precision: str) -> Tensor | None:
    order = (*total.depth, total.column)
    if precision == "float32" or total.batch or total.right.dtype is not FLOAT32 or not total.right.free <= {*order}:
        return None
    if not folding.worth_folding(weights := tensor_of(total.right, order)):
        return None
    if not _is_large(*map(sizes.fixed, fused.extents(order[-2:]))):
        return None
    if total.left.op == "read" and total.left.subject.is_constant:
        return None  # It may be folded whole.
    return (as_int8_product if precision == "int8" else as_bfloat16_product)(total, weights, target)


def speedup_of(precision: str, channels: int, columns: int, target: Target) -> float:
    """About how much faster than in float32 a direct convolution runs."""
    if precision == "int8" and target.multiplies_bytes and _is_large(channels, columns):
        return 2.5
    return 2 if precision == "bfloat16" and target.dots_bfloat16 and _is_large(channels, columns) else 1


def _is_large(channels: int, columns: int) -> bool:
    return channels >= _LEAST_CHANNELS and columns >= _LEAST_COLUMNS
