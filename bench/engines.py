"""Times one model in jitort, onnxruntime and OpenVINO, and compares their outputs.

Each engine has a process of its own, so its threads and allocator cannot disturb another's. The engines take turns
in short bursts, so a slow spell of the machine falls on all of them. A time is the median of the bursts' medians.
"""

import importlib
import math
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from cases import Feeds
from results import Result

# Both peers report usage over the network unless told otherwise.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

REFERENCE = "onnxruntime"
PAUSE_SECONDS = 0.05  # for the previous engine's threads to stop spinning

Run = Callable[[], list[np.ndarray]]


def _open_session(module: str, path: Path, feeds: Feeds, threads: int) -> Run:
    engine = importlib.import_module(module)
    options = engine.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return partial(engine.InferenceSession(str(path), options).run, None, feeds)


def _open_openvino(path: Path, feeds: Feeds, threads: int) -> Run:
    import openvino

    # Left to itself, it computes in bfloat16 where the processor can.
    settings = dict(INFERENCE_PRECISION_HINT="f32", EXECUTION_MODE_HINT="ACCURACY", PERFORMANCE_HINT="LATENCY")
    model = openvino.Core().compile_model(path, "CPU", {**settings, "INFERENCE_NUM_THREADS": threads})
    request = model.create_infer_request()
    return lambda: list(request.infer(feeds, share_inputs=True, share_outputs=True).values())


ENGINES: dict[str, Callable[[Path, Feeds, int], Run]] = {
    REFERENCE: partial(_open_session, "onnxruntime"),
    "openvino": _open_openvino,
    "jitort": partial(_open_session, "jitort"),
}

Summary = Callable[[list[float]], float]

_loaded: dict[str, Run] = {}  # in an engine's process, the model that it holds


def _load(engine: str, path: Path, feeds: Feeds, threads: int) -> list[np.ndarray]:
    _loaded.clear()
    _loaded[engine] = ENGINES[engine](path, feeds, threads)
    return _loaded[engine]()


def _burst(engine: str, seconds: float, summary: Summary) -> float:
    run, times = _loaded[engine], list[float]()
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not times:
        run()
        times.append(time.perf_counter() - start)
    return summary(times)


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:  # Unpickling an engine's own error would import the engine into the parent.
        raise RuntimeError(f"{type(error).__name__}: {error}") from None


def difference(outputs: list[np.ndarray], reference: list[np.ndarray]) -> float:
    """The largest relative RMS difference of any output. A wrong shape or type, or a NaN, makes it infinite."""
    if [(got.shape, got.dtype) for got in outputs] != [(want.shape, want.dtype) for want in reference]:
        return math.inf
    errors = [
        float(np.linalg.norm(got.astype(np.float64) - want)) / (float(np.linalg.norm(want)) or 1.0)
        for got, want in zip(outputs, reference)
    ]
    return max(errors) if all(map(math.isfinite, errors)) else math.inf


class Comparison:
    """The engines' processes, which serve one model after another. The reference engine always takes part."""

    def __init__(self, engines: list[str], threads: int, rounds: int, burst_seconds: float, best: bool = False) -> None:
        self._summary: Summary = min if best else statistics.median
        self.engines = [engine for engine in ENGINES if engine in (REFERENCE, *engines)]
        self._threads, self._rounds, self._burst_seconds = threads, rounds, burst_seconds
        self._processes: dict[str, ProcessPoolExecutor] = {}

    def measure(self, path: Path, feeds: Feeds, tolerance: float) -> dict[str, Result]:
        outputs, failures = {}, {}
        for engine in self.engines:
            try:
                outputs[engine] = self._ask(engine, _load, path, feeds, self._threads)
            except RuntimeError as error:
                failures[engine] = str(error)

        errors = {engine: difference(got, outputs.get(REFERENCE, [])) for engine, got in outputs.items()}
        for engine, size in errors.items():
            if size > tolerance:
                failures[engine] = f"its outputs differ from {REFERENCE}'s by {size:.1e}, over {tolerance:.0e}"

        bursts: dict[str, list[float]] = {engine: [] for engine in self.engines}
        for engine in self.engines * self._rounds:
            if engine not in failures:
                time.sleep(PAUSE_SECONDS if self._threads > 1 else 0)
                try:
                    bursts[engine].append(self._ask(engine, _burst, self._burst_seconds, self._summary))
                except RuntimeError as error:
                    failures[engine] = str(error)

        return {
            engine: {"failure": failures[engine]}
            if engine in failures
            else {"ms": 1e3 * self._summary(bursts[engine]), "difference": errors[engine]}
            for engine in self.engines
        }

    def close(self) -> None:
        for process in self._processes.values():
            process.shutdown()

    def _ask(self, engine: str, function: Callable[..., Any], *arguments: Any) -> Any:
        if engine not in self._processes:
            self._processes[engine] = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            return self._processes[engine].submit(_call, function, engine, *arguments).result()
        except RuntimeError:  # The process may have died, so the next model gets a new one.
            self._processes.pop(engine).shutdown()
            raise
