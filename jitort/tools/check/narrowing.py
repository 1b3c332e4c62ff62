"""What a narrower precision costs in accuracy, and what it gains in time."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jitort.ir.errors import Error
from jitort.runtime.session.config import PRECISION
from jitort.tools.check.drift import Drift, difference
from jitort.tools.engines import IN_FLOAT32, Run, Setup, open_model
from jitort.tools.feeds.inputs import Feeder
from jitort.tools.terminal import working

_ROUNDS, _BURST_SECONDS = 5, 0.1


@dataclass
class Narrowing(Drift):
    """The outputs in `precision`, beside those in float32. Times are medians."""

    precision: str
    median_ms: float
    float32_ms: float

    @property
    def agrees(self) -> bool:
        return all(each.rms <= self.tolerance for each in self.outputs.values())


def measure_narrowing(
    model: str | bytes, precision: str, make_feed: Callable[[Feeder], dict[str, Any]], tolerance: float, threads: int
) -> Narrowing:
    feed, setup = make_feed(feeder := Feeder(model)), Setup(threads, config={PRECISION: precision})
    try:
        with working("compiling and running"):
            runs = [open_model(engine, model, setup) for engine in ("jitort", IN_FLOAT32)]
            got, want = (run(feed) for run in runs)
            narrow_ms, wide_ms = _times_in_turns(runs, feed)
    except Error as error:
        raise feeder.with_sizes(error, feed) from None
    outputs = {info.name: difference(*pair) for info, *pair in zip(feeder.signature.outputs, got, want)}
    return Narrowing("float32", tolerance, outputs, [], precision, narrow_ms, wide_ms)


def _times_in_turns(runs: Sequence[Run], feed: Mapping[str, Any]) -> list[float]:
    times: list[list[float]] = [[] for _ in runs]
    for run, own in [*zip(runs, times)] * _ROUNDS:
        end = (began := time.perf_counter()) + _BURST_SECONDS
        while began < end:
            run(feed)
            now = time.perf_counter()
            own.append(now - began)
            began = now
    return [1e3 * statistics.median(own) for own in times]
