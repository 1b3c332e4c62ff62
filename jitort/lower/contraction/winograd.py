"""Convolution with fewer multiplications, after Lavin and Gray, "Fast algorithms for convolutional neural networks".

A tile of `m` outputs along an axis needs `m + taps - 1` products in place of `m * taps`, if inputs and weights are
first evaluated as polynomials at that many points. The weights grow by as much, and a few bits of accuracy are lost.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from fractions import Fraction

import numpy as np

from jitort.ir import fused, sizes
from jitort.ir.dtypes import FLOAT32
from jitort.ir.expr import Expr
from jitort.ir.sizes import Var
from jitort.ir.target import Target
from jitort.lower import folding
from jitort.lower.contraction.integers import is_quantized
from jitort.lower.contraction.product import Tiled, in_panels, loadable
from jitort.lower.tensor import Constant, Tensor
from jitort.lower.windows import Window

_POINTS = tuple(map(Fraction, ("0", "1", "-1", "2", "-2", "1/2", "-1/2")))  # and infinity
_MOST_POINTS = {1: 8, 2: 6}  # along an axis, by the number of axes: rounding errors multiply
_TRANSFORM_PRICE = 3  # instructions for each point of each axis, in multiply-adds
_WEIGHT_PRICE = 8  # tiles that must use a weight before its journey from memory is hidden
_LEAST_GAIN = 1.2


class Winograd(Tiled):
    def __init__(self, x: Tensor, w: Tensor, window: Window, tile: tuple[int, ...], target: Target) -> None:
        transforms = [_transforms(m, sizes.estimate(taps)) for m, taps in zip(tile, window.kernel)]
        weights = _transformed(w, [transform[1] for transform in transforms])
        item, column, channel = sizes.variable(x.shape[0]), Var(w.shape[0]), Var(w.shape[1], "k")
        outputs, inputs, point = tuple(map(Var, window.outputs)), tuple(map(Var, x.shape[2:])), Var(weights.shape[0])
        width = target.panel_width(column.extent, FLOAT32)
        self.channel, self.point, self.batch = channel, point, tuple(var for var in [item] if isinstance(var, Var))
        self.image = self.copied = loadable(x[item, channel, *inputs], (*self.batch, *inputs, channel))
        self.weights = in_panels(weights[point, channel, column], (), (point, channel), column, width)
        self.spatial = tuple(
            fused.WinogradAxis(output, source, before, dilation, transform[0], transform[2])
            for output, source, before, dilation, transform in zip(
                outputs, inputs, window.before, window.dilations, transforms
            )
        )
        bound = (*inputs, channel, point, self.weights.panel, self.weights.offset)
        super().__init__((item, column, *outputs), column, bound, (self.image, self.weights.value))

    def wishes(self) -> Iterable[tuple[Expr, Var]]:
        return [(self.image, self.channel)]

    def kernel(self, load: Callable[[Expr], Expr], epilogue: fused.Epilogue) -> fused.Fused:
        weights = fused.Panels(self.weights.panel, self.weights.offset, load(self.weights.value))
        variables = self.batch, self.column, self.channel, self.point
        return fused.Winograd(*variables, self.spatial, weights, load(self.image), epilogue)


def as_winograd(x: Tensor, w: Tensor, window: Window, target: Target) -> Tensor | None:
    """The convolution of one group, if this way is clearly the faster."""
    rank = len(window.kernel)
    if x.dtype is not FLOAT32 or rank not in _MOST_POINTS or set(window.strides) != {1} or not folding.worth_folding(w):
        return None
    if w.dtype is not FLOAT32 or min(map(sizes.estimate, w.shape[:2])) < target.lanes(FLOAT32) or 0 in x.shape:
        return None
    if is_quantized(x) and is_quantized(w):  # The integer product is exact, and its weights are far smaller.
        return None
    kernel = [sizes.estimate(taps) for taps in window.kernel]
    choices = [[1] if taps == 1 else [m for m in (2, 3, 4, 6) if m + taps <= _MOST_POINTS[rank] + 1] for taps in kernel]
    prices = {tile: _price(x, w, window, tile) for tile in itertools.product(*choices)}
    direct = sizes.estimate(_items(x) * sizes.product(window.outputs) * w.size)
    best = min(prices, key=prices.__getitem__, default=None)
    return Winograd(x, w, window, best, target) if best and prices[best] * _LEAST_GAIN < direct else None


def _items(x: Tensor) -> int:
    return x.shape[0] if isinstance(x.shape[0], int) else 1


def _price(x: Tensor, w: Tensor, window: Window, tile: tuple[int, ...]) -> int:
    filters, channels, *kernel = map(sizes.estimate, w.shape)
    points = math.prod(m + taps - 1 for m, taps in zip(tile, kernel))
    spans = [m * dilation for m, dilation in zip(tile, window.dilations)]
    counts = [-(-sizes.estimate(n) // span) * span // m for n, span, m in zip(window.outputs, spans, tile)]
    tiles = _items(x) * math.prod(counts)
    transforms = tiles * (channels + filters) * len(tile) * _TRANSFORM_PRICE
    return points * (max(tiles, _WEIGHT_PRICE) * channels * filters + transforms)


def _transforms(m: int, taps: int) -> tuple[fused.Matrix, np.ndarray, fused.Matrix]:
    """The matrices for inputs, weights and outputs, by the construction of Toom and Cook."""
    points = _POINTS[: m + taps - 2]

    def vanishing_at(roots: Iterable[Fraction]) -> list[float]:
        coefficients = [Fraction(1)]
        for root in roots:
            raised, own = [Fraction(0), *coefficients], [*coefficients, Fraction(0)]
            coefficients = [high - root * low for high, low in zip(raised, own)]
        return [float(c) for c in coefficients] + [0.0] * (len(points) + 1 - len(coefficients))

    def powers(count: int) -> np.ndarray:
        return np.array([[point**n for n in range(count)] for point in points] + [[0] * (count - 1) + [1]], float)

    others = [[other for other in points if other != point] for point in points]
    inputs = [*map(vanishing_at, others), vanishing_at(points)]
    scales = [math.prod(point - other for other in rest) for point, rest in zip(points, others)] + [1]
    weights = powers(taps) / np.array(scales, float)[:, None]
    return tuple(map(tuple, inputs)), weights, tuple(map(tuple, powers(m).T.tolist()))


def _transformed(w: Tensor, matrices: list[np.ndarray]) -> Tensor:
    """The weights by point, channel and filter."""
    matrix = matrices[0] if len(matrices) == 1 else np.kron(*matrices)
    filters, channels = map(sizes.estimate, w.shape[:2])

    def load() -> np.ndarray:
        taps = folding.fold(w).reshape(filters, channels, -1).transpose(2, 1, 0).reshape(matrix.shape[1], -1)
        return (matrix.astype(np.float32) @ taps).reshape(len(matrix), channels, filters)

    name = f"winograd {[each.shape for each in matrices]} "
    return Constant((len(matrix), channels, filters), FLOAT32, load, lambda: name + folding.digest(w))
