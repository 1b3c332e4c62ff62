"""Fills the cache ahead of time."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import Any

from jitort.aot.probes import Point, Space
from jitort.api import InferenceSession
from jitort.ir.compiled.stage import Entry, Guard, Source, Stage
from jitort.ir.errors import Error, Fail, InvalidArgument
from jitort.ir.model_files import DATA_FOLDER
from jitort.ir.signature import ValueInfo
from jitort.loader import Loader
from jitort.runtime.cache.configuration import CACHE_DIR, CACHE_ONLY, CACHE_WEIGHTS, NO_FOLDER, cache_folder
from jitort.runtime.cache.disk import DiskStore, guards_of
from jitort.runtime.execution.formulas import Formulas
from jitort.runtime.options import SessionOptions
from jitort.runtime.session.metadata import override_dimensions
from jitort.runtime.session.request import check_known
from jitort.runtime.system.locks import COMPILING
from jitort.runtime.system.processor import CPU_ENTRY, choose_target, named_target, runnable_targets
from jitort.tools.samples import dimension_name

_PIN = "listed"  # how the symbols of listed sizes begin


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
    warmer = _Warmer(source, options, target.name, inputs or {}, outputs or ())
    space = Space(warmer.entry.available, dims or {}, inputs or {})
    label = "warming" if isinstance(source, bytes) else os.path.basename(source)
    hidden = None if progress else True  # None hides a bar where there is no terminal.

    to_run: list[Point] = []
    for listed in space.listed_points():
        title = " ".join([label, *(f"{name}={size}" for name, size in listed.items())])
        probes = tqdm(list(space.probes(listed)), ascii(title)[1:-1], unit="shape", disable=hidden)
        to_run += warmer.cover(space, listed, probes)
    if to_run and target not in runnable_targets():
        raise Fail(
            f"The model has stages that only a run can reach, and this machine cannot run code for {target.name}. "
            "Warm it up on one that can"
        )
    if to_run:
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
        _require_written(session._program._store)
    _require_written(warmer.store)
    return warmer.compilations


def _require_written(store: Any) -> None:
    if failure := store.folder.failure:
        raise Fail(f"Cannot write to the cache in {store.folder.path}: {failure.strerror or failure}")


class _Warmer:
    """Compiles first stages. It runs nothing, so it serves for any processor."""

    def __init__(
        self, source: str | bytes, options: SessionOptions, target: str, fed: Iterable[str], asked: Sequence[str]
    ) -> None:
        self.loader = Loader(source, options, target)
        if not isinstance(self.loader.store, DiskStore):
            raise InvalidArgument("There is no cache to warm up: its size is 0, or JITORT_DUMP is set")
        self.store = self.loader.store
        self.loader.driver()
        signature = override_dimensions(self.loader.signature, options._sizes_by_name, options._sizes_by_denotation)
        check_known("input", list(fed), (*signature.inputs, *signature.overridable))
        check_known("output", asked, signature.outputs)
        available = (*signature.inputs, *(info for info in signature.overridable if info.name in fed))
        self.entry = Entry(available, tuple(dict.fromkeys(asked or (info.name for info in signature.outputs))))
        self.compilations = 0

    def cover(self, space: Space, listed: Point, probes: Iterable[tuple[Point, bool]]) -> list[Point]:
        """See that a stage serves each of the probes. Return those at which the model must run."""
        stages: list[tuple[Formulas, Stage]] = []
        to_run: list[Point] = []
        refusal: Error | None = None
        for point, is_landmark in probes:
            values = space.feed(point, hollow=True)
            try:
                stage = next((stage for guards, stage in stages if guards.evaluate(values, 1) is not None), None)
                is_new = stage is None
                if stage is None:
                    stage = self._stage(values, listed)
                    stages.append((guards_of(stage), stage))
            except (Fail, InvalidArgument) as error:  # A session would refuse these sizes too.
                refusal = refusal or type(error)(f"At the sizes {point}: {error.cause}")
                continue
            has_body = any(isinstance(value, Entry) for step in stage.host_steps for value in step.attributes.values())
            if (is_new or is_landmark) and (stage.next or has_body):
                to_run.append(point)
        if refusal and not stages:
            raise refusal
        return to_run

    def _stage(self, values: Mapping[str, Any], listed: Point) -> Stage:
        fixed = self.entry._replace(available=tuple(_fixed(info, listed) for info in self.entry.available))
        sources, guards = _pins(self.entry, listed)
        with COMPILING:
            for stage in self.store.stages_for(self.entry, values, specialised=bool(listed)):
                if tuple(source for source in stage.sources if source.symbol.startswith(_PIN)) == sources:
                    return stage
            stage = self.loader.compile(fixed, values, self.store)
            stage = stage._replace(sources=sources + stage.sources, guards=guards + stage.guards)
            self.store.keep_stage(self.entry, stage, specialised=bool(listed))
        self.compilations += 1
        return stage


def _fixed(info: ValueInfo, listed: Point) -> ValueInfo:
    if info.shape is None:
        return info
    sizes = [listed.get(dimension_name(info, axis), size) for axis, size in enumerate(info.shape)]
    return info._replace(shape=tuple(sizes))


def _pins(entry: Entry, listed: Point) -> tuple[tuple[Source, ...], tuple[Guard, ...]]:
    """What lets a stage that was compiled for the listed sizes stand among those for the entry's open ones."""
    sources, guards = [], []
    for number, info in enumerate(entry.available):
        for axis in range(len(info.shape or ())):
            if (name := dimension_name(info, axis)) in listed:
                sources.append(Source(f"{_PIN}{number}_{axis}", info.name, axis))
                guards.append(Guard(f"{sources[-1].symbol} == {listed[name]}"))
    return tuple(sources), tuple(guards)
