"""Cuts an ONNX model into pieces that are models themselves. It trusts a model that jitort has opened."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TypeProto, ValueInfoProto, helper, inliner

from jitort.lower import ops, registry


class Piece(NamedTuple):
    model: ModelProto
    feed: dict[str, Any]

    @property
    def outputs(self) -> list[str]:
        return [info.name for info in self.model.graph.output]


class Cutter:
    def __init__(self, whole: Piece) -> None:
        self._model, graph = whole.model, whole.model.graph
        self._declared = {info.name: info for info in graph.input}
        self._dense = {tensor.name: tensor for tensor in graph.initializer if tensor.name not in whole.feed}
        self._sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
        ordered = ancestors(_in_order(graph.node), whole.outputs)
        self._literals = {node.output[0]: node for node in ordered if node.op_type == "Constant"}
        self.nodes = [node for node in ordered if node.op_type != "Constant"]
        self.constants = {*self._dense, *self._sparse, *self._literals}  # with all that follows from them alone
        for node in self.nodes:
            if self.constants.issuperset(needs(node)) and not self.is_random(node):
                self.constants.update(results(node))

    def piece(self, nodes: Sequence[NodeProto], wanted: Iterable[str], values: Mapping[str, Any]) -> Piece:
        """The nodes with their weights. Whatever else they read is an input, fed from `values`."""
        source, wanted = self._model, list(dict.fromkeys(wanted))
        model = ModelProto(ir_version=max(source.ir_version, 4), opset_import=source.opset_import)
        model.functions.extend(source.functions)
        graph, feed = model.graph, {}
        graph.name = "piece"
        made = {name for node in nodes for name in node.output}
        for name in dict.fromkeys([*(name for node in nodes for name in needs(node)), *wanted]):
            if name in self._dense:
                graph.initializer.append(self._dense[name])
            elif name in self._sparse:
                graph.sparse_initializer.append(self._sparse[name])
            elif name in self._literals:
                graph.node.append(self._literals[name])
            elif name not in made:
                feed[name] = values[name]
                graph.input.append(self._declared.get(name) or helper.make_value_info(name, _type_of(feed[name])))
        graph.node.extend(nodes)
        graph.output.extend(ValueInfoProto(name=name) for name in wanted)
        return Piece(model, feed)

    def inside(self, node: NodeProto, values: Mapping[str, Any]) -> Piece | None:
        """The body of a function's call, or the branch that an If takes."""
        if any((function.domain, function.name) == (node.domain, node.op_type) for function in self._model.functions):
            call = self.piece([node], results(node), values)
            inlined = inliner.inline_local_functions(call.model)
            return None if node in inlined.graph.node else call._replace(model=inlined)
        if node.op_type != "If" or node.input[0] not in values:
            return None
        taken = "then_branch" if values[node.input[0]].item() else "else_branch"
        branch = next(attribute.g for attribute in node.attribute if attribute.name == taken)
        outer = self.piece([node], [], values)
        graph = outer.model.graph
        del graph.node[-1]
        graph.MergeFrom(branch)
        return outer

    def is_random(self, node: NodeProto) -> bool:
        ops.register_all()
        if node.op_type == "Dropout":
            return len(node.input) > 2  # It has a training mode.
        called = [f.node for f in self._model.functions if (f.domain, f.name) == (node.domain, node.op_type)]
        bodies = [*called, *(graph.node for graph in _subgraphs(node))]
        draws = any(lowering.random for lowering in registry.LOWERINGS.get(node.op_type, ()))
        return draws or any(self.is_random(inner) for body in bodies for inner in body)


def results(node: NodeProto) -> list[str]:
    return [name for name in node.output if name]


def needs(node: NodeProto) -> list[str]:
    """The inputs, and the outer values that its subgraphs use."""
    names = [name for name in node.input if name]
    for graph in _subgraphs(node):
        own = {each.name for each in (*graph.input, *graph.initializer, *(t.values for t in graph.sparse_initializer))}
        own.update(name for inner in graph.node for name in inner.output)
        used = [*(name for inner in graph.node for name in needs(inner)), *(info.name for info in graph.output)]
        names += [name for name in used if name not in own]
    return names


def ancestors(nodes: Sequence[NodeProto], wanted: Iterable[str]) -> list[NodeProto]:
    """Those of the ordered nodes that the wanted values depend on."""
    needed, kept = set(wanted), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output):
            kept.append(node)
            needed.update(needs(node))
    return kept[::-1]


def _in_order(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """The nodes, each after those that it reads, and otherwise as in the file."""
    made = {name for node in nodes for name in results(node)}
    awaited = [made.intersection(needs(node)) for node in nodes]
    readers = defaultdict(list)
    for number, names in enumerate(awaited):
        for name in names:
            readers[name].append(number)
    ready, ordered = [number for number, names in enumerate(awaited) if not names], []
    while ready:
        ordered.append(node := nodes[heapq.heappop(ready)])
        for name in results(node):
            for reader in readers[name]:
                awaited[reader].remove(name)
                if not awaited[reader]:
                    heapq.heappush(ready, reader)
    return ordered


def _subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def _type_of(value: Any) -> TypeProto:
    """An empty sequence or optional does not show its type, and is left without one."""
    if isinstance(value, np.ndarray):
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        element = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value[0].dtype), None)
        return helper.make_sequence_type_proto(element)
    return TypeProto()
