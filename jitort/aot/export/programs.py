"""Compiles, for one target, the stages that a library will hold.

It is a warm-up into an empty store, so what a library holds depends on no cache. A session can still compile what a
warm-up has missed, and a library cannot, so it also tries sizes that nobody has asked for.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from jitort.aot.coverage import leads_to
from jitort.aot.export.refusals import check_ranks, check_runs_alone, is_plain
from jitort.aot.probes import Point, Probe
from jitort.aot.warmer import MOST_UNLISTED, Job, Warmer
from jitort.ir import dtypes
from jitort.ir.compiled.signature import ValueInfo
from jitort.ir.compiled.stage import Code, Entry, Stage
from jitort.ir.errors import Error
from jitort.ir.target import Target
from jitort.loader import Loader
from jitort.runtime.cache.prebuilt import prebuilt_routines
from jitort.runtime.execution.store import MemoryStore
from jitort.runtime.options import SessionOptions
from jitort.runtime.session.request import check_known
from jitort.runtime.system.processor import runnable_targets

_MOST_ATTEMPTS = 8  # to compile, in one sweep; past that, each size evidently needs a stage, or is refused


class Program(NamedTuple):
    target: Target
    inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]
    stages: dict[Entry, list[Stage]]  # in the order in which to try them; a run starts at the first entry
    kernels: list[bytes]
    routines: dict[str, bytes]
    weights: dict[str, np.ndarray]
    gaps: list[str]  # what it is known not to serve


class KeepingStore(MemoryStore):
    def __init__(self, weights: dict[str, np.ndarray]) -> None:
        super().__init__(weights)
        self.code: dict[str, Any] = {}

    def ensure_code(self, key: str, make: Callable[[], Code]) -> Code:
        self.code[key] = super().ensure_code(key, make)
        return self.code[key]


def compile_program(
    source: str | bytes, options: SessionOptions, target: Target, job: Job, weights: dict[str, np.ndarray]
) -> Program:
    """Targets share the `weights` that they pack alike."""

    def completed(target: Target) -> _Exporter:
        exporter = _Exporter(Loader(source, options, target.name), options, job, KeepingStore(weights))
        exporter.refuse_early(target in runnable_targets())
        exporter.complete(target, completed)
        return exporter

    return completed(target).program(target)


class _Exporter(Warmer):
    def __init__(self, loader: Loader, options: SessionOptions, job: Job, store: KeepingStore) -> None:
        check_known("output", job.outputs, loader.signature.outputs)
        outputs = tuple(info for info in loader.signature.outputs if info.name in job.outputs or not job.outputs)
        loader.signature, loader.store = loader.signature._replace(outputs=outputs), store
        super().__init__(loader, options, job._replace(outputs=(), carried={}))
        self._code, self._first, self._outputs = store.code, self._entries[0], outputs
        self._unbounded: dict[str, None] = {}  # the dimensions whose sweeps were given up
        self._attempts = 0

    def refuse_early(self, can_run: bool) -> None:
        """After one shape, which shows nearly all that needs Python."""
        ends, listed = (*self._first.available, *self._outputs), self._space.listed_points()[0]
        check_ranks(ends)
        to_run: list[Point] = []
        with suppress(*(() if all(map(is_plain, ends)) else (Error,))):
            self._try(next(self._space.probes(listed)), listed, to_run)
            self.run(to_run if can_run else [])
        stages = [stage for stages in self._reached().values() for stage in stages]
        check_runs_alone(self.survey._model, self.loader.settings, ends, stages)

    def cover(self) -> list[Point]:
        to_run = super().cover()
        for name, probes in self._shown(list(self._space.open_sweeps()), "open sizes", "sweep"):
            before, compiled = self._attempts, self.compilations
            for probe in probes if name not in self._unbounded else ():
                is_full = len(self.coverage.stored(self._first)) >= MOST_UNLISTED
                if is_full or self._attempts - before >= _MOST_ATTEMPTS:
                    self._unbounded |= dict.fromkeys([name] * (is_full or self.compilations - compiled > 4))
                    break
                self._try_open(probe, to_run)
        return to_run

    def _try_open(self, probe: Probe, to_run: list[Point]) -> None:
        self._try(probe, {}, to_run if probe.is_landmark else [])

    def supply(self, entry: Entry, *rest: Any) -> Stage | None:
        self._attempts += entry == self._first
        return super().supply(entry, *rest)

    def program(self, target: Target) -> Program:
        reached = self._reached()
        stages = [stage for each in reached.values() for stage in each]
        check_runs_alone(self.survey._model, self.loader.settings, (), stages)
        kernels = [self._code[key] for key in sorted({call.kernel for each in stages for call in each.calls.values()})]
        names = sorted({name for kernel in kernels for name in kernel.routines})
        built = prebuilt_routines(target.name)
        routines = {name: built.get(name) or self._code[f"{name}.{target.name}"].code for name in names}
        weights = {key: self.store.weight(key) for stage in stages for key in stage.weights}
        code, inputs = [kernel.code for kernel in kernels], tuple(map(self._as_fed, self._first.available))
        return Program(target, inputs, self._outputs, reached, code, routines, weights, [*self._gaps(reached)])

    def _reached(self) -> dict[Entry, list[Stage]]:
        reached, pending = dict[Entry, list[Stage]](), deque([self._first])
        while pending:
            if (entry := pending.popleft()) not in reached:
                reached[entry] = [*self.coverage.stored(entry, True), *self.coverage.stored(entry)]
                pending.extend(following for stage in reached[entry] for following in leads_to(stage))
        return reached

    def _as_fed(self, info: ValueInfo) -> ValueInfo:
        """The sample tells what the model leaves unsaid. A declared scalar takes any rank."""
        if not isinstance(sample := self.survey.samples.get(info.name), np.ndarray):
            return info
        shape = info.shape if info.shape or not sample.ndim else (None,) * sample.ndim
        return info._replace(type=f"tensor({dtypes.from_numpy(sample.dtype)})", shape=shape)

    def _gaps(self, reached: dict[Entry, list[Stage]]) -> Iterator[str]:
        if self._unbounded or self.has_holes:
            names = ", ".join(map(repr, filter(None, self._unbounded))) or "its dimensions"
            yield f"needs a program for each size of {names}, and has only some. List those that you need with --dim"
        if not all(reached[entry] for entry in self.coverage.hidden if entry in reached):
            yield "has parts that no sample reached, and fails there. Export it with --inputs that reach them"
