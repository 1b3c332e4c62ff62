"""Conversions between narrow types as they lie in memory and the types that they are computed in."""

from __future__ import annotations

import math
from typing import Literal

from jitort.ir import dtypes
from jitort.ir.dtypes import BFLOAT16, FLOAT8E8M0, FLOAT16, FLOAT32, FLOAT64, INT32, STRING, UNSIGNED_BY_BYTES, DType
from jitort.ir.errors import InvalidGraph
from jitort.ir.expr import Expr, maximum, minimum, node, rint, where
from jitort.ir.record import record
from jitort.ir.target import Target

# The layout of a float32.
_FRACTION_BITS = 23
_BIAS = 127
_SIGN = -(1 << 31)
_LEAST_POWER = 2.0**-_BIAS  # of float8e8m0, which has the exponent of a float32 and nothing else


@record
class _Format:
    """A sign, an exponent and a fraction. `nan` tells which codes are not numbers."""

    bits: int
    fraction: int
    bias: int
    nan: Literal["ieee", "all ones", "minus zero", "none"]

    @property
    def sign_bit(self) -> int:
        return 1 << self.bits - 1

    @property
    def dropped(self) -> int:
        """How many bits of a float32's fraction it lacks."""
        return _FRACTION_BITS - self.fraction

    @property
    def largest_code(self) -> int:
        reserved = {"ieee": 1 << self.fraction, "all ones": 1}.get(self.nan, 0)
        return self.sign_bit - 1 - reserved

    @property
    def largest(self) -> float:
        exponent, fraction = divmod(self.largest_code, 1 << self.fraction)
        return math.ldexp(1 + fraction / (1 << self.fraction), exponent - self.bias)

    @property
    def least_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def step(self) -> float:
        """The distance between subnormal numbers."""
        return self.least_normal / (1 << self.fraction)

    @property
    def rebias(self) -> int:
        """What the bits of a float32 gain from its larger bias."""
        return _BIAS - self.bias << _FRACTION_BITS


_FORMATS = {
    dtypes.FLOAT16: _Format(16, 10, 15, "ieee"),
    dtypes.BFLOAT16: _Format(16, 7, 127, "ieee"),
    dtypes.FLOAT8E4M3FN: _Format(8, 3, 7, "all ones"),
    dtypes.FLOAT8E4M3FNUZ: _Format(8, 3, 8, "minus zero"),
    dtypes.FLOAT8E5M2: _Format(8, 2, 15, "ieee"),
    dtypes.FLOAT8E5M2FNUZ: _Format(8, 2, 16, "minus zero"),
    dtypes.FLOAT6E2M3: _Format(6, 3, 1, "none"),
    dtypes.FLOAT6E3M2: _Format(6, 2, 3, "none"),
    dtypes.FLOAT4E2M1: _Format(4, 1, 1, "none"),
}


def stored_type(dtype: DType) -> DType:
    """What a kernel loads and stores for an array of this type."""
    return dtype.wide if dtype is dtype.wide or dtype is STRING else UNSIGNED_BY_BYTES[dtype.itemsize]


def widen(bits: Expr, dtype: DType, target: Target | None = None) -> Expr:
    """The value of an element of a narrow type."""
    if dtype is FLOAT16 and target and target.converts_halves:
        return node("from_half", FLOAT32, (bits,))
    if dtype.is_integer:
        return _wrapped(bits, dtype)
    code = bits.cast(INT32)
    if dtype is FLOAT8E8M0:
        return where(code.eq(0), _LEAST_POWER, where(code.eq(255), math.nan, (code << _FRACTION_BITS).bitcast(FLOAT32)))
    if dtype is BFLOAT16:
        return (code << 16).bitcast(FLOAT32)
    form = _FORMATS[dtype]
    magnitude = code & form.sign_bit - 1
    normal = ((magnitude << form.dropped) + form.rebias).bitcast(FLOAT32)
    value = where(magnitude < 1 << form.fraction, magnitude.cast(FLOAT32) * form.step, normal)
    if form.nan == "ieee":
        value = where(
            magnitude > form.largest_code, (normal.bitcast(INT32) | 255 << _FRACTION_BITS).bitcast(FLOAT32), value
        )
    elif form.nan != "none":
        value = where(
            code.eq(form.sign_bit) if form.nan == "minus zero" else magnitude > form.largest_code, math.nan, value
        )
    return _signed(value, code << 32 - form.bits)


def narrow(value: Expr, dtype: DType, target: Target | None = None) -> Expr:
    """The bits of the nearest element of a narrow type."""
    if dtype is FLOAT16 and target and target.converts_halves:
        return node("to_half", stored_type(dtype), (_as_float32(value),))
    if dtype.is_integer:
        return value.cast(stored_type(dtype)) & (1 << dtype.bits) - 1
    value = rounded(value, dtype)
    bits = value.bitcast(INT32)
    if dtype is FLOAT8E8M0:
        return (bits >> _FRACTION_BITS).cast(stored_type(dtype))
    if dtype is BFLOAT16:
        return (bits >> 16).cast(stored_type(dtype))
    form, size = _FORMATS[dtype], abs(value)
    normal = size.bitcast(INT32) - form.rebias >> form.dropped
    code = where(size < form.least_normal, (size * (1 / form.step)).cast(INT32), normal)
    if form.nan == "ieee":
        infinity = form.largest_code + 1
        code = where(size.ne(size), infinity | 1 << form.fraction - 1, minimum(code, infinity))
    elif form.nan != "none":
        code = minimum(code, form.largest_code + 1)
    return (code | bits >> 32 - form.bits & form.sign_bit).cast(stored_type(dtype))


def rounded(value: Expr, dtype: DType, saturate: bool = False, mode: str = "nearest") -> Expr:
    """The element of a narrow type that a value of any type becomes, still in the wide type.

    Integers wrap around. Floats go to the nearest, and on a tie to the even one; only float8e8m0 has other modes.
    """
    if dtype.is_integer:
        if value.dtype.is_float:  # The standard leaves a float that is out of range undefined. ml_dtypes gives 0.
            value = where((value > dtype.lowest - 1) & (value < dtype.highest + 1), value, 0)
        return _wrapped(value, dtype)
    value = _as_float32(value)
    if dtype is FLOAT8E8M0:
        return _power_of_two(value, saturate, mode)
    form, size = _FORMATS[dtype], abs(value)
    bits = size.bitcast(INT32)
    just_under_half, odd = (1 << form.dropped - 1) - 1, bits >> form.dropped & 1
    nearest = (bits + just_under_half + odd & -(1 << form.dropped)).bitcast(FLOAT32)
    if form.rebias:
        nearest = where(size < form.least_normal, rint(size * (1 / form.step)) * form.step, nearest)
    beyond = form.largest if saturate or form.nan == "none" else math.inf if form.nan == "ieee" else math.nan
    nearest = where(nearest > form.largest, beyond, nearest)
    is_nan, sign = size.ne(size), value.bitcast(INT32)
    if form.nan == "none":  # As in ml_dtypes, NaN becomes the zero of the other sign.
        return _signed(where(is_nan, 0.0, nearest), where(is_nan, ~sign, sign))
    result = _signed(where(is_nan, math.nan, nearest), sign)
    return where(result.eq(0), 0.0, result) if form.nan == "minus zero" else result


def _signed(size: Expr, sign: Expr) -> Expr:
    """A float32 with the top bit of an int32 as its sign."""
    return (size.bitcast(INT32) | sign & _SIGN).bitcast(FLOAT32)


def _wrapped(value: Expr, dtype: DType) -> Expr:
    spare = 8 - dtype.bits
    return value.cast(dtype.wide) << spare >> spare


def _as_float32(value: Expr) -> Expr:
    """An inexact result is made odd, so that rounding it again is as good as rounding once."""
    if value.dtype is FLOAT32 or value.dtype.bits <= 16:
        return value.cast(FLOAT32)
    exact = value.cast(FLOAT64)
    near = exact.cast(FLOAT32)
    back = near.cast(FLOAT64)
    towards_zero = near.bitcast(INT32) - (abs(back) > abs(exact)).cast(INT32)
    return (towards_zero | back.ne(exact).cast(INT32)).bitcast(FLOAT32)


def _power_of_two(value: Expr, saturate: bool, mode: str) -> Expr:
    carries = {"down": 0, "nearest": 1 << _FRACTION_BITS - 1, "up": (1 << _FRACTION_BITS) - 1}
    if mode not in carries:
        raise InvalidGraph(f"the rounding mode {mode!r} is not one of {', '.join(carries)}")
    size = abs(value)
    power = (size.bitcast(INT32) + carries[mode] & 255 << _FRACTION_BITS).bitcast(FLOAT32)
    power = where(size <= _LEAST_POWER, _LEAST_POWER, maximum(power, _LEAST_POWER))
    if saturate:
        return where(size.ne(size), math.nan, minimum(power, 2.0**_BIAS))
    return where((size >= _LEAST_POWER) & (power < math.inf), power, math.nan)
