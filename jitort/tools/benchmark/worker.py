"""One engine with one model, in a process of its own, so that its threads and allocator disturb no other's.

It is a plain subprocess: `multiprocessing` would run the caller's script again.
"""

from __future__ import annotations

import math
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import xxhash

from jitort.compat import SITE
from jitort.ir.errors import Error, Fail
from jitort.runtime.system.usage import peak_memory
from jitort.tools.engines import Setup, import_engine, open_model, reason

_PROBED = bytes(1 << 15)
_BETWEEN_PROBES = 0.005  # seconds


class Runner:
    def __init__(self) -> None:
        folders = [folder or os.curdir for folder in sys.path if folder != SITE]  # There, onnxruntime is jitort.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(folders), "OPENBLAS_NUM_THREADS": "1"},
        )

    def ask(self, method: str, *arguments: Any) -> Any:
        """Call a method of the process's `_Served`. Whatever goes wrong there is raised as an `Error`."""
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump((method, arguments), self._process.stdin)
            self._process.stdin.flush()
            answer = pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise Fail(f"The engine's process ended with the status {self._process.wait()}") from None
        if isinstance(answer, Error):
            raise answer
        return answer

    def close(self) -> None:
        with suppress(OSError), self._process:
            self._process.kill()


class _Served:
    _probe = math.inf

    def start(self, engine: str, model: str | bytes, setup: Setup, feed: Mapping[str, Any]) -> tuple[list[Any], float]:
        """The first outputs, and the seconds from opening the model until they were there."""
        import_engine(engine)
        began = time.perf_counter()
        self._run, self._feed = open_model(engine, model, setup), feed
        return self._run(feed), time.perf_counter() - began

    def burst(self, seconds: float, at_least: int) -> list[float]:
        run, feed, times = self._run, self._feed, list[float]()
        end, probed = time.perf_counter() + seconds, -math.inf
        while (began := time.perf_counter()) < end or len(times) < at_least:
            run(feed)
            times.append(time.perf_counter() - began)
            if began - probed > _BETWEEN_PROBES:
                probed, self._probe = began, min(self._probe, *(_probe_clock() for _ in range(3)))
        return times

    def probe_seconds(self) -> float:
        return self._probe

    def peak_bytes(self) -> int | None:
        return peak_memory()


def _probe_clock() -> float:
    """The seconds of one chain of multiplications, which takes the same number of cycles every time."""
    began = time.perf_counter()
    xxhash.xxh32_intdigest(_PROBED)
    return time.perf_counter() - began


def _serve() -> None:
    answers, served = os.fdopen(os.dup(1), "wb"), _Served()
    os.dup2(2, 1)  # What an engine prints must not get among the answers.
    while True:
        method, arguments = pickle.load(sys.stdin.buffer)
        try:
            answer = getattr(served, method)(*arguments)
        except Exception as error:  # Unpickling a peer's own error would import the peer into the parent.
            answer = error if isinstance(error, Error) else Fail(reason(error))
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
