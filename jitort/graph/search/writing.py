"""Writes the nodes of a function's body."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

from jitort.graph.functions import GRAPH_CALL_DOMAIN, INTERNAL_DOMAIN
from jitort.graph.standard import AttributeProto, GraphProto, NodeProto, ValueInfoProto


class Writer:
    def __init__(self, numbers: Iterator[int] | None = None) -> None:
        self.nodes: list[NodeProto] = []
        self._numbers = numbers or count()

    def nested(self) -> Writer:
        return Writer(self._numbers)

    def names(self, amount: int) -> list[str]:
        return [f"value{next(self._numbers)}" for _ in range(amount)]

    def add(self, operator: str, inputs: Sequence[str], outputs: int, /, **attributes: Any) -> list[str]:
        """An internal operator starts with a dot. Attributes that are None are left out."""
        domain = INTERNAL_DOMAIN if operator.startswith(".") else ""
        node = NodeProto(domain=domain, op_type=operator.lstrip("."), input=inputs, output=self.names(outputs))
        node.attribute.extend(_attribute(name, value) for name, value in attributes.items() if value is not None)
        self.nodes.append(node)
        return node.output[:]

    def one(self, operator: str, /, *inputs: str, **attributes: Any) -> str:
        return self.add(operator, inputs, 1, **attributes)[0]

    def call(self, attribute: str, graph: GraphProto, inputs: Sequence[str]) -> list[str]:
        """The outputs of the subgraph that the function is given as that attribute."""
        types = [value.type.tensor_type.elem_type for value in fed_inputs(graph)]
        typed = [self.one("Cast", name, to=to) if to else name for name, to in zip(inputs, types, strict=True)]
        outputs = self.names(len(graph.output))
        self.nodes.append(NodeProto(domain=GRAPH_CALL_DOMAIN, op_type=attribute, input=typed, output=outputs))
        return outputs

    def graph(self, inputs: Sequence[str], outputs: Sequence[str]) -> GraphProto:
        taken, given = ([ValueInfoProto(name=name) for name in names] for names in (inputs, outputs))
        return GraphProto(node=self.nodes, input=taken, output=given)


def fed_inputs(graph: GraphProto) -> list[ValueInfoProto]:
    constants = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in constants]


def _attribute(name: str, value: Any) -> AttributeProto:
    if isinstance(value, GraphProto):
        return AttributeProto(name=name, type=AttributeProto.GRAPH, g=value)
    if isinstance(value, list):
        return AttributeProto(name=name, type=AttributeProto.INTS, ints=value)
    if isinstance(value, float):
        return AttributeProto(name=name, type=AttributeProto.FLOAT, f=value)
    return AttributeProto(name=name, type=AttributeProto.INT, i=int(value))
