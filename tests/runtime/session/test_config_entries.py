"""Config entries that guard or write something. Where it can, a test also holds for onnxruntime."""

import pickle

import numpy as np
import onnx
import onnxruntime
import pytest
from support import model, rand

import jitort

STRICT = "session.strict_shape_type_inference"
NEG = model("(float[3] x) => (float[3] y) { y = Neg(x) }").SerializeToString()
both = pytest.mark.parametrize("engine", [jitort, onnxruntime])


def configured(engine, entries):
    options = engine.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    for key, value in entries.items():
        options.add_session_config_entry(key, value)
    return options


def refusal(engine, source, entries, *providers):
    with pytest.raises(Exception, match="ONNXRuntimeError") as caught:
        engine.InferenceSession(source, configured(engine, entries), providers)
    return caught.type.__name__


@both
@pytest.mark.parametrize(
    "graph",
    [
        "(float[4] x) => (float[5] y) { y = Neg(x) }",
        "(float[4,4] x) => (float[5,4] y, float[4,4] p) { p = com.microsoft.FusedMatMul(x, x)  y = Neg(p) }",
        "(float[2,3] x) => (float[3,2] y) { s = Shape(x)  y = Reshape(x, s) }",
        "(float[4] x) => (float[4,1] y) { y = Neg(x) }",
        "(float[4] x) => (float[5] y) { y = Neg(t)  t = com.microsoft.Gelu(x) }",
        "(float[4] x) => (float[?] y) <float[3] t> { t = Neg(x)  y = Abs(t) }",
        """(float[4] x, bool c) => (float[?] y) { y = If(c) <then_branch = a () => (float[5] t) { t = Neg(x) },
            else_branch = b () => (float[4] e) { e = Abs(x) }> }""",
    ],
)
def test_strict_shapes_hold_on_a_warm_start(engine, graph):
    source = model(graph).SerializeToString()
    engine.InferenceSession(source, configured(engine, {}))
    assert refusal(engine, source, {STRICT: "1"}) == refusal(engine, source, {STRICT: "1"}) == "Fail"


@both
def test_strict_shapes_pass_a_sound_model(engine):
    nodes = "p = com.microsoft.FusedMatMul(x, w)  q = Relu(p)  y = MatMul(q, w)"
    source = model(f"(float[n,300] x) => (float[5,300] y) {{ {nodes} }}", w=rand(300, 300)).SerializeToString()
    assert engine.InferenceSession(source, configured(engine, {STRICT: "1"})).get_outputs()[0].shape == [5, 300]


@both
def test_strict_shapes_with_open_sizes(engine):
    source = model("(float[n] x) => (float[5] y, float[-1] z) { y = Neg(x)  z = Abs(y) }").SerializeToString()
    options = configured(engine, {STRICT: "1"})
    engine.InferenceSession(source, options)
    options.add_free_dimension_override_by_name("n", 4)
    with pytest.raises(Exception, match="ShapeInferenceError"):
        engine.InferenceSession(source, options)


@both
def test_strict_shapes_pass_what_exporters_write(engine):
    source = model("""(float[1,2] x) => (float[1,2] y) <float c> {
        c = Constant<value_floats=[1.0]>()  s = ai.onnx.ml.Scaler<offset=[0.0], scale=[2.0]>(x)  y = Add(s, c) }""")
    opened = engine.InferenceSession(source.SerializeToString(), configured(engine, {STRICT: "1"}))
    assert opened.run(None, {"x": [[1, 2]]})[0].tolist() == [[3, 5]]


@both
def test_guards(engine):
    no_cpu = {"session.disable_cpu_ep_fallback": "1"}
    assert refusal(engine, NEG, no_cpu) == "Fail"
    assert refusal(engine, NEG, no_cpu, "CPUExecutionProvider") == "InvalidArgument"
    assert refusal(engine, NEG, {"session.load_model_format": "ORT"}) == "Fail"
    assert refusal(engine, NEG, {"session.function_expansion_node_limit": "z"}) == "InvalidArgument"


def test_limit_on_functions():
    proto = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "my": 1]>
        g (float[3] x) => (float[3] y) { t = my.f(x)  y = my.f(t) }
        <domain: "my", opset_import: ["": 21]> f (a) => (c) { b = Neg(a)  c = Abs(b) }""")
    source, key = proto.SerializeToString(), "session.function_expansion_node_limit"
    jitort.InferenceSession(source, configured(jitort, {key: "4"}))
    assert refusal(jitort, source, {key: "3"}) == "Fail"
    assert refusal(jitort, source, {"session.function_expansion_byte_limit": "9"}) == "Fail"


@pytest.mark.parametrize("key", ["session.compile_only", "session.enable_quant_qdq_cleanup"])
def test_refused(key):
    assert refusal(jitort, NEG, {key: "1"}) == "InvalidArgument"
    jitort.InferenceSession(NEG, configured(jitort, {key: "0"}))


@both
def test_assignment(engine):
    opened = engine.InferenceSession(NEG, configured(engine, {"session.record_ep_graph_assignment_info": "1"}))
    (part,) = opened.get_provider_graph_assignment_info()
    assert (part.ep_name, [node.op_type for node in part.get_nodes()]) == ("CPUExecutionProvider", ["Neg"])


@both
def test_external_data_is_saved_and_given_in_memory(engine, tmp_path):
    x, w, b = rand(2, 8), rand(8, 8), rand(8)
    source = model("(float[2,8] x) => (float[2,8] y) { y = Gemm(x, w, b) }", w=w, b=b).SerializeToString()
    prefix = "session.optimized_model_external_initializers"
    options = configured(engine, {f"{prefix}_file_name": "w.bin", f"{prefix}_min_size_in_bytes": "100"})
    options.optimized_model_filepath = str(tmp_path / "m.onnx")
    engine.InferenceSession(source, options)
    assert (tmp_path / "w.bin").read_bytes() == w.tobytes()
    for weights in w, 2 * w:  # The second finds the first in the cache.
        options, content = configured(engine, {}), bytearray(weights.tobytes())
        options.add_external_initializers_from_files_in_memory(["w.bin"], [content], [len(content)])
        opened = engine.InferenceSession((tmp_path / "m.onnx").read_bytes(), options)
        opened = pickle.loads(pickle.dumps(opened)) if engine is jitort else opened
        np.testing.assert_allclose(opened.run(None, {"x": x})[0], x @ weights + b, atol=1e-5)


@both
def test_context_model(engine, tmp_path):
    (tmp_path / "m.onnx").write_bytes(NEG)
    engine.ModelCompiler(configured(engine, {}), tmp_path / "m.onnx").compile_to_file(str(tmp_path / "m_ctx.onnx"))
    assert onnx.load(tmp_path / "m_ctx.onnx").graph.node[0].op_type == "Neg"
    assert refusal(engine, NEG, {"ep.context_enable": "1"}) == "InvalidArgument"
    assert refusal(engine, tmp_path / "m.onnx", {"ep.context_enable": "1"}) == "Fail"  # Its file is there already.
