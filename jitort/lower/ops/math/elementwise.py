"""Arithmetic, comparison, logic and the elementary functions."""

from __future__ import annotations

import math
from functools import partial, reduce

from jitort.ir.dtypes import FLOAT64, INT64, STRING
from jitort.ir.errors import Fail, InvalidGraph
from jitort.ir.expr import (
    Expr,
    KernelError,
    V,
    apply,
    check,
    const,
    exp,
    libm,
    lift,
    log,
    maximum,
    minimum,
    sqrt,
    tanh,
    where,
)
from jitort.lower.registry import OnHost, Site, lowering
from jitort.lower.tensor import Input, Tensor, broadcast_shapes, folding

_LONGEST_FLOAT_POWER = 16  # Each multiplication rounds, so larger exponents are left to `pow`.
_EXPONENT_BITS = 6  # Any larger power of an integer overflows, unless the base is 0, 1 or -1.

_PRIMITIVES = {
    **{
        name: name.lower()
        for name in ("Add", "Sub", "Mul", "Neg", "Abs", "Sqrt", "Exp", "Log", "Tanh", "Floor", "Ceil")
    },
    **{prefix + name: name.lower() for name in ("And", "Or", "Xor", "Not") for prefix in ("", "Bitwise")},
    "Round": "rint",
    "Less": "lt",
    "LessOrEqual": "le",
}
_FROM_LIBM = "Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"

for _operator, _op in _PRIMITIVES.items():
    lowering(_operator)(partial(apply, _op))
for _operator in _FROM_LIBM:
    lowering(_operator)(partial(libm, _operator.lower()))


@lowering("Equal")
def equal(a: Tensor, b: Tensor, *, site: Site) -> Tensor:
    if a.type is STRING and isinstance(a, Input) and isinstance(b, Input) and not site.counters:
        raise OnHost  # Numbering the strings would take longer than comparing them.
    return a.eq(b)


@lowering("Greater")
def greater(a: Tensor, b: Tensor) -> Tensor:
    return a > b


@lowering("GreaterOrEqual", since=12)
def greater_or_equal(a: Tensor, b: Tensor) -> Tensor:
    return a >= b


@lowering("Where", since=9)
def where_(condition: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    return where(condition, yes, no)


@lowering("Div")
def div(a: Tensor, b: Tensor) -> Tensor:
    return a / _divisor(b)


@lowering("Mod", since=10)
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return lift(partial(apply, "rem") if fmod else _floored_remainder, a, _divisor(b))


def _floored_remainder(a: Expr, b: Expr) -> Expr:
    rest = apply("rem", a, b)
    if a.dtype.kind == "u":
        return rest
    signed = where(b > 0, where(rest < 0, rest + b, rest), where(rest > 0, rest + b, rest))
    return where(rest.eq(0), where(b < 0, const(-0.0, a.dtype), 0), signed) if a.dtype.is_float else signed


def _divisor(b: Tensor) -> Tensor:
    """The same values, but an integer zero is an error."""
    if b.dtype.is_float or ((known := folding.constant(b)) is not None and known.all()):
        return b
    failure = KernelError("integer division by zero", Fail)
    return lift(lambda element: check(element.ne(0), element, failure), b)


@lowering("Reciprocal")
def reciprocal(x: Tensor) -> Tensor:
    return 1 / x


@lowering("Pow")
def power(x: Tensor, y: Tensor) -> Tensor:
    known = folding.constant(y) if y.size == 1 else None
    if known is not None and (simple := _constant_power(x, known.item())) is not None:
        return simple.broadcast_to(broadcast_shapes(x.shape, y.shape))
    if x.dtype.is_integer and y.dtype.is_integer:
        return lift(_integer_power, x, y)
    common = x.dtype if x.dtype is y.dtype else FLOAT64
    return libm("pow", x.as_type(common), y.as_type(common)).as_type(x.type)


def _constant_power(x: Tensor, exponent: float) -> Tensor | None:
    if x.dtype.is_float and exponent == -2:  # The square may overflow where its reciprocal is still a denormal.
        return _constant_power(1 / x, 2)
    if x.dtype.is_float and -1 <= exponent < 0:
        positive = _constant_power(x, -exponent)
        return None if positive is None else 1 / positive
    if x.dtype.is_float and exponent == 0.5:  # Unlike a root, this power of -0 and of -inf is positive.
        return lift(lambda base: where(base.eq(-math.inf), math.inf, abs(sqrt(base))), x)
    if 0 <= exponent <= _LONGEST_FLOAT_POWER and exponent == int(exponent):
        return lift(lambda base: _multiplied_out(base, int(exponent)), x)
    return None


def _multiplied_out(base: Expr, exponent: int) -> Expr:
    if exponent == 0:
        return const(1, base.dtype)
    half = _multiplied_out(base, exponent // 2)
    return half * half * base if exponent % 2 else half * half


def _integer_power(base: Expr, exponent: Expr) -> Expr:
    """Exact, by repeated squaring. A negative exponent gives the fraction, truncated."""
    exponent = exponent.cast(INT64)
    short = where((exponent >> _EXPONENT_BITS).eq(0), exponent, exponent & 1 | 2)
    result, square = const(1, base.dtype), base
    for bit in range(_EXPONENT_BITS):
        result, square = where((short & 1 << bit).ne(0), result * square, result), square * square
    return where(short.eq(exponent) | abs(base).eq(1), result, 0)


@lowering("Erf", since=9)
def erf_(x: Tensor) -> Tensor:
    return apply("erf", x) if x.dtype.is_float else apply("erf", x.as_type(FLOAT64)).as_type(x.type)


@lowering("Log1p", since=29)
def log1p(x: V) -> V:
    def element(x: Expr) -> Expr:
        near = 1 + x  # The quotient below makes up for how this was rounded.
        return where(near.eq(1) | near.eq(math.inf), x, log(near) * (x / (near - 1)))

    return lift(element, x)


@lowering("Expm1", since=29)
def expm1(x: V) -> V:
    return lift(lambda x: where(abs(x) < 2.0**-60, x, tanh(x * 0.5) * (exp(x) + 1)), x)  # Nothing cancels in this form.


@lowering("Sign", since=9)
def sign(x: Tensor) -> Tensor:
    return lift(lambda x: where(x > 0, 1, where(x < 0, -1, x)), x)


@lowering("IsNaN", since=9)
def is_nan(x: Tensor) -> Tensor:
    return x.ne(x)


@lowering("IsInf", since=10)
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return lift(lambda x: x.eq(math.inf) & bool(detect_positive) | x.eq(-math.inf) & bool(detect_negative), x)


@lowering("BitShift", since=11)
def bit_shift(x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    if direction not in ("LEFT", "RIGHT"):
        raise InvalidGraph(f"the direction {direction!r} is neither LEFT nor RIGHT")

    def element(value: Expr, count: Expr) -> Expr:
        last = value.dtype.bits - 1
        in_range = (count >= 0) & (count <= last)
        if direction == "LEFT":
            return where(in_range, value << (count & last), 0)
        return where(in_range, value >> (count & last), value >> last if value.dtype.kind == "i" else 0)

    return lift(element, x, y)


@lowering("Clip")
def clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    if x.dtype.is_float:  # A bound that is left out is the type's last finite number.
        largest = x.type.largest_finite
        min, max = -largest if min is None else min, largest if max is None else max
    for bound, limit in (min, maximum), (max, minimum):
        if bound is not None:
            x = limit(x, bound.reshape() if isinstance(bound, Tensor) else bound)
    return x


@lowering("Sum")
def sum_(*terms: Tensor) -> Tensor:
    return reduce(partial(apply, "add"), terms)


@lowering("Mean")
def mean(*terms: Tensor) -> Tensor:
    return sum_(*terms) / len(terms)


@lowering("Max")
def max_(*candidates: Tensor) -> Tensor:
    return reduce(maximum, candidates)


@lowering("Min")
def min_(*candidates: Tensor) -> Tensor:
    return reduce(minimum, candidates)
