"""What the elementary functions are made of."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction

from jitort.ir.dtypes import FLOAT32, INT32, INT64, DType
from jitort.ir.expr import Expr, const, fma, node


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The lowest power comes first."""
    total = const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def bits_type(dtype: DType) -> DType:
    return INT32 if dtype is FLOAT32 else INT64


def fraction_bits(dtype: DType) -> int:
    return 23 if dtype is FLOAT32 else 52


def flipped_like(value: Expr, x: Expr) -> Expr:
    """The value, negated if `x` has its sign bit set."""
    whole = bits_type(x.dtype)
    return (value.bitcast(whole) ^ x.bitcast(whole) & whole.lowest).bitcast(x.dtype)


def pieces(digits: str, bits: int, count: int) -> list[float]:
    """A constant as a sum. All but the last piece have that many bits, so products with small integers are exact."""
    rest, found = Fraction(digits), []
    for n in range(1, count):
        found.append(int(rest * 2 ** (bits * n)) / 2 ** (bits * n))
        rest -= Fraction(found[-1])
    return [*found, float(rest)]


def from_library(name: str, *args: Expr) -> Expr:
    return node("external", args[0].dtype, args, subject=name)
