"""Activation functions. Each takes a tensor, or one element of one."""

from __future__ import annotations

import math

from jitort.ir.dtypes import FLOAT64
from jitort.ir.errors import InvalidGraph
from jitort.ir.expr import Expr, V, clamp, erf, exp, fma, lift, maximum, minimum, where
from jitort.lower.ops.math.elementwise import log1p
from jitort.lower.registry import lowering
from jitort.lower.tensor import Tensor

_MISH_IS_LINEAR = 20.0  # From here on, mish(x) rounds to x even in float64.


@lowering("Relu")
def relu(x: V) -> V:
    return maximum(x, 0)


@lowering("LeakyRelu")
def leaky_relu(x: V, *, alpha: float = 0.01) -> V:
    return lift(lambda x: where(x < 0, x * alpha, x), x)


@lowering("PRelu", since=7)
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return lift(lambda x, slope: where(x < 0, x * slope, x), x, slope)


@lowering("ThresholdedRelu")
def thresholded_relu(x: V, *, alpha: float = 1.0) -> V:
    return lift(lambda x: where(x > alpha, x, 0), x)


@lowering("Elu")
def elu(x: V, *, alpha: float = 1.0) -> V:
    return lift(lambda x: where(x < 0, (exp(x) - 1) * alpha, x), x)


@lowering("Selu")
def selu(x: V, *, alpha: float = 1.67326319217681884765625, gamma: float = 1.05070102214813232421875) -> V:
    return elu(x, alpha=alpha) * gamma


@lowering("Celu", since=12)
def celu(x: V, *, alpha: float = 1.0) -> V:
    return lift(lambda x: where(x < 0, (exp(x / alpha) - 1) * alpha, x), x)


@lowering("Sigmoid")
def sigmoid(x: V) -> V:
    return lift(lambda x: 1 / (1 + exp(-x)), x)


@lowering("HardSigmoid")
def hard_sigmoid(x: V, *, alpha: float = 0.2, beta: float = 0.5) -> V:
    return lift(lambda x: clamp(fma(x, alpha, beta), 0, 1), x)


@lowering("Swish", since=24)
def swish(x: V, *, alpha: float = 1.0) -> V:
    return lift(lambda x: x / (1 + exp(x * -alpha)), x)


@lowering("HardSwish", since=14)
def hard_swish(x: V) -> V:
    return lift(lambda x: x * hard_sigmoid(x, alpha=1 / 6), x)


@lowering("Softplus")
def softplus(x: V) -> V:
    return lift(lambda x: relu(x) + log1p(exp(-abs(x))), x)


@lowering("Softsign")
def softsign(x: V) -> V:
    return lift(lambda x: x / (1 + abs(x)), x)


@lowering("Mish", since=18)
def mish(x: V) -> V:
    def element(x: Expr) -> Expr:
        power = exp(minimum(x, _MISH_IS_LINEAR))
        rise = power * (power + 2)
        return x * (rise / (rise + 2))  # The quotient is tanh(log(1 + power)).

    return lift(element, x)


@lowering("Gelu", since=20)
def gelu(x: V, *, approximate: str = "none") -> V:
    if approximate == "none":
        return lift(lambda x: x * fma(erf(x * math.sqrt(0.5)), 0.5, 0.5), x)
    if approximate == "tanh":  # (1 + tanh(u)) / 2 is 1 / (1 + exp(-2u)).
        slope = -2 * math.sqrt(2 / math.pi)
        return lift(lambda x: x / (1 + exp(x * fma(x * x, slope * 0.044715, slope))), x)
    raise InvalidGraph(f"the approximation {approximate!r} is neither 'none' nor 'tanh'")


@lowering("Shrink", since=9)
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    real = x if x.dtype.is_float else x.as_type(FLOAT64)
    return lift(lambda x: where(x < -lambd, x + bias, where(x > lambd, x - bias, 0)), real).as_type(x.type)
