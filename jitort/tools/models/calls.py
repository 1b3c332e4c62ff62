"""Lets nested calls of operators stand for a model, as in `Relu(MatMul(float[n,512], const float[512,512]))`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import count
from typing import TYPE_CHECKING

import numpy as np

from jitort.ir import dtypes
from jitort.ir.compiled.signature import ValueInfo
from jitort.ir.errors import InvalidArgument
from jitort.tools.feeds.samples import Sizes, make_up

if TYPE_CHECKING:
    from onnx import NodeProto

USUAL_OPSET, IR_VERSION = 21, 10  # which the peers know too

_CALL = re.compile(
    r'(?P<head>(?:(?P<domain>[\w.]+)\.)?(?P<name>[A-Z]\w*)\s*(<(?:"[^"]*"|[^">])*>)?)\s*\((?P<operands>.*)\)', re.DOTALL
)
_OPERAND = re.compile(
    r"(?P<const>const\s+)?(?P<tensor>(?P<type>\w+)\s*(\[(?P<shape>[\w\s,]*)\])?\s*(?P<values>\{.*\})?)"
    r"(\s*\b(?P<name>[a-z_]\w*))?",
    re.DOTALL,
)
_DEEPEST = 100


def is_call(text: str) -> bool:
    return bool(re.match(r"\s*([\w.]+\.)?[A-Z]\w*\s*[<(]", text)) and text.rstrip().endswith(")")


def model_of(text: str) -> bytes:
    from onnx import ValueInfoProto, helper, numpy_helper

    if not (call := _CALL.fullmatch(text.strip())):
        raise InvalidArgument(f"{text!r} is not in ONNX's text syntax")
    builder = _Builder()
    outputs = builder.call(call, depth=0)
    graph = builder.graph
    graph.name = call["name"]
    graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in builder.constants.items())
    graph.output.extend(ValueInfoProto(name=name) for name in outputs)
    imports = [helper.make_opsetid(*pair) for pair in builder.opsets.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=IR_VERSION).SerializeToString()


class _Builder:
    def __init__(self) -> None:
        from onnx import GraphProto

        self.graph, self.opsets = GraphProto(), {"": USUAL_OPSET}
        self.constants: dict[str, np.ndarray] = {}
        self._named: set[str] = set()
        self._positions = count()

    def call(self, call: re.Match[str], depth: int) -> list[str]:
        """Adds its nodes, and gives the names of its outputs."""
        from onnx import helper

        from jitort.graph.schemas import NEWEST_OPSETS, find_schema
        from jitort.tools.single_operator import domains, output_count

        if call["name"] not in domains():
            raise InvalidArgument(f"There is no operator named {call['name']!r}")
        if depth > _DEEPEST:
            raise InvalidArgument(f"Calls may be nested {_DEEPEST} deep, and no deeper")
        domain = call["domain"] or domains()[call["name"]]
        newest = NEWEST_OPSETS.get(domain, 1)
        opsets = range(min(USUAL_OPSET, newest), newest + 1)
        opset = next((opset for opset in opsets if find_schema(domain, call["name"], opset)), newest)
        self.opsets[domain] = max(opset, self.opsets.get(domain, 0))

        node = _parse_node(f"y = {call['head']}()", call["head"])
        node.domain = domain
        node.input.extend(self._operand(text, depth) for text in _split(call["operands"]))
        while node.input and not node.input[-1]:
            del node.input[-1]

        schema = find_schema(domain, call["name"], opset)
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        known = [self.constants.get(name) for name in node.input]
        stem = f"{call['name']}{len(self.graph.node)}_" if depth else "output"
        try:
            total = output_count(schema.definition if schema else None, known, attributes)
            node.output[:] = [f"{stem}{number}" for number in range(total)]
        except TypeError:
            raise InvalidArgument(f"Cannot tell how many outputs {call[0]!r} has") from None
        self.graph.node.append(node)
        return list(node.output)

    def _operand(self, text: str, depth: int) -> str:
        from onnx import helper, numpy_helper

        from jitort.graph.value_types import type_proto

        if call := _CALL.fullmatch(text):
            return next(iter(self.call(call, depth + 1)), "")
        if text in self._named:
            return text
        name = f"input{next(self._positions)}"
        if not text:
            return ""
        operand, info = _parse_operand(name, text)
        if info.name in self._named:
            raise InvalidArgument(f"Two operands are called {info.name!r}. Use the name alone to repeat one")
        self._named.add(info.name)
        if operand["values"]:
            literal = _parse_node(f"y = Constant<value = {operand['tensor']}>()", text).attribute[0].t
            try:
                self.constants[info.name] = numpy_helper.to_array(literal)
            except ValueError:
                raise InvalidArgument(f"The values in {text!r} do not fill its shape") from None
        elif operand["const"]:
            self.constants[info.name] = make_up(info, Sizes({}, 0, 0))
        else:
            self.graph.input.append(helper.make_value_info(info.name, type_proto(info.type, info.shape)))
        return info.name


def _split(operands: str) -> Iterator[str]:
    """At the commas that no bracket or quote holds."""
    depth = start = 0
    for mark in re.finditer(r'"[^"]*"|[][(){}<>,]', operands):
        depth += (mark[0] in ("[", "(", "{", "<")) - (mark[0] in ("]", ")", "}", ">"))
        if mark[0] == "," and not depth:
            yield operands[start : mark.start()].strip()
            start = mark.end()
    yield operands[start:].strip()


def _parse_operand(name: str, text: str) -> tuple[re.Match[str], ValueInfo]:
    if not (operand := _OPERAND.fullmatch(text)) or operand["type"] not in dtypes.BY_NAME:
        raise InvalidArgument(f"The operand {text!r} is not like float[n,64], const float[64,8] or int64[2] {{4,-1}}")
    shape = tuple(int(size) if size.isdecimal() else size for size in re.findall(r"\w+", operand["shape"] or ""))
    if (operand["const"] or operand["values"]) and not all(isinstance(size, int) for size in shape):
        raise InvalidArgument(f"The constant {text!r} cannot have an open dimension")
    if any(isinstance(size, int) and size >= 2**63 for size in shape):
        raise InvalidArgument(f"The operand {text!r} is too large")
    return operand, ValueInfo(operand["name"] or name, f"tensor({operand['type']})", shape)


def _parse_node(text: str, written: str) -> NodeProto:
    from onnx import parser

    try:
        return parser.parse_node(text)
    except (parser.ParseError, ValueError, IndexError, RuntimeError):
        raise InvalidArgument(f"{written!r} is not in ONNX's text syntax") from None
