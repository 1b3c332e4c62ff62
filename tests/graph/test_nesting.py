"""Models nest more deeply here than in onnxruntime, and an error names the limit that a model is past."""

import sys

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, ValueInfoProto
from support import model_for, run, session

import jitort
from jitort.graph.limits import MAX_FUNCTION_DEPTH, MAX_SUBGRAPH_DEPTH

FEEDS = {"c": np.array(True), "n": np.array(1), "x": np.float32([1, -2])}


@pytest.fixture(autouse=True)
def usual_recursion_limit():
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(1000)
    yield
    sys.setrecursionlimit(before)


def nest(graph, operator, depth, callee=""):
    """Builds in place, as onnx's helpers cannot copy anything so deep."""
    result = "y"
    for level in range(depth):
        if operator == "If":
            node = graph.node.add(op_type="If", input=["c"], output=[result])
            node.attribute.add(name="else_branch", type=AttributeProto.GRAPH).g.output.add(name="x")
            graph = node.attribute.add(name="then_branch", type=AttributeProto.GRAPH).g
        else:
            node = graph.node.add(op_type="Loop", input=["n", "c", "x"], output=[result])
            graph = node.attribute.add(name="body", type=AttributeProto.GRAPH).g
            graph.input.extend(ValueInfoProto(name=name) for name in ("trip", "goes", "x"))
            graph.output.add(name="goes")
        graph.output.add(name=(result := f"y{level}"))
    if callee:
        graph.node.add(op_type=callee, domain="local", input=[*FEEDS], output=[result])
    else:
        graph.node.add(op_type="Neg", input=["x"], output=[result])


def nested(operator, depth, functions=0):
    """Without functions the graph has that depth, and otherwise each function of a chain has."""
    proto = model_for("", FEEDS)
    proto.opset_import.add(domain="local", version=1)
    nest(proto.graph, operator, 0 if functions else depth, "F0" if functions else "")
    for n in range(functions):
        function = proto.functions.add(name=f"F{n}", domain="local", input=[*FEEDS], output=["y"])
        function.opset_import.extend(proto.opset_import)
        nest(function, operator, depth, f"F{n + 1}" if n + 1 < functions else "")
    return proto


@pytest.mark.parametrize(
    "operator, depth, functions",
    [("If", MAX_SUBGRAPH_DEPTH, 0), ("If", 1, MAX_FUNCTION_DEPTH), ("If", 50, 2), ("Loop", 101, 0)],
)
def test_deep_model_runs(operator, depth, functions):
    opened = session(nested(operator, depth, functions))
    assert opened.run(None, FEEDS)[0].tolist() == [-1, 2]
    assert opened.run(None, FEEDS | {"c": np.array(False)})[0].tolist() == [1, -2]


@pytest.mark.parametrize(
    "depth, functions, what", [(129, 0, "subgraphs"), (1000, 0, "subgraphs"), (65, 2, "subgraphs"), (0, 129, "calls")]
)
def test_deeper_model_is_refused(depth, functions, what):
    with pytest.raises(jitort.Fail, match=f"{what} deeper than the limit of 128"):
        session(nested("If", depth, functions))


def test_ordinary_model_leaves_the_recursion_limit_alone():
    session(nested("If", 3, 3)).run(None, FEEDS)
    assert sys.getrecursionlimit() == 1000


def test_damage_in_a_deep_model_is_found():
    content = nested("If", 40).SerializeToString().replace(b"\x22\x03Neg", b"\x22\x7fNeg")
    with pytest.raises(jitort.InvalidProtobuf, match="corrupt"):
        jitort.InferenceSession(content)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Reshape(x, ones)",
        "y = Expand(x, ones)",
        "y = ConstantOfShape(ones)",
        "y = Unsqueeze(x, axes)",
        "t = Reshape(x, ones)  u = Neg(t)  y = Squeeze(u)",
        "t = ConstantOfShape(ones)  y = Add(t, x)",
    ],
)
def test_rank_of_a_result(nodes):
    def attempt(rank):
        return run(nodes, {"x": np.float32([3])}, ones=np.ones(rank, np.int64), axes=np.arange(rank - 1))[0]

    assert attempt(64).size == 1
    with pytest.raises(jitort.Error, match="rank 65, past the limit of 64"):
        attempt(65)


def test_rank_of_a_weight():
    proto = model_for("y = Add(x, w)", FEEDS)
    proto.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, dims=[1] * 65, float_data=[1])
    with pytest.raises(jitort.InvalidGraph, match="rank 65, past the limit of 64"):
        session(proto)
