"""Strings cross a native call as numbers, equal strings having equal numbers."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np


class StringTable:
    def __init__(self, first: Iterable[str]) -> None:
        self._numbers = {text: number for number, text in enumerate(first)} or {"": 0}

    def encode(self, strings: np.ndarray) -> np.ndarray:
        numbers = [self._numbers.setdefault(text, len(self._numbers)) for text in strings.ravel().tolist()]
        return np.array(numbers, np.int64).reshape(strings.shape)

    def decode(self, numbers: np.ndarray) -> np.ndarray:
        return np.array(list(self._numbers), object)[numbers.ravel()].reshape(numbers.shape)
