"""Runs a case in every way, and says where the results differ."""

from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import onnxruntime
from onnx.reference import ReferenceEvaluator

import jitort
from jitort.runtime.system.processor import CPU_ENTRY, runnable_targets

from .guard_pages import guard_pages


@dataclass(frozen=True)
class Setup:
    target: str
    fuse: bool = True
    threads: int = 1
    guarded: bool = False


@dataclass(frozen=True)
class Failure:
    kind: str  # Shrinking keeps it, so that it does not drift to another fault.
    detail: str
    setup: Setup | None = None


def setups_for(seed):
    """Fused code, and for every fifth seed unfused code too, which takes much longer to compile."""
    random, targets = np.random.default_rng([seed, 1]), [target.name for target in runnable_targets()]
    fused = Setup(targets[-1] if random.random() < 0.4 else str(random.choice(targets)), True, 1, seed % 3 == 0)
    unfused = Setup(str(random.choice(targets)), False, int(random.integers(1, 3)), seed % 3 == 1)
    return (fused,) if seed % 5 else (fused, unfused)


def check(case, setups):
    """The first failure, or None."""
    model = case.model()
    feeds = [case.feed(call) for call in case.calls]
    references = _References(case, model)
    first = None
    for setup in setups:
        try:
            results, threaded = _run(model, feeds, setup)
        except Exception as error:
            return Failure(type(error).__name__, str(error), setup)
        first = first or results
        for call, feed, got, again, earlier in zip(case.calls, feeds, results, threaded, first):
            shapes = [tuple(case.values[name].shape[:, call].tolist()) for name in case.outputs]
            if [array.shape for array in got] != shapes:
                return Failure("shape", f"call {call}: {[array.shape for array in got]} for {shapes}", setup)
            if [array.tobytes() for array in got] != [array.tobytes() for array in again]:
                return Failure("threads", f"call {call}: other bits on two threads", setup)
            if difference := references.difference(got, call, feed) or _difference(case, feed, got, earlier):
                return Failure("values", f"call {call}: {difference}", setup)
    return None


def _run(model, feeds, setup):
    """The results of each call, and for fused code those on two threads as well."""

    def run(threads):
        options = jitort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3  # New shapes are meant to compile.
        if not setup.fuse:
            options.graph_optimization_level = jitort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry(CPU_ENTRY, setup.target)
        session = jitort.InferenceSession(model.SerializeToString(), options)
        with guard_pages() if setup.guarded else nullcontext():
            return [session.run(None, feed) for feed in feeds]

    results = run(setup.threads)
    is_large = max(array.size for arrays in (*results, *map(dict.values, feeds)) for array in arrays) > 10_000
    return results, run(2) if setup.fuse and is_large else results


class _References:
    """onnxruntime, and where it fails or disagrees, as it may for empty tensors, onnx's own evaluator."""

    def __init__(self, case, model):
        self._case, self._answers = case, {}
        self._engines = lambda: _onnxruntime(model), lambda: ReferenceEvaluator(model)

    def difference(self, got, call, feed):
        differences = []
        for engine in self._engines:
            if (engine, call) not in self._answers:
                self._answers[engine, call] = _attempt(engine, feed)
            want = self._answers[engine, call]
            if want is not None and [x.shape for x in want] == [x.shape for x in got]:
                differences.append(_difference(self._case, feed, got, want))
                if not differences[-1]:
                    return ""
        is_empty = any(array.size == 0 for array in feed.values())  # Then both references may fail.
        return "; ".join(differences) or ("" if is_empty else "no reference gives results of these shapes")


def _onnxruntime(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.enable_mem_reuse = False  # It trusts inferred shapes, which are wrong where an open size is 1.
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def _attempt(engine, feed):
    try:
        with np.errstate(all="ignore"):
            return [np.asarray(result) for result in engine().run(None, feed)]
    except Exception:
        return None


def _difference(case, feed, got, want):
    tolerances = case.tolerances(feed, want, lambda model, feed: _onnxruntime(model).run(None, feed))
    for position, (a, b, tolerance) in enumerate(zip(got, want, tolerances)):
        if a.dtype != b.dtype:
            return f"output {position} is {a.dtype}, and should be {b.dtype}"
        wrong = a != b
        if a.dtype.kind == "f":
            with np.errstate(invalid="ignore"):
                wrong &= ~(abs(a - b) <= tolerance) & ~(np.isnan(a) & np.isnan(b))
        if wrong.any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            return f"{wrong.sum()} of {wrong.size} in output {position} differ; at {at}, {a[at]} should be {b[at]}"
    return ""
