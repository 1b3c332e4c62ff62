"""Models of one node whose attributes are too long to write as text."""

import onnx
import onnxruntime
from onnx import helper
from support import assert_same, session

import jitort


def node_model(operator, inputs, outputs=1, version=3, open_shapes=True, domain="ai.onnx.ml", **attributes):
    """`inputs` has an array like each feed, or its type."""
    infos = []
    for number, like in enumerate(inputs):
        if not isinstance(like, onnx.TypeProto):
            shape = [None] * like.ndim if open_shapes else like.shape
            like = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(like.dtype), shape)
        infos.append(helper.make_value_info(f"x{number}", like))
    names = [f"y{number}" for number in range(outputs)]
    node = helper.make_node(operator, [info.name for info in infos], names, domain=domain, **attributes)
    graph = helper.make_graph([node], "g", infos, [onnx.ValueInfoProto(name=name) for name in names])
    opsets = [helper.make_opsetid(*pair) for pair in (("", 21), ("ai.onnx.ml", version), ("com.microsoft", 1))]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def run(proto, *inputs, engine=jitort, threads=1):
    return session(proto, engine, threads).run(None, {info.name: x for info, x in zip(proto.graph.input, inputs)})


def model_agrees(proto, *inputs, rtol=1e-4, atol=1e-5):
    assert_same(run(proto, *inputs), run(proto, *inputs, engine=onnxruntime), rtol, atol)


def node_agrees(operator, *inputs, **options):
    for open_shapes in False, True:
        model_agrees(node_model(operator, inputs, open_shapes=open_shapes, **options), *inputs)
