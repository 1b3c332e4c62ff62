"""What config entries may ask of a model, beyond its being valid."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from functools import cache
from typing import Any

import onnx
from onnx import GraphProto, ModelProto, NodeProto

from jitort.graph.file.parsing import parse_model
from jitort.graph.inference import onnx_errors
from jitort.graph.order import sort_nodes
from jitort.graph.schemas import NEWEST_OPSETS
from jitort.graph.value_types import type_text
from jitort.ir.errors import Fail, InvalidProtobuf
from jitort.ir.model_files import MODEL, ModelFiles

# onnx has no rule for these operators of onnxruntime's, whose first output is like their first input.
_SHAPE_KEEPING = {"BiasGelu", "BiasSoftmax", "FastGelu", "Gelu", "QuickGelu", "RotaryEmbedding"}
_SHAPE_KEEPING |= {"SkipLayerNormalization", "SkipSimplifiedLayerNormalization"}


def check_requirements(
    files: ModelFiles, requirements: Iterable[tuple[str, str]], sizes: Iterable[tuple[str, int]]
) -> None:
    """The model has been read before, so its nesting is within the limits. `sizes` fix named dimensions."""
    model, _ = parse_model(files)
    for key, value in requirements:
        match key.removeprefix("session."):
            case "load_model_format":
                is_ort = bytes(files.contents[MODEL][4:8]) == b"ORTM"
                if is_ort != (value == "ORT"):
                    raise (InvalidProtobuf if is_ort else Fail)(f"{key} is {value!r}, and {files.name} is not in it")
            case "allow_released_opsets_only":
                for opset in model.opset_import:
                    domain = "" if opset.domain == "ai.onnx" else opset.domain
                    if opset.version > NEWEST_OPSETS.get(domain, opset.version):
                        raise Fail(f"{key} is set, and opset {opset.version} of {domain or 'ai.onnx'} is not released")
            case "function_expansion_node_limit" | "function_expansion_byte_limit":
                size = _expansion(model, NodeProto.ByteSize if "byte" in key else lambda node: 1)
                if size > int(value):
                    raise Fail(f"{key} is {value}, and the model's functions expand to {size}")
            case "strict_shape_type_inference":
                _infer_strictly(parse_model(files)[0], key, dict(sizes))


def _infer_strictly(model: ModelProto, key: str, sizes: Mapping[str, int]) -> None:
    for graph in reversed([model.graph, *_subgraphs(model.graph.node)]):  # Inner ones first, as nodes are copied.
        _replace_nodes(graph, map(_stand_in, sort_nodes(graph.node)))
        constants = {name for node in graph.node if node.op_type == "Constant" for name in node.output}
        for value in graph.value_info:
            if value.name in constants:  # Exporters misdeclare them, and onnxruntime does not look.
                value.type.tensor_type.ClearField("shape")
        for value in (*graph.input, *graph.output, *graph.value_info):
            for dimension in value.type.tensor_type.shape.dim:
                if graph is model.graph and dimension.dim_param in sizes:
                    dimension.dim_value = sizes[dimension.dim_param]
                elif dimension.dim_value < 0:
                    dimension.ClearField("dim_value")
    _replace_nodes(model.graph, _inferable(model, set()))
    try:
        lenient = onnx.shape_inference.infer_shapes(model).graph  # Some of onnx's rules leave an output untyped.
        untyped = {name for node in lenient.node for name in node.output if name} - _typed(lenient)
        _replace_nodes(model.graph, _inferable(model, untyped))
        onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True)
    except onnx_errors() as error:
        raise Fail(f"{key} is set, and the model's shapes or types disagree: {str(error).strip()}") from None


def _inferable(model: ModelProto, untyped: set[str]) -> Iterator[NodeProto]:
    """onnx reports nothing after a node that it lacks. So those go, with the readers of their undeclared results."""
    opsets, bodies = {opset.domain: opset.version for opset in model.opset_import}, _bodies(model)

    @cache
    def is_known(*name: str) -> bool:
        if name in bodies:
            return all(is_known(*_called(node)) for node in _within(bodies[name]))
        domain, operator, _ = name
        if domain not in opsets or not onnx.defs.has(operator, opsets[domain], domain):
            return False
        return onnx.defs.get_schema(operator, opsets[domain], domain).has_type_and_shape_inference_function

    declared = _typed(model.graph)
    for node in model.graph.node:
        if all(is_known(*_called(each)) and untyped.isdisjoint(each.input) for each in _within([node])):
            yield node
        else:
            untyped |= {*node.output} - declared - {""}


def _typed(graph: GraphProto) -> set[str]:
    return {value.name for value in (*graph.value_info, *graph.output) if type_text(value.type)}


def _replace_nodes(graph: GraphProto, nodes: Iterable[NodeProto]) -> None:
    copies = [*map(deepcopy, nodes)]
    del graph.node[:]
    graph.node.extend(copies)


def _stand_in(node: NodeProto) -> NodeProto:
    if node.domain == "com.microsoft" and node.op_type in _SHAPE_KEEPING and not any(node.output[1:]):
        return NodeProto(op_type="Identity", name=node.name, input=node.input[:1], output=node.output[:1])
    return node


def _subgraphs(nodes: Iterable[NodeProto]) -> Iterator[GraphProto]:
    for node in nodes:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield attribute.g
                yield from _subgraphs(attribute.g.node)


def _within(nodes: Iterable[NodeProto]) -> list[NodeProto]:
    return [*nodes, *(node for graph in _subgraphs(nodes) for node in graph.node)]


def _called(node: NodeProto) -> tuple[str, ...]:
    return node.domain, node.op_type, node.overload


def _bodies(model: ModelProto) -> dict[tuple[str, ...], Iterable[NodeProto]]:
    return {(each.domain, each.name, each.overload): each.node for each in model.functions}


def _expansion(model: ModelProto, measure: Callable[[Any], int]) -> int:
    """The size of all nodes that calls of the model's own functions bring in."""
    bodies = _bodies(model)

    @cache
    def expanded(*name: str) -> int:
        return sum(measure(node) + expanded(*_called(node)) for node in _within(bodies.get(name, ())))

    return sum(expanded(*_called(node)) for node in _within(model.graph.node))
