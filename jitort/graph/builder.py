"""Turns ONNX's graphs into ours: checks each node, inlines functions, and sets the constants aside.

It recurses into subgraphs and calls only, and the limits bound the depth of both.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count

import numpy as np

from jitort.graph.attributes import attribute_value, constant_value
from jitort.graph.control_flow import body_input_types, check_subgraphs
from jitort.graph.file.tensors import TensorReader, replacement_for
from jitort.graph.functions import (
    GRAPH_CALL_DOMAIN,
    INTERNAL_DOMAIN,
    called_by,
    check_node_count,
    local_functions,
    standard_function,
)
from jitort.graph.inference import Inference
from jitort.graph.limits import MAX_FUNCTION_DEPTH, MAX_SUBGRAPH_DEPTH, keep_room_to_recurse
from jitort.graph.model import Graph, Node, Weight
from jitort.graph.order import defined_in, sort_nodes
from jitort.graph.schemas import NEWEST_OPSETS, Schema, find_schema, read_opsets, require_implemented
from jitort.graph.scopes import Attributes, Names, Scope
from jitort.graph.search.body import search_function
from jitort.graph.search.request import SEARCHES, Request
from jitort.graph.search.writing import fed_inputs
from jitort.graph.standard import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    defs,
)
from jitort.graph.unsupported import Unsupported
from jitort.graph.value_types import text, value_info
from jitort.ir import errors
from jitort.ir.compiled.signature import ValueInfo
from jitort.ir.record import mutable_record

_USUAL_DEPTH = 8
_CONSTANT = Schema(defs.get_schema("Constant"))  # The newest: exporters write its later forms into early opsets too.


@mutable_record
class _Call:
    """A node of the file with its names resolved, before it is known what becomes of it."""

    operator: str
    version: int
    name: str
    place: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Attributes
    scope: Scope


class _Depth:
    def __init__(self, what: str, limit: int) -> None:
        self._what, self._limit, self._depth = what, limit, 0

    @contextmanager
    def deeper(self) -> Iterator[None]:
        if self._depth == self._limit:
            raise errors.Fail(f"The model nests {self._what} deeper than the limit of {self._limit}")
        if self._depth >= _USUAL_DEPTH:
            keep_room_to_recurse()
        self._depth += 1
        yield
        self._depth -= 1


class Builder:
    def __init__(self, model: ModelProto, supported: Callable[[str, int], bool], tensors: TensorReader) -> None:
        self.graphs: dict[int, Graph] = {}
        self.weights: dict[str, Weight] = {}
        self._model, self._supported, self._tensors = model, supported, tensors
        self._functions = local_functions(model.functions, model.graph)
        self._inference = Inference()
        self._unsupported = Unsupported()
        self._graph_numbers, self._node_numbers = count(1), count()
        self._nodes_seen = 0
        self._subgraph_depth = _Depth("subgraphs", MAX_SUBGRAPH_DEPTH)
        self._function_depth = _Depth("function calls", MAX_FUNCTION_DEPTH)

    def add_main_graph(self, replacements: Mapping[str, np.ndarray]) -> Graph:
        proto = self._model.graph
        own_names = defined_in(proto)
        scope = Scope(Names(own_names), read_opsets(self._model.opset_import), promised={n: n for n in own_names})
        self._add_initializers(proto, scope, replacements)
        inputs = self._main_inputs(scope)
        nodes = self._convert_nodes(proto.node, scope)
        self._unsupported.refuse()
        outputs = [value_info(scope.look_up(value.name, "The graph's output"), value.type) for value in proto.output]
        self.graphs[0] = Graph(0, inputs, tuple(map(self._completed, outputs)), tuple(nodes))
        return self.graphs[0]

    def type_of(self, name: str) -> str:
        return self._inference.type_of(name)

    def _main_inputs(self, scope: Scope) -> tuple[ValueInfo, ...]:
        inputs: dict[str, ValueInfo] = {}
        for value in self._model.graph.input:
            info = value_info(value.name, value.type)
            if info.name not in self.weights or info.name in inputs:
                scope.define(info.name)
            elif self._model.ir_version < 4:  # Then every initializer had to be listed as an input.
                continue
            else:
                info = _with_default(info, self.weights[info.name])
            if not info.type:
                raise errors.InvalidGraph(f"The input {info.name!r} has no valid type")
            if "complex" in info.type:
                raise errors.NotImplemented(f"The input {info.name!r} has the type {info.type}, which is not supported")
            self._inference.add_input(info)
            inputs[info.name] = info
        return tuple(inputs.values())

    def _completed(self, declared: ValueInfo) -> ValueInfo:
        if declared.type and (declared.shape is not None or not declared.type.startswith("tensor")):
            return declared
        inferred = self._inference.describe(declared.name)
        shape = inferred.shape if declared.shape is None else declared.shape
        denotations = declared.denotations or ("",) * len(shape or ())
        return ValueInfo(declared.name, declared.type or inferred.type, shape, denotations)

    def _add_initializers(self, graph: GraphProto, scope: Scope, replacements: Mapping[str, np.ndarray]) -> None:
        tensors: dict[str, TensorProto | SparseTensorProto] = {tensor.name: tensor for tensor in graph.initializer}
        tensors |= {tensor.values.name: tensor for tensor in graph.sparse_initializer}
        for name, tensor in tensors.items():  # As in onnxruntime, the last of a name counts.
            if name in replacements:
                self._add_weight(scope.define(name), replacement_for(tensor, name, replacements[name]))
            else:
                self._add_weight(scope.define(name), self._tensors.read(tensor, name))

    def _add_weight(self, name: str, weight: Weight) -> None:
        self.weights[name] = weight
        self._inference.add_constant(name, weight)

    def _convert_nodes(self, protos: Sequence[NodeProto], scope: Scope) -> list[Node]:
        self._nodes_seen += len(protos)
        check_node_count(self._nodes_seen)
        nodes: list[Node] = []
        for proto in sort_nodes(protos):
            nodes += self._convert_node(proto, scope)
        return nodes

    def _convert_node(self, proto: NodeProto, scope: Scope) -> list[Node]:
        key = domain, op_type, _ = called_by(proto)
        call = _resolve(proto, domain, op_type, scope)
        if key in self._functions:
            function = self._functions[key]
            return self._inline(call, function, {default.name: default for default in function.attribute_proto}, "")
        if domain == GRAPH_CALL_DOMAIN and scope.standard_operator and scope.arguments:
            return self._inline_graph(call, scope.arguments.protos[op_type].g, scope.arguments.homes[op_type])
        if domain == INTERNAL_DOMAIN and scope.standard_operator:
            call.operator, call.name = f".{op_type}", scope.prefix.removesuffix("/")
            return [replace(self._make_node(call, None), written_as=scope.standard_operator)]
        if call.operator in SEARCHES and not self._supported(call.operator, call.version):
            request = Request(call.operator, call.inputs, call.outputs, call.attributes.protos, call.place)
            return self._inline(call, search_function(request), {}, call.operator)

        schema = find_schema(domain, op_type, call.version)
        if schema:
            require_implemented(schema, call.place)
        if call.operator == "Constant":
            _CONSTANT.check(call.inputs, call.outputs, call.attributes.protos, call.place)
            self._add_weight(call.outputs[0], constant_value(call.attributes.protos, self._tensors, call.outputs[0]))
            return []
        if schema:
            schema.check(call.inputs, call.outputs, call.attributes.protos, call.place)
            if not scope.standard_operator:  # A body may use an older opset, which knows fewer types.
                self._inference.check_types(schema, call.inputs, len(call.outputs), call.place)
        if not self._supported(call.operator, call.version):
            body = schema and standard_function(
                schema, call.inputs, call.outputs, call.attributes.protos, self._inference
            )
            if schema and body:
                return self._inline(call, body, schema.defaults(), scope.standard_operator or call.operator)
            self._unsupported.add(domain, call.operator, call.version, schema is not None, scope.standard_operator)
        return [self._make_node(call, schema)]

    def _make_node(self, call: _Call, schema: Schema | None) -> Node:
        values = {}
        for name, proto in call.attributes.protos.items():
            if proto.type == AttributeProto.GRAPH:
                values[name] = self._add_subgraph(proto.g, call.attributes.homes[name], call)
            else:
                values[name] = attribute_value(proto, self._tensors, call.place)
        node = Node(next(self._node_numbers), call.operator, call.version, call.name, call.inputs, call.outputs, values)
        check_subgraphs(node)
        self._inference.add_node(node, schema, call.attributes.protos)
        return node

    def _add_subgraph(self, proto: GraphProto, home: Scope, owner: _Call) -> Graph:
        number, scope = next(self._graph_numbers), home.nested()
        self._add_initializers(proto, scope, {})
        constants = set(scope.values)
        declared = [value for value in proto.input if value.name not in constants]
        inputs = [value_info(scope.define(value.name), value.type) for value in declared]
        if not all(info.type for info in inputs):
            passed = body_input_types(owner.operator, owner.version, list(map(self._inference.type_of, owner.inputs)))
            inputs[: len(passed)] = [info._replace(type=info.type or found) for info, found in zip(inputs, passed)]
        for info in inputs:
            self._inference.add_input(ValueInfo(info.name, info.type))
        with self._subgraph_depth.deeper():
            nodes = self._convert_nodes(proto.node, scope)
        outputs = [value_info(_result(value.name, scope, owner), value.type) for value in proto.output]
        if owner.operator in ("Loop", "Scan"):  # A scan output needs a type even if the body never runs.
            outputs = [info._replace(type=info.type or self._inference.type_of(info.name)) for info in outputs]
        self.graphs[number] = Graph(number, tuple(inputs), tuple(outputs), tuple(nodes))
        return self.graphs[number]

    def _inline(
        self, call: _Call, function: FunctionProto, defaults: Mapping[str, AttributeProto], standard_operator: str
    ) -> list[Node]:
        opsets = {**call.scope.opsets, **read_opsets(function.opset_import)}
        prefix = f"{call.name or text(function.name)}/"
        for name, default in defaults.items():
            if name not in call.attributes.protos:
                call.attributes.add(name, default, Scope(call.scope.names, opsets, prefix=prefix))
        scope = Scope(
            call.scope.names, opsets, arguments=call.attributes, prefix=prefix, standard_operator=standard_operator
        )
        return self._expand(call, function.input[:], function.output[:], function.node, scope)

    def _inline_graph(self, call: _Call, graph: GraphProto, home: Scope) -> list[Node]:
        scope = home.nested()
        self._add_initializers(graph, scope, {})
        inputs, outputs = ([value.name for value in values] for values in (fed_inputs(graph), graph.output))
        return self._expand(call, inputs, outputs, graph.node, scope)

    def _expand(
        self, call: _Call, inputs: list[str], outputs: list[str], body: Sequence[NodeProto], scope: Scope
    ) -> list[Node]:
        """The body's nodes, reading the call's inputs and writing its outputs."""
        if any(call.inputs[len(inputs) :]) or any(call.outputs[len(outputs) :]):
            raise errors.InvalidGraph(
                f"{call.place} has more inputs or outputs than its function's {len(inputs)} and {len(outputs)}"
            )
        for formal, actual in zip(inputs, call.inputs + ("",) * len(inputs)):
            if formal:
                scope.bind(formal, actual)
        results = [(formal, actual) for formal, actual in zip(outputs, call.outputs) if actual]
        scope.promised = dict(results)
        with self._function_depth.deeper():
            nodes = self._convert_nodes(body, scope)
        for formal, actual in results:
            value = _result(formal, scope, call)
            if value != actual:  # The function returns an input, or one value twice.
                nodes.append(self._identity(value, actual, call))
        return nodes

    def _identity(self, source: str, target: str, call: _Call) -> Node:
        version = NEWEST_OPSETS[""]
        copy = _Call("Identity", version, call.name, call.place, (source,), (target,), Attributes(), call.scope)
        return self._make_node(copy, find_schema("", "Identity", version))


def _resolve(proto: NodeProto, domain: str, op_type: str, scope: Scope) -> _Call:
    operator = f"{domain}.{op_type}" if domain else op_type
    name = text(proto.name)
    if scope.prefix:
        name = scope.prefix + (name or op_type)
    written = proto.output[:]
    place = f"{operator} node {name or (written[0] if written else '')!r}"
    if not domain and (domain not in scope.opsets or "." in op_type):
        raise errors.InvalidGraph(f"{place} belongs to no opset that the model imports")
    version = scope.opsets.get(domain, NEWEST_OPSETS.get(domain, 1))  # onnxruntime forgives a missing import too.
    inputs = tuple([value and scope.look_up(value, place) for value in proto.input[:]])
    outputs = tuple([value and scope.define(value) for value in written])
    attributes = _resolve_attributes(proto.attribute[:], scope, place)
    return _Call(operator, version, name, place, inputs, outputs, attributes, scope)


def _resolve_attributes(protos: Iterable[AttributeProto], scope: Scope, place: str) -> Attributes:
    attributes = Attributes()
    for proto in protos:
        name, reference = text(proto.name), proto.ref_attr_name
        if name in attributes.protos:
            raise errors.InvalidGraph(f"{place} has the attribute {name!r} twice")
        if not reference:
            attributes.add(name, proto, scope)
        elif scope.arguments is None:
            raise errors.InvalidGraph(f"{place} refers to the attribute {reference!r} outside any function")
        elif reference in scope.arguments.protos:
            attributes.add(name, scope.arguments.protos[reference], scope.arguments.homes[reference])
    return attributes


def _result(name: str, scope: Scope, owner: _Call) -> str:
    if value := scope.look_up(name, f"An output within {owner.place}"):
        return value
    raise errors.InvalidGraph(f"{owner.place} returns {name!r}, an input that was left out")


def _with_default(info: ValueInfo, default: Weight) -> ValueInfo:
    actual = f"tensor({default.dtype.name})"
    if info.type not in ("", actual):
        raise errors.InvalidGraph(f"The input {info.name!r} is {info.type}, and its initializer is {actual}")
    return info._replace(type=actual)
