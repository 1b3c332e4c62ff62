"""Time models in turns, beside other engines or against a baseline."""

from __future__ import annotations

import argparse
import json
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jitort.cli.arguments import (
    add_inputs,
    add_json,
    add_model,
    add_precision,
    add_sizes,
    amount,
    given_inputs,
    threads,
)
from jitort.cli.printing import megabytes, print_json, print_line, print_note, print_table
from jitort.tools.benchmark.baseline import UnusableBaseline
from jitort.tools.differences import usual_tolerance
from jitort.tools.engines import TIMED_PEERS

if TYPE_CHECKING:
    from jitort.tools.benchmark.timing import Timing

_MISTAKE = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser, "+")
    add_sizes(parser, "batch=8 sets an open dimension, batch=1,8 sweeps it, and sequence=16:512 sweeps it by doubling")
    add_inputs(parser)
    parser.add_argument("--threads", type=_counts, metavar="N,...", help="1,2,4 is a sweep (default: one per core)")
    add_precision(parser)
    parser.add_argument("--against", action="append", default=[], choices=TIMED_PEERS, help="repeat it for both")
    parser.add_argument("--seconds", type=amount, help="for each engine and point (default: 1, or 3 to record or gate)")
    parser.add_argument("--warmup", type=int, default=3, metavar="RUNS", help="before the timing (default: 3)")
    parser.add_argument("--tolerance", type=amount, help="of differences (default: 0.001, or 0.05 if not in float32)")
    parser.add_argument("--baseline", metavar="FILE", help="what --json printed earlier, on the same processor")
    parser.add_argument("--max-slowdown", type=amount, metavar="RATIO", help="against the baseline (default: 1.1)")
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    from jitort.tools.benchmark.timing import benchmark

    if arguments.max_slowdown is not None and arguments.baseline is None:
        print_note("bench", "--max-slowdown needs --baseline")
        return _MISTAKE
    usual_seconds = 3 if arguments.json or arguments.baseline else 1  # A busy machine is seldom quiet within one.
    try:
        timings = benchmark(
            arguments.model,
            {name: _doubling(asked) if isinstance(asked, range) else asked for name, asked in arguments.dim},
            inputs=lambda feeder: given_inputs(arguments, feeder.signature),
            threads=arguments.threads,
            precision=arguments.precision,
            against=arguments.against,
            seconds=usual_seconds if arguments.seconds is None else arguments.seconds,
            warmup=arguments.warmup,
            baseline=None if arguments.baseline is None else _read_baseline(arguments.baseline),
            confirm=arguments.json,
            max_slowdown=1.1 if arguments.max_slowdown is None else arguments.max_slowdown,
        )
    except UnusableBaseline as error:  # A gate must be able to tell this from a slowdown.
        print_note("bench", error.cause)
        return _MISTAKE
    tolerance = usual_tolerance(timings[0].precision) if arguments.tolerance is None else arguments.tolerance
    problems = dict.fromkeys(filter(None, (_problem(timing, tolerance) for timing in timings)))
    if arguments.json:
        print_json([timing._asdict() for timing in timings])
    else:
        _print(timings, len(arguments.model), tolerance)
        for problem in problems:
            print_line(problem)
    return int(bool(problems))


def _read_baseline(path: str) -> Any:
    try:
        return json.loads(Path(path).read_bytes()) or []
    except (OSError, ValueError) as error:
        raise UnusableBaseline(f"Cannot read the baseline {path}: {getattr(error, 'strerror', error)}") from None


def _print(timings: list[Timing], model_count: int, tolerance: float) -> None:
    """Each time is compared with the first at its point, which is jitort's with the first model."""
    engine_count = len({timing.engine for timing in timings})
    rows = []
    for number, timing in enumerate(timings):
        first = timings[number - number % (model_count * engine_count)]
        row: dict[str, object] = {"threads": timing.threads}
        row |= {"model": timing.model} if model_count > 1 else {}
        suffix = "" if timing.precision == "float32" else f"-{timing.precision}"
        row |= {"engine": timing.engine + suffix, **_figures(timing)}
        if timing.difference is not None:
            ours = timings[number - number % engine_count]
            speedup = "-" if _problem(timing, tolerance) else _ratio(timing, ours)
            row |= {"difference": f"{timing.difference:.0e}", "speedup": speedup}
        elif timing is not first and timing.median_ms:
            row["time over first"] = _ratio(timing, first)
        if timing.slowdown is not None:
            row |= {"slowdown": f"{timing.slowdown:.2f}x", "noise": f"{timing.noise:.0%}"}
        rows.append(row)
    names = list(dict.fromkeys(name for timing in timings for name in timing.dims))
    heads = list(dict.fromkeys(head for row in rows for head in row))
    cells = [
        [*map(each.dims.get, names, repeat("")), *map(row.get, heads, repeat(""))] for each, row in zip(timings, rows)
    ]
    alignment = "".join("<" if head in ("model", "engine") else ">" for head in heads)
    print_table([[*names, *heads], *cells], ">" * len(names) + alignment)


def _figures(timing: Timing) -> dict[str, object]:
    if timing.median_ms is None:
        return {"median ms": "fails"}
    return {
        "median ms": _digits(timing.median_ms),
        "p10 - p90": f"{_digits(timing.p10_ms)} - {_digits(timing.p90_ms)}",
        "runs": timing.runs,
        "compile ms": f"{timing.compile_ms:.0f}",
        "peak memory": megabytes(timing.peak_bytes) if timing.peak_bytes else "-",
    }


def _ratio(timing: Timing, other: Timing) -> str:
    return f"{timing.median_ms / other.median_ms:.2f}x" if timing.median_ms and other.median_ms else "-"


def _problem(timing: Timing, tolerance: float) -> str:
    if timing.failure:
        return f"{timing.engine} fails: {timing.failure}"
    if (timing.difference or 0) > tolerance:
        return f"{timing.engine}'s outputs differ from jitort's by more than {tolerance:g}. `jitort check` finds where"
    if timing.is_too_slow:
        return f"{timing.model} takes {timing.slowdown:.2f} times as long as the baseline at {timing.dims}"
    return ""


def _digits(milliseconds: float | None) -> str:
    return f"{milliseconds:.0f}" if milliseconds and milliseconds >= 99.95 else f"{milliseconds:#.3g}"


def _doubling(span: range) -> list[int]:
    doubled = [max(span.start, 1) << power for power in range(span.stop.bit_length())]
    return [size for size in (span.start, *doubled, span.stop - 1) if size in span]


def _counts(text: str) -> list[int]:
    return [threads(part) for part in text.split(",")]
