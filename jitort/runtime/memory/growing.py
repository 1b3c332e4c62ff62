"""The memory of a value that grows along one axis."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

_LEAST_CAPACITY = 16


class GrowingBuffer:
    """The value lies at the front of a larger array. Nothing that it has once covered is written again."""

    def __init__(self, value: np.ndarray, axis: int) -> None:
        self.value, self.axis = value, axis
        self.memory = value  # It may be someone else's. It counts as full, so it is left before anything is written.
        self._owner = object()  # the `base` of its views, once it is this buffer's own

    def enlarge(self, length: int, empty: Callable[..., np.ndarray]) -> None:
        """Move to twice that length, so that all moves together copy less than twice the final value."""
        old, axis = self.value, self.axis
        memory = empty((*old.shape[:axis], max(2 * length, _LEAST_CAPACITY), *old.shape[axis + 1 :]), old.dtype)
        moved = memory[(slice(None),) * axis + (slice(old.shape[axis]),)]
        moved[...] = old
        self.memory, self.value, self._owner = memory, moved, moved.base  # Together, so that Ctrl-C cannot part them.

    def follow(self, result: np.ndarray) -> None:
        """Take a run's result for the value, if it has been written here."""
        if result.base is self._owner:
            self.value = result
