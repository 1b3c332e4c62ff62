"""Checks a range of seeds, and prints each failure cut down."""

import argparse
import multiprocessing
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import onnx

from .. import conftest  # noqa: F401 (It switches off telemetry, and keeps the user's cache out of it.)
from .compare import Failure, check, setups_for
from .generate import generate
from .shrink import describe, shrink

_PATIENCE = 300  # seconds for one graph


def _check_or_die(case, setups):
    signal.alarm(_PATIENCE)
    failure = check(case, setups)
    signal.alarm(0)
    return failure


class Worker:
    """Checks cases in another process, so that a crash or a hang is a failure like any other."""

    def __init__(self):
        self._pool = None

    def check(self, case, setups):
        self._pool = self._pool or ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        try:
            return self._pool.submit(_check_or_die, case, setups).result()
        except BrokenProcessPool:
            self._pool = None
            return Failure("crash", "the process died, or took too long")


def report(worker, case, failure, folder):
    setups = setups_for(case.seed)
    alone = [(setup,) for setup in setups]

    def fails(smaller, setups):
        found = worker.check(smaller, setups)
        return found is not None and found.kind == failure.kind

    setups = next((each for each in alone if fails(case, each)), setups)
    case = shrink(case, lambda smaller: fails(smaller, setups))
    print(describe(case), worker.check(case, setups), setups, "", sep="\n", flush=True)
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(case.model(), folder / f"seed{case.seed}.onnx")


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("first", type=int, nargs="?", default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000, help="how many graphs")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no graph after this long")
    parser.add_argument("--no-shrink", action="store_true", help="only list the failures")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="write each shrunk model there")
    arguments = parser.parse_args()
    worker, end, ran, failed = Worker(), time.monotonic() + arguments.seconds, 0, []
    while ran < arguments.count and time.monotonic() < end:
        case, ran = generate(arguments.first + ran), ran + 1
        print(f"seed {case.seed}", end="\r", file=sys.stderr, flush=True)
        if failure := worker.check(case, setups_for(case.seed)):
            failed.append(case.seed)
            print(f"seed {case.seed}: {failure}", flush=True)
            if not arguments.no_shrink:
                report(worker, case, failure, arguments.save)
    print(f"{ran} graphs from seed {arguments.first}; {len(failed)} failed: {failed}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
