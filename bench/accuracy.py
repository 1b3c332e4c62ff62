"""Says how far each narrow model's first output lies from its float32 original's, in onnxruntime and in jitort.

The measure is the relative RMS difference, and onnxruntime runs the original. Each model decodes over its own cache.
"""

import argparse
from pathlib import Path

import numpy as np
from caches import filled
from cases import CASES, Feeds
from command import print_row
from recipes import FOLDER, obtain

from jitort.tools.differences import overall_difference
from jitort.tools.engines import Setup, open_model

ENGINES = "onnxruntime", "jitort"


def first_output(engine: str, path: Path, feeds: Feeds) -> np.ndarray:
    return open_model(engine, str(path), Setup())(filled(feeds, path))[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=FOLDER, help="of the models (default: %(default)s)")
    folder = parser.parse_args().folder
    print_row("", list(ENGINES))
    for name, case in CASES.items():
        if case.original:
            like = CASES[case.original]
            want = first_output(ENGINES[0], obtain(like.model, folder), like.feeds() | case.feeds())
            outputs = [first_output(engine, obtain(case.model, folder), case.feeds()) for engine in ENGINES]
            print_row(name, [f"{overall_difference(output, want):.2g}" for output in outputs])


if __name__ == "__main__":
    main()
