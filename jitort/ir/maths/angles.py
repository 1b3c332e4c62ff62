"""The circular functions and their inverses, for float32 and float64, by their series."""

from __future__ import annotations

import math

from jitort.ir.dtypes import FLOAT32, FLOAT64, INT64
from jitort.ir.expr import Expr, fma, sqrt, when, where
from jitort.ir.maths.parts import flipped_like, from_library, pieces, polynomial

_PI = "3.14159265358979323846264338327950288419716939937510"
_WIDEST_ANGLE = 2.0**20  # The C library takes the others.


def _wave(x: Expr, lead: float) -> Expr:
    """In float64, the sine of what is left after whole half turns. It is ahead of the sine by `lead` of those."""
    angle, rounder, is_single = x.cast(FLOAT64), 1.5 * 2**52, x.dtype is FLOAT32
    shifted = fma(angle, 1 / math.pi, lead) + rounder
    turns, rest = shifted - rounder - lead, angle
    for piece in pieces(_PI, 30, 2 if is_single else 4):
        rest = fma(turns, -piece, rest)
    series = [(-1) ** n / math.factorial(2 * n + 1) for n in range(7 if is_single else 11)]
    return ((rest * polynomial(rest * rest, series)).bitcast(INT64) ^ shifted.bitcast(INT64) << 63).bitcast(FLOAT64)


def _unless_wide(name: str, x: Expr, value: Expr) -> Expr:
    return when(abs(x) < _WIDEST_ANGLE, value, from_library(name, x.cast(FLOAT64))).cast(x.dtype)


def sin(x: Expr) -> Expr:
    """Within 1 ulp for float32 and 4 for float64, as is `cos`."""
    return _unless_wide("sin", x, _wave(x, 0.0))


def cos(x: Expr) -> Expr:
    return _unless_wide("cos", x, _wave(x, 0.5))


def tan(x: Expr) -> Expr:
    """Within 1 ulp for float32 and 8 for float64."""
    return _unless_wide("tan", x, _wave(x, 0.0) / _wave(x, 0.5))


def _angle(rise: Expr, run: Expr | float) -> Expr:
    """Of a point in the first quadrant, measured from the nearest of three directions."""
    is_flat, is_steep = rise <= run * math.tan(math.pi / 8), rise > run * math.tan(3 * math.pi / 8)
    top = where(is_flat, rise, where(is_steep, -run, rise - run))
    t = top / where(is_flat, run, where(is_steep, rise, rise + run))
    series = [(-1) ** n / (2 * n + 1) for n in range(1, 9 if t.dtype is FLOAT32 else 20)]
    rest = fma(t * (t * t), polynomial(t * t, series), t)
    return where(is_flat, rest, where(is_steep, rest + math.pi / 2, rest + math.pi / 4))


def atan(x: Expr) -> Expr:
    """Within 4 ulp, as are the next two."""
    return flipped_like(_angle(abs(x), 1.0), x)


def asin(x: Expr) -> Expr:
    return flipped_like(_angle(abs(x), sqrt((1 - x) * (1 + x))), x)


def acos(x: Expr) -> Expr:
    angle = _angle(sqrt((1 - x) * (1 + x)), abs(x))
    return where(x < 0, math.pi - angle, angle)
