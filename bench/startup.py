"""Measures a new process from the import of its engine to its first result: seconds, and peak resident memory.

jitort starts cold, with an empty cache, and then warm, from the cache that the cold start left. Each figure is the
median of the rounds. Without names it runs the group `untuned`. It prints a Markdown table, and needs Linux.
"""

import os
import pickle
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from caches import filled
from cases import CASES, Feeds
from command import make_parser, select
from models import gather
from recipes import FOLDER

from jitort.tools.differences import overall_difference

ENGINE_OF = {"onnxruntime": "onnxruntime", "cold": "jitort", "warm": "jitort"}  # for each kind of start, in order


class Cost(NamedTuple):
    seconds: float
    megabytes: float


class Start(NamedTuple):
    cost: Cost
    compiled: bool
    outputs: list[Any]


class NoFigure(Exception):
    """A start failed, was wrong, or was not of the kind that was asked for."""


def start(engine: str, model: Path, threads: int, feed_file: Path, cache: str) -> Start:
    report = feed_file.with_name("report")
    program = Path(__file__).with_name("first_result.py")
    done = subprocess.run(
        [sys.executable, "-P", program, engine, model, str(threads), feed_file, report],
        env=os.environ | {"JITORT_CACHE_DIR": cache, "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise NoFigure(f"{engine} ended with the status {done.returncode}: {done.stderr[-300:]}")
    seconds, peak_bytes, compiled, outputs = pickle.loads(report.read_bytes())
    return Start(Cost(seconds, peak_bytes / 1e6), compiled, outputs)


def measure(model: Path, feeds: Feeds, tolerance: float, threads: int, rounds: int) -> dict[str, Cost]:
    costs: dict[str, list[Cost]] = {kind: [] for kind in ENGINE_OF}
    with tempfile.TemporaryDirectory() as scratch:
        feed_file = Path(scratch, "feed.npz")
        np.savez(feed_file, **feeds)
        # This start is not counted: it may have to read the model from the disk.
        expected = start("onnxruntime", model, threads, feed_file, scratch).outputs
        for _ in range(rounds):
            with tempfile.TemporaryDirectory(dir=scratch) as cache:
                for kind, engine in ENGINE_OF.items():
                    cost, compiled, outputs = start(engine, model, threads, feed_file, cache)
                    if (size := overall_difference(outputs, expected)) > tolerance:
                        raise NoFigure(f"the {kind} start's outputs differ by {size:.1e}, over {tolerance:.0e}")
                    if compiled != (kind == "cold"):
                        raise NoFigure(f"the {kind} start compiled {'something' if compiled else 'nothing'}")
                    costs[kind].append(cost)
    return {kind: Cost(*map(statistics.median, zip(*each))) for kind, each in costs.items()}


def print_cells(name: str, cells: Sequence[str]) -> None:
    print(f"| {' | '.join([name, *cells])} |", flush=True)


def mean_ratios(cases: Sequence[dict[str, Cost]]) -> list[float]:
    """For each column, the geometric mean of its ratios to onnxruntime's figure."""
    return [
        statistics.geometric_mean(getattr(case[kind], unit) / getattr(case["onnxruntime"], unit) for case in cases)
        for unit in Cost._fields
        for kind in ENGINE_OF
    ]


def main() -> int:
    groups = {name: case.group for name, case in CASES.items()}
    parser = make_parser(__doc__, groups, rounds=3)
    parser.add_argument("--folder", type=Path, default=FOLDER, help="of the models (default: %(default)s)")
    options = parser.parse_args()
    names = select(parser, groups, options.names or ["untuned"])
    paths = gather(names, options.folder)

    headings = [f"{kind}, {unit}" for unit in ("s", "MB") for kind in ENGINE_OF]
    print_cells("Case", headings)
    print_cells("---", ["--:"] * len(headings))
    cases = []
    for name, path in paths.items():
        case = CASES[name]
        try:
            costs = measure(path, filled(case.feeds(), path), case.tolerance, options.threads, options.rounds)
        except NoFigure as error:
            print(f"{name}: {error}", file=sys.stderr)
            print_cells(name, ["fails"] * len(headings))
            continue
        cases.append(costs)
        print_cells(name, [f"{c.seconds:.2f}" for c in costs.values()] + [f"{c.megabytes:.0f}" for c in costs.values()])
    if len(cases) < len(names):  # A mean that left a case out would flatter the rest.
        return 1
    print_cells("over onnxruntime's, geometric mean", [f"{ratio:.2f}x" for ratio in mean_ratios(cases)])
    return 0


if __name__ == "__main__":
    sys.exit(main())
