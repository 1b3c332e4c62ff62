"""exp, log, tanh, erf, sin and cos for float32, as plain arithmetic that vectorises.

The coefficients are minimax fits of the relative error, lowest power first. Errors are in units in the last place
(ulp) of the exact result, and hold with and without fused multiply-add. NaN, infinities and zeros give what IEEE says.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from jitort.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType
from jitort.ir.expr import Expr, clamp, const, fma, libm, when, where

_EXP = (1.0, 0.999999707, 0.499991495, 0.166676362, 0.0418979311, 0.00829031476)
_TANH_ABOVE = (0.999999979, 0.133810154, 0.0034955759, 2.06088821e-05, 1.3354391e-08)
_TANH_BELOW = (1.0, 0.46714331, 0.0258769357, 0.000328561483, 7.7764459e-07)
_ERF_ABOVE = (1.12837915, 0.19040533, 0.0527485616, 0.00376556618, 0.000284881271, 2.05009125e-06)
_ERF_BELOW = (1.0, 0.502075072, 0.114108632, 0.0149691137, 0.0011625227, 3.80916817e-05)
_LN2_HIGH = 0.693359375  # Its products with exponents are exact.
_LN2_LOW = math.log(2) - _LN2_HIGH
_SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(7))  # Taylor's, which float64 can afford
_PI_HIGH = math.floor(math.pi * 2**30) / 2**30  # Its products with the half turns of an angle are exact.
_PI_LOW = math.pi - _PI_HIGH + math.sin(math.pi)
_WIDEST_ANGLE = 2.0**20


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    total = const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def exp(x: Expr) -> Expr:
    """Within 3 ulp, as 2**n * exp(r) with r small.

    Results below 2**-125 may be zero: denormals are very slow on many processors.
    """
    x = clamp(x, -87.4, 89.0)
    rounder = 1.5 * 2**23 + 126  # Adding it leaves n, rounded and biased for 2**(n - 1), in the low bits.
    shifted = fma(x, 1 / math.log(2), rounder)
    n = shifted - rounder
    r = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))
    return _polynomial(r, [2 * coefficient for coefficient in _EXP]) * (shifted.bitcast(INT32) << 23).bitcast(FLOAT32)


def log(x: Expr) -> Expr:
    """Within 4 ulp, as n * log(2) + log(m) with m near 1, where the series of atanh converges fast."""
    tiny = x < 2.0**-126
    bits = where(tiny, x * 2.0**23, x).bitcast(INT32)
    exponent = (bits - 0x3F3504F3) >> 23  # the bits of the square root of a half
    m = (bits - (exponent << 23)).bitcast(FLOAT32)
    n = exponent.cast(FLOAT32) - where(tiny, 23.0, 0.0)
    s = (m - 1) / (m + 1)
    result = fma(n, _LN2_HIGH, fma(n, _LN2_LOW, s * _polynomial(s * s, [2 / k for k in (1, 3, 5, 7, 9)])))
    return where(x > 0, where(x < math.inf, result, x), where(x.eq(0), -math.inf, math.nan))


def _saturating(x: Expr, limit: float, above: Sequence[float], below: Sequence[float]) -> Expr:
    """An odd function that is 1, to float32's precision, from `limit` on."""
    if x.op == "div" and x.args[1].op == "const" and 0.25 < x.args[1].subject < 4:
        x = x.args[0] * (1 / x.args[1].subject)  # Such a function does not magnify the one more rounding.
    near = clamp(x, -limit, limit)
    square = near * near
    return clamp(x * _polynomial(square, above) / _polynomial(square, below), -1.0, 1.0)


def tanh(x: Expr) -> Expr:
    """Within 8 ulp, and never beyond 1 or -1."""
    return _saturating(x, 9.0, _TANH_ABOVE, _TANH_BELOW)


def erf(x: Expr) -> Expr:
    """Within 8 ulp, and never beyond 1 or -1."""
    return _saturating(x, 3.92, _ERF_ABOVE, _ERF_BELOW)


def _wave(name: str, lead: float, x: Expr) -> Expr:
    """Within 1 ulp, as the sine of what is left after whole half turns. It is ahead of the sine by `lead` of those."""
    angle, rounder = x.cast(FLOAT64), 1.5 * 2**52
    shifted = fma(angle, 1 / math.pi, lead) + rounder
    turns = shifted - rounder - lead
    rest = fma(turns, -_PI_LOW, fma(turns, -_PI_HIGH, angle))
    signed = (rest * _polynomial(rest * rest, _SINE)).bitcast(INT64) ^ shifted.bitcast(INT64) << 63
    return when(abs(x) < _WIDEST_ANGLE, signed.bitcast(FLOAT64), libm(name, angle)).cast(FLOAT32)


EXPANSIONS: dict[str, Callable[[Expr], Expr]] = {"exp": exp, "log": log, "tanh": tanh, "erf": erf}
IN_PLACE_OF_LIBM = {"sin": partial(_wave, "sin", 0.0), "cos": partial(_wave, "cos", 0.5)}


def calls_library(op: str, dtype: DType) -> bool:
    """Whether the C library may compute it. Its last bits are that library's own, so it cannot be folded."""
    return op == "libm" or (op in EXPANSIONS and dtype is not FLOAT32)
