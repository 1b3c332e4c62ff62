"""The mode in which a run stops at the first NaN or infinity."""

from __future__ import annotations

import math

import numpy as np

from jitort.ir.compiled.stage import NOT_FINITE
from jitort.ir.errors import Fail
from jitort.ir.expr import Expr, KernelError, check
from jitort.ir.sizes import Size
from jitort.lower.tensor import Tensor, compute, folding, narrow_types


def checked_finite(tensor: Tensor, name: str) -> Tensor:
    """The same values, with a check on each. They are stored, so that all are checked before any later node runs."""
    dtype = tensor.type
    if not dtype.is_float or _is_finite_constant(tensor):
        return tensor
    failure = KernelError(NOT_FINITE.format(name), Fail)

    def element(*index: Size) -> Expr:
        value = tensor[index]
        rounded = value if dtype is dtype.wide else narrow_types.widen(narrow_types.narrow(value, dtype), dtype)
        return check(abs(rounded) < math.inf, value, failure)

    unfolded = compute(tensor.shape, element)
    unfolded.is_constant = False  # Folding would raise while compiling, and without the node's name.
    result = unfolded.stored()
    result.declared = dtype
    return result


def _is_finite_constant(tensor: Tensor) -> bool:
    values = folding.constant(tensor)
    with np.errstate(over="ignore"):
        return values is not None and bool(np.isfinite(values.astype(tensor.type.numpy, copy=False)).all())
