"""Time a model or one operator, alone or in turns with other engines."""

from __future__ import annotations

import argparse

from jitort.cli.arguments import add_inputs, add_json, add_model, add_sizes, amount, threads
from jitort.cli.printing import megabytes, print_json, print_line, print_table
from jitort.tools.benchmark.operators import model_source
from jitort.tools.benchmark.timing import PEERS, Timing, benchmark
from jitort.tools.inputs import read_inputs, signature_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_sizes(parser, "batch=8 sets an open dimension, batch=1,8 sweeps it, and sequence=16:512 sweeps it by doubling")
    add_inputs(parser)
    parser.add_argument("--threads", type=_counts, metavar="N,...", help="1,2,4 is a sweep (default: one per core)")
    parser.add_argument("--against", action="append", default=[], choices=PEERS, help="repeat it for both")
    parser.add_argument("--seconds", type=amount, default=1.0, help="to time each engine at each point (default: 1)")
    parser.add_argument("--warmup", type=int, default=3, metavar="RUNS", help="before the timing (default: 3)")
    parser.add_argument("--tolerance", type=amount, default=1e-3, help="of outputs' differences (default: 0.001)")
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    source = model_source(arguments.model)
    timings = benchmark(
        source,
        {name: _doubling(asked) if isinstance(asked, range) else asked for name, asked in arguments.dim},
        inputs=read_inputs(signature_of(source), arguments.inputs),
        threads=arguments.threads,
        against=arguments.against,
        seconds=arguments.seconds,
        warmup=arguments.warmup,
    )
    problems = dict.fromkeys(filter(None, (_problem(timing, arguments.tolerance) for timing in timings)))
    if arguments.json:
        print_json([timing._asdict() for timing in timings])
    else:
        _print(timings, arguments.tolerance)
        for problem in problems:
            print_line(problem)
    return int(bool(problems))


def _print(timings: list[Timing], tolerance: float) -> None:
    heads = [*timings[0].dims, "threads", "engine", "median ms", "p10 - p90", "runs", "compile ms", "peak memory"]
    has_peers = any(timing.engine != "jitort" for timing in timings)
    rows: list[list[object]] = [[*heads, *(["difference", "speedup"] if has_peers else [])]]
    for timing in timings:
        row: list[object] = [*timing.dims.values(), timing.threads, timing.engine]
        if timing.median_ms is None:
            rows.append([*row, "fails"])
            continue
        row += [_digits(timing.median_ms), f"{_digits(timing.p10_ms)} - {_digits(timing.p90_ms)}", timing.runs]
        row += [f"{timing.compile_ms:.0f}", megabytes(timing.peak_bytes) if timing.peak_bytes else "-"]
        if timing.difference is None:
            ours = timing.median_ms
        else:
            speedup = "-" if _problem(timing, tolerance) else f"{timing.median_ms / ours:.2f}x"
            row += [f"{timing.difference:.0e}", speedup]
        rows.append(row)
    alignment = (">" * heads.index("engine") + "<").ljust(len(rows[0]), ">")
    print_table([row + [""] * (len(alignment) - len(row)) for row in rows], alignment)


def _problem(timing: Timing, tolerance: float) -> str:
    if timing.failure:
        return f"{timing.engine} fails: {timing.failure}"
    if (timing.difference or 0) > tolerance:
        return f"{timing.engine}'s outputs differ from jitort's by more than {tolerance:g}. `jitort check` finds where"
    return ""


def _digits(milliseconds: float | None) -> str:
    return f"{milliseconds:.0f}" if milliseconds and milliseconds >= 99.95 else f"{milliseconds:#.3g}"


def _doubling(span: range) -> list[int]:
    doubled = [max(span.start, 1) << power for power in range(span.stop.bit_length())]
    return [size for size in (span.start, *doubled, span.stop - 1) if size in span]


def _counts(text: str) -> list[int]:
    return [threads(part) for part in text.split(",")]
