"""Convolutions of images with outliers, NaN and blocks of zeros. Each output is judged by its own window."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from .builder import FLOAT, Builder, Unfit, shape_of
from .case import Case
from .products import convolution, wide_convolution

_MARKS = np.nan, np.inf, -np.inf, -9999, 65535, -1e20, 1e30, 0, 0
_TOLERANCE = 1e-4  # of the magnitudes in a window, times a typical weight


@dataclass(frozen=True)
class OutlierCase(Case):
    """One convolution, whose first input is the image."""

    def feed(self, call):
        feed, random = super().feed(call), np.random.default_rng([self.seed, call])
        image, mark = feed[self.nodes[0].input[0]], random.choice(_MARKS)
        for _ in range(random.integers(1, 4) if image.size else 0):
            starts = random.integers(image.shape)
            block = [slice(start, start + random.choice([1, 1, 4, 12])) for start in starts]
            block[1] = slice(None) if mark == 0 or random.random() < 0.5 else block[1]
            image[tuple(block)] = mark
        return feed

    def tolerances(self, feed, wanted, evaluate):
        """The same convolution adds up the magnitudes in each window, if all its weights are equal."""
        if not wanted[0].size:
            return [0]
        image, *others = self.nodes[0].input
        arrays = self.weights | feed
        flat = {name: np.full_like(arrays[name], abs(arrays[name]).mean()) for name in others}
        flat[image] = np.nan_to_num(abs(arrays[image]), posinf=0)
        twin = replace(self, weights={name: flat[name] for name in self.weights if name in flat})
        return [_TOLERANCE * bound for bound in evaluate(twin.model(), {name: flat[name] for name in feed})]


def outlier_case(seed):
    for attempt in itertools.count():
        g = Builder(seed)
        g.random = np.random.default_rng([seed, attempt])
        sizes = [g.pick(g.size(), g.between(8, 40)) for _ in range(g.pick(1, 2, 2))]
        try:
            x = g.input(shape_of(g.pick(1, 1, 2), g.pick(8, 16, 20, 32, 64), *sizes), FLOAT)
            y = g.pick(convolution, wide_convolution, wide_convolution)(g, x)
        except Unfit:
            continue
        return OutlierCase(seed, tuple(g.nodes), g.weights, g.fed | {y.name: y}, frozenset(g.fed), (y.name,))
