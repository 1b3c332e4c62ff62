"""The options and the output that the benchmarks share."""

import argparse
import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

from engines import ENGINES
from results import Result, format_speedup, mean_speedup

Cases = dict[str, dict[str, Result]]


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return number


def make_parser(description: str, groups: dict[str, str], rounds: int) -> argparse.ArgumentParser:
    """`groups` gives each case's group."""
    listing = [
        f"  {group}: {' '.join(name for name in groups if groups[name] == group)}"
        for group in dict.fromkeys(groups.values())
    ]
    parser = argparse.ArgumentParser(
        description=description,
        epilog="\n".join(["groups and their cases:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", help="cases or groups")
    parser.add_argument("--threads", type=positive, default=1, help="for each engine (default: 1)")
    parser.add_argument("--rounds", type=positive, default=rounds, help=f"turns for each engine (default: {rounds})")
    return parser


def add_comparison_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--engines", nargs="+", choices=ENGINES, default=list(ENGINES), help="onnxruntime, the reference, always runs"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here, for chart.py")


def select(parser: argparse.ArgumentParser, groups: dict[str, str], names: list[str]) -> list[str]:
    if unknown := [name for name in names if name not in (*groups, *groups.values())]:
        parser.error(f"no case or group is called {', '.join(unknown)}; --help lists them")
    return [name for name, group in groups.items() if name in names or group in names]


def print_row(name: str, cells: list[str], results: dict[str, Result] | None = None) -> None:
    print(f"{name:24}", *(f"{cell:>16}" for cell in cells), flush=True)
    for engine, result in (results or {}).items():
        if "failure" in result:
            print(f"    {engine}: {' '.join(result['failure'].split())[:300]}")


def conclude(cases: Cases, engines: list[str], options: argparse.Namespace, **more: Any) -> int:
    """Prints the mean and writes the report. Returns the exit status: 1 if jitort failed or was wrong anywhere."""
    if mean := mean_speedup(cases.values()):
        print(f"Geometric mean of the speedups over the faster peer: {format_speedup(mean)}")
    if options.json:
        from jitort import __version__  # Only here, since models are fetched without jitort.

        versions = {engine: __version__ if engine == "jitort" else version(engine) for engine in engines}
        report = {"threads": options.threads, "versions": versions, **more, "cases": cases}
        options.json.write_text(json.dumps(report, indent=1) + "\n")
    return int(any("failure" in results.get("jitort", {}) for results in cases.values()))
