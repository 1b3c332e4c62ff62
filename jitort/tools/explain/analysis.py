"""From a recording to a report."""

from __future__ import annotations

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from jitort.codegen.driver.memory_plan import byte_size
from jitort.codegen.kernels import size_of
from jitort.compiler import Compilation
from jitort.ir import fused, sizes
from jitort.ir.compiled.stage import Call, Entry, Source
from jitort.ir.dataflow import Launch, LoopStep, launches_in
from jitort.ir.guards import Fact
from jitort.ir.loops import Buffer, Kernel
from jitort.runtime.execution.dispatch import Values
from jitort.tools.explain import work
from jitort.tools.explain.nodes import account_for
from jitort.tools.explain.recording import Binding, Recording
from jitort.tools.explain.report import Block, Condition, Machine, Memory, Report, Stage, Step, Symbol, Temporary
from jitort.tools.explain.roofs import Roofs
from jitort.tools.outputs import describe

_KINDS = {fused.RowPasses: "rows", Kernel: "procedure"}


def analyse(recording: Recording, feed: Values, roofs: Roofs) -> Report:
    analyses: list[_StageAnalysis] = []
    for compilation in recording.compilations:
        largest = max(recording.bindings[id(compilation.script.stage)], key=lambda binding: binding.workspace)
        first = analyses[-1].first + len(analyses[-1].steps) if analyses else 1
        analyses.append(_StageAnalysis(recording, compilation, largest, first))

    weights_read = sum(analysis.weights_read() for analysis in analyses)
    stages: list[Stage] = []
    reasons: dict[str, str] = {}
    for number, analysis in enumerate(analyses, 1):
        analysis.set_floors(roofs, weights_read)
        role = _role(analysis.compilation.entry, recording.compilations[: number - 1])
        stages.append(Stage(number, role, analysis.symbols(), analysis.guards(), analysis.memory(), analysis.steps))
        nodes = [node for _, node in analysis.compilation.lowered.nodes]
        reasons |= account_for(nodes, analysis.steps, recording.model.weights)

    # A node may be put off in one stage and have its kernel in the next.
    housed = {place for stage in stages for step in stage.steps for place in step.nodes + step.absorbed}
    without_kernel: dict[str, list[str]] = {}
    for place, reason in reasons.items():
        if place not in housed:
            without_kernel.setdefault(reason, []).append(place)
    limits = roofs.operations_per_second, roofs.bandwidths()
    machine = Machine(recording.target.name, recording.threads, recording.settings.precision, *limits)
    inputs = {name: "{type}{shape}".format_map(describe(value)) for name, value in feed.items()}
    seconds = statistics.median_low(recording.seconds)
    return Report(machine, inputs, len(recording.seconds), seconds, stages, without_kernel)


class _StageAnalysis:
    """Shapes and memory are told for the given binding. Counts follow each call's own."""

    def __init__(self, recording: Recording, compilation: Compilation, binding: Binding, first: int) -> None:
        self.recording, self.compilation, self.binding, self.first = recording, compilation, binding, first
        self.stage, self.flow = compilation.script.stage, compilation.flow
        launches = list(launches_in(self.flow.steps))
        self.kernels = [launch.kernel for launch in launches]
        self.readers: dict[Buffer, list[int]] = defaultdict(list)
        for number, kernel in enumerate(self.kernels, first):
            for buffer in work.accesses(kernel).keys() - fused.written(kernel):
                self.readers[buffer].append(number)
        self.weight_bytes: Counter[int] = Counter()  # the part of each step's bytes
        self.steps: list[Step] = []
        for launch, call in zip(launches, self.stage.calls.values(), strict=True):
            self._add_kernel(launch.kernel, call)
            self.steps[-1].tasks = self._tasks(launch, call)
        for step in self.stage.host_steps:
            tally, number = recording.typical(step), first + len(self.steps)
            self.steps.append(Step(number, "python", [step.place], tally.calls.total(), tally.nanoseconds / 1e9))

    def _add_kernel(self, kernel: fused.Fused, call: Call) -> None:
        tally, number, written = self.recording.typical(call), self.first + len(self.steps), fused.written(kernel)
        step = Step(number, _kind(kernel), list(call.nodes), tally.calls.total(), tally.nanoseconds / 1e9)
        step.kernel, step.writes = call.kernel, [self._type(buffer) for buffer in written]
        step.readers = sorted({reader for buffer in written for reader in self.readers[buffer]})
        self.steps.append(step)
        if isinstance(kernel, Kernel):
            step.declined = "a procedure is a kernel of its own"
            return
        step.declined, step.operations, step.bytes = self._declined(written[0]), 0, 0
        for binding, count in tally.calls.items():
            value = binding.value
            moved = work.bytes_moved(kernel, value)
            step.operations += count * work.operations(kernel, value)
            step.bytes += count * sum(moved.values())
            self.weight_bytes[number] += count * sum(moved[each] for each in moved if each in self.flow.weights)

    def _tasks(self, launch: Launch, call: Call) -> int:
        formula = self.recording.store.find_code(call.kernel).tasks
        tasks = size_of(formula, [*launch.printed.parameters, self.recording.threads])
        return max((binding.value(tasks) for binding in self.recording.typical(call).calls), default=0)

    def _declined(self, buffer: Buffer) -> str:
        if buffer in self.flow.results:
            return "it is a result of the stage"
        contents = self.compilation.contents.get(buffer)
        return contents.declined if contents and contents.declined else "it fills an array of a loop or a procedure"

    def _type(self, buffer: Buffer) -> str:
        contents = self.compilation.contents.get(buffer)
        shape = contents.shape if contents else (buffer.length,)
        dtype = self.flow.results[buffer][1] if buffer in self.flow.results else buffer.dtype
        return f"{dtype}{[self.binding.value(size) for size in shape]}"

    def weights_read(self) -> int:
        return sum(self.weight_bytes[step.number] // step.calls for step in self.steps if step.calls)

    def set_floors(self, roofs: Roofs, weights_read: int) -> None:
        """A weight that is read once in a run has had all the others pass through the caches since."""
        for step in self.steps:
            if step.operations is not None and step.bytes:
                own, cold = step.bytes // step.calls, self.weight_bytes[step.number] if step.calls == 1 else 0
                moving = roofs.seconds_to_move(step.bytes - cold, own) + roofs.seconds_to_move(cold, weights_read)
                computing = step.operations / roofs.operations_per_second
                step.floor_seconds, step.bound = max((computing, "arithmetic"), (moving, "memory"))

    def symbols(self) -> list[Symbol]:
        lowered = self.compilation.lowered
        origins = {each: _origin(each, lowered.interface.sources) for each in lowered.guards.hints}
        return [Symbol(each.name, self.binding.value(each), origin) for each, origin in origins.items()]

    def guards(self) -> list[Condition]:
        return [_condition(fact) for fact in self.compilation.lowered.interface.facts]

    def memory(self) -> Memory:
        plan = self.compilation.script.plan

        def temporary(buffer: Buffer) -> Temporary:
            first, last = (min(launch, len(self.kernels) - 1) for launch in plan.lives[buffer])
            contents = self.compilation.contents.get(buffer)
            node = contents.node if contents else ", ".join(self.steps[first].nodes)
            size = self.binding.value(byte_size(buffer))
            return Temporary(node, self._type(buffer), size, self.first + first, self.first + last)

        shared = [[*map(temporary, block.buffers)] for block in plan.blocks]
        blocks = [Block(max(each.bytes for each in temporaries), temporaries) for temporaries in shared]
        weights = sum(self.recording.store.weight(key).nbytes for key in self.stage.weights)
        return Memory(self.binding.workspace, self.binding.scratch, weights, blocks)


def _kind(kernel: fused.Fused) -> str:
    if isinstance(kernel, fused.InTurn):
        return " + ".join(map(_kind, kernel.kernels))
    return _KINDS.get(type(kernel)) or " ".join(re.findall("[A-Z][^A-Z]*", type(kernel).__name__)).lower()


def _role(entry: Entry, earlier: list[Compilation]) -> str:
    for number, compilation in enumerate(earlier, 1):
        interface = compilation.lowered.interface
        if interface.next == entry:
            return f"after stage {number}"
        for step in interface.steps:
            bodies = [step.body] if isinstance(step, LoopStep) else step.attributes.values()
            if any(isinstance(body, Entry) and body == entry for body in bodies):
                return f"the body of {step.place}"
    return "from the model's inputs"


def _origin(symbol: Any, sources: Mapping[Any, Source]) -> str:
    if (source := sources.get(symbol)) is None:
        return str(symbol.definition)
    is_internal = source.value.startswith("\0")
    value = "a value that an earlier stage computed" if is_internal else repr(source.value)
    return f"{'element' if source.element else 'dimension'} {source.position} of {value}"


def _condition(fact: Fact) -> Condition:
    details = [list(detail) if isinstance(detail, tuple) else detail for detail in fact.details]
    message = fact.message.format(*details) if details else fact.message
    error = f"{fact.place}: {message}" if fact.place else message
    left = sizes.from_terms({monomial: n for monomial, n in sizes.terms(fact.size).items() if n > 0})
    return Condition(f"{left} {fact.relation} {left - fact.size}", error if message else None)
