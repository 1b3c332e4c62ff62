"""What is known of the values' types while a model is read.

Most types follow at once from the operators' type constraints. The rest, and all shapes, take onnx's inference, which
is slower and so runs only on demand. It sees one node at a time, and never a large weight.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Mapping

from jitort.graph.model import Node, Weight
from jitort.graph.schemas import Schema
from jitort.graph.standard import AttributeProto, NodeProto
from jitort.graph.value_types import tensor_type, type_proto, value_info
from jitort.ir import dtypes, errors
from jitort.ir.compiled.signature import Dimension, ValueInfo

_LARGEST_SHOWN = 128  # elements of a weight whose values inference gets to see: enough for shapes, axes and pads

_LIKE_FIRST = """
    Affine Crop DynamicSlice ImageScaler LayerNormalization MeanVarianceNormalization MemcpyFromHost MemcpyToHost
    ParametricSoftplus Scale ScaledTanh ThresholdedRelu
"""
_MICROSOFTS_LIKE_FIRST = """
    Attention AttnLSTM BiasGelu BranchwiseRMSNorm CDist CausalConvWithState ConvTransposeWithDynamicPads CropAndResize
    EngramGate ExpandDims FastGelu FusedConv FusedGemm FusedMatMul GatedAdd GatedDeltaNet GatedRMSNorm GatherND Gelu
    GridSample GroupQueryAttention HyperConnectionPostMix HyperConnectionPreMix Inverse LinearAttention
    LinearAttentionGate MRotaryEmbedding MatMulBnb4 MatMulFpQ4 MatMulNBits MaxpoolWithMask MoE MoEGroupRouter
    MultiHeadAttention NGramHashMapping NhwcMaxPool Pad QMoE QuickGelu Range RotaryEmbedding SampleOp ScaledSiLU
    SkipLayerNormalization SkipSimplifiedLayerNormalization SparseAttention Trilu UnfoldTensor Unique
    VarlenCausalConvWithState VarlenNGramHashMapping
"""
# Operators without a schema, and the input whose type their first output has.
_TYPED_LIKE_INPUT = {
    **dict.fromkeys(_LIKE_FIRST.split(), 0),
    **{f"com.microsoft.{name}": 0 for name in _MICROSOFTS_LIKE_FIRST.split()},
    "SimplifiedLayerNormalization": 1,
    "com.microsoft.EmbedLayerNormalization": 2,
    "com.microsoft.GatherBlockQuantized": 2,
    "com.microsoft.SparseToDenseMatMul": 1,
    "com.microsoft.WordConvEmbedding": 1,
}


class Inference:
    def __init__(self) -> None:
        self._types: dict[str, str] = {}
        self._shapes: dict[str, tuple[Dimension, ...] | None] = {}
        self._constants: dict[str, Weight] = {}
        self._pending: deque[tuple[Node, Schema | None, Mapping[str, AttributeProto]]] = deque()

    def add_input(self, info: ValueInfo) -> None:
        self._types[info.name], self._shapes[info.name] = info.type, info.shape
        self._constants.pop(info.name, None)  # An initializer that can be fed is only a default.

    def add_constant(self, name: str, weight: Weight) -> None:
        self._types[name], self._shapes[name] = f"tensor({weight.dtype.name})", weight.shape
        self._constants[name] = weight

    def add_node(self, node: Node, schema: Schema | None, attributes: Mapping[str, AttributeProto]) -> None:
        self._propagate(node, schema)
        self._pending.append((node, schema, attributes))

    def check_types(self, schema: Schema, inputs: tuple[str, ...], output_count: int, place: str) -> None:
        _, problem = schema.apply_types(self._known_types(inputs), output_count)
        if problem:
            raise errors.InvalidGraph(f"{place}: {problem}")

    def type_of(self, name: str) -> str:
        return self._types.get(name) or self.describe(name).type

    def describe(self, name: str) -> ValueInfo:
        while self._pending:
            node, schema, attributes = self._pending.popleft()
            self._propagate(node, schema)
            if schema and not node.subgraphs:
                self._infer(node, schema, attributes)
        return ValueInfo(name, self._types.get(name, ""), self._shapes.get(name))

    def _known_types(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple([self._types.get(name, "") for name in names])

    def _propagate(self, node: Node, schema: Schema | None) -> None:
        for name, found in zip(node.outputs, self._output_types(node, schema)):
            if name and found:
                self._types[name] = found

    def _output_types(self, node: Node, schema: Schema | None) -> tuple[str, ...]:
        if schema is None:
            position = _TYPED_LIKE_INPUT.get(node.operator, len(node.inputs))
            return self._known_types(node.inputs[position : position + 1])
        if node.operator == "Cast" and node.version >= 6:
            return (tensor_type(node.attributes["to"]),)
        if node.operator in ("If", "Loop", "Scan"):
            body = node.attributes["then_branch" if node.operator == "If" else "body"]
            results = body.outputs[1:] if node.operator == "Loop" else body.outputs
            return self._known_types(tuple(info.name for info in results))
        return schema.apply_types(self._known_types(node.inputs), len(node.outputs))[0]

    def _infer(self, node: Node, schema: Schema, attributes: Mapping[str, AttributeProto]) -> None:
        from onnx import helper, numpy_helper, shape_inference

        inputs = [name for name in node.inputs if name]
        if not all(self._known_types(tuple(inputs))):
            return
        types = {name: type_proto(self._types[name], self._shapes.get(name)) for name in inputs}
        values = {name: numpy_helper.from_array(self._constants[name].load()) for name in inputs if self._shows(name)}
        proto = node_proto(schema, node.inputs, node.outputs, attributes)
        opsets = [helper.make_opsetid(proto.domain, node.version)]
        try:
            results = shape_inference.infer_node_outputs(schema.definition, proto, types, values, opset_imports=opsets)
        except onnx_errors():
            return  # If the node is really wrong, the compiler will say how.
        for name, result in results.items():
            info = value_info(name, result)
            if name and info.type:
                self.add_input(info)

    def _shows(self, name: str) -> bool:
        weight = self._constants.get(name)
        return weight is not None and weight.dtype is not dtypes.STRING and math.prod(weight.shape) <= _LARGEST_SHOWN


def onnx_errors() -> tuple[type[Exception], ...]:
    """What onnx's native code raises for a node that it cannot make sense of."""
    from onnx import checker, shape_inference

    return shape_inference.InferenceError, checker.ValidationError, RuntimeError, ValueError, IndexError


def node_proto(
    schema: Schema, inputs: tuple[str, ...], outputs: tuple[str, ...], attributes: Mapping[str, AttributeProto]
) -> NodeProto:
    proto = NodeProto(op_type=schema.definition.name, domain=schema.definition.domain, input=inputs, output=outputs)
    for name, attribute in attributes.items():
        if not name.startswith("__"):
            proto.attribute.append(attribute)
            proto.attribute[-1].name = name  # An attribute that was passed by reference still has the caller's name.
    return proto
