"""Times engines and models, and compares their outputs.

They take turns in short bursts, so a slow spell of the machine falls on all of them.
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
    """An engine with a model, and what became of it."""

    engine: str
    model: str | bytes
    feed: Mapping[str, Any]
    failure: Error | None = None
    start_seconds: float = math.nan
    outputs: list[Any] | None = None
    bursts: list[list[float]] = field(default_factory=list)  # the seconds of each run
    peak_bytes: int | None = None
    probe_seconds: float = math.inf  # of a fixed piece of work, at the processor's highest clock rate

    def median(self) -> float:
        """Of the bursts' medians."""
        return float(np.median([np.median(burst) for burst in self.bursts]))

    def difference(self, other: Entrant) -> float:
        return overall_difference(self.outputs, other.outputs)

    def percentile(self, percent: float) -> float:
        """Each burst weighs the same, as in the median, however many runs it got through."""
        weights = np.concatenate([np.full(len(burst), 1 / len(burst)) for burst in self.bursts])
        return float(np.percentile(np.concatenate(self.bursts), percent, method="inverted_cdf", weights=weights))


def race(
    entrants: Sequence[Entrant],
    setup: Setup,
    *,
    rounds: int,
    burst_seconds: float,
    warmup: int = 0,
    on_turn: Callable[[], object] = lambda: None,
) -> None:
    """Each has a turn to start and warm up, and then one in each round. One that fails drops out."""

    @contextmanager
    def turn(entrant: Entrant) -> Iterator[None]:
        time.sleep(_PAUSE_SECONDS if setup.threads > 1 and len(entrants) > 1 else 0)
        try:
            yield
        except Error as error:
            entrant.failure = error
        on_turn()

    with ExitStack() as stack:
        runners = []
        for entrant in entrants:
            runners.append(runner := stack.enter_context(closing(Runner())))
            with turn(entrant):
                start = entrant.engine, entrant.model, setup, entrant.feed
                entrant.outputs, entrant.start_seconds = runner.ask("start", *start)
                runner.ask("burst", 0, warmup)
        for entrant, runner in [*zip(entrants, runners)] * rounds:
            with turn(entrant):
                if not entrant.failure:
                    entrant.bursts.append(runner.ask("burst", burst_seconds, 1))
                    entrant.peak_bytes = runner.ask("peak_bytes")
                    entrant.probe_seconds = runner.ask("probe_seconds")
