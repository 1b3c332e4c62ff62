"""What a run records, and the speedups that follow from it."""

import statistics
from collections.abc import Iterable
from typing import TypedDict


class Result(TypedDict, total=False):
    """One engine on one case: a time if its outputs are right, or else a failure."""

    ms: float
    difference: float
    failure: str


class Report(TypedDict):
    threads: int
    versions: dict[str, str]
    cases: dict[str, dict[str, Result]]


def speedup(results: dict[str, Result]) -> float | None:
    """The faster peer's time over jitort's, if both have one."""
    times = {engine: result["ms"] for engine, result in results.items() if "ms" in result}
    ours = times.pop("jitort", None)
    return min(times.values()) / ours if ours and times else None


def mean_speedup(cases: Iterable[dict[str, Result]]) -> float | None:
    """The geometric mean. There is none if a case failed, since leaving that case out would flatter the rest."""
    speedups = [speedup(results) for results in cases]
    return statistics.geometric_mean(filter(None, speedups)) if speedups and all(speedups) else None


def format_speedup(ratio: float | None) -> str:
    return f"{ratio:.2f}x" if ratio else "-"


def format_time(result: Result) -> str:
    """Milliseconds, to three digits or so."""
    if "ms" not in result:
        return "fails"
    return f"{result['ms']:.0f}" if result["ms"] >= 99.95 else f"{result['ms']:#.3g}"
