"""What config entries may ask of a model, beyond its being valid."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

import onnx
from onnx import GraphProto, ModelProto, NodeProto

from jitort.graph.file.parsing import parse_model
from jitort.graph.inference import onnx_errors
from jitort.graph.order import sort_nodes
from jitort.graph.schemas import NEWEST_OPSETS
from jitort.ir.errors import Fail, InvalidProtobuf
from jitort.ir.model_files import MODEL, ModelFiles

# onnx has no rule for these operators of onnxruntime's, whose first output is like their first input.
_SHAPE_KEEPING = {"BiasGelu", "BiasSoftmax", "FastGelu", "Gelu", "QuickGelu", "RotaryEmbedding"}
_SHAPE_KEEPING |= {"SkipLayerNormalization", "SkipSimplifiedLayerNormalization"}


def check_requirements(files: ModelFiles, requirements: Iterable[tuple[str, str]]) -> None:
    """The model has been read before, so its nesting is within the limits."""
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
                _infer_strictly(parse_model(files)[0], key)


def _infer_strictly(model: ModelProto, key: str) -> None:
    bodies = [model.graph, *_subgraphs(model.graph.node)]
    for graph in reversed(bodies):  # Inner ones first, since sorting copies the nodes.
        nodes = [NodeProto.FromString(_stand_in(node).SerializeToString()) for node in sort_nodes(graph.node)]
        del graph.node[:]
        graph.node.extend(nodes)
    imported = {opset.domain for opset in model.opset_import}
    for domain in {node.domain for graph in (model.graph, *_subgraphs(model.graph.node)) for node in graph.node}:
        if domain not in imported:
            model.opset_import.add(domain=domain, version=NEWEST_OPSETS.get(domain, 1))
    try:
        onnx.shape_inference.infer_shapes(model, strict_mode=True)
    except onnx_errors() as error:
        raise Fail(f"{key} is set, and the model's shapes or types disagree: {str(error).strip()}") from None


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


def _expansion(model: ModelProto, measure: Callable[[Any], int]) -> int:
    """The size of all nodes that calls of the model's own functions bring in."""
    bodies: dict[tuple[str, ...], Any] = {
        (each.domain, each.name, each.overload): each.node for each in model.functions
    }

    def within(nodes: Iterable[NodeProto]) -> list[NodeProto]:
        return [*nodes, *(node for graph in _subgraphs(nodes) for node in graph.node)]

    @cache
    def expanded(*name: str) -> int:
        nodes = within(bodies[name]) if name in bodies else []
        return sum(measure(node) + expanded(node.domain, node.op_type, node.overload) for node in nodes)

    return sum(expanded(node.domain, node.op_type, node.overload) for node in within(model.graph.node))
