"""Folds the product of two constants, such as a projection of relative positions."""

from __future__ import annotations

import numpy as np

from jitort.ir import fused, sizes
from jitort.ir.dtypes import FLOAT32
from jitort.ir.target import Target
from jitort.lower.contraction.product import Sum, tensor_of
from jitort.lower.tensor import Constant, Tensor, folding

_MOST_TERMS = 1 << 28  # numpy takes a tenth of a second for them.
_MOST_GROWTH = 4  # of the result over its operands


def as_constant_product(total: Sum, _: Target) -> Tensor | None:
    operands = total.left, total.right
    if total.batch or any(each.op != "read" or not each.subject.is_constant for each in operands):
        return None
    left, right = (
        tensor_of(total.left, (*total.rows, *total.depth)),
        tensor_of(total.right, (*total.depth, total.column)),
    )
    if left.dtype is not FLOAT32 or not (folding.worth_folding(left) and folding.worth_folding(right)):
        return None
    rows, depth = (sizes.fixed(sizes.product(fused.extents(part))) for part in (total.rows, total.depth))
    columns = sizes.fixed(total.column.extent)
    if rows * depth * columns > _MOST_TERMS or rows * columns > _MOST_GROWTH * depth * (rows + columns):
        return None

    def load() -> np.ndarray:
        """In float64 each term is exact, fused or not, and this order of the loops adds them one after the other."""
        a, b = (np.array(folding.fold(each), np.float64, order="C") for each in (left, right))
        with np.errstate(all="ignore"):
            sums = np.einsum("ik,kj->ij", a.reshape(rows, depth), b.reshape(depth, columns))
            return sums.astype(np.float32).reshape(shape)

    shape = tuple(map(sizes.fixed, fused.extents((*total.rows, total.column))))
    product = Constant(shape, FLOAT32, load, lambda: f"product {shape} {folding.digest(left)} {folding.digest(right)}")
    return tensor_of(product[*total.rows, total.column], total.axes)
