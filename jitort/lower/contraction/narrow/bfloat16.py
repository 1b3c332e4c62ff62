"""Float products in the precision bfloat16."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from jitort.ir import fused, sizes
from jitort.ir.dtypes import BFLOAT16, FLOAT32, UINT16
from jitort.ir.expr import Expr
from jitort.ir.target import Target
from jitort.lower.contraction.narrow.halves import WideningProduct, half_bits
from jitort.lower.contraction.narrow.words import WordProduct, in_words
from jitort.lower.contraction.product import Sum, in_panels
from jitort.lower.tensor import Constant, Tensor, folding, narrow_types

_MOST_ROWS = 64  # With more, reading the weights is a small part of the time.


def as_bfloat16_product(total: Sum, weights: Tensor, target: Target) -> Tensor | None:
    """`weights` is the right operand, by its depth and then its column."""
    bits, width = _bits(weights)[*total.depth, total.column], target.panel_width(total.column.extent, FLOAT32)
    if target.dots_bfloat16:
        left = in_words(total, total.left, lambda read: read, _narrowed)
        return WordProduct(total, left, bits, width, fused.BfloatContraction, FLOAT32)
    # Only memory can be spared, which sets the pace of a few rows by weights that outgrow the cache.
    rows = sizes.product(fused.extents(total.rows))
    is_few = rows <= _MOST_ROWS if isinstance(rows, int) else len(total.rows) < 3
    if total.depth[1:] or not is_few or 2 * sizes.fixed(weights.size) <= target.l1_bytes * 4:
        return None
    if half_bits(total.right) is not None:
        return None  # They are narrow already.
    panels = in_panels(bits, (), total.depth, total.column, width)
    return WideningProduct(total, replace(panels, value=narrow_types.widen(panels.value, BFLOAT16)))


def _narrowed(value: Expr) -> Expr:
    return narrow_types.narrow(value, BFLOAT16)


def _bits(weights: Tensor) -> Tensor:
    @np.errstate(all="ignore")
    def load() -> np.ndarray:
        return folding.fold(weights).astype(BFLOAT16.numpy).view(np.uint16)

    return Constant(weights.shape, UINT16, load, lambda: f"bfloat16 {folding.digest(weights)}")
