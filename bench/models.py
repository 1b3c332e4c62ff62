"""Times whole models in jitort, onnxruntime and OpenVINO, and compares their outputs.

Without names it runs all groups but `long`, `held_out` and `untuned`. A model that is not in the folder is fetched or
exported first; exporting needs the `export` extra. `difference` is jitort's relative RMS difference from onnxruntime.
"""

import sys
from pathlib import Path

from caches import filled
from cases import CASES
from command import add_comparison_options, conclude, make_parser, print_row, select
from engines import Comparison
from recipes import FOLDER, obtain
from results import format_speedup, format_time, speedup

BURST_SECONDS = 0.15


def gather(names: list[str], folder: Path) -> dict[str, Path]:
    """The file of each case, leaving out those that need a package which is not installed."""
    paths = {}
    for name in names:
        try:
            paths[name] = obtain(CASES[name].model, folder)
        except ModuleNotFoundError as error:
            print(f"Skipping {name}, whose model is made with the extras `bench` and `export`: {error}")
    return paths


def main() -> int:
    groups = {name: case.group for name, case in CASES.items()}
    parser = make_parser(__doc__, groups, rounds=7)
    add_comparison_options(parser)
    parser.add_argument("--precision", default="float32", help="jitort's; the peers stay in float32")
    parser.add_argument("--folder", type=Path, default=FOLDER, help="of the models (default: %(default)s)")
    parser.add_argument("--fetch-only", action="store_true", help="fetch or export, and stop; needs no jitort")
    options = parser.parse_args()

    names = select(parser, groups, options.names or ["float", "llm", "narrow", "trees"])
    paths = gather(names, options.folder)
    if options.fetch_only or not paths:
        print(*dict.fromkeys(paths.values()), sep="\n")
        return int(len(paths) < len(names))

    cases = {}
    comparison = Comparison(
        options.engines, options.threads, options.rounds, BURST_SECONDS, precision=options.precision
    )
    print_row("", [*(f"{engine} ms" for engine in comparison.engines), "speedup", "difference"])
    for name, path in paths.items():
        cases[name] = results = comparison.measure(path, filled(CASES[name].feeds(), path), CASES[name].tolerance)
        difference = results.get("jitort", {}).get("difference")
        verdict = [format_speedup(speedup(results)), "-" if difference is None else f"{difference:.0e}"]
        print_row(name, [*map(format_time, results.values()), *verdict], results)
    return conclude(cases, comparison.engines, options)


if __name__ == "__main__":
    sys.exit(main())
