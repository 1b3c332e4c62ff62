"""Times one model in several engines, and compares their outputs.

The engines take turns in short bursts, so a slow spell of the machine falls on all of them.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jitort.ir.errors import Error
from jitort.tools.benchmark.worker import Runner
from jitort.tools.differences import overall_difference
from jitort.tools.engines import Setup

_PAUSE_SECONDS = 0.05  # for the previous engine's threads to stop spinning


@dataclass
class Entrant:
    """What became of one engine."""

    failure: Error | None = None
    start_seconds: float = math.nan
    difference: float = math.inf  # of its outputs from the first engine's
    bursts: list[list[float]] = field(default_factory=list)  # the seconds of each run
    peak_bytes: int | None = None

    def median(self) -> float:
        """Of the bursts' medians."""
        return float(np.median([np.median(burst) for burst in self.bursts]))

    def percentile(self, percent: float) -> float:
        """Each burst weighs the same, as in the median, however many runs it got through."""
        weights = np.concatenate([np.full(len(burst), 1 / len(burst)) for burst in self.bursts])
        return float(np.percentile(np.concatenate(self.bursts), percent, method="inverted_cdf", weights=weights))


def race(
    engines: Sequence[str],
    model: str | bytes,
    feed: Mapping[str, Any],
    setup: Setup,
    *,
    rounds: int,
    burst_seconds: float,
    warmup: int = 0,
    on_turn: Callable[[], object] = lambda: None,
) -> dict[str, Entrant]:
    """Each engine has a turn to start and warm up, and then one in each round. One that fails drops out."""
    entrants = {engine: Entrant() for engine in engines}

    @contextmanager
    def turn(engine: str) -> Iterator[Entrant]:
        time.sleep(_PAUSE_SECONDS if setup.threads > 1 and len(engines) > 1 else 0)
        try:
            yield entrants[engine]
        except Error as error:
            entrants[engine].failure = error
        on_turn()

    with ExitStack() as stack:
        runners, outputs = {}, {}
        for engine in engines:
            with turn(engine) as entrant:
                runners[engine] = runner = stack.enter_context(closing(Runner()))
                outputs[engine], entrant.start_seconds = runner.ask("start", engine, model, setup, feed)
                entrant.difference = overall_difference(outputs[engine], outputs.get(engines[0]))
                runner.ask("burst", 0, warmup)
        for engine in [*engines] * rounds:
            with turn(engine) as entrant:
                if not entrant.failure:
                    entrant.bursts.append(runners[engine].ask("burst", burst_seconds, 1))
                    entrant.peak_bytes = runners[engine].ask("peak_bytes")
    return entrants
