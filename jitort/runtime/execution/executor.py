"""Starts runs. A run is one native call, unless the driver returns to ask for something."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from typing import Any

import numpy as np

from jitort.ir.compiled.stage import Entry
from jitort.ir.errors import Fail
from jitort.runtime.custom import CustomOperators
from jitort.runtime.execution.dispatch import Program
from jitort.runtime.execution.driver import NativeRun
from jitort.runtime.execution.entropy import new_entropy
from jitort.runtime.execution.hosting import Host, Invocation, Recorder
from jitort.runtime.execution.pool import Pool
from jitort.runtime.memory.addresses import address_of
from jitort.runtime.memory.allocators import Arenas
from jitort.runtime.memory.growing import GrowingBuffer
from jitort.runtime.options import RunOptions


class Executor:
    """It holds no state of any one run, so threads share it. It is also the context that host steps are given."""

    def __init__(
        self, program: Program, pool: Pool, arenas: Arenas, profile: Recorder | None, custom: CustomOperators
    ) -> None:
        self.program, self.pool, self.arenas, self.profile, self.custom = program, pool, arenas, profile, custom
        self.driver, self._entropy = program.driver, new_entropy()
        self.options = RunOptions()
        self.destinations: Mapping[str, np.ndarray] = {}  # the caller's own arrays, for outputs of these names
        self.buffers: Mapping[str, GrowingBuffer] = {}  # by the name of their memory
        self._is_usual = not arenas.is_controlled and profile is None
        self._bodies: dict[Entry, Invocation] = {}

    def under(self, options: RunOptions | None, **changes: Any) -> Executor:
        """A variant for one run."""
        variant = copy(self)
        vars(variant).update(changes, options=options or self.options, _is_usual=False)
        return variant

    def check(self) -> None:
        if self.options.terminate:
            raise Fail("Exiting due to terminate flag being set to true.")

    def evaluate(self, entry: Entry, values: Mapping[str, Any]) -> dict[str, Any]:
        """Compute the entry's wanted values, as for the body of a loop."""
        if entry not in self._bodies:
            self._bodies[entry] = Invocation(self.program.dispatcher(entry), range(len(entry.wanted)), lambda x: x)
        arguments = tuple(self.driver.plain(values[name]) for name in entry.arguments)
        variant = self.under(None, destinations={}) if self.destinations else self
        return dict(zip(entry.wanted, variant.run(self._bodies[entry], arguments) or ()))

    def run(self, invocation: Invocation, arguments: tuple[Any, ...], is_checked: bool = True) -> list[Any] | None:
        """The outputs. If the arguments have not been checked and no stage accepts them, it gives None."""
        if not self.pool.is_started:
            self.pool.start(self.driver)
        _retired = self.program.retired  # It keeps alive what this run may read.
        arena = self.arenas.take_idle()
        try:
            native = invocation.idle.pop()
        except IndexError:
            native = self._new_run(invocation)
        answer = host = None
        try:
            if not self._is_usual:
                host = Host(self, invocation, native, arena)
                host.prepare()
            answer = self.driver.start(native.address, invocation.address, arguments, arena.address, arena.size)
            if type(answer) is not list:
                host = host or Host(self, invocation, native, arena)
                answer = host.serve(answer, is_checked)
            return answer
        finally:
            if type(answer) is not list:
                self.driver.clear(native.address)
            self.arenas.give_back(host.close() if host else arena)
            invocation.idle.append(native)

    def _new_run(self, invocation: Invocation) -> NativeRun:
        fields = {"pool": self.pool.native, "entropy": self._entropy, "functions": address_of(self.custom.addresses)}
        return NativeRun(self.driver, invocation.output_count, **fields)


def unshared(value: Any) -> Any:
    """An equal value that shares no array with this one."""
    if isinstance(value, list):
        return [*map(unshared, value)]
    return value.copy() if isinstance(value, np.ndarray | dict) else value
