"""What generated code makes its random numbers from."""

from __future__ import annotations

import itertools
import operator
import os

import numpy as np

_chosen_seed: int | None = None


def set_seed(seed: int) -> None:
    """Fix the values of random operators that have no seed of their own, in sessions that are created from now on."""
    global _chosen_seed
    _chosen_seed = operator.index(seed) % 2**64


class Entropy:
    """One session's seed, and the count of its runs that have drawn random numbers."""

    def __init__(self) -> None:
        self._seed = int.from_bytes(os.urandom(8)) if _chosen_seed is None else _chosen_seed
        self._runs = itertools.count()

    def draw(self) -> np.ndarray:
        return np.array([self._seed, next(self._runs)], np.uint64)
