"""A session's graph of stages. It grows as runs reach what has not been compiled yet."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

from jitort.ir import dtypes
from jitort.ir.compiled.abi import Dispatch, Frame
from jitort.ir.compiled.stage import ENTRY, WEIGHT, Entry, Sample, Stage
from jitort.ir.compiled.structs import Words
from jitort.ir.errors import Fail
from jitort.runtime.execution.driver import Driver
from jitort.runtime.execution.probing import Sizes, probe
from jitort.runtime.execution.store import MemoryStore
from jitort.runtime.execution.strings import ConstantStrings
from jitort.runtime.logs import Log
from jitort.runtime.memory.addresses import address_of
from jitort.runtime.system.loading import LoadedImage
from jitort.runtime.system.locks import Lock

Values: TypeAlias = Mapping[str, Any]
Compile: TypeAlias = Callable[[Entry, Mapping[str, Sample], MemoryStore], Stage]

MOST_STAGES = 128  # of each entry, beside those that a warm-up has specialised
_MOST_NAMED = 6


class CacheInfo(NamedTuple):
    kernels: int
    programs: int
    plans: int
    compilations: int


def describe_stage(entry: Entry, samples: Iterable[Sample]) -> str:
    """For messages. Arguments of one shape are named once, as a decoder has dozens."""
    names: dict[tuple[int, ...], str] = {}
    for info, sample in zip(entry.available, samples):
        if sample.dtype and not info.name.startswith("\0"):
            names.setdefault(sample.shape, info.name)
    shapes = ", ".join(f"{name!r} {list(shape)}" for shape, name in islice(names.items(), _MOST_NAMED))
    form = " that writes in place" if entry.aliases else " of a loop's body" if entry.scope else ""
    return f"a stage{form} for {shapes or 'these values'}"


class LoadedStage:
    """It keeps alive all that its image refers to."""

    def __init__(self, stage: Stage, store: MemoryStore, following: list[Dispatcher]) -> None:
        self.stage, self._following, self._weights = stage, following, [*map(store.weight, stage.weights)]
        self.strings = ConstantStrings(stage.strings)
        self.memos: list[dict[str, Any]] = [{} for _ in stage.host_steps]
        addresses = {WEIGHT.format(n): address_of(weight) for n, weight in enumerate(self._weights)}
        addresses |= {ENTRY.format(n): dispatcher.native.address for n, dispatcher in enumerate(following)}
        self._image = LoadedImage(stage.image, addresses)
        self.script = self._image.start + stage.start


class Dispatcher:
    """An entry, and the stages that have been loaded for it."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self.specialised: list[LoadedStage] | None = None  # until the store has been asked
        self.general: list[LoadedStage] = []
        self.scripts = Words.new([0])
        self.native = Dispatch.new(scripts=self.scripts)

    @property
    def stages(self) -> list[LoadedStage]:
        return (self.specialised or []) + self.general


class Program:
    """A dispatcher lives for as long as a request or a stage leads to it."""

    def __init__(self, compile: Compile, store: MemoryStore, driver: Driver, threads: int, log: Log) -> None:
        self._compile, self.store, self.driver, self._threads, self._log = compile, store, driver, threads, log
        self._dispatchers: WeakValueDictionary[Entry, Dispatcher] = WeakValueDictionary()
        self._by_address: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self._compilations, self._lock = 0, Lock()
        self.has_answered = self._has_warned = False
        self.on_provided: Callable[[Entry, tuple[Sample, ...]], object] = lambda *_: None
        # A run holds the list that is current when it starts. Whatever it may still read is put there, not freed.
        self.retired: list[Any] = []

    def dispatcher(self, entry: Entry) -> Dispatcher:
        dispatcher = self._dispatchers.setdefault(entry, Dispatcher(entry))
        self._by_address[dispatcher.native.address] = dispatcher
        return dispatcher

    def dispatcher_of(self, frame: Frame) -> Dispatcher:
        return self._by_address[frame.dispatch.address]

    def stage_at(self, script: int) -> LoadedStage:
        return self._by_address[script]

    def provide(self, dispatcher: Dispatcher, samples: list[Sample], wanted: int = 0) -> Sizes:
        """See that the dispatcher has a stage for these arguments: from the store, or else from the compiler."""

        def first_of(stages: list[Stage]) -> Sizes | None:
            return probe(self.driver, stages, samples, self._threads, wanted)

        entry = dispatcher.entry
        self.on_provided(entry, tuple(samples))
        with self._lock:
            if dispatcher.specialised is None:
                stored = filter(self.store.fetch_weights, self.store.stages(entry, specialised=True))
                dispatcher.specialised = [*map(self._load, stored)]
            if sizes := first_of([each.stage for each in dispatcher.stages]):
                self._publish(dispatcher)  # They may be new, or Ctrl-C may have come just before this.
                return sizes
            found = filter(None, (first_of([stage]) for stage in self.store.stages(entry)))
            sizes = next((each for each in found if self.store.fetch_weights(each.stage)), None)
            sizes = sizes or first_of([self._compiled(entry, samples)])
            if sizes is None:
                raise Fail("A stage does not accept the values that it was compiled for. This is a fault in jitort")
            self.retired.append(dispatcher.general)
            dispatcher.general = [*dispatcher.general[1 - MOST_STAGES :], self._load(sizes.stage)]
            self._publish(dispatcher)
            return sizes

    def cache_info(self) -> CacheInfo:
        stages = [(each.entry, loaded.stage) for each in list(self._dispatchers.values()) for loaded in each.stages]
        return CacheInfo(
            kernels=len({call.kernel for _, stage in stages for call in stage.calls.values()}),
            programs=sum(stage.next is None and entry.scope == 0 for entry, stage in stages),
            plans=len(stages),
            compilations=self._compilations,
        )

    def _compiled(self, entry: Entry, samples: list[Sample]) -> Stage:
        began, is_late = time.perf_counter(), self.has_answered
        stage = self._compile(entry, dict(zip(entry.arguments, samples)), self.store)
        self.store.keep_stage(entry, stage)
        self._compilations += 1
        seconds = time.perf_counter() - began
        self._log.write(logging.INFO, f"Compiled {len(stage.calls)} calls in {seconds:.3f} s")
        if is_late and not self._has_warned:
            self._has_warned = True
            cause = f"A run waited {seconds:.2f} s for the compiler, which needed {describe_stage(entry, samples)}"
            self._log.write(logging.WARNING, f"{cause}. {self.store.why_missing()}. A session warns of this once")
        return stage

    def _load(self, stage: Stage) -> LoadedStage:
        for result in stage.results:
            self.driver.learn(dtypes.BY_NAME[result.dtype])
        loaded = LoadedStage(stage, self.store, [*map(self.dispatcher, stage.entries)])
        self._by_address[loaded.script] = loaded
        return loaded

    def _publish(self, dispatcher: Dispatcher) -> None:
        self.retired.append(dispatcher.scripts)
        dispatcher.scripts = Words.new([*(each.script for each in dispatcher.stages), 0])
        self.driver.publish(dispatcher.native.address, dispatcher.scripts.address)
        self.retired.append(following := list[Any]())
        self.retired = following
