"""Goes over all that a warm-up is asked for: compiling what the cache lacks, or only listing it."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple

from tqdm import tqdm

from jitort.aot.coverage import REFUSALS, Coverage, Samples, leads_to
from jitort.aot.guesses import in_place_forms
from jitort.aot.probes import Asked, Point, Probe, Space, normalized
from jitort.ir.compiled.signature import ValueInfo
from jitort.ir.compiled.stage import Entry, Sample, Stage, Store
from jitort.ir.errors import Error, Fail
from jitort.ir.target import Target
from jitort.loader import Loader
from jitort.runtime.execution.driver import load_driver
from jitort.runtime.options import SessionOptions
from jitort.runtime.session.base import Session
from jitort.runtime.session.metadata import override_dimensions
from jitort.runtime.session.request import check_known, first_entry, only
from jitort.runtime.system.float_mode import DefaultFloatMode
from jitort.runtime.system.libraries import ARCHITECTURE
from jitort.runtime.system.processor import choose_target, runnable_targets
from jitort.runtime.values.feeds import admit
from jitort.tools.feeds.dimensions import Dimensions
from jitort.tools.feeds.samples import dimension_name
from jitort.tools.feeds.survey import Survey

MOST_UNLISTED = 32  # general stages; a model that needs more has one for each size, and only the listed are asked for
ONLY_BY_RUNNING = "The model has stages that only a run can reach, and this machine cannot run code for {}"

_MOST_PASSES = 4


class Job(NamedTuple):
    dims: dict[str, Asked]
    inputs: Mapping[str, Any]
    outputs: Sequence[str]
    carried: Mapping[str, str] | None
    label: str
    shows_progress: bool


def job_for(
    model: str | bytes | os.PathLike[str],
    dims: Mapping[str, int | Iterable[int]] | None,
    inputs: Mapping[str, Any] | None,
    outputs: Sequence[str] | None,
    carried: Mapping[str, str] | None,
    progress: bool,
) -> tuple[str | bytes, Job]:
    source = model if isinstance(model, bytes) else os.fsdecode(model)
    asked = {name: normalized(name, sizes) for name, sizes in (dims or {}).items()}
    label = "The model" if isinstance(source, bytes) else os.path.basename(source)
    return source, Job(asked, inputs or {}, outputs or (), carried, label, progress)


def quiet(given: SessionOptions | None) -> SessionOptions:
    """A copy whose sessions write nothing."""
    options = copy(given or SessionOptions())
    options.enable_profiling, options.optimized_model_filepath = False, ""
    options.log_severity_level = 3  # What a session would warn of is the work at hand.
    return options


class Warmer:
    def __init__(self, loader: Loader, options: SessionOptions, job: Job) -> None:
        self.loader, self.store, self._options, self._job = loader, loader.store, options, job
        self.coverage = Coverage(self.store, load_driver(loader.driver(ARCHITECTURE)), self.supply)
        self.survey = Survey(loader.files.again(), loader.settings, options._initializers)
        signature = override_dimensions(loader.signature, options._sizes_by_name, options._sizes_by_denotation)
        entry = first_entry(signature, [*(info.name for info in signature.inputs), *job.inputs], job.outputs)
        # Where the other outputs do not fit some sizes, a session turns to stages for those that it is asked for.
        self._entries = list(dict.fromkeys([entry, only(entry, job.outputs or entry.wanted)]))
        self._carried = self.survey.caches if job.carried is None else job.carried
        check_known("output", self._carried.keys(), signature.outputs)
        check_known("input", self._carried.values(), entry.available)
        sample = {info.name: admit(info, job.inputs[info.name]) for info in entry.available if info.name in job.inputs}
        self.survey.samples = sample
        dimensions = Dimensions(entry.available, self.survey.equal_dimensions, job.dims)
        self._space = Space(dimensions, self.survey, self._default_sizes())
        self._met: set[str] = set()  # the keys of first stages that lead on
        self._point: Point = {}  # that is being tried
        self.compilations = 0
        self.has_holes = False  # between listed sizes
        self.reached: dict[tuple[Entry, Samples], None] = {}  # by runs, beyond their first stage

    def complete(
        self, target: Target, guide_for: Callable[[Target], Warmer], has_failed: Callable[[], object] = bool
    ) -> None:
        """A guide is a complete warm-up for this machine, whose runs show the shapes that the target's will meet."""
        guide = None
        for _ in range(_MOST_PASSES):  # A new stage may also take earlier samples, and lead them another way.
            before, points = self.compilations, self.cover()
            if target in runnable_targets():
                self.run(points)
            elif self.coverage.hidden:
                guide = guide or guide_for(choose_target())
                if not self.follow(guide.reached):
                    raise Fail(f"{ONLY_BY_RUNNING.format(target.name)}. Compile it on one that can")
            if self.compilations == before or not self.coverage.reachable or has_failed():
                break

    def cover(self) -> list[Point]:
        """See that stages serve each probe. Return the points at which a run would tell more."""
        space, to_run = self._space, list[Point]()
        self._met.clear()
        for listed in space.listed_points():
            title = " ".join(f"{name}={size}" for name, size in listed.items())
            probes = list(space.probes(listed))
            refusals = [self._try(probe, listed, to_run) for probe in self._shown(probes, title, "shape")]
            if probes and all(refusals):
                raise next(filter(None, refusals))
        for probe in self._shown(list(space.unlisted_probes()), "other sizes", "shape"):
            if len(self.coverage.stored(self._entries[0])) >= MOST_UNLISTED:
                self.has_holes = True
                break
            self._try(probe, {}, to_run)
        return to_run

    def run(self, points: Sequence[Point]) -> None:
        """Covers the stages that runs reach, and what lies beside and beyond those."""
        if not points:
            return
        session = self._new_session()
        for point in self._shown(points, "later stages", "run"):
            self._point = point
            try:
                session.run(self._job.outputs, self._space.feed(point))
            except Missing:
                pass
            except Error as error:
                if point is points[0]:  # The others may well have sizes that the model refuses.
                    raise Fail(f"The model fails at {point}, so it needs other sample inputs: {error.cause}") from None
        self.follow(self.reached)

    def follow(self, reached: Iterable[tuple[Entry, Samples]]) -> bool:
        """Whether all those entries are this target's too."""
        later = [(entry, samples) for entry, samples in reached if entry not in self._entries]
        for entry, samples in later:
            if entry in self.coverage.reachable:
                self.coverage.explore(entry, entry, samples)
        return all(entry in self.coverage.reachable for entry, _ in later)

    def supply(self, entry: Entry, fixed: Entry, samples: Samples) -> Stage | None:
        with DefaultFloatMode():
            stage = self.loader.compile_ahead(fixed, dict(zip(entry.arguments, samples)), self.store)
        self.store.keep_stage(entry, stage, specialised=fixed != entry)
        self.compilations += 1
        return stage

    def _default_sizes(self) -> Point:
        return {}

    def _new_session(self) -> Session:
        session, loader = Session(self._options), self.loader
        session._start(loader.signature, self._compile_for_run, self.store, loader.driver(ARCHITECTURE))
        session._program.on_provided = lambda *reached: self.reached.setdefault(reached)
        return session

    def _compile_for_run(self, entry: Entry, samples: Mapping[str, Sample], _: Store) -> Stage:
        if not (found := self.coverage.serving(entry, entry, tuple(samples.values()))):
            raise Missing
        self.store.fetch_weights(found[0].stage)
        return found[0].stage

    def _try(self, probe: Probe, listed: Point, to_run: list[Point]) -> Error | None:
        """Gives the reason if the model refuses these sizes, as a session would."""
        self._point = probe.point
        samples = tuple(map(Sample.of, self._space.feed(probe.point, hollow=True).values()))
        available = tuple(_fixed(*pair, listed) for pair in zip(self._entries[0].available, self._space.infos))
        refusals = []
        for entry in self._entries:
            fixed = entry._replace(available=available)
            try:
                stages = [sizes.stage for sizes in self.coverage.serving(entry, fixed, samples)]
            except REFUSALS as error:
                refusals.append(type(error)(f"At the sizes {probe.point}: {error.cause}"))
                continue
            shapes = self.coverage.explore(entry, fixed, samples)
            for form, arguments in in_place_forms(entry, samples, shapes, self._carried):
                self.coverage.explore(form, form._replace(available=available), arguments)
            leading = {stage.key for stage in stages if leads_to(stage)}
            to_run += [probe.point] * bool(leading if probe.is_landmark else leading - self._met)
            self._met |= leading
            if not any(stage.next for stage in stages):  # Otherwise a later stage may still refuse.
                return None
        return refusals[0] if len(refusals) == len(self._entries) else None

    def _shown(self, steps: Iterable[Any], title: str, unit: str) -> Iterable[Any]:
        hidden = None if self._job.shows_progress and steps else True  # None hides a bar where there is no terminal.
        return tqdm(steps, ascii(f"{self._job.label} {title}".strip())[1:-1], unit=unit, disable=hidden)


class Missing(Exception):
    """Ends a run that needs a stage which is not to be compiled."""


class Verifier(Warmer):
    def __init__(self, loader: Loader, options: SessionOptions, job: Job) -> None:
        super().__init__(loader, options, job)
        self._first: dict[Entry, str] = {}  # what each entry lacks
        self._counts = Counter[Entry]()

    @property
    def missing(self) -> list[str]:
        more = {entry: f", and for up to {n - 1} more shapes" * (n > 1) for entry, n in self._counts.items()}
        return [text + more[entry] for entry, text in self._first.items()]

    def supply(self, entry: Entry, fixed: Entry, samples: Samples) -> None:
        if fixed not in self._first:  # Lowering takes long, so only the first of an entry is confirmed.
            if refusal := self.survey.refuses(fixed, samples):
                raise refusal
            sizes = " ".join(f"{name}={size}" for name, size in self._point.items())
            kind = "an in-place" if entry.aliases else "a specialised" if fixed != entry else "a general"
            is_first = entry.available == self._entries[0].available
            self._first[fixed] = f"{kind if is_first else 'a later'} stage for {sizes or 'its inputs'}"
        self._counts[fixed] += 1


def _fixed(info: ValueInfo, renamed: ValueInfo, listed: Point) -> ValueInfo:
    if info.shape is None:
        return info
    sizes = [listed.get(dimension_name(renamed, axis), size) for axis, size in enumerate(info.shape)]
    return info._replace(shape=tuple(sizes))
