"""Finds the bodies of functions: a model's own, and those by which the standard defines some operators."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, TypeAlias

from jitort.graph.inference import Inference, node_proto, onnx_errors
from jitort.graph.limits import MAX_FUNCTION_NODES, MAX_NODES
from jitort.graph.order import subgraphs
from jitort.graph.schemas import NEWEST_OPSETS, Schema, domain_name
from jitort.graph.standard import AttributeProto, FunctionProto, GraphProto, NodeProto, ValueInfoProto
from jitort.graph.value_types import text, type_proto
from jitort.ir import errors

FunctionKey: TypeAlias = tuple[str, str, str]  # domain, name and overload

# What a body becomes once it is inlined: how many nodes, and how many copies of each of its caller's attributes.
_Expansion: TypeAlias = Counter[str | None]
_NODES = None

# In a standard function's body, a node of this domain stands for the caller's graph attribute that it is named after.
GRAPH_CALL_DOMAIN = "jitort.attribute"
# In a body that we write ourselves, a node of this domain is the internal operator of its name.
INTERNAL_DOMAIN = "jitort.internal"


def called_by(node: NodeProto) -> FunctionKey:
    return domain_name(node.domain), text(node.op_type), node.overload


def local_functions(protos: Iterable[FunctionProto], graph: GraphProto) -> dict[FunctionKey, FunctionProto]:
    """The model's functions. Those that would expand without end, or too far, are refused before any is inlined."""
    functions: dict[FunctionKey, FunctionProto] = {}
    for proto in protos:
        key = domain_name(proto.domain), text(proto.name), proto.overload
        if functions.setdefault(key, proto) is not proto:
            raise errors.InvalidGraph(f"The function {proto.name!r} is defined twice")

    calls = {key: list(_calls([*proto.node, _defaults(proto)])) for key, proto in functions.items()}
    try:
        callees_first = [key for key in TopologicalSorter(calls).static_order() if key in functions]
    except CycleError as error:
        names = " -> ".join(name for _, name, _ in reversed(error.args[1]))
        raise errors.InvalidGraph(f"Functions must not be recursive, and these are: {names}") from None
    expansions: dict[FunctionKey, _Expansion] = {}
    for key in callees_first:
        body = expansions[key] = _expansion(functions[key].node, expansions)
        for default in functions[key].attribute_proto:
            body[_NODES] += body[default.name] * _expansion(default.g.node, expansions)[_NODES]
        if body[_NODES] > MAX_FUNCTION_NODES:
            raise errors.Fail(f"The function {key[1]!r} expands past the limit of {MAX_FUNCTION_NODES:,} nodes")
    check_node_count(_expansion(graph.node, expansions)[_NODES] if functions else len(graph.node))
    return functions


def _defaults(function: FunctionProto) -> NodeProto:
    return NodeProto(attribute=function.attribute_proto)


def _expansion(nodes: Sequence[NodeProto], functions: Mapping[FunctionKey, _Expansion]) -> _Expansion:
    total: _Expansion = Counter({_NODES: len(nodes)})
    for node in nodes:
        callee = functions.get(called_by(node))
        total[_NODES] += callee[_NODES] if callee else 0
        for attribute in node.attribute:
            copies = 1 if callee is None else callee[attribute.name]
            if attribute.ref_attr_name:
                total[attribute.ref_attr_name] += copies
            elif attribute.type == AttributeProto.GRAPH:  # Protobuf's own limit on nesting bounds this recursion.
                total.update({part: copies * n for part, n in _expansion(attribute.g.node, functions).items()})
    return total


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise errors.Fail(f"The model exceeds the limit of {MAX_NODES:,} nodes, counted with its functions inlined")


def _calls(nodes: Iterable[NodeProto]) -> Iterator[FunctionKey]:
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield called_by(node)
        pending += [inner for graph in subgraphs(node) for inner in graph.node]


def standard_function(
    schema: Schema,
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    attributes: Mapping[str, AttributeProto],
    inference: Inference,
) -> FunctionProto | None:
    """The operator's body, if it has one for this node. Of several, the one in the newest opset is the most exact."""
    definition: Any = schema.definition  # onnx's stubs lack some of these methods.
    if definition.has_context_dependent_function:
        chosen = _newest_known(definition.context_dependent_function_opset_versions, definition.domain)
        stand_ins = {name: _stand_in(name, attribute) for name, attribute in attributes.items()}
        node = node_proto(schema, inputs, outputs, stand_ins).SerializeToString()
        types = [type_proto(info.type, info.shape).SerializeToString() for info in map(inference.describe, inputs)]
        try:
            body = definition.get_context_dependent_function_with_opset_version(chosen, node, types)
        except onnx_errors():
            return None
    elif definition.has_function:
        body = definition.get_function_with_opset_version(
            _newest_known(definition.function_opset_versions, definition.domain)
        )
    else:
        return None
    function = FunctionProto.FromString(body)
    return function if function.node else None


def _newest_known(opsets: Sequence[int], domain: str) -> int:
    """A body in an opset from a newer onnx may use operators that would be refused."""
    return max((opset for opset in opsets if opset <= NEWEST_OPSETS[domain]), default=min(opsets))


def _stand_in(name: str, attribute: AttributeProto) -> AttributeProto:
    """A graph of one node that calls the attribute. onnx would paste the real one into the body, with name clashes."""
    if attribute.type != AttributeProto.GRAPH:
        return attribute
    inputs = [ValueInfoProto(name=f"{name}.in{i}", type=value.type) for i, value in enumerate(attribute.g.input)]
    outputs = [ValueInfoProto(name=f"{name}.out{i}", type=value.type) for i, value in enumerate(attribute.g.output)]
    call = NodeProto(domain=GRAPH_CALL_DOMAIN, op_type=name)
    call.input.extend(value.name for value in inputs)
    call.output.extend(value.name for value in outputs)
    return AttributeProto(type=AttributeProto.GRAPH, g=GraphProto(name=name, node=[call], input=inputs, output=outputs))
