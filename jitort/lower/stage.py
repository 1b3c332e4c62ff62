"""Lowers as much of a graph as can be lowered without running anything. That is one stage."""

from __future__ import annotations

from collections import ChainMap, deque
from collections.abc import Container, Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from jitort.graph.model import Graph, Model, Node
from jitort.ir import sizes
from jitort.ir.compiled.stage import ENTROPY, Alias, Entry, HostStep
from jitort.ir.dtypes import INT64, UINT64, DType
from jitort.ir.errors import Error, Fail, InvalidGraph
from jitort.ir.guards import equal
from jitort.ir.program import Settings
from jitort.ir.signature import ValueInfo
from jitort.ir.sizes import Size, Var
from jitort.ir.target import TARGETS
from jitort.lower import ops, registry, speculation
from jitort.lower.boundary import Boundary
from jitort.lower.custom import custom_lowerings
from jitort.lower.finite import checked_finite
from jitort.lower.passes.in_place import AliasedInput
from jitort.lower.registry import Lowering, OnHost, Opaque
from jitort.lower.tensor import Input, Tensor, ancestors
from jitort.lower.tensor.known import NeedsData, known_size, known_sizes, unknowable

Scope = MutableMapping[str, Tensor | Opaque]


@dataclass(frozen=True)
class LoweredStage:
    boundary: Boundary
    results: dict[str, tuple[Tensor, DType]]  # as they lie in memory, and the types of their arrays
    host_steps: tuple[HostStep, ...]
    next: Entry | None
    nodes: list[tuple[int, Node]]  # each lowered node, after the serial number at which its tensors begin
    aliases: tuple[Alias, ...]  # that results are written into


def supported(operator: str, version: int, custom: Container[str] = ()) -> bool:
    ops.register_all()
    return operator == "If" or operator in custom or registry.find(operator, version) is not None


def lower_stage(model: Model, entry: Entry, values: Mapping[str, Any], settings: Settings) -> LoweredStage:
    ops.register_all()
    boundary = Boundary(values)
    walk = _Walk(model, entry, boundary, settings)
    solved = len(boundary.guards.solved)
    stage = walk.run()
    has_learnt = len(boundary.guards.solved) > solved  # Sizes turned out equal on the way: say so from the start.
    while has_learnt or walk.misused:
        entry = entry._replace(aliases=_closed(entry.aliases, walk.misused))
        walk, has_learnt = _Walk(model, entry, boundary, settings), False
        stage = walk.run()
    boundary.guards.close()
    return stage


def _closed(aliases: Iterable[Alias], outputs: Container[str]) -> tuple[Alias, ...]:
    return tuple(alias._replace(output="") if alias.output in outputs else alias for alias in aliases)


def _needed(nodes: Sequence[Node], wanted: Iterable[str], available: Container[str]) -> list[Node]:
    missing, kept = {name for name in wanted if name not in available}, []
    for node in reversed(nodes):
        if not missing.isdisjoint(node.outputs):
            kept.append(node)
            missing.update(name for name in node.needs if name not in available)
    return kept[::-1]


def _branch(node: Node, taken: bool) -> list[Node]:
    """The nodes that stand for an If, once its way is known."""
    graph: Graph = node.attributes["then_branch" if taken else "else_branch"]
    pairs = [(inner.name, outer) for inner, outer in zip(graph.outputs, node.outputs) if outer]
    return [*graph.nodes, *[Node(node.number, "Identity", node.version, node.name, (a,), (b,), {}) for a, b in pairs]]


class _Walk:
    """One pass over the nodes. It is also the `Site` that lowerings are given."""

    node: Node

    def __init__(self, model: Model, entry: Entry, boundary: Boundary, settings: Settings) -> None:
        self.model, self.entry, self.boundary, self.target = model, entry, boundary, TARGETS[settings.target]
        self.custom, self.check_finite = custom_lowerings(settings.custom), settings.check_finite
        self.guards = boundary.guards
        self.round_activations = settings.round_activations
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
        self.hosted: set[str] = set()  # There after this stage's host steps.
        self.postponed: set[str] = set()
        self.kept: dict[str, None] = {}  # what postponed nodes need
        self.host_steps: list[HostStep] = []
        self.nodes: list[tuple[int, Node]] = []
        self.measured: list[str] = []
        self.counters: tuple[Var, ...] = ()
        self.entropy: Tensor = Input(ENTROPY, (2,), UINT64, unknowable)

    def run(self) -> LoweredStage:
        pending = deque(_needed(self._flattened(), self.entry.wanted, self.given))
        while pending:
            node = pending.popleft()
            try:
                self._check_ready(node)
                pending.extendleft(reversed(self._visit(node)))
            except NeedsData:
                self.postponed.update(filter(None, node.outputs))
                self.kept.update(dict.fromkeys((*node.needs, *self.measured)))
            except OnHost as step:
                inputs = node.inputs + step.captured
                self.host_steps.append(
                    HostStep(node.operator, inputs, node.outputs, step.attributes, node.place, self.check_finite)
                )
                self.hosted.update(filter(None, node.outputs))
        return self._finish()

    def _flattened(self) -> list[Node]:
        nodes, pending = [], deque(self.model.graphs[self.entry.scope].nodes)
        while pending:
            node = pending.popleft()
            if node.operator == "If" and node.number in self.branches:
                pending.extendleft(reversed(_branch(node, self.branches[node.number])))
            else:
                nodes.append(node)
        return nodes

    def _lowering(self, node: Node) -> Lowering | None:
        return self.custom.get(node.operator) or registry.find(node.operator, node.version)

    def _check_ready(self, node: Node) -> None:
        self.measured = []
        if not self.postponed.isdisjoint(node.needs):
            raise NeedsData
        if not self.hosted.isdisjoint(node.needs):
            lowering = self._lowering(node)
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
            taken = self.branches[node.number] = not equal(known_size(condition), 0)
        except NeedsData:
            if not self.counters:
                raise
            # A native loop cannot end the stage to look at the condition.
            sides = [partial(self.lower_graph, node.attributes[side], ()) for side in ("then_branch", "else_branch")]
            self.scope.update(zip(node.outputs, speculation.either(condition, *sides, guards=self.boundary.guards)))
            return []
        return _needed(_branch(node, taken), node.outputs, ())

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
                inherited = next((dtype for dtype in types if dtype.wide is result.dtype), result.dtype)
                typed = result if result.declared or inherited is result.dtype else result.as_type(inherited)
                self.scope[name] = checked_finite(typed, name) if self.check_finite else typed
        if not lowering.random and not self.measured and self.constants.issuperset(node.needs):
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
            pending = deque(_needed(graph.nodes, wanted, ()))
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
        captured = tuple(name for name in body.captured if name in self.given or name not in self.model.weights)
        own = [ValueInfo(info.name) for info in body.inputs]
        outer = [self.boundary.describe(name, self._value(name)) for name in captured]
        entry = Entry((*own, *outer), tuple(info.name for info in body.outputs), scope=body.number)
        step = OnHost(body=entry, captured=len(captured), **attributes)
        step.captured = captured
        return step

    def _finish(self) -> LoweredStage:
        def remade(name: str) -> bool:
            return name in self.constants or (name in self.model.weights and name not in self.given)

        passed_on = [name for name in self.kept if not remade(name)] + list(self.entry.wanted)
        passed_on = [name for name in dict.fromkeys(passed_on) if name not in self.postponed]
        on_host = [name for step in self.host_steps for name in step.inputs if name]
        fresh = [
            name for name in dict.fromkeys(passed_on + on_host) if name not in self.given and name not in self.hosted
        ]
        results = {name: (self.boundary.leave(self._tensor(name)), self._tensor(name).type) for name in fresh}
        filled = self._write_in_place(results, {*passed_on, *on_host})
        following = None
        if self.postponed:
            if not fresh and not self.host_steps:
                raise Fail(f"the shape of {min(self.postponed)!r} depends on values that cannot serve as sizes")
            available = tuple(
                ValueInfo(name) if name in self.hosted else self.boundary.describe(name, self._value(name))
                for name in passed_on
            )
            elsewhere = {*fresh, *self.hosted} - {alias.output for alias in filled}
            # What a host step gives may be a view of its input, which must then stay as it is.
            lent = {alias.output for alias in self.entry.aliases if alias.axis is None and alias.input in on_host}
            aliases, branches = _closed(self.entry.aliases, elsewhere | lent), tuple(sorted(self.branches.items()))
            following = Entry(available, self.entry.wanted, branches, self.entry.scope, aliases)
        return LoweredStage(self.boundary, results, tuple(self.host_steps), following, self.nodes, filled)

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
