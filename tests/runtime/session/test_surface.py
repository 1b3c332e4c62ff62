"""The seldom-used parts of onnxruntime's package. Where it can, a test also holds for onnxruntime."""

import gc

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi import _pybind_state as native
from support import model, rand, session

import jitort
import jitort.backend
from jitort.compat import quantizers

NEG = model("(float[3] x) => (float[3] y) { y = Neg(x) }")
X = np.float32([1, 2, 3])
both = pytest.mark.parametrize("engine", [jitort, onnxruntime])


def with_default():
    return model("(float[3] x, float[3] w) => (float[3] y) { y = Add(x, w) }", w=np.zeros(3, np.float32))


@both
def test_loose_arguments(engine):
    opened = session(with_default(), engine)
    for names in "", 0, np.array(["y"]), {"y"}, [b"y"], (name for name in "y"):
        assert opened.run(names, {"x": X, "mask": None})[0].tolist() == [1, 2, 3]
    assert opened.run(None, {"x": X, "w": X})[0].tolist() == [2, 4, 6]
    assert opened.run(None, {"x": X, "w": None})[0].tolist() == [1, 2, 3]
    with pytest.raises(Exception, match="mask"):
        opened.run(None, {"x": X, "mask": X})
    with pytest.raises(TypeError):
        opened.run("y", {"x": X})


def test_dlpack():
    array = X.copy()
    value = jitort.OrtValue.from_dlpack(array.__dlpack__())
    value.update_inplace(-X)
    assert array.tolist() == [-1, -2, -3]
    del array
    gc.collect()
    assert value.numpy().tolist() == [-1, -2, -3]
    for dtype in ml_dtypes.bfloat16, ml_dtypes.float8_e5m2:
        value = jitort.OrtValue(X.astype(dtype))
        for source in value, value.to_dlpack():
            twin = jitort.OrtValue.from_dlpack(source)
            assert (twin.data_type(), twin.data_ptr()) == (value.data_type(), value.data_ptr())
    with pytest.raises(RuntimeError, match="unused"):
        jitort.OrtValue.from_dlpack(source)
    theirs = onnxruntime.OrtValue.from_dlpack(jitort.OrtValue(X.astype(ml_dtypes.bfloat16)).to_dlpack())
    assert theirs.data_type() == "tensor(bfloat16)"
    assert jitort.OrtValue.from_dlpack(theirs).numpy().tolist() == [1, 2, 3]
    assert not jitort.OrtValue.from_dlpack(np.frombuffer(bytes(4), np.float32)).numpy().flags.writeable


@pytest.mark.parametrize(("writer", "reader"), [(jitort, onnxruntime), (onnxruntime, jitort)])
def test_adapters_pass_between_the_engines(writer, reader, tmp_path):
    path, written, weights = str(tmp_path / "a.onnx_adapter"), writer.AdapterFormat(), 10 * X
    written.set_adapter_version(3)
    written.set_model_version(4)
    written.set_parameters({"w": writer.OrtValue.ortvalue_from_numpy(weights)})
    written.export_adapter(path)
    read = reader.AdapterFormat.read_adapter(path)
    assert (read.get_format_version(), read.get_adapter_version(), read.get_model_version()) == (1, 3, 4)
    assert read.get_parameters()["w"].numpy().tolist() == [10, 20, 30]
    adapter, options, opened = reader.LoraAdapter(), reader.RunOptions(), session(with_default(), reader)
    adapter.Load(path)
    options.add_active_adapter(adapter)
    assert opened.run(None, {"x": X}, options)[0].tolist() == [11, 22, 33]
    assert opened.run(None, {"x": X})[0].tolist() == [1, 2, 3]


def test_a_damaged_adapter_is_refused(tmp_path):
    path, written = tmp_path / "a.onnx_adapter", jitort.AdapterFormat()
    written.set_parameters({"w": jitort.OrtValue(rand(2, 2))})
    written.export_adapter(path)
    content = path.read_bytes()
    for size in range(len(content)):
        path.write_bytes(content[:size])
        with pytest.raises(RuntimeError, match="adapter"):
            jitort.LoraAdapter().Load(path)


@both
def test_sparse_output(engine):
    proto, helper = model("() => () {}"), onnx.helper
    parts = onnx.numpy_helper.from_array(X, "s"), onnx.numpy_helper.from_array(np.int64([1, 2, 5]))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    proto.graph.output.append(helper.make_sparse_tensor_value_info("s", 1, [2, 3]))
    opened = session(proto, engine)
    (result,) = opened.run(None, {})
    assert engine.SparseTensor(result).as_coo_view().indices().tolist() == [1, 2, 5]
    assert (result.data_type(), result.dense_shape()) == ("sparse_tensor(float)", [2, 3])
    assert (result.values().tolist(), result.get_coo_data().indices().tolist()) == ([1, 2, 3], [1, 2, 5])


def test_sparse_input():
    proto = model("() => (float[2,2] y) { y = Neg(x) }")
    proto.graph.input.append(onnx.helper.make_sparse_tensor_value_info("x", 1, [2, 2]))
    opened, x = session(proto), jitort.SparseTensor.sparse_coo_from_numpy([2, 2], X, np.int64([0, 1, 3]))
    assert opened.get_inputs()[0].type == "sparse_tensor(float)"
    assert opened.run(None, {"x": x})[0].tolist() == [[-1, -2], [0, -3]]


@pytest.mark.parametrize(("engine", "C"), [(jitort, jitort), (onnxruntime, native)])
def test_native_forms(engine, C):
    opened, y = session(NEG, engine), np.zeros(3, np.float32)
    cpu = C.OrtDevice(C.OrtDevice.cpu(), C.OrtDevice.default_memory(), 0)
    feeds, fetches = C.OrtValueVector(), C.OrtValueVector()
    feeds.push_back(C.OrtValue.ortvalue_from_numpy(X, cpu))
    opened.run_with_ortvaluevector(engine.RunOptions(), ["x"], feeds, ["y"], fetches, [cpu])
    assert (len(fetches), fetches.element_type_at(0), fetches[0].numpy().tolist()) == (1, 1, [-1, -2, -3])
    binding = C.SessionIOBinding(opened._sess)
    binding.bind_input("x", cpu, np.float32, [3], X.ctypes.data)
    binding.bind_output("y", cpu, np.float32, [3], y.ctypes.data)
    opened._sess.run_with_iobinding(binding, None)
    assert y.tolist() == [-1, -2, -3]
    binding = opened.io_binding()
    binding._iobinding.bind_input("x", y)
    binding._iobinding.bind_output("y", cpu)
    opened.run_with_iobinding(binding)
    (capsule,) = binding.get_outputs_as_ortvaluevector().to_dlpacks(None)
    assert C.OrtValue.from_dlpack(capsule).numpy().tolist() == [1, 2, 3]


@both
def test_devices_and_cancellation(engine):
    options, source, seen = engine.SessionOptions(), NEG.SerializeToString(), []
    assert not options.has_providers()
    options.set_provider_selection_policy_delegate(lambda devices, *rest: seen.append(devices[-1].ep_name) or devices)
    opened = engine.InferenceSession(source, options)
    assert options.has_providers() and seen == ["CPUExecutionProvider"]
    assert opened.get_input_epdevices()[0].device.type == engine.OrtHardwareDeviceType.CPU
    assert [info.name for info in opened.get_output_memory_infos()] == ["Cpu"]
    options.set_load_cancellation_flag(True)
    with pytest.raises(Exception, match="MODEL_LOAD_CANCELED"):
        engine.InferenceSession(source, options)


@both
def test_model_compiler(engine, tmp_path):
    source = model("(float[3] x) => (float[3] y) { y = Add(x, w) }", w=X).SerializeToString()

    def locate(name, value, place):
        (tmp_path / name).write_bytes(value.numpy().tobytes())
        return engine.OrtExternalInitializerInfo(name, 0, 12)

    def compiler(**keywords):
        return engine.ModelCompiler(engine.SessionOptions(), source, **keywords)

    compiler(get_initializer_location_func=locate).compile_to_file(str(tmp_path / "a.onnx"))
    in_file = compiler(external_initializers_file_path="b.bin", external_initializers_size_threshold=4)
    in_file.compile_to_file(str(tmp_path / "b.onnx"))
    assert (tmp_path / "w").read_bytes() == (tmp_path / "b.bin").read_bytes() == X.tobytes()
    pieces = []
    compiler().compile_to_stream(pieces.append)
    for each in tmp_path / "a.onnx", tmp_path / "b.onnx", b"".join(pieces):
        assert engine.InferenceSession(each).run(None, {"x": X})[0].tolist() == [2, 4, 6]
    with pytest.raises(Exception, match="Unable to compile"):
        compiler(flags=engine.OrtCompileApiFlags.ERROR_IF_NO_NODES_COMPILED).compile_to_bytes()


def test_logger_callback(monkeypatch):
    monkeypatch.setattr("jitort.runtime.logs._default_severity", -1)
    monkeypatch.setattr("jitort.runtime.logs._callback", None)
    seen = []
    jitort.set_default_logger_callback(lambda *message: seen.append(message), 1)
    jitort.InferenceSession(NEG.SerializeToString())
    assert [(severity, text[:6]) for severity, _, _, _, text in seen] == [(1, "Opened")]


def test_backend_takes_sessions_and_options():
    assert jitort.backend.run(session(NEG), X, None)[0].tolist() == [-1, -2, -3]
    assert jitort.backend.prepare(NEG, logid="a")._session.get_session_options().logid == "a"
    with pytest.raises(RuntimeError, match="not permitted"):
        jitort.backend.prepare(NEG, enable_profiling=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("rows", "columns"), [(64, 6), (70, 5), (96, 4)])
@pytest.mark.parametrize("flag", [False, True])
@pytest.mark.parametrize("name", ["matmul_2bits", "matmul_4bits", "matmul_8bits", "qdq_matmul_4bits", "matmul_bnb4"])
def test_weights_are_packed_as_by_onnxruntime(name, flag, rows, columns, dtype):
    weights, blocks = np.random.default_rng(0).standard_normal((rows, columns)).astype(dtype), -(-rows // 32)
    weights[:32, 0] = 0

    def packed_by(module):
        function, half = getattr(module, f"quantize_{name}"), np.zeros((rows * columns + 1) // 2, np.uint8)
        if name == "matmul_bnb4":
            absmax = np.zeros(-(-rows * columns // 32), dtype)
            function(half, weights, absmax, 32, int(flag), columns, rows)
            return half, absmax
        bits, scales = int(name[-5]), np.zeros(blocks * columns, dtype)
        codes = np.zeros((columns, blocks, 4 * bits), np.uint8)
        zeros = np.zeros((columns, -(-blocks * bits // 8)), np.uint8)
        if name.startswith("qdq"):
            codes, zeros = half, np.zeros((blocks * columns + 1) // 2, np.uint8)
        answer = function(codes, weights, scales, zeros, 32, columns, rows, flag)
        if not name.startswith("qdq"):  # onnxruntime leaves stale bits past the last row.
            codes = np.unpackbits(codes.reshape(columns, -1), axis=1, count=rows * bits, bitorder="little")
        return codes, scales, zeros, answer

    for ours, theirs in zip(packed_by(quantizers), packed_by(native)):
        np.testing.assert_array_equal(ours, theirs)
