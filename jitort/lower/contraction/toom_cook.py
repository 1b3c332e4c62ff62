"""The matrices that take a convolution along one axis to products at points and back, after Toom and Cook."""

from __future__ import annotations

import math
from collections.abc import Iterable
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import numpy as np

_POINTS = tuple(map(Fraction, ("0", "1", "-1", "2", "-2", "1/2", "-1/2")))  # and infinity


class Transform(NamedTuple):
    """`outputs @ ((weights @ taps) * (inputs @ signal))` is the convolution times `divisor`. Entries are fractions."""

    inputs: np.ndarray
    weights: np.ndarray
    outputs: np.ndarray
    divisor: int = 1

    def in_integers(self) -> Transform:
        """In integers, for whole points. Powers of two move to the outputs as shifts, which keeps the weights small."""
        divisor = math.lcm(*[entry.denominator for entry in self.weights.flat])
        whole = self.weights * divisor
        twos = np.array([(common := math.gcd(*map(int, row))) & -common for row in whole], object)
        return Transform(self.inputs, whole / twos[:, None], self.outputs * twos, divisor)


@cache
def transform(outputs: int, taps: int) -> Transform:
    points = _POINTS[: outputs + taps - 2]

    def vanishing_at(roots: Iterable[Fraction]) -> list[Fraction]:
        coefficients = [Fraction(1)]
        for root in roots:
            raised, own = [Fraction(0), *coefficients], [*coefficients, Fraction(0)]
            coefficients = [high - root * low for high, low in zip(raised, own)]
        return coefficients + [Fraction(0)] * (len(points) + 1 - len(coefficients))

    def powers(count: int) -> np.ndarray:
        at_infinity = [Fraction(n == count - 1) for n in range(count)]
        return np.array([[point**n for n in range(count)] for point in points] + [at_infinity], object)

    others = [[other for other in points if other != point] for point in points]
    inputs = np.array([*map(vanishing_at, others), vanishing_at(points)], object)
    scales = [math.prod(point - other for other in rest) for point, rest in zip(points, others)] + [1]
    return Transform(inputs, powers(taps) / np.array(scales, object)[:, None], powers(outputs).T)


def gain(matrices: Iterable[np.ndarray]) -> int:
    """By how much these matrices, one for each axis, can enlarge a number at most."""
    return math.ceil(math.prod(np.abs(matrix).sum(1).max() for matrix in matrices))
