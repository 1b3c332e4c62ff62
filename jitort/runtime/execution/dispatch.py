"""A session's tree of stages. It grows as runs reach what has not been compiled yet."""

from __future__ import annotations

import logging
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, TypeAlias

from numpy import ndarray

from jitort.ir.compiled.stage import Entry, Stage
from jitort.ir.errors import Fail
from jitort.runtime.execution.entropy import Entropy
from jitort.runtime.execution.plan import LinkedStage, Plan
from jitort.runtime.execution.store import MemoryStore
from jitort.runtime.logs import Log
from jitort.runtime.system.locks import COMPILING

Values: TypeAlias = Mapping[str, Any]
Compile: TypeAlias = Callable[[Entry, Values, MemoryStore], Stage]

MOST_PLANS, MOST_STAGES = 256, 128  # of each dispatcher


class CacheInfo(NamedTuple):
    kernels: int
    programs: int
    plans: int
    compilations: int


class Dispatcher:
    """An Entry, the stages that have been compiled for it, and their Plans."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        growing = [alias for alias in entry.aliases if alias.axis is not None]
        self.names = (*(info.name for info in entry.available), *(alias.buffer for alias in growing))
        growing_values = {name for alias in growing for name in (alias.input, alias.output, alias.buffer) if name}
        self.growing_values = tuple(
            name for name in self.names if name in growing_values
        )  # buffers, and the values that lie in them
        self._dense = tuple(name for name in self.names if name not in growing_values)
        self.stages: tuple[LinkedStage, ...] = ()
        self.plans: OrderedDict[Hashable, Plan] = OrderedDict()
        self._watched: tuple[str, ...] = ()  # by any of its stages; it only grows

    def key(self, values: Values) -> Hashable:
        """All that a Plan depends on. Whatever generated code cannot read as it is counts as None."""
        parts: list[Hashable] = []
        for name in self._dense:
            value = values[name]
            parts.append((value.dtype, value.shape) if type(value) is ndarray and value.flags.c_contiguous else None)
        for name in self.growing_values:
            value = values[name]
            parts.append((value.dtype, value.shape))
        for name in self._watched:
            value = values[name]
            parts.append(value.tobytes() if type(value) is ndarray else None)
        return tuple(parts)

    def add(self, linked: LinkedStage, first: bool = False) -> None:
        self._watched = tuple(dict.fromkeys([*self._watched, *linked.watched]))  # First, for threads that hold no lock.
        others = self.stages[1 - MOST_STAGES :]
        self.stages = (linked, *others) if first else (*others, linked)

    def bind(self, values: Values, threads: int) -> Plan | None:
        for linked in self.stages:
            if (sizes := linked.formulas.evaluate(values, threads)) is not None:
                return Plan(linked, sizes, threads)
        return None

    def remember(self, values: Values, plan: Plan) -> None:
        self.plans[self.key(values)] = plan
        if len(self.plans) > MOST_PLANS:
            self.plans.popitem(last=False)


class Program:
    def __init__(self, compile: Compile, store: MemoryStore, threads: int, log: Log) -> None:
        self._compile, self._store, self._threads, self._log = compile, store, threads, log
        self._dispatchers: dict[Entry, Dispatcher] = {}
        self._compilations = 0
        self.entropy = Entropy()

    def dispatcher(self, entry: Entry) -> Dispatcher:
        return self._dispatchers.get(entry) or self._dispatchers.setdefault(entry, Dispatcher(entry))

    def plan(self, dispatcher: Dispatcher, values: Values) -> Plan:
        plan = dispatcher.plans.get(dispatcher.key(values))
        if plan is None:
            if stage := self._store.find_specialised(dispatcher.entry, values):
                with COMPILING:
                    dispatcher.add(LinkedStage(stage, self._store), first=True)
            plan = dispatcher.bind(values, self._threads) or self._grow(dispatcher, values)
            dispatcher.remember(values, plan)
        return plan

    def cache_info(self) -> CacheInfo:
        dispatchers = list(self._dispatchers.values())
        stages = [(dispatcher.entry, linked.stage) for dispatcher in dispatchers for linked in dispatcher.stages]
        return CacheInfo(
            kernels=len({key for _, stage in stages for key in stage.kernels}),
            programs=sum(stage.next is None and entry.scope == 0 for entry, stage in stages),
            plans=sum(len(dispatcher.plans) for dispatcher in dispatchers),
            compilations=self._compilations,
        )

    def _grow(self, dispatcher: Dispatcher, values: Values) -> Plan:
        with COMPILING:
            if plan := dispatcher.bind(values, self._threads):  # Another thread has compiled it meanwhile.
                return plan
            stage = self._store.find_stage(dispatcher.entry, values) or self._compiled(dispatcher.entry, values)
            dispatcher.add(LinkedStage(stage, self._store))
            if plan := dispatcher.bind(values, self._threads):
                return plan
        raise Fail("A stage does not accept the values that it was compiled for. This is a fault in jitort")

    def _compiled(self, entry: Entry, values: Values) -> Stage:
        began, lent = time.perf_counter(), dict(values)
        stage = self._compile(entry, lent, self._store)
        lent.clear()  # The compiler's objects form cycles, which would hold the arrays until the next collection.
        self._store.keep_stage(entry, stage)
        self._compilations += 1
        self._log.write(logging.INFO, f"Compiled {len(stage.calls)} calls in {time.perf_counter() - began:.3f} s")
        return stage
