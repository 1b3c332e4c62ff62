"""Files in onnxruntime's own format, as it writes them."""

import subprocess
import sys

import flatbuffers
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from support import assert_same, model, rand

import jitort
from jitort.graph.reader import read_model

LEVELS = onnxruntime.GraphOptimizationLevel


def converted(proto, folder, level=LEVELS.ORT_ENABLE_ALL):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(folder / "m.ort"), 4
    options.graph_optimization_level = level
    onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return folder / "m.ort"


def described(opened):
    values = [*opened.get_inputs(), *opened.get_overridable_initializers(), *opened.get_outputs()]
    fields = "producer_name", "graph_name", "graph_description", "domain", "description", "version"
    meta = opened.get_modelmeta()
    return [(v.name, v.type, v.shape) for v in values], [getattr(meta, f) for f in fields], meta.custom_metadata_map


def agrees(source, **feeds):
    ours, theirs = jitort.InferenceSession(source), onnxruntime.InferenceSession(source)
    assert described(ours) == described(theirs)
    assert_same(ours.run(None, feeds), theirs.run(None, feeds), atol=1e-4)


def varied():
    proto = model(
        """(float[N,4] x, bool c, seq(float[?]) s, float[4] bias) => (float[N,4] y, string[?] words, int64 count,
                                                                      seq(map(string, float)) zipped) {
            m = Mul(x, sparse)
            y = If(c) <
                then_branch = a () => (float[N,4] t) {
                    t = Loop(three, "", m) <body = b (int64 i, bool go, float[N,4] v) => (bool on, float[N,4] w) {
                        on = Identity(go)  l = LeakyRelu<alpha=0.25>(v)  w = Add(l, bias) }> },
                else_branch = e () => (float[N,4] u) {
                    n = Shape(x)  f = ConstantOfShape<value=float[1] {1.5}>(n)  g = Clip(m, "", top)  u = Add(f, g) }>
            scaled = ai.onnx.ml.Scaler<offset=[1.0], scale=[2.0]>(x)
            zipped = ai.onnx.ml.ZipMap<classlabels_strings=["a", "b", "é", ""]>(scaled)
            best = ArgMax<axis=1, keepdims=0>(x)  words = Gather(names, best)  count = SequenceLength(s) }""",
        three=np.array(3),
        top=np.float32(0.5),
        bias=rand(4),
        names=np.array(["zero", "", "två", "three"], object),
    )
    values, indices = numpy_helper.from_array(np.float32([2, 3]), "sparse"), numpy_helper.from_array(np.int64([1, 3]))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4]))
    proto.producer_name, proto.domain, proto.doc_string, proto.model_version = "maker", "org.example", "about", 7
    proto.graph.doc_string = "of the graph"
    helper.set_model_props(proto, {"key": "välue", "empty": ""})
    return proto


def test_every_part_of_a_model(tmp_path):
    path, feeds = converted(varied(), tmp_path), dict(x=rand(5, 4), s=[rand(2), rand(3)])
    agrees(str(path), c=np.array(True), **feeds)
    agrees(path.read_bytes(), c=np.array(False), bias=rand(4), **feeds)


@pytest.mark.parametrize(
    "nodes, fused",
    [
        ("p = MatMul(x, w)  s = Add(p, b)  y = Relu(s)", b"FusedGemm"),
        ("t = Transpose(x)  p = MatMul(t, x)  y = Mul(p, half)", b"FusedMatMul"),
        ("s = Sigmoid(x)  y = Mul(x, s)", b"QuickGelu"),
        ("i = Reshape(x, image)  c = Conv(i, filters)  r = Relu(c)  y = Flatten(r)", b"FusedConv"),
    ],
)
def test_fused_operators(tmp_path, nodes, fused):
    weights = dict(w=rand(64, 64), b=rand(64), half=np.float32(0.5), filters=rand(5, 4, 3, 3))
    proto = model(f"(float[?,64] x) => (float[?,?] y) {{ {nodes} }}", image=np.int64([-1, 4, 4, 4]), **weights)
    path = converted(proto, tmp_path, LEVELS.ORT_ENABLE_EXTENDED)
    assert fused in path.read_bytes()
    agrees(str(path), x=rand(3, 64))


def test_damaged_file_is_read_or_refused(tmp_path):
    content, chance = converted(varied(), tmp_path).read_bytes(), np.random.default_rng(0)
    for length in range(8, len(content) - 8, 197):
        with pytest.raises(jitort.InvalidArgument, match="truncated or corrupt"):
            jitort.InferenceSession(content[:length])
    refused = 0
    for _ in range(150):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[chance.integers(8, len(content), 4)] = chance.integers(0, 256, 4)
        try:
            read_model(damaged.tobytes(), lambda *_: True)
        except jitort.Error:
            refused += 1
    assert refused > 50


def handmade(depth, copies, version="6"):
    """Each graph lists one node several times, and that node holds the next graph."""
    builder = flatbuffers.Builder()

    def table(fields, type=0):
        builder.StartObject(13)
        builder.PrependInt32Slot(2, type, 0)
        for slot, offset in fields.items():
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        return builder.EndObject()

    def vector(offset, count):
        builder.StartVector(4, count, 4)
        for _ in range(count):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    graph = table({})
    for _ in range(depth):
        node = table({10: vector(table({7: graph}, onnx.AttributeProto.GRAPH), 1)})
        graph = table({2: vector(node, copies)})
    builder.Finish(table({0: builder.CreateString(version), 1: table({7: graph})}), b"ORTM")
    return bytes(builder.Output())


@pytest.mark.parametrize(
    "arguments, cause", [((60, 2), "corrupt"), ((500, 1), "limit of 128"), ((0, 1, "99"), "version 99 .* is unknown")]
)
def test_impossible_file(arguments, cause):
    with pytest.raises(jitort.Error, match=cause):
        jitort.InferenceSession(handmade(*arguments))


def test_producer_is_not_taken_for_the_format():
    proto = model("(float[2] x) => (float[2] y) { y = Neg(x) }")
    proto.producer_name = "ORTModule"
    assert proto.SerializeToString()[4:8] == b"ORTM"
    assert jitort.InferenceSession(proto.SerializeToString()).get_modelmeta().producer_name == "ORTModule"


def test_warm_start_needs_no_flatbuffers(tmp_path):
    path = converted(model("(float[2] x) => (float[2] y) { y = Neg(x) }"), tmp_path)
    code = (
        "import sys, numpy, jitort; jitort.InferenceSession(sys.argv[1]).run(None, {'x': numpy.ones(2, 'f')});"
        "print('flatbuffers' in sys.modules)"
    )
    outputs = [subprocess.check_output([sys.executable, "-c", code, path], text=True).strip() for _ in range(2)]
    assert outputs == ["True", "False"]
