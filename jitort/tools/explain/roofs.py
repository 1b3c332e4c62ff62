"""The least time that a step could take on this machine."""

from __future__ import annotations

from jitort.tools.explain.report import Bandwidth
from jitort.tools.peaks import BEYOND_CACHES, Limits

_SMALLEST = 2**14  # bytes; it fits any L1


class Roofs:
    """Bandwidth is measured once for each power of two that is asked for."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._rates = {BEYOND_CACHES: limits.bytes_per_second(BEYOND_CACHES)}
        self.operations_per_second = limits.flops_per_second()

    def seconds_to_move(self, size: int, working_set: int) -> float:
        """The working set is all that passes through the caches between two uses of these bytes."""
        rounded = 1 << min(max(working_set, _SMALLEST), BEYOND_CACHES).bit_length() - 1  # Down, as this is a floor.
        if size and rounded not in self._rates:
            self._rates[rounded] = self._limits.bytes_per_second(rounded)
        return size and size / self._rates[rounded]

    def bandwidths(self) -> list[Bandwidth]:
        return [Bandwidth(*item) for item in sorted(self._rates.items())]
