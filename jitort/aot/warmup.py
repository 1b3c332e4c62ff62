"""Fills the cache ahead of time."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import Any

from jitort.aot.guesses import following_samples, other_branches
from jitort.aot.probes import Point, Space
from jitort.api import InferenceSession
from jitort.ir.compiled.signature import ValueInfo
from jitort.ir.compiled.stage import Entry, Sample, Stage
from jitort.ir.errors import Error, Fail, InvalidArgument
from jitort.ir.model_files import DATA_FOLDER
from jitort.ir.target import Target
from jitort.loader import Loader
from jitort.runtime.cache.configuration import CACHE_DIR, CACHE_ONLY, CACHE_WEIGHTS, NO_FOLDER, cache_folder
from jitort.runtime.cache.disk import DiskStore
from jitort.runtime.execution.driver import load_driver
from jitort.runtime.execution.probing import Sizes, probe
from jitort.runtime.options import SessionOptions
from jitort.runtime.session.metadata import override_dimensions
from jitort.runtime.session.request import first_entry, only
from jitort.runtime.system.float_mode import DefaultFloatMode
from jitort.runtime.system.libraries import ARCHITECTURE
from jitort.runtime.system.processor import CPU_ENTRY, choose_target, named_target, runnable_targets
from jitort.tools.samples import dimension_name


def warmup(
    model: str | bytes | os.PathLike[str],
    dims: Mapping[str, int | Iterable[int]] | None = None,
    *,
    inputs: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    cpu: str | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    sess_options: SessionOptions | None = None,
    progress: bool = True,
) -> int:
    """Compile what sessions will need for these sizes, and return how many stages the cache lacked.

    In `dims`, a `range` gets general kernels that cover it, and each listed size gets its own. `inputs` is a sample
    feed. `outputs` and `sess_options` are those that the sessions will use. The weights are stored, even if they came
    in memory.
    """
    from tqdm import tqdm

    source = model if isinstance(model, bytes) else os.fsdecode(model)
    options = copy(sess_options or SessionOptions())
    options.enable_profiling, options.optimized_model_filepath = False, ""
    target = named_target(cpu) if cpu else choose_target(options._config.get(CPU_ENTRY))
    options._config |= {CPU_ENTRY: target.name, CACHE_ONLY: "0", CACHE_WEIGHTS: "1"}
    if cache_dir is not None:
        options._config[CACHE_DIR] = os.fsdecode(cache_dir)
    if cache_folder(options._config) is None:
        raise InvalidArgument(f"There is no cache to warm up: {NO_FOLDER}")
    warmer = _Warmer(source, options, target, inputs or {}, outputs or ())
    space = Space(warmer.entry.available, dims or {}, inputs or {})
    label = "warming" if isinstance(source, bytes) else os.path.basename(source)
    hidden = None if progress else True  # None hides a bar where there is no terminal.

    to_run: list[Point] = []
    for listed in space.listed_points():
        title = " ".join([label, *(f"{name}={size}" for name, size in listed.items())])
        probes = tqdm(list(space.probes(listed)), ascii(title)[1:-1], unit="shape", disable=hidden)
        to_run += warmer.cover(space, listed, probes)
    is_runnable = target in runnable_targets()
    if warmer.has_hidden_stages and not is_runnable:
        raise Fail(
            f"The model has stages that only a run can reach, and this machine cannot run code for {target.name}. "
            "Warm it up on one that can"
        )
    if to_run and is_runnable:
        files = warmer.loader.files  # A pipe cannot be read again.
        if files.data_folder is not None:
            options._config[DATA_FOLDER] = files.data_folder
        session = InferenceSession(files.source, options)
        for point in tqdm(to_run, "later stages", unit="run", disable=hidden):
            try:
                session.run(outputs, space.feed(point))
            except Error as error:
                if point is to_run[0]:  # The others may well have sizes that the model refuses.
                    raise Fail(f"The model fails at {point}, so it needs other sample inputs: {error.cause}") from None
        warmer.compilations += session.cache_info().compilations
        _require_written(session._program.store)
    _require_written(warmer.store)
    return warmer.compilations


def _require_written(store: Any) -> None:
    if failure := store.folder.failure:
        raise Fail(f"Cannot write to the cache in {store.folder.path}: {failure.strerror or failure}")


class _Warmer:
    """Compiles stages from samples. It runs no kernel, so it serves for any processor."""

    def __init__(
        self, source: str | bytes, options: SessionOptions, target: Target, fed: Iterable[str], asked: Sequence[str]
    ) -> None:
        self.loader = Loader(source, options, target.name)
        if not isinstance(self.loader.store, DiskStore):
            raise InvalidArgument("There is no cache to warm up: its size is 0, or JITORT_DUMP is set")
        self.store = self.loader.store
        self.loader.driver(target.architecture)
        self.driver = load_driver(self.loader.driver(ARCHITECTURE))
        signature = override_dimensions(self.loader.signature, options._sizes_by_name, options._sizes_by_denotation)
        self.entry = first_entry(signature, [*(info.name for info in signature.inputs), *fed], asked)
        # Where the other outputs do not fit some sizes, a session turns to stages for those that it is asked for.
        self._entries = list(dict.fromkeys([self.entry, only(self.entry, asked or self.entry.wanted)]))
        self.compilations = 0
        self.has_hidden_stages = False  # behind a host step or in a loop's body, which only a run can reach
        self._stages: dict[Entry, list[Stage]] = defaultdict(list)  # by the entry that they were compiled for
        self._explored: set[tuple[Entry, tuple[Sample, ...]]] = set()

    def cover(self, space: Space, listed: Point, probes: Iterable[tuple[Point, bool]]) -> list[Point]:
        """See that stages serve each of the probes. Return those at which the model has more than one."""
        available = tuple(_fixed(info, listed) for info in self.entry.available)
        to_run: list[Point] = []
        refusal: Error | None = None
        is_covered = False
        for point, is_landmark in probes:
            samples = tuple(map(Sample.of, space.feed(point, hollow=True).values()))
            for entry in self._entries:
                fixed = entry._replace(available=available)
                known = len(self._stages[fixed])
                try:
                    stage = self._stage(entry, fixed, samples).stage
                except (Fail, InvalidArgument) as error:  # A session would refuse these sizes too.
                    refusal = refusal or type(error)(f"At the sizes {point}: {error.cause}")
                    continue
                is_covered = True
                if is_landmark or len(self._stages[fixed]) > known:
                    self._explore(entry, fixed, samples)
                    to_run += [point] * bool(stage.entries or _has_python_loop(stage))
                if not stage.next:  # Otherwise a later stage may still refuse.
                    break
        if refusal and not is_covered:
            raise refusal
        return to_run

    def _explore(self, entry: Entry, fixed: Entry, samples: tuple[Sample, ...]) -> None:
        """Compile what lies beyond the first stage, and the other way of each branch, by guessing at the data."""
        pending = [(entry, fixed, samples)]
        while pending:
            entry, compiled_for, samples = pending.pop()
            if (compiled_for, samples) in self._explored:
                continue
            self._explored.add((compiled_for, samples))
            try:
                sizes = self._stage(entry, compiled_for, samples)
            except (Fail, InvalidArgument):  # The guess is one that the model refuses.
                continue
            stage, following = sizes.stage, following_samples(entry, samples, sizes)
            pending += [(entry, compiled_for, each) for each in other_branches(entry, samples, stage)]
            pending += [(stage.next, stage.next, each) for each in following if stage.next]
            has_body = len(stage.entries) > bool(stage.next) or _has_python_loop(stage)
            self.has_hidden_stages |= has_body or bool(stage.next and not following)

    def _stage(self, entry: Entry, compiled_for: Entry, samples: Sequence[Sample]) -> Sizes:
        """If the two entries differ, the stage is one that the first prefers for listed sizes."""
        stages, specialised = self._stages[compiled_for], compiled_for != entry
        if sizes := probe(self.driver, stages, samples):
            return sizes
        with DefaultFloatMode():
            for stage in self.store.stages(entry, specialised):
                if probe(self.driver, [stage], samples) and self.store.fetch_weights(stage):
                    break
            else:
                stage = self.loader.compile(compiled_for, dict(zip(entry.arguments, samples)), self.store)
                self.store.keep_stage(entry, stage, specialised)
                self.compilations += 1
        stages.append(stage)
        sizes = probe(self.driver, [stage], samples)
        assert sizes is not None
        return sizes


def _has_python_loop(stage: Stage) -> bool:
    return any(isinstance(value, Entry) for step in stage.host_steps for value in step.attributes.values())


def _fixed(info: ValueInfo, listed: Point) -> ValueInfo:
    if info.shape is None:
        return info
    sizes = [listed.get(dimension_name(info, axis), size) for axis, size in enumerate(info.shape)]
    return info._replace(shape=tuple(sizes))
