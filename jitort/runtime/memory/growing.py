"""The memory of a value that grows along one axis."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

_LEAST_CAPACITY = 16


class GrowingBuffer:
    """The value lies at the front of a larger array. Nothing that it has once covered is written again."""

    def __init__(self, value: np.ndarray, axis: int) -> None:
        self.value, self.axis = value, axis
        self._memory = value  # It may be someone else's. It counts as full, so it is left before anything is written.
        self.dtype, self.shape = value.dtype, value.shape

    def fits(self, length: int) -> bool:
        return length < self.shape[self.axis]

    def enlarge(self, length: int, empty: Callable[..., np.ndarray]) -> None:
        """Move to twice that length, so that all moves together copy less than twice the final value."""
        old, axis = self.value, self.axis
        shape = (*old.shape[:axis], max(2 * length, _LEAST_CAPACITY), *old.shape[axis + 1 :])
        memory = empty(shape, self.dtype)
        moved = self._front(memory, old.shape[axis])
        moved[...] = old
        self._memory, self.shape, self.value = memory, shape, moved  # Together, so that Ctrl-C cannot part them.

    def extend(self, length: int) -> np.ndarray:
        """The value at its new length. The caller fills the new positions."""
        self.value = self._front(self._memory, length)
        return self.value

    def _front(self, memory: np.ndarray, length: int) -> np.ndarray:
        return memory[(slice(None),) * self.axis + (slice(length),)]
