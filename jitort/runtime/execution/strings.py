"""Strings cross a native call as numbers, equal strings having equal numbers."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np


class ConstantStrings:
    """How a stage's table begins. It may be a whole vocabulary, so all runs share it."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.numbers = {text: number for number, text in enumerate(texts)} or {"": 0}
        self.texts = np.array(list(self.numbers), object)


class StringTable:
    """The numbers of one run: the constants, and then the other strings that it meets."""

    def __init__(self, constants: ConstantStrings) -> None:
        self.constants = constants
        self._others: dict[str, int] = {}

    def encode(self, strings: np.ndarray) -> np.ndarray:
        texts, known, others = strings.ravel().tolist(), self.constants.numbers, self._others
        numbers = {
            text: known[text] if text in known else others.setdefault(text, len(known) + len(others))
            for text in dict.fromkeys(texts)
        }
        return np.fromiter(map(numbers.__getitem__, texts), np.int64, len(texts)).reshape(strings.shape)

    def decode(self, numbers: np.ndarray) -> np.ndarray:
        texts, flat = self.constants.texts, numbers.ravel()
        strings = texts.take(flat, mode="clip")
        if self._others:
            is_other = flat >= len(texts)
            strings[is_other] = np.array(list(self._others), object)[flat[is_other] - len(texts)]
        return strings.reshape(numbers.shape)
