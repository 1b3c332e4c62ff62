"""Where kernels and packed weights are kept, by key. Everything here is called under the compile lock."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jitort.ir.compiled.stage import CompiledKernel, Entry, Stage
from jitort.runtime.memory.addresses import aligned

MOST_SHARED_KERNELS = 2048  # of some kilobytes each

_shared_kernels: OrderedDict[str, CompiledKernel] = OrderedDict()  # the least recently used first


class MemoryStore:
    """One session's store. The compiler fills it, and the linker reads it by key."""

    def __init__(self, shared_weights: dict[str, np.ndarray] | None = None) -> None:
        self._kernels: dict[str, CompiledKernel] = {}
        self._weights: dict[str, np.ndarray] = {} if shared_weights is None else shared_weights

    def reuse_kernel(self, key: str) -> CompiledKernel | None:
        """It, if it has been compiled before. It is then here."""
        known = self._kernels.get(key) or _shared_kernels.get(key)
        return None if known is None else self.ensure_kernel(key, lambda: known)

    def ensure_kernel(self, key: str, make: Callable[[], CompiledKernel]) -> CompiledKernel:
        if key not in self._kernels:
            self._kernels[key] = _share(key, make)
        return self._kernels[key]

    def ensure_weight(self, key: str, make: Callable[[], np.ndarray]) -> None:
        if key not in self._weights:
            self._weights[key] = aligned(make())

    def find_kernel(self, key: str) -> CompiledKernel | None:
        return self._kernels.get(key)

    def find_stage(self, entry: Entry, values: Mapping[str, Any]) -> Stage | None:
        """One that another session has left, and that serves these values. Its kernels and weights are then here."""
        return None

    def find_specialised(self, entry: Entry, values: Mapping[str, Any]) -> Stage | None:
        """The same, among those that a warm-up made for listed sizes. Each is given once. It needs no lock."""
        return None

    def keep_stage(self, entry: Entry, stage: Stage) -> None:
        """Leave it for other sessions."""

    def kernel(self, key: str) -> CompiledKernel:
        return self._kernels[key]

    def weight(self, key: str) -> np.ndarray:
        """C-contiguous, and aligned for generated code."""
        return self._weights[key]


def _share(key: str, make: Callable[[], CompiledKernel]) -> CompiledKernel:
    compiled = _shared_kernels[key] = _shared_kernels.pop(key) if key in _shared_kernels else make()
    if len(_shared_kernels) > MOST_SHARED_KERNELS:
        _shared_kernels.popitem(last=False)
    return compiled
