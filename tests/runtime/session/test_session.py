"""The same calls on jitort and on onnxruntime give the same results, or exceptions of the same class."""

import json
import queue
from types import MappingProxyType

import numpy as np
import onnx
import onnxruntime
import pytest
from support import assert_same, i64, model, rand, session

import jitort

X, SHIFT, W = rand(2, 4), rand(4), rand(4, 4)
FEED = {"x": X, "shift": SHIFT}
ADD = model("(float[N,4] x, float[4] shift) => (float[N,4] y, float[N,4] z) { y = Add(x, shift)  z = Neg(y) }")
PRODUCT = model("(float[N,4] x) => (float[N,4] y) { y = MatMul(x, w) }", w=W)

on_both = pytest.mark.parametrize("engine", [onnxruntime, jitort], ids=["onnxruntime", "jitort"])


def outcome(action, engine):
    try:
        return action(engine)
    except Exception as error:
        return type(error).__name__


def behaves_alike(action):
    got, want = outcome(action, jitort), outcome(action, onnxruntime)
    if isinstance(want, str) or isinstance(got, str):
        assert got == want
    else:
        assert_same(got, want)


def opened(engine, proto, configure=lambda options: None):
    options = engine.SessionOptions()
    options.log_severity_level = 4
    configure(options)
    return engine.InferenceSession(proto.SerializeToString(), options)


CALLS = {
    "all outputs": (None, FEED),
    "an empty list of names": ([], FEED),
    "names in another order, repeated": (("z", "y", "z"), FEED),
    "any mapping": (None, MappingProxyType(FEED)),
    "nested lists": (None, {"x": X.tolist(), "shift": [1, 2, 3, 4]}),
    "a list of arrays": (None, {**FEED, "x": list(X)}),
    "a strided array": (None, {**FEED, "x": rand(2, 8)[:, ::2]}),
    "a Fortran array": (None, {**FEED, "x": np.asfortranarray(X)}),
    "a read-only array": (None, {**FEED, "x": np.broadcast_to(SHIFT, (2, 4))}),
    "a subclass": (None, {**FEED, "x": X.view(np.recarray)}),
    "an empty array": (None, {**FEED, "x": X[:0]}),
    "a missing input": (None, {"x": X}),
    "an unknown input": (None, {**FEED, "other": X}),
    "an unknown output": (["other"], FEED),
    "a str for the names": ("y", FEED),
    "a wrong type": (None, {**FEED, "x": X.astype(np.float64)}),
    "a wrong rank": (None, {**FEED, "x": SHIFT}),
    "a wrong size": (None, {**FEED, "x": X.reshape(4, 2)}),
    "a tuple": (None, {**FEED, "shift": (1.0, 2.0, 3.0, 4.0)}),
    "a Python scalar": (None, {**FEED, "shift": 1.0}),
    "a numpy scalar": (None, {**FEED, "shift": np.float32(1)}),
    "a ragged list": (None, {**FEED, "x": [[1.0] * 4, [1.0]]}),
    "None": (None, {**FEED, "x": None}),
}


@pytest.mark.parametrize("call", CALLS)
def test_run(call):
    def action(engine):
        warm = session(ADD, engine)
        warm.run(None, FEED)
        return warm.run(*CALLS[call])

    behaves_alike(action)


OTHER_KINDS = {
    "strings": ("string[N]", "Identity(x)", "string[N]", np.array(["a", "größe", "a"])),
    "a list of strings": ("string[N]", "Identity(x)", "string[N]", ["a", "b"]),
    "floats for integers": ("int64[N]", "Neg(x)", "int64[N]", [3.7, -1.2]),
    "any rank for a scalar": ("float", "Neg(x)", "float", X),
    "a 0-d array": ("float", "Neg(x)", "float", np.array(2, np.float32)),
    "a sequence": ("seq(float[N])", "SequenceErase(x)", "seq(float[N])", [SHIFT, X[0], X[1]]),
    "an optional": ("optional(float[4])", "OptionalHasElement(x)", "bool", SHIFT),
    "an empty optional": ("optional(float[4])", "OptionalHasElement(x)", "bool", None),
    "a map": (
        "map(string, float)",
        'ai.onnx.ml.DictVectorizer<string_vocabulary=["a", "b"]>(x)',
        "float[1,2]",
        {"b": 2.0},
    ),
    "an index out of range": ("int64[1]", "Gather(w, x)", "float[1,4]", i64([4])),
    "an impossible shape": ("int64[1]", "Reshape(w, x)", "float[N]", i64([5])),
}


@pytest.mark.parametrize("kind", OTHER_KINDS)
def test_other_kinds_of_feed(kind):
    given, node, result, value = OTHER_KINDS[kind]
    proto = model(f"({given} x) => ({result} y) {{ y = {node} }}", w=W)
    behaves_alike(lambda engine: session(proto, engine).run(None, {"x": value}))


def run_bound(one, output):
    binding = one.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output(output)
    one.run_with_iobinding(binding)


MISTAKES = {
    "a proto for a model": lambda engine: engine.InferenceSession(ADD),
    "a bytearray for a model": lambda engine: engine.InferenceSession(bytearray(ADD.SerializeToString())),
    "no such file": lambda engine: engine.InferenceSession("absent.onnx"),
    "not a model": lambda engine: engine.InferenceSession(b"not a model"),
    "an int for an enum": lambda engine: setattr(engine.SessionOptions(), "graph_optimization_level", 1),
    "a str for an int": lambda engine: setattr(engine.SessionOptions(), "intra_op_num_threads", "1"),
    "an unknown option": lambda engine: setattr(engine.SessionOptions(), "threads", 1),
    "an unset session entry": lambda engine: engine.SessionOptions().get_session_config_entry("a"),
    "an unset run entry": lambda engine: engine.RunOptions().get_run_config_entry("a"),
    "an unknown severity": lambda engine: engine.set_default_logger_severity(7),
    "an unknown arena option": lambda engine: engine.OrtArenaCfg({"a": 1}),
    "a value on a GPU": lambda engine: engine.OrtValue.ortvalue_from_numpy(X, "cuda"),
    "a value from a list": lambda engine: engine.OrtValue.ortvalue_from_numpy([1.0]),
    "an update of another size": lambda engine: engine.OrtValue.ortvalue_from_numpy(X).update_inplace(W),
    "binding an unknown input": lambda engine: session(ADD, engine).io_binding().bind_cpu_input("a", X),
    "binding an unknown output": lambda engine: run_bound(session(PRODUCT, engine), "a"),
    "an address alone": lambda engine: session(ADD, engine).io_binding().bind_output("y", buffer_ptr=64),
    "nothing bound": lambda engine: (one := session(ADD, engine)).run_with_iobinding(one.io_binding()),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_mistake(mistake):
    assert isinstance(outcome(MISTAKES[mistake], onnxruntime), str)
    behaves_alike(MISTAKES[mistake])


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_default_options(kind):
    mine, theirs = getattr(jitort, kind)(), getattr(onnxruntime, kind)()
    for name in dir(theirs):
        if not name.startswith("_") and not callable(default := getattr(theirs, name)):
            assert getattr(mine, name) == getattr(default, "value", default), name


def test_a_wrong_feed_is_described():
    with pytest.raises(jitort.InvalidArgument, match=r"'x'.*tensor\(double\).*expected.*tensor\(float\)"):
        session(ADD).run(None, {**FEED, "x": X.astype(np.float64)})
    with pytest.raises(jitort.InvalidArgument, match=r"\[4, 2\] does not fit \['N', 4\]"):
        session(ADD).run(None, {**FEED, "x": X.reshape(4, 2)})


def test_a_feed_must_be_a_mapping():
    with pytest.raises(TypeError, match="must map names to values, and is a list"):
        session(model("(float[1] x) => (float[1] y) { y = Neg(x) }")).run(None, [np.ones(1, np.float32)])


def test_results_share_no_memory():
    both = model("(float[4] x) => (float[4] x, float[4] y, float[4] z) { y = Identity(x)  z = Identity(y) }")
    one = session(both)
    arrays = [SHIFT, *one.run(["x", "y", "y", "z"], {"x": SHIFT}), *one.run(None, {"x": SHIFT})]
    for n, array in enumerate(arrays):
        assert_same(array, SHIFT)
        assert array.flags.writeable
        assert not any(np.shares_memory(array, other) for other in arrays[:n])


def test_a_fed_sequence_is_not_handed_back():
    one = session(model("(seq(float[4]) x) => (float[4] y) { y = SequenceAt(x, at) }", at=i64(0)))
    assert not np.shares_memory(one.run(None, {"x": [SHIFT]})[0], SHIFT)


@on_both
def test_description(engine):
    proto = model("(float[N,?,4] x, seq(int64[2]) s, float[4] w) => (float[N,?,4] y) { y = Add(x, w) }", w=SHIFT)
    proto.producer_name, proto.doc_string = "someone", "words"
    onnx.helper.set_model_props(proto, {"alphabet": "abc"})
    one = session(proto, engine)
    described = [(v.name, v.type, v.shape) for v in one.get_inputs() + one.get_overridable_initializers()]
    assert described == [
        ("x", "tensor(float)", ["N", None, 4]),
        ("s", "seq(tensor(int64))", []),
        ("w", "tensor(float)", [4]),
    ]
    meta = one.get_modelmeta()
    assert (meta.producer_name, meta.description, meta.graph_name) == ("someone", "words", "g")
    assert (meta.custom_metadata_map, meta.version) == ({"alphabet": "abc"}, 2**63 - 1)
    assert (one.get_providers(), one._model_path) == (["CPUExecutionProvider"], None)
    assert one.get_provider_options() == {"CPUExecutionProvider": {}}


@on_both
def test_overridable_initializer(engine):
    one = session(model("(float[2,4] x, float[4] w) => (float[2,4] y) { y = Add(x, w) }", w=SHIFT), engine)
    for feed, want in ({}, X + SHIFT), ({"w": W[0]}, X + W[0]), ({}, X + SHIFT):
        assert_same(one.run(None, {"x": X, **feed}), [want])


@on_both
@pytest.mark.parametrize(("by", "key"), [("name", "N"), ("denotation", "data_batch")])
def test_free_dimension_override(engine, by, key):
    proto = model("(float[N,4] x) => (float[N,4] y) { y = Neg(x) }")
    proto.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    one = opened(engine, proto, lambda options: getattr(options, f"add_free_dimension_override_by_{by}")(key, 2))
    assert one.get_inputs()[0].shape == one.get_outputs()[0].shape == [2, 4]
    assert_same(one.run(None, {"x": X}), [-X])
    assert outcome(lambda _: one.run(None, {"x": W}), engine) == "InvalidArgument"


@on_both
def test_added_initializer(engine):
    value = engine.OrtValue.ortvalue_from_numpy(2 * W)
    one = opened(engine, PRODUCT, lambda options: options.add_initializer("w", value))
    assert_same(one.run(None, {"x": X}), [X @ W * 2])


@on_both
def test_external_initializer_needs_no_file(engine):
    proto, value = model("(float[N,4] x) => (float[N,4] y) { y = MatMul(x, w) }", w=0 * W), engine.OrtValue
    onnx.external_data_helper.set_external_data(proto.graph.initializer[0], "absent.bin")
    proto.graph.initializer[0].ClearField("raw_data")
    values = [value.ortvalue_from_numpy(W)]
    one = opened(engine, proto, lambda options: options.add_external_initializers(["w"], values))
    assert_same(one.run(None, {"x": X}), [X @ W])


@on_both
def test_absent_provider_warns(engine):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        one = engine.InferenceSession(PRODUCT.SerializeToString(), providers=["CUDAExecutionProvider"], other=1)
    assert_same(one.run(None, {"x": X}), [X @ W])


@on_both
def test_terminate(engine):
    one, options = session(ADD, engine), engine.RunOptions()
    options.terminate = True
    assert outcome(lambda _: one.run(None, FEED, options), engine) == "Fail"
    options.terminate = False
    assert_same(one.run(["y"], FEED, options), [X + SHIFT])


@on_both
def test_run_async(engine):
    one, replies = session(ADD, engine, threads=2), queue.Queue()
    one.run_async(["y"], FEED, lambda *reply: replies.put(reply), "mine")
    outputs, user_data, error = replies.get(timeout=60)
    assert_same(outputs, [X + SHIFT])
    assert (user_data, error) == ("mine", "")
    one.run_async(["y"], {**FEED, "x": SHIFT}, lambda *reply: replies.put(reply), None)
    assert "rank" in replies.get(timeout=60)[2]


@on_both
def test_profile(engine, tmp_path):
    def configure(options):
        options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")

    proto = model("(float[N,4] x) => (float[N,4] y) { [product] y = MatMul(x, w) }", w=W)
    assert session(proto, engine).end_profiling() == ""
    one = opened(engine, proto, configure)
    for _ in range(3):
        assert_same(one.run(None, {"x": X}), [X @ W])
    with open(one.end_profiling()) as file:
        events = json.load(file)
    assert all({"cat", "pid", "tid", "ts", "dur", "ph", "name", "args"} <= set(event) for event in events)
    assert sum(event["name"] == "model_run" for event in events) == 3
    kernels = [(event["name"], event["args"]["op_name"]) for event in events if event["cat"] == "Node"]
    assert kernels == [("product_kernel_time", "MatMul")] * 3


def test_the_optimized_model_stands_alone(tmp_path):
    source, copy = tmp_path / "a" / "m.onnx", tmp_path / "copy.onnx"
    source.parent.mkdir()
    proto = model("(float[N,4] x) => (float[N,4] y) { y = MatMul(x, w) }", w=W)
    onnx.save(proto, source, save_as_external_data=True, size_threshold=0)
    options = jitort.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(copy), 4
    assert jitort.InferenceSession(source, options)._model_path == str(source)
    assert_same(onnxruntime.InferenceSession(copy).run(None, {"x": X}), [X @ W])


@on_both
def test_ort_value(engine):
    array = X.copy()
    value = engine.OrtValue.ortvalue_from_numpy(array)
    assert (value.shape(), value.data_type(), value.element_type()) == ([2, 4], "tensor(float)", 1)
    assert (value.device_name(), value.data_ptr(), value.tensor_size_in_bytes()) == ("cpu", array.ctypes.data, 32)
    assert value.is_tensor() and value.has_value() and not value.is_sparse_tensor()
    for view in value.numpy(), np.asarray(value), np.from_dlpack(value), engine.OrtValue.from_dlpack(array).numpy():
        assert np.shares_memory(view, array)
    value.update_inplace(-X)
    assert_same(array, -X)
    one = session(PRODUCT, engine)
    assert_same(one.run(None, {"x": value}), [-X @ W])
    assert_same(one.run_with_ort_values(None, {"x": value})[0].numpy(), -X @ W)
    assert engine.OrtValue.ortvalue_from_shape_and_type([3, 0], np.int32).numpy().shape == (3, 0)


@on_both
def test_sparse_tensor(engine):
    cpu, values = engine.OrtDevice.make("cpu", 0), np.float32([1, 2])
    coo = engine.SparseTensor.sparse_coo_from_numpy(i64([2, 3]), values, i64([1, 5]), cpu)
    assert (coo.dense_shape(), coo.data_type(), coo.format().name) == ([2, 3], "sparse_tensor(float)", "ORT_SPARSE_COO")
    assert_same([coo.values(), coo.as_coo_view().indices()], [values, i64([1, 5])])
    csr = engine.SparseTensor.sparse_csr_from_numpy(i64([2, 3]), values, i64([1, 2]), i64([0, 1, 2]), cpu)
    assert_same([csr.as_csrc_view().inner(), csr.as_csrc_view().outer()], [i64([1, 2]), i64([0, 1, 2])])
    assert engine.OrtValue.ort_value_from_sparse_tensor(csr).is_sparse_tensor()
    with pytest.raises(RuntimeError):
        csr.as_coo_view()


@on_both
def test_binding_by_address(engine):
    one = session(PRODUCT, engine)
    binding = one.io_binding()
    for rows in 2, 5, 0:
        x, y = rand(rows, 4), np.zeros((rows, 4), np.float32)
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
        assert one.run_with_iobinding(binding) is None
        assert_same([y, *binding.copy_outputs_to_cpu()], [x @ W] * 2)


@on_both
def test_binding_made_from_a_session(engine):
    one = session(PRODUCT, engine)
    binding = engine.IOBinding(one)
    binding.bind_cpu_input("x", X)
    binding.bind_output("y")
    one.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), [X @ W])


@on_both
def test_binding_keeps_what_it_allocates(engine):
    one, x = session(ADD, engine), X.copy()
    binding = one.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_ortvalue_input("shift", engine.OrtValue.ortvalue_from_numpy(SHIFT))
    binding.bind_output("z")
    binding.bind_output("y")
    x *= 2
    one.run_with_iobinding(binding)
    assert_same([value.numpy() for value in binding.get_outputs()], [-(x + SHIFT), x + SHIFT])
    binding.bind_cpu_input("x", W)
    with pytest.raises(RuntimeError):
        one.run_with_iobinding(binding)
    binding.clear_binding_outputs()
    binding.bind_output("y")
    one.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), [W + SHIFT])


def test_large_weights_load_from_a_file_whose_fields_are_out_of_order():
    weight = np.arange(4096, dtype=np.float32)
    proto = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]> g (float x) => (y) { y = Mul(x, w) }')
    proto.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    graph = onnx.ModelProto(graph=proto.graph)
    proto.ClearField("graph")
    session = jitort.InferenceSession(proto.SerializeToString() + graph.SerializeToString())
    np.testing.assert_array_equal(session.run(None, {"x": np.array(2, np.float32)})[0], 2 * weight)
