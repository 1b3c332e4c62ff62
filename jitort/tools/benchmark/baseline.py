"""Compares times with those of an earlier run.

Whatever else goes on in a machine only adds time. So the fastest runs are compared, and the noise is how nearly
other bursts repeat them.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from jitort.ir.errors import InvalidArgument

_NEAR = 1.03


class UnusableBaseline(InvalidArgument):
    """It says nothing about this run."""


class Speed(NamedTuple):
    """As in a `Timing`."""

    fastest_ms: Sequence[float]
    probe_ms: float

    @property
    def noise(self) -> float:
        best, _, third = sorted(self.fastest_ms)[:3]
        return third / best - 1


def pooled(speeds: Sequence[Speed]) -> Speed:
    return Speed([ms for speed in speeds for ms in speed.fastest_ms], min(speed.probe_ms for speed in speeds))


def is_settled(speeds: Sequence[Speed]) -> bool:
    """Whether two races have come near the fastest run."""
    bests = sorted(min(speed.fastest_ms) for speed in speeds)
    return len(bests) > 1 and bests[1] <= bests[0] * _NEAR


class Limit(NamedTuple):
    """For one point."""

    earlier: Speed
    max_slowdown: float

    def slowdown(self, now: Speed) -> float:
        """Less what a slower clock explains. A faster one need not help, as memory may set the pace."""
        return min(now.fastest_ms) / min(self.earlier.fastest_ms) / max(now.probe_ms / self.earlier.probe_ms, 1)

    def noise(self, now: Speed) -> float:
        return math.hypot(self.earlier.noise, now.noise)


class Baseline:
    def __init__(self, timings: Iterable[Any], processor: str, target: str, max_slowdown: float) -> None:
        """The timings are `Timing`s, or their JSON."""
        if not 1 <= max_slowdown < math.inf:
            raise InvalidArgument(f"The largest slowdown is a ratio of 1 or more, such as 1.1, and is {max_slowdown}")
        self._limit = max_slowdown
        try:
            records = [each if isinstance(each, Mapping) else each._asdict() for each in timings]
            self._points = [
                (dict(each["dims"]), each["threads"], Speed([*map(float, each["fastest_ms"])], float(each["probe_ms"])))
                for each in records
                if each["engine"] == "jitort"
            ]
            machines = {(each["processor"], each["target"]) for each in records}
            for _, _, (fastest, probe) in self._points:
                if len(fastest) < 3 or not all(0 < ms < math.inf for ms in (*fastest, probe)):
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
        found = [speed for *point, speed in self._points if point == [dims, threads]]
        if not found:
            raise UnusableBaseline(f"The baseline has no time for the sizes {dims} on {threads} threads")
        return Limit(found[min(position, len(found) - 1)], self._limit)
