"""Convolution with fewer multiplications, after Lavin and Gray, "Fast algorithms for convolutional neural networks".

A tile of `m` outputs along an axis needs `m + taps - 1` products in place of `m * taps`, if inputs and weights are
first evaluated as polynomials at that many points. The weights grow by as much. Floats lose a few bits of accuracy,
and small integers none. The schedule computes directly what a much larger neighbour would spoil.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from jitort.ir import fused, sizes
from jitort.ir.dtypes import FLOAT32, INT16, INT32
from jitort.ir.expr import Expr
from jitort.ir.sizes import Shape, Var
from jitort.ir.target import Target
from jitort.lower.contraction.narrow.precision import speedup_of
from jitort.lower.contraction.narrow.steps import IntegerSum, as_integer_sum
from jitort.lower.contraction.narrow.words import word_of
from jitort.lower.contraction.product import Sum, Tiled, in_panels, loadable, stored, tensor_of
from jitort.lower.contraction.toom_cook import Transform, gain, transform
from jitort.lower.tensor import Constant, Input, Tensor, folding, variables
from jitort.lower.tensor.windows import Window

_MOST_POINTS = {1: 8, 2: 6, 3: 6}  # along an axis, by the number of axes: rounding errors multiply
_MOST_WHOLE_POINTS = 6
_TRANSFORM_PRICE = 3  # instructions for each point of each axis, in multiply-adds
_WEIGHT_PRICE = 16  # tiles that must use a weight to hide the time of loading it
_PART = 1 << 12  # filters times channels that are transformed at a time, within L2
_LARGEST_WEIGHT = 2.0**24
_LEAST_GAIN = 1.2
_LEAST_INTEGER_GAIN = 1.6  # The direct product multiplies bytes, which is a third faster than int16.


class Winograd(Tiled):
    """`x` and `w` are both float32, or both int16. Then the result is int32, times the transforms' divisors."""

    def __init__(self, x: Tensor, w: Tensor, window: Window, transforms: list[Transform], target: Target) -> None:
        weights = _transformed(w, [each.weights for each in transforms])
        item, column, channel = sizes.variable(x.shape[0]), Var(w.shape[0]), Var(w.shape[1], "k")
        outputs, inputs, point = tuple(map(Var, window.outputs)), tuple(map(Var, x.shape[2:])), Var(weights.shape[0])
        if w.dtype is INT16:
            depth = Var(channel.extent // 2, "k")
            weight = word_of([weights[point, 2 * depth + n, column] for n in range(2)])
        else:
            depth = Var(channel.extent, "k")
            weight = weights[point, depth, column]
        self.channel, self.depth, self.point, self.batch = channel, depth, point, variables([item])
        pixel = x[item, channel, *inputs]
        is_fed = isinstance(pixel.subject, Input) and pixel.subject.rank > 0
        is_across_a_feed = is_fed and channel not in sizes.free(pixel.indices[-1])
        self.image = self.copied = loadable(pixel, (*self.batch, *inputs, channel))
        if is_across_a_feed:  # Transposing it is cheaper than gathering each pixel's channels.
            self.image, self.copied = stored(pixel, (*self.batch, *inputs, channel)), None
        width, self.taps = target.panel_width(column.extent, FLOAT32), tuple(map(Var, window.kernel))
        self.weights = in_panels(weight, (), (point, depth), column, width)
        self.filters = None
        if w.dtype is FLOAT32:
            self.filters = in_panels(w[column, depth, *self.taps], (), (*self.taps, depth), column, width)
        self.spatial = tuple(
            fused.WinogradAxis(output, source, before, dilation, _listed(each.inputs), _listed(each.outputs))
            for output, source, before, dilation, each in zip(
                outputs, inputs, window.before, window.dilations, transforms
            )
        )
        packed = [self.weights, self.filters] if self.filters else [self.weights]
        bound = (*inputs, channel, depth, point, *self.taps, *[var for p in packed for var in (p.panel, p.offset)])
        super().__init__((item, column, *outputs), column, bound, (self.image, *[each.value for each in packed]))

    def contiguous_reads(self) -> Iterable[tuple[Expr, Var]]:
        return [(self.image, self.channel)]

    def kernel(self, load: Callable[[Expr], Expr], epilogue: fused.Epilogue) -> fused.Fused:
        weights, filters = (each and replace(each, value=load(each.value)) for each in (self.weights, self.filters))
        assert weights is not None
        loops = self.batch, self.column, self.channel, self.depth, self.point, self.taps
        return fused.Winograd(*loops, self.spatial, weights, filters, load(self.image), epilogue)


def as_winograd(x: Tensor, w: Tensor, window: Window, target: Target, precision: str) -> Tensor | None:
    """The convolution of one group, if this way is clearly faster than the direct one in that precision."""
    rank = len(window.kernel)
    if rank not in _MOST_POINTS or set(window.strides) != {1} or set(window.kernel) == {1} or 0 in x.shape:
        return None
    if not folding.worth_folding(w) or min(map(sizes.fixed, w.shape[:2])) < target.lanes(FLOAT32):
        return None
    x_shape = x.shape[0], w.shape[1], *x.shape[2:]  # The image's own count of channels may be open.
    image, taps = [tuple(map(sizes.variable, shape)) for shape in (x_shape, w.shape[2:])]
    column = Var(w.shape[0])
    axes, depth = (image[0], column, *map(sizes.variable, window.outputs)), variables((*taps, image[1]))
    weight = (column, image[1], *taps)
    if counts := as_integer_sum(Sum(axes, column, depth, x[image], w[weight])):
        return None if target.dots_bytes else _in_integers(counts, image, weight, window, target)
    if x.dtype is not FLOAT32 or w.dtype is not FLOAT32:
        return None
    least_gain = _LEAST_GAIN * speedup_of(precision, sizes.fixed(w.shape[1]), sizes.fixed(w.shape[0]), target)
    best = next(_candidates(x, w, window, _MOST_POINTS[rank], least_gain), None)
    return Winograd(x, w, window, best, target) if best and _is_moderate(folding.fold(w)) else None


def _is_moderate(weights: np.ndarray) -> bool:
    """Whether the weights are finite, and small enough for the products at the points not to overflow."""
    return bool(max(weights.max(), -weights.min()) < _LARGEST_WEIGHT)


def _in_integers(counts: IntegerSum, image: Shape, weight: Shape, window: Window, target: Target) -> Tensor | None:
    """The convolution in exact integers. Intermediate sums may wrap around, which does no harm if the result fits."""
    left, right = counts.left, counts.right
    x, w = tensor_of(left.count.cast(INT16), image), tensor_of(right.count.cast(INT16), weight)
    if w.shape[1] % 2 != 0 or (left.scale is not None and not left.scale.free.isdisjoint(image[2:])):
        return None
    largest = left.magnitude * int(np.abs(folding.fold(w), dtype=np.int32).reshape(w.shape[0], -1).sum(1).max())
    for fractional in _candidates(x, w, window, _MOST_WHOLE_POINTS, _LEAST_INTEGER_GAIN):
        transforms = [each.in_integers() for each in fractional]
        inputs, weights, _, divisors = zip(*transforms)
        twos = (divisor := math.prod(divisors)) & -divisor
        fits = max(left.magnitude * gain(inputs), right.magnitude * gain(weights)) <= INT16.highest
        if fits and largest * twos <= INT32.highest:
            multiple = Winograd(x, w, window, transforms, target)[counts.total.axes]
            return counts.scaled(multiple * pow(divisor // twos, -1, 1 << 32) >> twos.bit_length() - 1)
    return None


def _candidates(x: Tensor, w: Tensor, window: Window, points: int, least_gain: float) -> Iterator[list[Transform]]:
    """The transforms for each tile that gains enough, the fastest first."""
    kernel = [sizes.fixed(taps) for taps in window.kernel]
    choices = [[1] if taps == 1 else [m for m in (2, 3, 4, 6) if m + taps <= points + 1] for taps in kernel]
    if len(kernel) == 3:  # A third axis of as many points would lose too many bits.
        choices[0] = [m for m in choices[0] if m + kernel[0] <= 5]
    prices = {tile: _price(x, w, window, tile) for tile in itertools.product(*choices)}
    direct = sizes.estimate(_items(x) * sizes.product(window.outputs) * w.size)
    for tile in sorted(prices, key=prices.__getitem__):
        if prices[tile] * least_gain < direct:
            yield [*map(transform, tile, kernel)]


def _items(x: Tensor) -> int:
    return x.shape[0] if isinstance(x.shape[0], int) else 1


def _price(x: Tensor, w: Tensor, window: Window, tile: tuple[int, ...]) -> int:
    filters, channels, *kernel = map(sizes.fixed, w.shape)
    points = math.prod(m + taps - 1 for m, taps in zip(tile, kernel))
    spans = [m * dilation for m, dilation in zip(tile, window.dilations)]
    counts = [-(-sizes.estimate(n) // span) * span // m for n, span, m in zip(window.outputs, spans, tile)]
    tiles = _items(x) * math.prod(counts)
    transforms = tiles * (channels + filters) * len(tile) * _TRANSFORM_PRICE
    return points * (max(tiles, _WEIGHT_PRICE) * channels * filters + transforms)


def _listed(matrix: np.ndarray) -> fused.Matrix:
    return tuple(map(tuple, matrix.astype(float).tolist()))


def _transformed(w: Tensor, matrices: list[np.ndarray]) -> Tensor:
    """The weights by point, channel and filter. Those of int16 are small enough to be exact in float32."""
    filters, channels = map(sizes.fixed, w.shape[:2])
    shape = math.prod(map(len, matrices)), channels, filters

    def load() -> np.ndarray:
        taps, result = folding.fold(w).transpose(*range(2, w.rank), 1, 0), np.empty(shape, w.dtype.numpy)
        step = max(_PART // filters, 1)
        for start in range(0, channels, step):
            part = taps[..., start : start + step, :].astype(np.float32, order="C")
            for axis, matrix in enumerate(matrices):
                part = _multiplied(matrix, part, axis)
            result[:, start : start + step] = part.reshape(len(result), -1, filters)
        return result

    name = f"winograd {[each.shape for each in matrices]} "
    return Constant(shape, w.dtype, load, lambda: name + folding.digest(w))


def _multiplied(matrix: np.ndarray, array: np.ndarray, axis: int) -> np.ndarray:
    """A matrix product, term by term, since a BLAS orders and fuses the operations differently on each processor."""
    slices = np.moveaxis(array, axis, 0)
    result = np.zeros((len(matrix), *slices.shape[1:]), np.float32)
    for total, row in zip(result, matrix.astype(np.float32)):
        for factor, term in zip(row, slices):
            if factor:
                total += factor * term
    return np.moveaxis(result, 0, axis)
