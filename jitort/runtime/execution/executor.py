"""Walks a run through its stages: a native call, the host steps after it, and on to the next."""

from __future__ import annotations

from copy import copy
from typing import Any, Protocol

import numpy as np

from jitort.ir.compiled.abi import DONE, FUEL, ONE_INSTRUCTION, PAUSED, WorkspaceWord
from jitort.ir.compiled.stage import ENTROPY, FUNCTIONS, Call, Entry, HostStep
from jitort.ir.dtypes import STRING
from jitort.ir.errors import Fail
from jitort.runtime.custom import CustomOperators
from jitort.runtime.execution.dispatch import Dispatcher, Program, Values
from jitort.runtime.execution.library import Driver
from jitort.runtime.execution.plan import Plan
from jitort.runtime.execution.pool import Pool
from jitort.runtime.host import check_finite, run_step
from jitort.runtime.memory.allocators import Arena, Arenas
from jitort.runtime.options import RunOptions
from jitort.runtime.system.float_mode import DefaultFloatMode
from jitort.runtime.values.string_table import StringTable

_TENSORS, _MUTABLE = (np.ndarray, np.generic), (np.ndarray, dict)


class Recorder(Protocol):
    """Is told how long each part of a run takes."""

    def now(self) -> int: ...

    def record(self, name: str, began: int, category: str = "Session", **args: Any) -> None: ...

    def record_call(self, plan: Plan, call: Call, began: int) -> None: ...

    def record_step(self, plan: Plan, step: HostStep, began: int) -> None: ...


class Executor:
    """It holds no state of any one run, so threads share it. It is also the context that host steps are given."""

    def __init__(
        self,
        program: Program,
        driver: Driver,
        pool: Pool,
        arenas: Arenas,
        profile: Recorder | None,
        custom: CustomOperators,
    ) -> None:
        self.program, self.driver, self.pool, self.arenas, self.profile = program, driver, pool, arenas, profile
        self.drive = driver.drive
        self.custom = custom
        self.options = RunOptions()
        self.destinations: Values = {}  # the caller's own arrays, for results of these names

    def under(self, options: RunOptions | None, destinations: Values | None = None) -> Executor:
        """A variant for one run."""
        variant = copy(self)
        variant.options, variant.destinations = options or self.options, destinations or {}
        return variant

    def check(self) -> None:
        if self.options.terminate:
            raise Fail("Exiting due to terminate flag being set to true.")

    def evaluate(self, entry: Entry, values: Values) -> dict[str, Any]:
        """Compute the entry's wanted values, as for the body of a loop."""
        dispatcher = self.program.dispatcher(entry)
        ready = {name: _readable(values[name]) for name in dispatcher.names}
        found = self.finish(dispatcher, self.program.plan(dispatcher, ready), ready)
        return {name: found[name] for name in entry.wanted}

    def finish(self, dispatcher: Dispatcher, plan: Plan, values: dict[str, Any]) -> dict[str, Any]:
        """Run from this plan to the end. It takes over `values`, and returns at least the wanted ones."""
        entropy = None  # One for all stages, since a later one may compute a value again.
        while True:
            if self.options.terminate:
                self.check()
            while plan.linked.aliases and self._grow_buffers(plan, values):
                plan = self.program.plan(dispatcher, values)
            linked = plan.linked
            if linked.is_random:
                values[ENTROPY] = entropy = self.program.entropy.draw() if entropy is None else entropy
            if linked.calls_custom:
                values[FUNCTIONS] = self.custom.addresses
            self._run_native(plan, values)
            for step in linked.stage.host_steps:
                self._run_on_host(plan, step, dispatcher.entry, values)
            if linked.stage.next is None:
                return values
            dispatcher = self.program.dispatcher(linked.stage.next)
            values = {name: values[name] for name in dispatcher.names}
            plan = self.program.plan(dispatcher, values)

    def _grow_buffers(self, plan: Plan, values: dict[str, Any]) -> bool:
        """Whether any was too small for its result. Strides have then changed, so the plan no longer holds."""
        is_stale = False
        for alias, position in plan.linked.aliases.items():
            shape, _ = plan.results[position]
            if alias.axis is not None and not (buffer := values[alias.buffer]).fits(shape[alias.axis]):
                try:
                    buffer.enlarge(shape[alias.axis], self.arenas.empty)
                except (MemoryError, ValueError):
                    raise plan.cannot_allocate() from None
                values[alias.input], is_stale = buffer.value, True
        return is_stale

    def _run_native(self, plan: Plan, values: dict[str, Any]) -> None:
        linked = plan.linked
        destinations = {} if linked.has_strings else self.destinations
        if linked.aliases:
            destinations = {**destinations, **_aliased_results(plan, values)}
        arrays = [values[name] for name in linked.inputs]
        if linked.has_strings:
            table = StringTable(linked.strings)
            arrays = [table.encode(array) if array.dtype == object else array for array in arrays]
        try:
            for name, (shape, dtype) in zip(linked.results, plan.results):
                result = destinations.get(name)
                if result is None or result.shape != shape or result.dtype != dtype:
                    result = self.arenas.empty(shape, dtype)
                values[name] = result
                arrays.append(result)
        except (MemoryError, ValueError):
            raise plan.cannot_allocate() from None
        if linked.is_native:
            self._drive(plan, tuple(arrays))
        if linked.has_strings:
            for name, element_type in zip(linked.results, linked.types):
                if element_type is STRING:
                    values[name] = table.decode(values[name])

    def _drive(self, plan: Plan, arrays: tuple[np.ndarray, ...]) -> None:
        pool = self.pool.address or self.pool.start(self.driver)
        arena = self.arenas.take(plan.workspace)
        try:
            if self.profile:
                status = self._drive_timed(self.profile, plan, arrays, arena, pool)
            else:
                status = self.drive(plan.address, arrays, arena.address, pool, FUEL, True)
                while status == PAUSED:
                    self.check()
                    status = self.drive(plan.address, arrays, arena.address, pool, FUEL, False)
            if status != DONE:
                raise plan.linked.failure(int(arena.words[WorkspaceWord.LINE]), status)
        finally:
            self.arenas.give_back(arena)

    def _drive_timed(self, profile: Recorder, plan: Plan, arrays: tuple[Any, ...], arena: Arena, pool: int) -> int:
        line, fresh, began = 0, True, profile.now()
        while (status := self.drive(plan.address, arrays, arena.address, pool, ONE_INSTRUCTION, fresh)) == PAUSED:
            self.check()
            fresh = False
            if arena.words[WorkspaceWord.TASK] == 0:  # Otherwise a long kernel has paused part of the way.
                if call := plan.linked.calls.get(line):
                    profile.record_call(plan, call, began)
                line, began = int(arena.words[WorkspaceWord.LINE]), profile.now()
        return status

    def _run_on_host(self, plan: Plan, step: HostStep, entry: Entry, values: dict[str, Any]) -> None:
        self.check()
        began = self.profile.now() if self.profile else 0
        inputs = [values[name] if name else None for name in step.inputs]
        if entry.aliases:
            inputs = list(map(_readable, inputs))
        custom = self.custom.on_host.get(step.operator)
        with DefaultFloatMode():
            outputs = custom.run(step, inputs) if custom else run_step(step, inputs, self)
        if step.check_finite:
            check_finite(step, outputs)
        if self.profile:
            self.profile.record_step(plan, step, began)
        for name, output in zip(step.outputs, outputs):
            if name:
                leaves = entry.scope == 0 and name in entry.wanted  # It may be a view of a feed, or of an attribute.
                values[name] = unshared(_readable(output)) if leaves else _readable(output)


def _aliased_results(plan: Plan, values: Values) -> dict[str, np.ndarray]:
    results = {}
    for alias, position in plan.linked.aliases.items():
        shape, _ = plan.results[position]
        results[alias.output] = (
            values[alias.input] if alias.axis is None else values[alias.buffer].extend(shape[alias.axis])
        )
    return results


def unshared(value: Any) -> Any:
    """An equal value that shares no array with this one."""
    if isinstance(value, list):
        return [*map(unshared, value)]
    return value.copy() if isinstance(value, _MUTABLE) else value


def _readable(value: Any) -> Any:
    """A tensor as generated code and plans expect it, and any other value as it is."""
    if not isinstance(value, _TENSORS):
        return value
    return np.asarray(value, object if value.dtype.kind == "U" else None, order="C")
