"""A warm-up that goes further. A session can still compile what a warm-up has missed, and a library cannot."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from jitort.aot.coverage import REFUSALS, Samples, leads_to
from jitort.aot.export.refusals import check_ranks, check_runs_alone, is_plain
from jitort.aot.export.sweeps import LARGE, open_sweeps
from jitort.aot.guesses import COUNTS, other_integers
from jitort.aot.probes import Point
from jitort.aot.warmer import Job, Warmer
from jitort.ir import errors
from jitort.ir.compiled.stage import Entry, Sample, Stage
from jitort.loader import Loader
from jitort.runtime.options import RunOptions, SessionOptions
from jitort.runtime.session.request import check_known

T = TypeVar("T")

_MOST_STAGES = 64  # that a run may start with
_MOST_NEW_STAGES, _MOST_ATTEMPTS = 8, 12  # in one sweep
_MOST_CALLS_OF_SMALL, _MOST_NODES_OF_SMALL = 24, 100  # Another stage of such a model costs next to nothing.
_MOST_VARIED_POINTS, _MOST_VARIANTS = 4, 128
_TRIPS = 1, 3
_PATIENCE = 8  # A trial may take so many times the work of the usual feed.


class Exporter(Warmer):
    def __init__(self, loader: Loader, options: SessionOptions, job: Job) -> None:
        check_known("output", job.outputs, loader.signature.outputs)
        self.outputs = tuple(info for info in loader.signature.outputs if info.name in job.outputs or not job.outputs)
        loader.signature = loader.signature._replace(outputs=self.outputs)
        super().__init__(loader, options, job._replace(outputs=(), carried={}))
        self.first, self._model = self._entries[0], self.survey.model
        self._unbounded: dict[str, None] = {}  # the dimensions whose sweeps were given up
        self._landmarks: list[Point] = []
        self._endless: list[Point] = []
        self._attempts = 0

    def refuse_early(self, can_run: bool) -> None:
        """After one shape, which shows nearly all that needs Python."""
        ends, listed = (*self.first.available, *self.outputs), self._space.listed_points()[0]
        check_ranks(ends)
        to_run: list[Point] = []
        with suppress(*() if all(map(is_plain, ends)) else (errors.Error,)):
            self._try(next(self._space.probes(listed)), listed, to_run)
            super().run(to_run if can_run else [])
        check_runs_alone(self._model, self.loader.settings, ends, self.stages())

    def cover(self) -> list[Point]:
        try:
            to_run = super().cover()
        except REFUSALS as error:
            raise type(error)(f"{error.cause}. The model may need other --inputs or --dim") from None
        calls = max(len(stage.calls) for stage in self.stages_by_entry()[self.first])
        nodes = sum(len(graph.nodes) for graph in self._model.graphs.values())
        is_small, self._landmarks = calls <= _MOST_CALLS_OF_SMALL and nodes <= _MOST_NODES_OF_SMALL, []
        for varied, probes in self._shown(open_sweeps(self._space, is_small, self._unbounded), "open sizes", "sweep"):
            for probe in self._within_budget(varied, probes, is_small):
                self.coverage.counts = (*COUNTS, LARGE) if is_small else COUNTS if probe.is_landmark else COUNTS[:1]
                if not self._try(probe, {}, []) and probe.is_landmark and probe.point not in self._landmarks:
                    self._landmarks.append(probe.point)
        self.coverage.counts = COUNTS
        usual = self._space.probes_at([self._space.usual_point()], True)
        for point in [each.point for each in usual[:1]] + self._landmarks[:_MOST_VARIED_POINTS] * is_small:
            self._vary_integers(point, is_small)
        return to_run

    def run(self, points: Sequence[Point]) -> None:
        """Only runs show the shapes in the bodies of loops, and after them."""
        super().run(points[:1])
        trials = [*points, *self._landmarks] if self.coverage.hidden else points[1:]
        if not trials:
            return
        session, usual = self._new_session(), _Limited(math.inf)
        with suppress(errors.Error):
            session.run(None, self._space.feed((points or trials)[0]), usual)
        for point in self._shown([each for each in trials if each not in self._endless], "other runs", "run"):
            for feed in self._with_trips(self._space.feed(point)):
                with suppress(errors.Error):
                    session.run(None, feed, limited := _Limited(_PATIENCE * usual.looks))
                self._endless += [point] * (limited.looks > limited.most_looks)
        self.follow(self.reached)

    def supply(self, entry: Entry, fixed: Entry, samples: Samples) -> Stage | None:
        self._attempts += entry == self.first
        try:
            return super().supply(entry, fixed, samples)
        except (errors.InvalidGraph, errors.NotImplemented) as error:
            if not self.coverage.stored(entry):
                raise
            raise errors.Fail(error.cause) from None  # These sizes alone are past some limit.

    def stages_by_entry(self) -> dict[Entry, list[Stage]]:
        """Those that a run can reach, in the order in which to try them."""
        found, pending = dict[Entry, list[Stage]](), deque([self.first])
        while pending:
            if (entry := pending.popleft()) not in found:
                found[entry] = [*self.coverage.stored(entry, True), *self.coverage.stored(entry)]
                pending.extend(following for stage in found[entry] for following in leads_to(stage))
        return found

    def stages(self) -> list[Stage]:
        return [stage for stages in self.stages_by_entry().values() for stage in stages]

    def check(self) -> None:
        check_runs_alone(self._model, self.loader.settings, (), self.stages())

    def gaps(self) -> Iterator[str]:
        """What the stages are known not to serve."""
        if self._unbounded or self.has_holes:
            names = ", ".join(map(repr, self._unbounded)) or "its dimensions"
            yield f"needs a program for each size of {names}, and has only some. List those that you need with --dim"
        if not all(stages for entry, stages in self.stages_by_entry().items() if entry in self.coverage.hidden):
            yield "has parts that no sample reached, and fails there. Export it with --inputs that reach them"

    def _default_sizes(self) -> Point:
        """The sweeps start from sizes that the model takes."""
        return self.survey.typical_sizes

    def _within_budget(self, varied: Sequence[str], trials: Iterable[T], is_small: bool) -> Iterator[T]:
        """It gives up where each size evidently needs a stage of its own, or takes a lowering to be refused."""
        stages, attempts = self.coverage.stored(self.first), self._attempts
        most = min(len(stages) + _MOST_NEW_STAGES * (1 if varied else 2), _MOST_STAGES)
        for trial in trials:
            if len(stages) >= most:
                self._unbounded |= dict.fromkeys(varied)
                break
            if not is_small and self._attempts - attempts >= _MOST_ATTEMPTS:
                break
            yield trial

    def _vary_integers(self, point: Point, is_small: bool) -> None:
        """Those among the inputs that decide sizes, such as a shape or a count of trips."""
        trials = [tuple(map(Sample.of, self._space.feed(point, hollow=True).values()))]
        first, met = self.first, set[str]()
        for samples in self._within_budget((), trials, is_small):  # It grows meanwhile.
            self.coverage.explore(first, first, samples)
            with suppress(*REFUSALS):
                stage = self.coverage.serving(first, first, samples)[0].stage
                trials += islice(other_integers(first, samples, stage), _MOST_VARIANTS * (stage.key not in met))
                met.add(stage.key)

    def _with_trips(self, feed: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """The feed, and then with other values for the single integers that may count a loop's trips."""
        sources = {source for stage in self.stages() for source, _ in stage.symbols.values() if source.element}
        read = {source.value for source in sources} & feed.keys()
        counts = [name for name in read if feed[name].size == 1 and feed[name].dtype.kind in "iu"]
        yield feed
        for trips in _TRIPS if counts else ():
            yield feed | {name: np.full_like(feed[name], trips) for name in counts}


class _Limited(RunOptions):
    """On inputs that nobody has chosen, a loop may never end. Work is counted, not time, so exports are repeatable."""

    def __init__(self, most_looks: float) -> None:
        super().__init__()
        self.looks, self.most_looks = 0, most_looks

    @property
    def terminate(self) -> bool:
        """The host looks at this whenever the driver pauses."""
        self.looks += 1
        return self.looks > self.most_looks

    @terminate.setter
    def terminate(self, _: bool) -> None:
        pass
