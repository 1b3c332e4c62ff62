"""Where kernels and packed weights are kept, by key."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from jitort.ir.compiled.stage import Code, CompiledKernel, Entry, Stage
from jitort.runtime.memory.addresses import aligned
from jitort.runtime.system.side_threads import share_work

MOST_SHARED_CODE = 2048  # of some kilobytes each
_MOST_PACKERS = 3  # threads; Python's lock leaves no work for more

_shared_code: OrderedDict[str, Any] = OrderedDict()  # the least recently used first


class MemoryStore:
    """One session's store. The compiler fills it, and stages are loaded from it."""

    def __init__(self, shared_weights: dict[str, np.ndarray] | None = None) -> None:
        self._weights: dict[str, np.ndarray] = {} if shared_weights is None else shared_weights

    def find_code(self, key: str) -> Any:
        """A kernel or a driver, if it has been compiled before."""
        return _shared_code.get(key)

    def reuse_kernel(self, key: str) -> CompiledKernel | None:
        known = self.find_code(key)
        return None if known is None else self.ensure_code(key, lambda: known)

    def ensure_code(self, key: str, make: Callable[[], Code]) -> Code:
        code = _shared_code[key] = _shared_code.pop(key, None) or make()
        if len(_shared_code) > MOST_SHARED_CODE:
            _shared_code.popitem(last=False)
        return code

    def ensure_weights(self, makers: Mapping[str, Callable[[], np.ndarray]]) -> None:
        share_work([partial(self._ensure_weight, *item) for item in makers.items()], _MOST_PACKERS)

    def _ensure_weight(self, key: str, make: Callable[[], np.ndarray]) -> None:
        if key not in self._weights:
            self._weights.setdefault(key, aligned(make()))

    def weight(self, key: str) -> np.ndarray:
        """C-contiguous, and aligned for generated code."""
        return self._weights[key]

    def stages(self, entry: Entry, specialised: bool = False) -> Iterator[Stage]:
        """Those that other sessions have left, or else those that a warm-up has made for listed sizes."""
        return iter(())

    def fetch_weights(self, stage: Stage) -> bool:
        """Whether all the weights of such a stage are here now."""
        return False

    def is_whole(self, stage: Stage) -> bool:
        """Whether a new session would find them all."""
        return False

    def why_missing(self) -> str:
        """Why it has just had no stage to offer, and the cure."""
        return "The cache is off, so nothing can be compiled ahead of time. See JITORT_CACHE_DIR and JITORT_CACHE_SIZE"

    def keep_stage(self, entry: Entry, stage: Stage, specialised: bool = False) -> None:
        """Leave it for other sessions."""
