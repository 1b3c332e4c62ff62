"""Does for a run what the driver asks of its host: compiling, memory, host steps, and the words for an error."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from jitort.ir.compiled import abi
from jitort.ir.compiled.abi import MOST_BYTES, Status, Values
from jitort.ir.compiled.script import DECODE, ENCODE, HEADER, Op
from jitort.ir.compiled.stage import Call, HostStep, Sample, Stage
from jitort.ir.compiled.structs import WORD, Words
from jitort.ir.errors import Error, Fail, NeedsCopy
from jitort.runtime.custom import CustomOperators
from jitort.runtime.execution.dispatch import Dispatcher, Program
from jitort.runtime.execution.driver import NativeRun
from jitort.runtime.execution.failures import failure_of
from jitort.runtime.execution.probing import Sizes, line_of
from jitort.runtime.execution.strings import StringTable
from jitort.runtime.host import check_finite, run_step
from jitort.runtime.host.registry import MAKING_NEW, Context
from jitort.runtime.memory.allocators import NO_ARENA, Arena, Arenas
from jitort.runtime.memory.growing import GrowingBuffer
from jitort.runtime.options import RunOptions

_MOST_REFUSALS = 64


class Recorder(Protocol):
    """Is told how long each part of a run takes."""

    def now(self) -> int: ...

    def record(self, name: str, began: int, category: str = "Session", **args: Any) -> None: ...

    def record_stage(self, sizes: Sizes) -> None: ...

    def record_call(self, call: Call, began: int) -> None: ...

    def record_step(self, step: HostStep, began: int) -> None: ...


class NeedsFewerOutputs(Exception):
    """A run for some of the outputs has failed, perhaps in what only the others need."""


class Invocation:
    """A graph, and which of its outputs to give in what order."""

    def __init__(self, dispatcher: Dispatcher, asked: Sequence[int], unshare: Callable[[Any], Any]) -> None:
        self.dispatcher, self.output_count, self._unshare = dispatcher, len(dispatcher.entry.wanted), unshare
        mask = sum(1 << number for number in set(asked))
        self.is_partial = mask.bit_count() < self.output_count
        wanted = memoryview(mask.to_bytes((self.output_count // 64 + 1) * WORD, "little")).cast("q")
        self.native = abi.Request.new(
            dispatch=dispatcher.native,
            wanted=Words.new(wanted.tolist()) if self.is_partial else 0,
            output_count=self.output_count,
            asked=Words.new(list(asked)),
            asked_count=len(asked),
            unshared=id(unshare),
        )
        self.address = self.native.address
        self.idle: list[NativeRun] = []
        self.refusals: OrderedDict[int, None] = OrderedDict()  # hashes of the samples that could not be lowered


class Services(Context, Protocol):
    """What the session has for its runs."""

    program: Program
    arenas: Arenas
    profile: Recorder | None
    custom: CustomOperators
    options: RunOptions
    destinations: Mapping[str, np.ndarray]
    buffers: Mapping[str, GrowingBuffer]


class Host:
    def __init__(self, services: Services, invocation: Invocation, native: NativeRun, arena: Arena) -> None:
        self.services, self.invocation, self.native, self.arena = services, invocation, native, arena
        self.run, self.program, self.profile = native.run, services.program, services.profile
        self.destinations: Values | None = None
        self.is_prepared, self.began = False, self.profile.now() if self.profile else 0
        self.table: StringTable | None = None  # of the stage whose kernels are running

    def prepare(self) -> None:
        services, run = self.services, self.run
        services.check()
        if services.arenas.is_controlled or self.profile or services.destinations:
            self.is_prepared = True
            run.host_allocates, run.is_stepping = services.arenas.is_controlled, self.profile is not None
        if services.destinations:
            run.destinations = self.destinations = Values.new([0] * self.invocation.output_count)
            for number, name in enumerate(self.invocation.dispatcher.entry.wanted):
                if name in services.destinations:
                    self.native.put(self.destinations, number, services.destinations[name])

    def close(self) -> Arena:
        if self.is_prepared:
            self.run.host_allocates, self.run.is_stepping, self.run.destinations = False, False, Values(0)
        if self.destinations:
            self.native.drop(self.destinations, self.invocation.output_count)
        return self.arena

    def serve(self, answer: Any, is_checked: bool) -> list[Any] | None:
        """`answer` is what the driver gave when it last returned."""
        driver, state, request = self.program.driver, self.native.address, self.invocation.address
        while type(answer) is not list:
            self.services.check()
            status = Status.NEEDS_HOST if answer else self.native.state.status
            if not answer and status == Status.NO_STAGE and not is_checked and self._is_at_start():
                return None
            try:
                if answer:
                    outputs, are_new = self._run_step(*answer)
                else:
                    self._answer(status)
            except Error as error:
                if self.invocation.is_partial and not isinstance(error, NeedsCopy) and self._may_be_needless():
                    raise NeedsFewerOutputs from error
                raise
            if self.profile and status != Status.PAUSED:
                self.began = self.profile.now()
            answer = driver.resume_with(state, request, outputs, are_new) if answer else driver.resume(state, request)
        return answer

    def _stage_of(self, frame: abi.Frame) -> Stage:
        return self.program.stage_at(frame.script.address).stage

    def _is_at_start(self) -> bool:
        return self.run.frame.dispatch.address == self.invocation.dispatcher.native.address

    def _may_be_needless(self) -> bool:
        """Sizes are tested for all outputs. All else is skipped exactly, unless another stage follows."""
        root = self.run.root
        if self.services.options.terminate:
            return False
        if not root.line or self._stage_of(root).next:
            return True
        return root.address == self.run.frame.address and self.run.instruction[0] in (Op.ASSERT, Op.QUOTIENT)

    def _answer(self, status: int) -> None:
        run, arenas = self.run, self.services.arenas
        match status:
            case Status.NO_STAGE:
                self._provide_stage()
            case Status.NEEDS_WORKSPACE:
                if run.detail > MOST_BYTES:
                    raise Fail(f"Cannot allocate {run.detail} bytes of memory for intermediate values")
                self.arena = NO_ARENA  # It is freed before its successor is allocated.
                self.arena = arenas.allocate(run.detail)
                run.workspace, run.workspace_bytes = self.arena.address, self.arena.size
            case Status.NEEDS_MEMORY:
                self.native.put(Values(run.address_of("granted")), 0, arenas.bytes(run.detail))
            case Status.NEEDS_GROWTH:
                self._grow(*run.instruction[HEADER:].first(4))
            case Status.STEPPED if self.profile:
                stage = self._stage_of(run.frame)
                if call := stage.calls.get(line_of(run)):
                    self.profile.record_call(call, self.began)
                else:
                    self.profile.record_stage(Sizes(stage, run.frame))
            case Status.FAILED | Status.OUT_OF_MEMORY:
                raise failure_of(run, status, self._stage_of(run.frame))

    def _provide_stage(self) -> None:
        frame, native, refusals = self.run.frame, self.native, self.invocation.refusals
        dispatcher, samples = self.program.dispatcher_of(frame), []
        strided, types = dispatcher.entry.strided, [value.type for value in frame.values.first(frame.argument_count)]
        for position, name in enumerate(dispatcher.entry.arguments):
            given = native.get(frame.values[position])
            if (plain := self.program.driver.plain(given, name in strided)) is not given or not types[position]:
                native.put(frame.values, position, plain)
            samples.append(Sample.of(plain))
        if types != [value.type for value in frame.values.first(frame.argument_count)]:
            return  # A stage may take them as they are now.
        refusal = hash((dispatcher.entry, *[sample[:2] for sample in samples]))
        if refusal in refusals:
            raise Fail("These shapes do not fit all of the model")
        try:
            self.program.provide(dispatcher, samples)
        except Error:
            if self.invocation.is_partial and not frame.caller:  # Each call would otherwise lower it all, in vain.
                refusals[refusal] = None
                if len(refusals) > _MOST_REFUSALS:
                    refusals.popitem(last=False)
            raise

    def _grow(self, front: int, whole: int, _axis: int, length: int) -> None:
        frame = self.run.frame
        buffer = self.services.buffers[self.program.dispatcher_of(frame).entry.arguments[whole]]
        buffer.enlarge(Sizes(self._stage_of(frame), frame)[length], self.services.arenas.empty)
        self.native.put(frame.values, front, buffer.value)
        self.native.put(frame.values, whole, buffer.memory)
        frame.line = Words(0)  # The strides have changed, so the stage starts again.

    def _run_step(self, script: int, number: int, *given: Any) -> tuple[tuple[Any, ...], bool]:
        """Its outputs, and whether they are certain to share nothing with other values."""
        loaded, services, plain = self.program.stage_at(script), self.services, self.program.driver.plain
        if number == ENCODE:
            self.table = StringTable(loaded.strings)
            return tuple(map(self.table.encode, given)), True
        if number == DECODE:
            table = self.table if self.table and self.table.constants is loaded.strings else StringTable(loaded.strings)
            return tuple([None if numbers is None else table.decode(numbers) for numbers in given]), True
        step, inputs = loaded.stage.host_steps[number], [*map(plain, given)]
        began, custom = self.profile.now() if self.profile else 0, services.custom.on_host.get(step.operator)
        outputs = custom.run(step, inputs) if custom else run_step(step, inputs, services, loaded.memos[number])
        if step.check_finite:
            check_finite(step, outputs)
        if self.profile:
            self.profile.record_step(step, began)
        return tuple(map(plain, outputs)), custom is not None or step.operator in MAKING_NEW
