"""Times one model in jitort, onnxruntime and OpenVINO. Only outputs that are like onnxruntime's earn a time."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from cases import Feeds
from results import Result

if TYPE_CHECKING:
    from jitort.tools.benchmark.race import Entrant

REFERENCE = "onnxruntime"
ENGINES = REFERENCE, "openvino", "jitort"
NARROW_TOLERANCE = 0.05  # as in `jitort check --precision`


@dataclass
class Comparison:
    asked: list[str]
    threads: int
    rounds: int
    burst_seconds: float
    best: bool = False
    precision: str = "float32"

    @property
    def engines(self) -> list[str]:
        """The reference always takes part."""
        return [engine for engine in ENGINES if engine in (REFERENCE, *self.asked)]

    def measure(
        self, model: Path | bytes, feeds: Feeds, tolerance: float, on_turn: Callable[[], object] = lambda: None
    ) -> dict[str, Result]:
        from jitort.tools.benchmark.race import Entrant, race
        from jitort.tools.engines import Setup  # Only here, since models are fetched without jitort.

        source = model if isinstance(model, bytes) else str(model)
        setup = Setup(self.threads, config={"jitort.precision": self.precision})
        tolerance = tolerance if self.precision == "float32" else max(tolerance, NARROW_TOLERANCE)
        entrants = [Entrant(engine, source, feeds) for engine in self.engines]
        race(entrants, setup, rounds=self.rounds, burst_seconds=self.burst_seconds, on_turn=on_turn)
        return {entrant.engine: self._result(entrant, entrants[0], tolerance) for entrant in entrants}

    def _result(self, entrant: "Entrant", reference: "Entrant", tolerance: float) -> Result:
        if entrant.failure:
            return {"failure": entrant.failure.cause}
        if (size := entrant.difference(reference)) > tolerance:
            return {"failure": f"its outputs differ from {REFERENCE}'s by {size:.1e}, over {tolerance:.0e}"}
        return {"ms": 1e3 * (min(map(min, entrant.bursts)) if self.best else entrant.median()), "difference": size}
