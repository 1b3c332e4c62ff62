"""Where kernels and packed weights are kept, by key. Everything here is called under the compile lock."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jitort.ir.program import Entry, Routine, Stage
from jitort.runtime.memory import aligned

MOST_SHARED_KERNELS = 2048  # of some kilobytes each

_shared_kernels: OrderedDict[str, Routine] = OrderedDict()  # the least recently used first


class MemoryStore:
    """One session's store. The compiler fills it through the offers, and the linker reads it by key."""

    def __init__(self, shared_weights: dict[str, np.ndarray] | None = None) -> None:
        self._kernels: dict[str, Routine] = {}
        self._weights: dict[str, np.ndarray] = {} if shared_weights is None else shared_weights

    def recall_kernel(self, key: str) -> Routine | None:
        """It, if it has been compiled before. It is then here."""
        known = self._kernels.get(key) or _shared_kernels.get(key)
        return None if known is None else self.offer_kernel(key, lambda: known)

    def offer_kernel(self, key: str, make: Callable[[], Routine]) -> Routine:
        if key not in self._kernels:
            self._kernels[key] = _share(key, make)
        return self._kernels[key]

    def offer_weight(self, key: str, make: Callable[[], np.ndarray]) -> None:
        if key not in self._weights:
            self._weights[key] = aligned(make())

    def find_kernel(self, key: str) -> Routine | None:
        return self._kernels.get(key)

    def find_stage(self, entry: Entry, values: Mapping[str, Any]) -> Stage | None:
        """One that another session has left, and that serves these values. Its kernels and weights are then here."""
        return None

    def find_specialised(self, entry: Entry, values: Mapping[str, Any]) -> Stage | None:
        """The same, among those that a warm-up made for listed sizes. Each is given once. It needs no lock."""
        return None

    def keep_stage(self, entry: Entry, stage: Stage) -> None:
        """Leave it for other sessions."""

    def kernel(self, key: str) -> Routine:
        return self._kernels[key]

    def weight(self, key: str) -> np.ndarray:
        """C-contiguous, and aligned for generated code."""
        return self._weights[key]


def _share(key: str, make: Callable[[], Routine]) -> Routine:
    routine = _shared_kernels[key] = _shared_kernels.pop(key) if key in _shared_kernels else make()
    if len(_shared_kernels) > MOST_SHARED_KERNELS:
        _shared_kernels.popitem(last=False)
    return routine
