"""One step of gradient descent, in the variants of ai.onnx.preview.training.

After the rate and the step count come all the parameters, then all their gradients, then each kind of accumulator.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jitort.ir.dtypes import FLOAT64
from jitort.ir.errors import InvalidArgument, InvalidGraph
from jitort.ir.expr import libm, sqrt, where
from jitort.ir.guards import require
from jitort.lower.registry import lowering
from jitort.lower.tensor import Tensor


@lowering("ai.onnx.preview.training.Momentum")
def momentum(
    rate: Tensor, step: Tensor, *inputs: Tensor, alpha: float, beta: float, mode: str, norm_coefficient: float
) -> list[Tensor]:
    require(mode in ("standard", "nesterov"), f"the mode {mode!r} is unknown", error=InvalidArgument)

    def update(x: Tensor, gradient: Tensor, velocity: Tensor) -> list[Tensor]:
        gradient = gradient + norm_coefficient * x
        velocity = alpha * velocity + where(step > 0, beta * gradient, gradient)
        direction = velocity if mode == "standard" else gradient + alpha * velocity
        return [x - rate.as_type(x.dtype) * direction, velocity]

    return _each_parameter(update, inputs, 3)


@lowering("ai.onnx.preview.training.Adagrad")
def adagrad(
    rate: Tensor,
    step: Tensor,
    *inputs: Tensor,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> list[Tensor]:
    decayed = rate / (1 + step.as_type(rate.dtype) * decay_factor)

    def update(x: Tensor, gradient: Tensor, squares: Tensor) -> list[Tensor]:
        gradient = gradient + norm_coefficient * x
        squares = squares + gradient * gradient
        return [x - decayed.as_type(x.dtype) * gradient / (sqrt(squares) + epsilon), squares]

    return _each_parameter(update, inputs, 3)


@lowering("ai.onnx.preview.training.Adam")
def adam(
    rate: Tensor,
    step: Tensor,
    *inputs: Tensor,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> list[Tensor]:
    steps = step.as_type(FLOAT64)
    correction = where(step > 0, sqrt(1 - libm("pow", beta, steps)) / (1 - libm("pow", alpha, steps)), 1)
    corrected = rate.as_type(FLOAT64) * correction

    def update(x: Tensor, gradient: Tensor, mean: Tensor, squares: Tensor) -> list[Tensor]:
        gradient = gradient + norm_coefficient * x
        mean = alpha * mean + (1 - alpha) * gradient
        squares = beta * squares + (1 - beta) * gradient * gradient
        x = x - corrected.as_type(x.dtype) * mean / (sqrt(squares) + epsilon)
        return [(1 - norm_coefficient_post) * x, mean, squares]

    return _each_parameter(update, inputs, 4)


def _each_parameter(update: Callable[..., list[Tensor]], inputs: Sequence[Tensor], kinds: int) -> list[Tensor]:
    count, extra = divmod(len(inputs), kinds)
    if extra:
        raise InvalidGraph(f"each parameter needs {kinds} inputs, and there are {len(inputs)} in all")
    updated = [update(*inputs[parameter::count]) for parameter in range(count)]
    return [tensor for kind in zip(*updated) for tensor in kind]
