"""Weights that sessions share."""

from __future__ import annotations

from typing import Any

import numpy as np


class PrepackedWeightsContainer:
    """Sessions that are given the same container hold one copy of equal weights. They live as long as it does."""

    def __init__(self) -> None:
        self._packed: dict[str, np.ndarray] = {}  # by the store's key
        self._originals: dict[str, Any] = {}  # by digest; a new shape may need them packed in another way

    def __len__(self) -> int:
        return len(self._packed)

    @property
    def nbytes(self) -> int:
        """The size of the packed weights."""
        return sum(weight.nbytes for weight in list(self._packed.values()))

    def _adopt(self, weights: dict[str, Any]) -> None:
        """Replace each of a model's weights with the first equal one that the container has seen."""
        for name, weight in weights.items():
            weights[name] = self._originals.setdefault(weight.digest, weight)
