"""Exponentials, logarithms and the hyperbolic functions, for float32 and float64, by their series."""

from __future__ import annotations

import math

from jitort.ir.dtypes import FLOAT32, FLOAT64, DType
from jitort.ir.expr import Expr, clamp, fma, minimum, rint, sqrt, trunc, when, where
from jitort.ir.maths.parts import bits_type, flipped_like, fraction_bits, from_library, pieces, polynomial

_LN2 = "0.693147180559945309417232121458176568"


def _ln2(dtype: DType) -> list[float]:
    return pieces(_LN2, 12 if dtype is FLOAT32 else 32, 2)


def _power_of_two(n: Expr) -> Expr:
    """For a whole float within the range of normal numbers."""
    bits, bias = fraction_bits(n.dtype), 127 if n.dtype is FLOAT32 else 1023
    return ((n + (1.5 * 2**bits + bias)).bitcast(bits_type(n.dtype)) << bits).bitcast(n.dtype)


def _halvings(x: Expr, terms: int = 0) -> tuple[Expr, Expr]:
    """`n` and `p` such that `exp(x)` is `2**n * (1 + p)`."""
    rounder, (high, low) = 1.5 * 2 ** fraction_bits(x.dtype), _ln2(x.dtype)
    n = fma(x, 1 / math.log(2), rounder) - rounder
    r = fma(n, -low, fma(n, -high, x))
    series = [1 / math.factorial(k) for k in range(2, terms or (8 if x.dtype is FLOAT32 else 14))]
    return n, fma(r * r, polynomial(r, series), r)


def exp(x: Expr) -> Expr:
    """Of a float64, within 2 ulp."""
    n, p = _halvings(clamp(x, -746.0, 710.0))
    half = fma(n, 0.5, 1.5 * 2**52) - 1.5 * 2**52  # In two steps, the scale reaches denormals and infinity.
    return (p + 1) * _power_of_two(half) * _power_of_two(n - half)


def _expm1(x: Expr) -> Expr:
    """From 0 on. Beyond the logarithm of the root of the largest number, it is just large."""
    n, p = _halvings(minimum(x, 50.0 if x.dtype is FLOAT32 else 400.0))
    return fma(p, _power_of_two(n), _power_of_two(n) - 1)


def tanh(x: Expr) -> Expr:
    """Of a float64, within 4 ulp."""
    grown = _expm1(2 * abs(x))
    return flipped_like(grown / (grown + 2), x)


def sinh(x: Expr) -> Expr:
    """Within 8 ulp. It is made from half the argument, so that it overflows no sooner than it must."""
    grown = _expm1(0.5 * abs(x))
    root = grown + 1
    size = 0.5 * grown * (grown + 2) * (1 + 1 / (root * root))
    return where(abs(x) < 2.0**-30, x, flipped_like(size, x))


def cosh(x: Expr) -> Expr:
    """Within 8 ulp."""
    root = _expm1(0.5 * abs(x)) + 1
    half = 0.5 * root * root
    return half + 0.25 / half


def log(x: Expr, terms: int = 0) -> Expr:
    """Within 4 ulp, as n * log(2) + log(m) with m near 1, where the series of atanh converges fast."""
    dtype, shift, (high, low) = x.dtype, fraction_bits(x.dtype), _ln2(x.dtype)
    least_normal, root_of_half = (2.0**-126, 0x3F3504F3) if dtype is FLOAT32 else (2.0**-1022, 0x3FE6A09E667F3BCD)
    tiny = x < least_normal
    bits = where(tiny, x * 2.0**shift, x).bitcast(bits_type(dtype))
    exponent = (bits - root_of_half) >> shift
    m = (bits - (exponent << shift)).bitcast(dtype)
    n = exponent.cast(bits_type(FLOAT32)).cast(dtype)
    n = where(tiny, n - shift, n)
    s = (m - 1) / (m + 1)
    series = [2 / (2 * k + 1) for k in range(terms or (5 if dtype is FLOAT32 else 11))]
    result = fma(n, high, fma(n, low, s * polynomial(s * s, series)))
    return where(x > 0, where(x < math.inf, result, x), where(x.eq(0), -math.inf, x * math.nan))


def _log1p(x: Expr) -> Expr:
    near = x + 1
    return log(near) + where(near < math.inf, (x - (near - 1)) / near, 0.0)  # It makes up for how `near` was rounded.


def _of_large_or_not(x: Expr, excess: Expr) -> Expr:
    """`log(1 + excess)`, which for a large `x` is `log(2 * x)`. There, `excess` may have overflowed."""
    is_large = x > 2.0**28
    logarithm = _log1p(where(is_large, x - 1, excess))
    return where(is_large, logarithm + math.log(2), logarithm)


def asinh(x: Expr) -> Expr:
    """Within 8 ulp, as are the next two."""
    a = abs(x)
    return flipped_like(where(a < 2.0**-30, a, _of_large_or_not(a, a + a * a / (1 + sqrt(fma(a, a, 1.0))))), x)


def acosh(x: Expr) -> Expr:
    return where(x < 1, math.nan, _of_large_or_not(x, x - 1 + sqrt((x - 1) * (x + 1))))


def atanh(x: Expr) -> Expr:
    a = abs(x)
    return flipped_like(where(a < 2.0**-30, a, 0.5 * _log1p(2 * a / (1 - a))), x)


def power(x: Expr, y: Expr) -> Expr:
    """Of float32, within 1 ulp, by way of float64."""
    n, p = _halvings(clamp(y.cast(FLOAT64) * log(abs(x).cast(FLOAT64), terms=7), -110.0, 90.0), terms=10)
    size = where(y.eq(0) | (abs(x).eq(1) & y.eq(y)) | x.eq(1), 1.0, ((p + 1) * _power_of_two(n)).cast(FLOAT32))
    is_whole = rint(y).eq(y)
    signed = where(is_whole & rint(0.5 * y).ne(0.5 * y), flipped_like(size, x), size)
    return where((x < 0) & (x > -math.inf) & ~is_whole, math.nan, signed)


def remainder(a: Expr, b: Expr) -> Expr:
    """Of float32, and exact: float64 holds the product of the divisor and a moderate quotient."""
    top, bottom = abs(a).cast(FLOAT64), abs(b).cast(FLOAT64)
    times = trunc(top / bottom)
    rest = flipped_like(fma(times, -bottom, top).cast(FLOAT32), a)
    return when((times < 2.0**27) & (bottom < math.inf), rest, from_library("fmod", a, b))
