"""Lowers as much of a graph as can be lowered without running anything. That is one stage."""

from __future__ import annotations

from collections import ChainMap, deque
from collections.abc import Container, Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jitort.graph.limits import check_rank
from jitort.graph.model import Graph, Model, Node
from jitort.ir import sizes
from jitort.ir.compiled.signature import ValueInfo
from jitort.ir.compiled.stage import Alias, Entry, HostStep, Sample, Source
from jitort.ir.dataflow import ENTROPY, Interface, LoopStep
from jitort.ir.dtypes import INT64, UINT64, DType
from jitort.ir.errors import Error, Fail, InvalidGraph
from jitort.ir.guards import Guards, equal
from jitort.ir.program import Settings
from jitort.ir.record import record
from jitort.ir.sizes import Size, Var
from jitort.ir.target import TARGETS
from jitort.lower import ops, pruning, speculation
from jitort.lower.boundary import Boundary
from jitort.lower.custom import custom_lowerings
from jitort.lower.finite import checked_finite
from jitort.lower.passes.in_place import AliasedInput
from jitort.lower.registry import Lowering, OnHost, Opaque
from jitort.lower.tensor import Input, Tensor, ancestors
from jitort.lower.tensor.known import NeedsData, evident_sizes, known_size, known_sizes, unknowable

Scope = MutableMapping[str, Tensor | Opaque]


@record
class LoweredStage:
    interface: Interface
    guards: Guards
    results: dict[str, tuple[Tensor, DType]]  # as they lie in memory, and the types of their arrays
    nodes: list[tuple[int, Node]]  # each lowered node, after the serial number at which its tensors begin
    values: Scope  # all that have been lowered


def supported(operator: str, version: int, custom: Container[str] = ()) -> bool:
    return operator == "If" or operator in custom or ops.find(operator, version) is not None


def lower_stage(model: Model, entry: Entry, samples: Mapping[str, Sample], settings: Settings) -> LoweredStage:
    boundary = Boundary(entry, samples, TARGETS[settings.target])
    walk = _Walk(model, entry, boundary, settings)
    solved, patience = len(boundary.guards.solved), len(model.graphs[entry.scope].nodes) // 4
    while not walk.advance(patience):  # Sizes turned out equal early on: starting again at once saves a whole walk.
        solved, patience = len(boundary.guards.solved), patience - len(walk.nodes)
        walk = _Walk(model, entry, boundary, settings)
    stage = walk.run()
    has_learnt = len(boundary.guards.solved) > solved  # Or later: say so from the start.
    while has_learnt or walk.misused:
        entry = entry._replace(aliases=_closed(entry.aliases, walk.misused))
        walk, has_learnt = _Walk(model, entry, boundary, settings), False
        stage = walk.run()
    boundary.guards.close()
    return stage


def _closed(aliases: Iterable[Alias], outputs: Container[str]) -> tuple[Alias, ...]:
    return tuple(alias._replace(output="") if alias.output in outputs else alias for alias in aliases)


class _Walk:
    """One pass over the nodes. It is also the `Site` that lowerings are given."""

    node: Node

    def __init__(self, model: Model, entry: Entry, boundary: Boundary, settings: Settings) -> None:
        self.model, self.entry, self.boundary, self.target = model, entry, boundary, TARGETS[settings.target]
        self.custom, self.check_finite = custom_lowerings(settings.custom), settings.check_finite
        self.guards = boundary.guards
        self.round_activations, self.precision = settings.round_activations, settings.precision
        self.given = {info.name: info for info in entry.available}
        aliases = {name: alias for alias in entry.aliases for name in (alias.input, alias.output)}
        self.scope: Scope = {info.name: boundary.enter(info, aliases.get(info.name)) for info in entry.available}
        self.aliased = [
            value.in_place
            for value in self.scope.values()
            if isinstance(value, Tensor) and isinstance(value.in_place, AliasedInput)
        ]
        self.misused: set[str] = set()  # outputs whose aliases were taken, and must not be
        self.branches = dict(entry.branches)
        self.constants: set[str] = set()  # A later stage makes these again for itself.
        self.hosted: set[str] = set()  # There after this stage's steps.
        self.postponed: set[str] = set()
        self.kept: dict[str, None] = {}  # what postponed nodes need
        self.steps: list[HostStep | LoopStep] = []
        self.decisive: set[Source] = set()  # the elements that have decided an If
        self.decided: set[int] = set()  # the numbers of those Ifs
        self.nodes: list[tuple[int, Node]] = []
        self.measured: list[str] = []
        self.counters: tuple[Var, ...] = ()
        self.entropy: Tensor = Input(ENTROPY, (2,), UINT64, unknowable)
        nodes = pruning.inlined(model.graphs[entry.scope], self.branches)
        self.pending = deque(pruning.needed(list(nodes), entry.wanted, self.given))

    def advance(self, count: int) -> bool:
        """Visits about that many nodes, or returns False as soon as sizes turn out to be equal."""
        solved = len(self.guards.solved)
        while self.pending and len(self.nodes) < count and len(self.guards.solved) == solved:
            self._step()
        return len(self.guards.solved) == solved

    def run(self) -> LoweredStage:
        while self.pending:
            self._step()
        return self._finish()

    def _step(self) -> None:
        node = self.pending.popleft()
        try:
            self._check_ready(node)
            self.pending.extendleft(reversed(self._visit(node)))
        except NeedsData:
            self.postponed.update(filter(None, node.outputs))
            self.kept.update(dict.fromkeys((*node.needs, *self.measured)))
            unfolded = [name for name in self.constants.intersection(node.needs) if not self._tensor(name).is_constant]
            self.constants.difference_update(unfolded)  # Only kernels can tell their values, so they are passed on.
        except OnHost as raised:
            inputs, place = node.inputs + raised.captured, node.place
            step = HostStep(node.operator, inputs, node.outputs, raised.attributes, place, self.check_finite)
            self.steps.append(raised.loop or step)
            self.hosted.update(filter(None, node.outputs))

    def _lowering(self, node: Node) -> Lowering | None:
        return self.custom.get(node.operator) or ops.find(node.operator, node.version)

    def _check_ready(self, node: Node) -> None:
        self.measured = []
        if not self.postponed.isdisjoint(node.needs):
            raise NeedsData
        if not self.hosted.isdisjoint(node.needs):
            lowering = None if node.operator == "If" else self._lowering(node)
            raise OnHost(**node.attributes) if lowering and lowering.host else NeedsData

    def _visit(self, node: Node) -> list[Node]:
        """Lower the node, or return the nodes that take its place."""
        self.node = node
        self.nodes.append((next(sizes.serials), node))
        with self._blamed(node):
            if node.operator == "If":
                return self._choose(node)
            self._apply(node)
        return []

    def _choose(self, node: Node) -> list[Node]:
        condition = self._tensor(node.inputs[0])
        try:
            taken = self.branches[node.number] = self._decide(node, condition)
        except NeedsData:
            if not self.counters:
                raise
            # A native loop cannot end the stage to look at the condition.
            sides = [partial(self.lower_graph, node.attributes[side], ()) for side in ("then_branch", "else_branch")]
            self.scope.update(zip(node.outputs, speculation.either(condition, *sides, guards=self.boundary.guards)))
            return []
        return pruning.needed(pruning.branch(node, taken), node.outputs)

    def _decide(self, node: Node, condition: Tensor) -> bool:
        """A stage branches on its arguments' elements once. With more such Ifs, it would need a form for each path."""
        if self.counters:
            return not equal(known_size(condition), 0)
        with self.boundary.peeking(self.decisive or None) as peeked:
            taken = not equal(known_size(condition), 0)
        if peeked:
            self.decisive |= peeked
            self.decided.add(node.number)
        return taken

    def _apply(self, node: Node) -> None:
        lowering = self._lowering(node)
        assert lowering is not None
        lookup = self._value if lowering.opaque else self._tensor
        inputs = [lookup(name) if name else None for name in node.inputs]
        while inputs and inputs[-1] is None:
            inputs.pop()
        extras = {"site": self} if "site" in lowering.signature.parameters else {}
        results = lowering.function(*inputs, **node.attributes, **extras)
        results = [results] if isinstance(results, Tensor) else results
        if any(node.outputs[len(results) :]):
            raise InvalidGraph(f"{len(node.outputs)} outputs are asked for, and there are {len(results)}")
        types = [value.type for value in inputs if isinstance(value, Tensor)]
        for name, result in zip(node.outputs, results):
            if name:
                check_rank(result.rank, name)
                inherited = next((dtype for dtype in types if dtype.wide is result.dtype), result.dtype)
                typed = result if result.declared or inherited is result.dtype else result.as_type(inherited)
                self.scope[name] = checked_finite(typed, name) if self.check_finite else typed
        varies = lowering.random or self.measured or node.number in self.decided
        if not varies and self.constants.issuperset(node.needs):
            self.constants.update(node.outputs)

    @contextmanager
    def _blamed(self, node: Node) -> Iterator[None]:
        self.boundary.guards.place = node.place
        try:
            yield
        except Error as error:
            raise type(error)(f"{node.place}: {error.cause}") from None
        except (ArithmeticError, LookupError, TypeError, ValueError, AttributeError) as error:
            raise Fail(f"{node.place}: its inputs and attributes do not fit together ({error})") from error

    def _value(self, name: str) -> Tensor | Opaque:
        if name not in self.scope:
            self.scope[name] = self.boundary.weight(self.model.weights[name])
            self.constants.add(name)
        return self.scope[name]

    def _tensor(self, name: str) -> Tensor:
        value = self._value(name)
        if isinstance(value, Opaque):
            raise InvalidGraph(f"the input {name!r} must be a tensor")
        return value

    def keep(self, tensor: Tensor) -> Tensor:
        name = f"\0measure {len(self.measured)} of node {self.node.number}"
        self.measured.append(name)
        self.scope.setdefault(name, tensor)
        return self._tensor(name)

    def measure(self, tensor: Tensor) -> list[Size]:
        return known_sizes(self.keep(tensor.as_type(INT64)))

    def strings(self, texts: Sequence[str]) -> Tensor:
        return self.boundary.numbered(np.array(texts, object))

    def lower_graph(self, graph: Graph, inputs: Sequence[Tensor | Opaque], counter: Var | None = None) -> list[Tensor]:
        outer = self.scope, self.node, self.branches, self.measured, self.constants, self.counters
        self.counters += () if counter is None else (counter,)
        self.scope = ChainMap(dict(zip([info.name for info in graph.inputs], inputs)), self.scope)
        self.branches, self.measured, self.constants = {}, [], set()
        wanted = [info.name for info in graph.outputs]
        try:
            pending = deque(pruning.needed(graph.nodes, wanted))
            while pending:
                pending.extendleft(reversed(self._visit(pending.popleft())))
            if any(isinstance(self._value(name), Opaque) for name in wanted):
                raise OnHost
            return [self._tensor(name) for name in wanted]
        finally:
            self.scope, self.node, self.branches, self.measured, self.constants, self.counters = outer
            self.nodes.append((next(sizes.serials), self.node))
            self.boundary.guards.place = self.node.place

    def on_host_with(self, body: Graph, **attributes: Any) -> OnHost:
        entry, captured = self._entry_of(body)
        raised = OnHost(body=entry, captured=len(captured), **attributes)
        raised.captured = captured
        return raised

    def in_driver(self, body: Graph, carried: Sequence[str], **fields: Any) -> OnHost:
        raised, (entry, captured) = OnHost(), self._entry_of(body)
        loop = LoopStep(self.node.place, entry, tuple(carried), captured, self.node.outputs, **fields)
        raised.loop = replace(
            loop,
            carried=tuple(map(self._dense, loop.carried)),
            captured=tuple(map(self._dense, captured)),
            scanned=tuple((self._dense(name), way) for name, way in loop.scanned),
        )
        return raised

    def _entry_of(self, body: Graph) -> tuple[Entry, tuple[str, ...]]:
        captured = tuple(name for name in body.captured if name in self.given or name not in self.model.weights)
        own = [ValueInfo(info.name) for info in body.inputs]
        outer = self.boundary.describe({name: self._value(name) for name in captured})
        return Entry((*own, *outer), tuple(info.name for info in body.outputs), scope=body.number), captured

    def _dense(self, name: str) -> str:
        """The name of the value, or of a copy if it may be the front of a larger array."""
        if name not in self.entry.strided:
            return name
        self.scope[copy := f"\0copy of {name}"] = self._tensor(name).as_type(self._tensor(name).type)
        return copy

    def _finish(self) -> LoweredStage:
        def remade(name: str) -> bool:
            return name in self.constants or (name in self.model.weights and name not in self.given)

        passed_on = sorted(name for name in self.kept if not remade(name) and name not in self.postponed)
        finished = [name for name in self.entry.wanted if name and name not in self.postponed]
        stepped = [name for step in self.steps for name in step.inputs if name]
        used = dict.fromkeys(passed_on + finished + stepped)
        fresh = [name for name in used if name not in self.given and name not in self.hosted]
        results = {name: (self.boundary.leave(self._tensor(name)), self._tensor(name).type) for name in fresh}
        filled, following = self._write_in_place(results, used), None
        if self.postponed:
            if not fresh and not self.steps and not self.decided:
                raise Fail(f"the shape of {min(self.postponed)!r} depends on values that cannot serve as sizes")
            elsewhere = {*fresh, *self.hosted} - {alias.output for alias in filled}
            # What a step gives may be a view of its input, which must then stay as it is.
            lent = {alias.output for alias in self.entry.aliases if alias.axis is None and alias.input in stepped}
            following = self._next_entry(passed_on, elsewhere | lent | ({*finished} - {*passed_on}))
        sized = {name: evident_sizes(self._tensor(name)) for name in passed_on if name in results}
        interface = Interface(
            self.entry,
            self.boundary.expected,
            self.boundary.sources,
            list(self.guards.facts.values()),
            tuple(self.boundary.strings),
            filled,
            tuple(self.steps),
            following,
            {name: tuple(elements) for name, elements in sized.items() if elements is not None},
            self.boundary.other_ways(self.decisive),
        )
        return LoweredStage(interface, self.guards, results, self.nodes, self.scope)

    def _next_entry(self, passed_on: list[str], unaliased: set[str]) -> Entry:
        available = self.boundary.describe(
            {name: Opaque(name) if name in self.hosted else self._value(name) for name in passed_on}
        )
        wanted = tuple(name if name in self.postponed else "" for name in self.entry.wanted)
        branches = pruning.unfinished(self.model.graphs[self.entry.scope], self.branches, wanted, {*passed_on})
        return Entry(available, wanted, branches, self.entry.scope, _closed(self.entry.aliases, unaliased))

    def _write_in_place(
        self, results: dict[str, tuple[Tensor, DType]], needed_later: Container[str]
    ) -> tuple[Alias, ...]:
        """An alias is only for its own output, and an input that is overwritten can have no other reader."""
        read = set(ancestors(tensor for tensor, _ in results.values())) if self.aliased else set()
        filled = []
        for in_place in self.aliased:
            alias = in_place.alias
            if in_place.written is None:
                continue
            destroys = alias.axis is None and (in_place.stored in read or alias.input in needed_later)
            if destroys or alias.output not in results or not in_place.holds(self._tensor(alias.output)):
                self.misused.add(alias.output)
            else:
                results[alias.output] = in_place.written, in_place.dtype
                filled.append(alias)
        return tuple(filled)
