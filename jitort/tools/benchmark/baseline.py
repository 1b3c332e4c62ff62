"""Compares times with those of an earlier run.

Whatever else goes on in a machine only adds time. So the best bursts are compared, and the noise is how far each side's
next best bursts lie above its best.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from jitort.ir.errors import InvalidArgument


class UnusableBaseline(InvalidArgument):
    """It says nothing about this run."""


class Limit(NamedTuple):
    """For one point. Times are the medians of bursts."""

    earlier: Sequence[float]
    max_slowdown: float

    def slowdown(self, now: Sequence[float]) -> float:
        return min(now) / min(self.earlier)

    def noise(self, now: Sequence[float]) -> float:
        return math.hypot(_noise(self.earlier), _noise(now))


class Baseline:
    def __init__(self, timings: Iterable[Any], processor: str, target: str, max_slowdown: float) -> None:
        """The timings are `Timing`s, or their JSON."""
        if not 1 <= max_slowdown < math.inf:
            raise InvalidArgument(f"The largest slowdown is a ratio of 1 or more, such as 1.1, and is {max_slowdown}")
        self._limit = max_slowdown
        try:
            records = [each if isinstance(each, Mapping) else each._asdict() for each in timings]
            self._points = [
                (dict(each["dims"]), each["threads"], [*map(float, each["bursts_ms"])])
                for each in records
                if each["engine"] == "jitort"
            ]
            machines = {(each["processor"], each["target"]) for each in records}
            if not all(len(bursts) > 2 and all(0 < ms < math.inf for ms in bursts) for _, _, bursts in self._points):
                raise ValueError
        except (AttributeError, KeyError, TypeError, ValueError):
            raise UnusableBaseline("The baseline is not what this version's `jitort bench --json` prints") from None
        for other, other_target in machines - {(processor, target)}:
            raise UnusableBaseline(
                f"The baseline is from another processor, {other} (as {other_target}). "
                f"This one is {processor} (as {target})"
            )

    def limit(self, dims: Mapping[str, int], threads: int, position: int) -> Limit:
        """For the model at that position among those that were timed together. One alone serves for all."""
        found = [bursts for *point, bursts in self._points if point == [dims, threads]]
        if not found:
            raise UnusableBaseline(f"The baseline has no time for the sizes {dims} on {threads} threads")
        return Limit(found[min(position, len(found) - 1)], self._limit)


def _noise(bursts: Sequence[float]) -> float:
    best, _, third = sorted(bursts)[:3]
    return third / best - 1
