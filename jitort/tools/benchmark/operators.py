"""Lets a call of one operator stand for a model, as in `Conv<pads=[1,1,1,1]>(float[n,8,9,9], const float[4,8,3,3])`."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

from jitort.ir import dtypes
from jitort.ir.compiled.signature import ValueInfo
from jitort.ir.errors import InvalidArgument
from jitort.ir.model_files import path_or_content
from jitort.tools.samples import Sizes, make_up

if TYPE_CHECKING:
    from onnx import NodeProto

_CALL = re.compile(r"(?P<head>(?:(?P<domain>[\w.]+)\.)?(?P<name>[A-Z]\w*)\s*(<.*>)?)\s*\((?P<operands>.*)\)", re.DOTALL)
_OPERAND = re.compile(r"(?P<const>const\s+)?(?P<type>\w+)\s*(\[(?P<shape>[\w\s,]*)\])?\s*(?P<values>\{.*\})?")
_OUTER_COMMA = re.compile(r",(?![^\[{]*[\]}])")
_USUAL_OPSET, _IR_VERSION = 21, 10  # which the peers know too


def model_source(model: str | bytes | os.PathLike[str]) -> str | bytes:
    """What a session can open, as often as need be."""
    if isinstance(model, str) and not os.path.exists(model) and (call := _CALL.fullmatch(model.strip())):
        return _model_of(call)
    return model if isinstance(model, bytes) else path_or_content(os.fsdecode(model))


def _model_of(call: re.Match[str]) -> bytes:
    import onnx
    from onnx import helper, numpy_helper

    from jitort.graph.schemas import NEWEST_OPSETS, find_schema
    from jitort.graph.value_types import type_proto
    from jitort.tools.single_operator import domains, output_count

    if call["name"] not in domains():
        raise InvalidArgument(f"There is no operator named {call['name']!r}")
    domain = call["domain"] or domains()[call["name"]]
    newest = NEWEST_OPSETS.get(domain, 1)
    opsets = range(min(_USUAL_OPSET, newest), newest + 1)
    opset = next((opset for opset in opsets if find_schema(domain, call["name"], opset)), newest)

    graph = onnx.GraphProto(name=call["name"])
    node = _parse_node(f"y = {call['head']}()", call["head"])
    node.domain = domain
    constants = {}
    for number, text in enumerate(map(str.strip, _OUTER_COMMA.split(call["operands"]))):
        node.input.append(name := f"input{number}" if text else "")
        if not text:
            continue
        operand, info = _parse_operand(name, text)
        if operand["values"]:
            literal = _parse_node(f"y = Constant<value = {text.removeprefix('const')}>()", text).attribute[0].t
            try:
                constants[name] = numpy_helper.to_array(literal)
            except ValueError:
                raise InvalidArgument(f"The values in {text!r} do not fill its shape") from None
        elif operand["const"]:
            constants[name] = make_up(info, Sizes({}, 0, 0))
        else:
            graph.input.append(helper.make_value_info(name, type_proto(info.type, info.shape)))
    while node.input and not node.input[-1]:
        del node.input[-1]

    schema = find_schema(domain, call["name"], opset)
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    try:
        count = output_count(schema.definition if schema else None, [constants.get(n) for n in node.input], attributes)
        node.output[:] = [f"output{number}" for number in range(count)]
    except TypeError:
        raise InvalidArgument(f"Cannot tell how many outputs {call[0]!r} has") from None
    graph.node.append(node)
    graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output)
    imports = [helper.make_opsetid(*pair) for pair in {"": _USUAL_OPSET, domain: opset}.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=_IR_VERSION).SerializeToString()


def _parse_operand(name: str, text: str) -> tuple[re.Match[str], ValueInfo]:
    if not (operand := _OPERAND.fullmatch(text)) or operand["type"] not in dtypes.BY_NAME:
        raise InvalidArgument(f"The operand {text!r} is not like float[n,64], const float[64,8] or int64[2] {{4,-1}}")
    shape = tuple(int(size) if size.isdecimal() else size for size in re.findall(r"\w+", operand["shape"] or ""))
    if (operand["const"] or operand["values"]) and not all(isinstance(size, int) for size in shape):
        raise InvalidArgument(f"The constant {text!r} cannot have an open dimension")
    if any(isinstance(size, int) and size >= 2**63 for size in shape):
        raise InvalidArgument(f"The operand {text!r} is too large")
    return operand, ValueInfo(name, f"tensor({operand['type']})", shape)


def _parse_node(text: str, written: str) -> NodeProto:
    from onnx import parser

    try:
        return parser.parse_node(text)
    except (parser.ParseError, ValueError, IndexError, RuntimeError):
        raise InvalidArgument(f"{written!r} is not in ONNX's text syntax") from None
