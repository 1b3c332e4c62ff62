"""exp, tanh and erf for float32, where speed counts most. The coefficients are minimax fits of the relative error."""

from __future__ import annotations

import math
from collections.abc import Sequence

from jitort.ir.dtypes import FLOAT32, INT32
from jitort.ir.expr import Expr, clamp, fma
from jitort.ir.maths.parts import polynomial

_EXP = (1.0, 0.999999707, 0.499991495, 0.166676362, 0.0418979311, 0.00829031476)
_TANH_ABOVE = (0.999999979, 0.133810154, 0.0034955759, 2.06088821e-05, 1.3354391e-08)
_TANH_BELOW = (1.0, 0.46714331, 0.0258769357, 0.000328561483, 7.7764459e-07)
_ERF_ABOVE = (1.12837915, 0.19040533, 0.0527485616, 0.00376556618, 0.000284881271, 2.05009125e-06)
_ERF_BELOW = (1.0, 0.502075072, 0.114108632, 0.0149691137, 0.0011625227, 3.80916817e-05)
_LN2_HIGH = 0.693359375  # Its products with exponents are exact.
_LN2_LOW = math.log(2) - _LN2_HIGH


def exp(x: Expr) -> Expr:
    """Within 3 ulp, as 2**n * exp(r) with r small.

    Results below 2**-125 may be zero: denormals are very slow on many processors.
    """
    x = clamp(x, -87.4, 89.0)
    rounder = 1.5 * 2**23 + 126  # Adding it leaves n, rounded and biased for 2**(n - 1), in the low bits.
    shifted = fma(x, 1 / math.log(2), rounder)
    n = shifted - rounder
    r = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))
    return polynomial(r, [2 * coefficient for coefficient in _EXP]) * (shifted.bitcast(INT32) << 23).bitcast(FLOAT32)


def _saturating(x: Expr, limit: float, above: Sequence[float], below: Sequence[float]) -> Expr:
    """An odd function that is 1, to float32's precision, from `limit` on."""
    if x.op == "div" and x.args[1].op == "const" and 0.25 < x.args[1].subject < 4:
        x = x.args[0] * (1 / x.args[1].subject)  # Such a function does not magnify the one more rounding.
    near = clamp(x, -limit, limit)
    square = near * near
    return clamp(x * polynomial(square, above) / polynomial(square, below), -1.0, 1.0)


def tanh(x: Expr) -> Expr:
    """Within 8 ulp, and never beyond 1 or -1."""
    return _saturating(x, 9.0, _TANH_ABOVE, _TANH_BELOW)


def erf(x: Expr) -> Expr:
    """Within 8 ulp, and never beyond 1 or -1."""
    return _saturating(x, 3.92, _ERF_ABOVE, _ERF_BELOW)
