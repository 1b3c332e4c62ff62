"""Each function of the C API behaves as onnxruntime's does. The same tests run on both libraries."""

import ctypes
import inspect
import json
import runpy
import threading
import time
from ctypes import CFUNCTYPE, c_char_p, c_int, c_int64
from pathlib import Path

import numpy as np
import onnx
import pytest
from c_client import (
    FAIL,
    FLOAT,
    INT64,
    INVALID_ARGUMENT,
    INVALID_PROTOBUF,
    MAP,
    NO_SUCHFILE,
    NOT_IMPLEMENTED,
    OPTIONAL,
    SEQUENCE,
    SPARSE_TENSOR,
    STRING,
    TENSOR,
    Refused,
    needs_elf,
    text_at,
    texts,
    words,
    words_at,
)
from support import model, rand

import jitort
from jitort.capi.table import FUNCTIONS, NEWEST_VERSION, OTHER_APIS, SLOT_OF

pytestmark = needs_elf

X, W = rand(2, 3), rand(3)
LOGGER = CFUNCTYPE(None, c_int64, c_int, c_char_p, c_char_p, c_char_p, c_char_p)
VERSION_11 = range(209)


def adder():
    return model("(float[n, 3] x) => (float[n, 3] y, float[n, 3] z) { y = Add(x, w) z = Neg(x) }", w=W)


def adds(ort, session, **options):
    return np.array_equal(ort.compute(session, "y", x=X, **options)[0], X + W)


def test_statuses(ort):
    status = ort.CreateStatus(7, "naïve")
    assert (ort.GetErrorCode(status) & 0xFF, text_at(ort.GetErrorMessage(status))) == (7, "naïve")
    ort.ReleaseStatus(status)
    assert ort.get_api(1) and ort.get_api(11) and not ort.get_api(0) and not ort.get_api(NEWEST_VERSION + 1)
    assert text_at(CFUNCTYPE(c_int64)(ort.base[1])()).startswith("1.")
    assert "ORT Build Info" in text_at(ort.GetBuildInfoString())


def test_sessions_from_paths_and_memory(ort, tmp_path):
    env, content, container = (
        ort.CreateEnv(4, "test"),
        adder().SerializeToString(),
        ort.CreatePrepackedWeightsContainer(),
    )
    ort.EnableTelemetryEvents(env) if ort.is_jitort else None  # onnxruntime's would report.
    ort.DisableTelemetryEvents(env)
    ort.SetLanguageProjection(env, 0)
    (path := tmp_path / "模型.onnx").write_bytes(content)
    options = ort.CreateSessionOptions()
    for session in (
        ort.CreateSession(env, path, None),
        ort.CreateSessionFromArray(env, content, len(content), options),
        ort.CreateSessionWithPrepackedWeightsContainer(env, path, options, container),
        ort.CreateSessionFromArrayWithPrepackedWeightsContainer(env, content, len(content), options, container),
    ):
        assert adds(ort, session)
        ort.ReleaseSession(session)
    ort.ReleasePrepackedWeightsContainer(container)
    ort.refuses("CreateSession", env, tmp_path / "none.onnx", options, code=NO_SUCHFILE, match="none.onnx")
    ort.refuses("CreateSessionFromArray", env, b"not a model", 11, options, code=INVALID_PROTOBUF)
    ort.ReleaseEnv(env)


def test_session_options(ort, tmp_path):
    options = ort.CreateSessionOptions()
    for name in "EnableMemPattern DisableMemPattern EnableCpuMemArena DisableCpuMemArena".split():  # noqa: SIM905
        getattr(ort, name)(options)
    ort.SetSessionExecutionMode(options, 1)
    assert (ort.GetSessionExecutionMode(options), ort.GetMemPatternEnabled(options)) == (1, 0)
    ort.SetSessionGraphOptimizationLevel(options, 1)
    ort.refuses("SetSessionGraphOptimizationLevel", options, 17, code=INVALID_ARGUMENT)
    ort.SetSessionLogVerbosityLevel(options, 1)
    ort.SetIntraOpNumThreads(options, 1)
    ort.SetInterOpNumThreads(options, 1)
    ort.SetDeterministicCompute(options, True)
    ort.OrtSessionOptionsAppendExecutionProvider_CPU(options, 0)
    ort.refuses("SessionOptionsAppendExecutionProvider", options, "QNN", None, None, 0, match="QNN")
    ort.AddSessionConfigEntry(options, "key", "välue")
    ort.refuses("AddSessionConfigEntry", options, "", "value", code=INVALID_ARGUMENT)
    ort.SetOptimizedModelFilePath(options, tmp_path / "saved.onnx")
    clone = ort.CloneSessionOptions(options)
    ort.AddSessionConfigEntry(options, "later", "1")
    ort.ReleaseSessionOptions(options)
    assert (ort.HasSessionConfigEntry(clone, "key"), ort.HasSessionConfigEntry(clone, "later")) == (1, 0)
    assert ort.sized_text("GetSessionConfigEntry", clone, "key") == "välue"
    ort.refuses("GetSessionConfigEntry", clone, "key", words([0]), size := words([2]), code=INVALID_ARGUMENT)
    assert size[0] == 7 and text_at(ort.GetKeyValue(ort.GetSessionOptionsConfigEntries(clone), "key")) == "välue"
    session = ort.session(adder(), clone)
    assert adds(ort, session) and adds(ort, session) and onnx.load(tmp_path / "saved.onnx").graph.node
    ort.SessionOptionsSetLoadCancellationFlag(clone, True)
    with pytest.raises(Refused) as raised:
        ort.session(adder(), clone)
    assert raised.value.code == 12


def test_initializers_and_free_dimensions(ort):
    proto = model("(float[n, m] x, float[1] b) => (float[n, m] y) { p = Add(x, w) y = Add(p, b) }", w=W, b=W[:1])
    proto.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_CHANNEL"
    options, other = ort.CreateSessionOptions(), rand(3)
    ort.AddFreeDimensionOverrideByName(options, "n", 2)
    ort.AddFreeDimensionOverride(options, "DATA_CHANNEL", 3)
    ort.AddInitializer(options, "w", ort.view(other))
    ort.refuses("AddInitializer", options, "w", ort.view(other), code=INVALID_ARGUMENT)
    session = ort.session(proto, options)
    assert ort.shape_of(ort.CastTypeInfoToTensorInfo(ort.SessionGetInputTypeInfo(session, 0))) == (FLOAT, [2, 3])
    assert ort.SessionGetOverridableInitializerCount(session) == 1
    assert ort.SessionGetOverridableInitializerName(session, 0, ort.allocator) == "b"
    info = ort.SessionGetOverridableInitializerTypeInfo(session, 0)
    assert ort.shape_of(ort.CastTypeInfoToTensorInfo(info)) == (FLOAT, [1])
    for _ in range(2):
        assert np.allclose(ort.compute(session, "y", x=X)[0], X + other + W[0])
        assert np.allclose(ort.compute(session, "y", b=W[1:2], x=X)[0], X + other + W[1])


def test_what_a_session_tells(ort):
    proto = model(
        """(float[n, ?, 3] x, seq(int64[2]) s, optional(float[4]) o, map(string, float) m) => (float[n, ?, 3] y)
        { y = Neg(x) }"""
    )
    proto.graph.input[0].type.denotation = "IMAGE"
    proto.producer_name, proto.domain, proto.doc_string, proto.graph.doc_string = "maker", "org", "model", "graph"
    proto.model_version = 5
    onnx.helper.set_model_props(proto, {"a": "1", "ß": ""})
    session, allocator = ort.session(proto), ort.allocator
    assert (ort.SessionGetInputCount(session), ort.SessionGetOutputCount(session)) == (4, 1)
    assert [ort.SessionGetInputName(session, 1, allocator), ort.SessionGetOutputName(session, 0, allocator)] == [
        "s",
        "y",
    ]
    ort.refuses("SessionGetInputName", session, 4, allocator, code=FAIL, match="out of range")
    ort.refuses("SessionGetOutputTypeInfo", session, -1, code=FAIL)
    x, s, o, m = infos = [ort.SessionGetInputTypeInfo(session, n) for n in range(4)]
    assert [*map(ort.GetOnnxTypeFromTypeInfo, infos)] == [TENSOR, SEQUENCE, OPTIONAL, MAP]
    denotation, length = ort.GetDenotationFromTypeInfo(x)
    assert (text_at(denotation), length) == ("IMAGE", 5)
    assert not ort.CastTypeInfoToTensorInfo(s) and not ort.CastTypeInfoToMapTypeInfo(x)
    tensor = ort.CastTypeInfoToTensorInfo(x)
    ort.GetSymbolicDimensions(tensor, symbols := words([0] * 3), 3)
    assert (ort.shape_of(tensor), [*map(text_at, symbols.tolist())]) == ((FLOAT, [-1, -1, 3]), ["n", "", ""])
    assert ort.TensorTypeAndShape_HasShape(tensor) & 0xFF
    item = ort.GetSequenceElementType(ort.CastTypeInfoToSequenceTypeInfo(s))
    assert ort.shape_of(ort.CastTypeInfoToTensorInfo(item)) == (INT64, [2])
    content = ort.GetOptionalContainedTypeInfo(ort.CastTypeInfoToOptionalTypeInfo(o))
    assert ort.shape_of(ort.CastTypeInfoToTensorInfo(content)) == (FLOAT, [4])
    assert ort.GetMapKeyType(ort.CastTypeInfoToMapTypeInfo(m)) == STRING
    assert ort.shape_of(ort.CastTypeInfoToTensorInfo(ort.GetMapValueType(ort.CastTypeInfoToMapTypeInfo(m))))[0] == FLOAT
    ort.ReleaseTypeInfo(ort.SessionGetOutputTypeInfo(session, 0))
    if ort.is_jitort:  # In onnxruntime nothing makes one that could be released.
        ort.ReleaseMapTypeInfo(m)
        ort.ReleaseSequenceTypeInfo(s)

    metadata = ort.SessionGetModelMetadata(session)
    ort.ReleaseSession(session)
    fields = "ProducerName", "GraphName", "Domain", "Description", "GraphDescription"
    found = [getattr(ort, f"ModelMetadataGet{field}")(metadata, allocator) for field in fields]
    assert found == ["maker", "g", "org", "model", "graph"] and ort.ModelMetadataGetVersion(metadata) == 5
    keys = words_at(*ort.ModelMetadataGetCustomMetadataMapKeys(metadata, allocator))
    assert sorted(map(ort.take_text, keys)) == ["a", "ß"]
    assert [ort.ModelMetadataLookupCustomMetadataMap(metadata, allocator, key) for key in "aßc"] == ["1", "", None]
    ort.ReleaseModelMetadata(metadata)


def test_tensors(ort):
    array = rand(2, 3)
    value = ort.view(array)
    assert ort.GetTensorMutableData(value) == ort.GetTensorData(value) == array.ctypes.data
    assert (ort.IsTensor(value), ort.IsSparseTensor(value), ort.HasValue(value)) == (1, 0, 1)
    assert (ort.GetValueType(value), ort.GetTensorSizeInBytes(value)) == (TENSOR, 24)
    assert ort.shape_of(ort.CastTypeInfoToTensorInfo(ort.GetTypeInfo(value))) == (FLOAT, [2, 3])
    type, shape, rank = ort.GetTensorElementTypeAndShapeDataReference(value)
    assert (type, words_at(shape, rank)) == (FLOAT, [2, 3])
    assert ort.CompareMemoryInfo(ort.GetTensorMemoryInfo(value), ort.cpu) == 0
    assert ort.TensorAt(value, [1, 2], 2) == array.ctypes.data + 20
    for index in [2, 0], [0, -1], [0]:
        ort.refuses("TensorAt", value, index, len(index), code=INVALID_ARGUMENT)
    ort.refuses("CreateTensorWithDataAsOrtValue", ort.cpu, array, 23, [2, 3], 2, FLOAT, code=INVALID_ARGUMENT)
    ort.refuses("CreateTensorWithDataAsOrtValue", ort.cpu, array, 24, [-2, -3], 2, FLOAT, code=INVALID_ARGUMENT)
    ort.refuses("CreateTensorAsOrtValue", ort.allocator, [2], 1, 99, match="element type")
    ort.refuses("CreateTensorAsOrtValue", ort.allocator, [1 << 40, 1 << 40], 2, FLOAT, match="too large")
    ort.refuses("GetValueCount", value, code=FAIL)
    assert ort.read(ort.tensor(np.float32(7))) == 7 and ort.read(ort.tensor(np.zeros((0, 2)))).shape == (0, 2)
    copy = ort.tensor(array * 0)
    assert ort.GetTensorMutableData(copy) % 64 == 0
    assert ort.GetTensorSizeInBytes(ort.CreateTensorAsOrtValue(ort.allocator, [3, 3], 2, 22)) == 5  # int4
    if ort.is_jitort:  # onnxruntime copies only between devices.
        ort.CopyTensors(ort.CreateEnv(4, ""), [value], [copy], None, 1)
        assert np.array_equal(ort.read(copy), array)

    info = ort.CreateTensorTypeAndShapeInfo()
    ort.SetTensorElementType(info, INT64)
    ort.SetDimensions(info, [4, 5], 2)
    assert (ort.shape_of(info), ort.GetTensorShapeElementCount(info)) == ((INT64, [4, 5]), 20)
    ort.GetDimensions(info, sizes := words([0, 0]), 1)
    ort.SetSymbolicDimensions(info, ["a", "b"], 2)
    ort.GetSymbolicDimensions(info, symbols := words([0, 0]), 2)
    assert sizes.tolist() == [4, 0] and text_at(int(symbols[1])) == "b"


def test_strings(ort):
    value, buffer = ort.tensor([["naïve", ""], ["b", "c"]]), np.zeros(8, np.uint8)
    ort.FillStringTensorElement(value, "ß", 2)
    ctypes.memmove(ort.GetResizedStringTensorElementBuffer(value, 3, 3), b"xyz", 3)
    ort.GetStringTensorElement(value, 6, 0, buffer)
    assert ort.GetStringTensorElementLength(value, 0) == 6 and buffer.tobytes() == "naïve\0\0".encode()
    session = ort.session(model("(string[2, 2] x) => (string[2, 2] y) { y = Transpose(x) }"))
    for given in 0, ort.tensor([[""] * 2] * 2):
        assert ort.read(*ort.run(session, {"x": value}, ["y"], [given])).tolist() == [["naïve", "ß"], ["", "xyz"]]
    ort.refuses("GetStringTensorElement", value, 5, 0, buffer, code=FAIL, match="too small")
    ort.refuses("GetStringTensorContent", value, buffer, 8, [0] * 4, 4, code=FAIL, match="too small")
    ort.refuses("GetStringTensorContent", value, [0] * 8, 64, [0] * 3, 3, code=FAIL)
    ort.refuses("GetStringTensorElementLength", value, 4, code=INVALID_ARGUMENT)
    ort.refuses("FillStringTensorElement", value, "a", 4, code=INVALID_ARGUMENT)
    ort.refuses("FillStringTensor", value, ["a"], 1, code=INVALID_ARGUMENT)
    ort.refuses("GetStringTensorDataLength", ort.tensor(X), match="not a tensor of strings")


def test_sequences_maps_and_optionals(ort):
    sequence = ort.CreateValue([ort.tensor(X), ort.tensor(W)], 2, SEQUENCE)
    session = ort.session(model("(seq(float[]) s, float[2] x) => (seq(float[]) t) { t = SequenceInsert(s, x) }"))
    (longer,) = ort.run(session, {"s": sequence, "x": ort.tensor(W[:2])}, ["t"])
    assert (ort.GetValueType(longer), ort.IsTensor(longer), ort.GetValueCount(longer)) == (SEQUENCE, 0, 3)
    assert ort.GetOnnxTypeFromTypeInfo(ort.GetTypeInfo(longer)) == SEQUENCE
    item = ort.GetValue(longer, 0, ort.allocator)
    ort.refuses("GetValue", longer, 3, ort.allocator, match="out of range")
    ort.refuses("GetTensorTypeAndShape", longer, match="not a tensor")
    ort.ReleaseValue(longer)
    assert np.array_equal(ort.read(item), X)
    ort.refuses("CreateValue", [ort.tensor(X), ort.tensor([1])], 2, SEQUENCE, code=FAIL)

    table = ort.CreateValue([ort.tensor(["b", "a"]), ort.tensor(np.float32([1, 2]))], 2, MAP)
    assert [ort.read(ort.GetValue(table, n, ort.allocator)).tolist() for n in range(2)] == [["a", "b"], [2, 1]]
    session = ort.session(
        model("""(map(string, float) m) => (seq(map(int64, float)) z) {
            v = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(m)
            z = ai.onnx.ml.ZipMap<classlabels_int64s = [9, 4]>(v) }""")
    )
    scores = ort.GetValue(*ort.run(session, {"m": table}, ["z"]), 0, ort.allocator)
    keys, items = (ort.read(ort.GetValue(scores, n, ort.allocator)) for n in range(ort.GetValueCount(scores)))
    assert (ort.GetValueType(scores), keys.tolist(), items.tolist(), items.dtype) == (MAP, [4, 9], [1, 2], np.float32)
    assert ort.GetValueCount(ort.CreateValue([table, table], 2, SEQUENCE)) == 2

    session = ort.session(
        model(
            "(optional(float[3]) o) => (optional(float[3]) p, bool has) { p = Identity(o) has = OptionalHasElement(o) }"
        )
    )
    for feed in {"o": ort.tensor(W)}, {}, {"o": ort.tensor(W)}:
        passed, has = ort.run(session, feed, ["p", "has"])
        assert ort.HasValue(passed) == ort.read(has) == len(feed)


def test_a_sequence_or_a_map_is_not_converted_to_another_type(ort):
    sequence = ort.CreateValue([ort.tensor(np.float32(1))], 1, SEQUENCE)
    table = ort.CreateValue([ort.tensor(["a"]), ort.tensor([0.5])], 2, MAP)
    vectorize = 'ai.onnx.ml.DictVectorizer<string_vocabulary = ["a"]>'
    for declared, operator, value in [
        ("float[n]", "Neg", sequence),
        ("optional(int64[n])", "OptionalHasElement", sequence),
        ("map(string, int64)", vectorize, table),
        ("map(string, float)", vectorize, table),
    ]:
        session = ort.session(model(f"({declared} x) => (y) {{ y = {operator}(x) }}"))
        with pytest.raises(Refused, match="'x'" if ort.is_jitort else None):
            ort.run(session, {"x": value}, ["y"])


def test_a_repeated_key_of_a_map_keeps_its_first_value(ort):
    table = ort.CreateValue([ort.tensor([3, 1, 3]), ort.tensor(np.float32([1, 2, 5]))], 2, MAP)
    assert ort.read(ort.GetValue(table, 1, ort.allocator)).tolist() == [2, 1]


def test_sparse_tensors(ort):
    values, dense = np.float32([1, 2]), [2, 3]
    flat, inner, outer, blocks = words([1, 5]), words([1, 2]), words([0, 1, 2]), np.int32([[0, 1], [1, 2]])
    filled = [ort.CreateSparseTensorAsOrtValue(ort.allocator, dense, 2, FLOAT) for _ in range(3)]
    ort.FillSparseTensorCoo(filled[0], ort.cpu, [2], 1, values, flat, 2)
    ort.FillSparseTensorCsr(filled[1], ort.cpu, [2], 1, values, inner, 2, outer, 3)
    ort.FillSparseTensorBlockSparse(filled[2], ort.cpu, [1, 1, 2], 3, values, [2, 2], 2, blocks)
    used = [
        ort.CreateSparseTensorWithValuesAsOrtValue(ort.cpu, values, dense, 2, shape, len(shape), FLOAT)
        for shape in ([2], [2], [1, 1, 2])
    ]
    assert ort.GetSparseTensorFormat(used[0]) == 0
    ort.refuses("UseCooIndices", used[0], [1, 2, 3], 3)
    ort.UseCooIndices(used[0], flat, 2)
    ort.UseCsrIndices(used[1], inner, 2, outer, 3)
    ort.UseBlockSparseIndices(used[2], [2, 2], 2, blocks)
    ort.refuses("UseCooIndices", used[0], flat, 2, match="already")
    for tensors in filled, used:
        assert [*map(ort.GetSparseTensorFormat, tensors)] == [1, 2, 4]
        for value, which, indices in zip([*tensors[:2], *tensors[1:]], range(4), (flat, inner, outer, blocks)):
            assert (ort.IsSparseTensor(value), ort.GetValueType(value)) == (1, SPARSE_TENSOR)
            assert ort.shape_of(ort.GetTensorTypeAndShape(value)) == (FLOAT, dense)
            assert ort.shape_of(ort.GetSparseTensorValuesTypeAndShape(value))[1][-1] == 2
            assert ctypes.string_at(ort.GetSparseTensorValues(value), 8) == values.tobytes()
            assert ort.shape_of(ort.GetSparseTensorIndicesTypeShape(value, which))[1] == list(indices.shape)
            count, address = ort.GetSparseTensorIndices(value, which)
            assert count == indices.size and ctypes.string_at(address, indices.nbytes) == indices.tobytes()
            assert (address == indices.ctypes.data) == (tensors is used)
    ort.refuses("GetSparseTensorIndices", used[0], 1, match="no indices")
    ort.refuses("GetSparseTensorFormat", ort.tensor(X), match="not a sparse tensor")
    strings = ort.CreateSparseTensorAsOrtValue(ort.allocator, dense, 2, STRING)
    ort.FillSparseTensorCoo(strings, ort.cpu, [2], 1, ["a", "bc"], [0, 1, 1, 2], 4)
    assert ort.strings(strings, 2) == ["a", "bc"]

    proto = model(
        "(float[2, 3] s) => (float[2] y) { p = com.microsoft.SparseToDenseMatMul(s, w) y = Squeeze(p) }", w=W[:, None]
    )
    proto.graph.input[0].type.CopyFrom(onnx.helper.make_sparse_tensor_type_proto(FLOAT, dense))
    session = ort.session(proto)
    assert ort.GetOnnxTypeFromTypeInfo(ort.SessionGetInputTypeInfo(session, 0)) == SPARSE_TENSOR
    assert np.allclose(ort.read(*ort.run(session, {"s": used[1]}, ["y"])), values * W[1:])


def test_runs_and_their_mistakes(ort):
    session, x, y = ort.session(adder()), ort.tensor(X), np.zeros_like(X)
    for _ in range(3):
        y[...] = 0
        z, given = ort.run(session, {"x": x}, ["z", "y"], [0, view := ort.view(y)])
        assert given == view and np.array_equal(y, X + W) and np.array_equal(ort.read(z), -X)

        def refuses(name, value, output="y", given=0, **expected):
            ort.refuses("Run", session, None, [name], [value], 1, [output], 1, [given], **expected)

        assert adds(ort, session)
        refuses("q", x, code=INVALID_ARGUMENT, match="Invalid input name: q")
        refuses("x", x, "q", code=INVALID_ARGUMENT, match="Invalid output name: q")
        refuses("x", ort.tensor(X.T), code=INVALID_ARGUMENT, match="invalid dimensions")
        refuses("x", ort.tensor(W), code=INVALID_ARGUMENT, match="Invalid rank")
        refuses("x", ort.tensor([[1, 2, 3]]), code=INVALID_ARGUMENT, match="data type")
        refuses("x", 0, code=INVALID_ARGUMENT, match="null")
        refuses("x", x, given=ort.tensor(X[:1]), match="[1, 3]")
        refuses("x", x, given=ort.tensor(X.astype(np.int32)), code=INVALID_ARGUMENT, match="int32")
        ort.refuses("Run", session, None, None, None, 0, ["y"], 1, [0], code=FAIL, match="missing")
        ort.refuses("Run", session, None, ["x"], [x], 1, ["y"], 0, [0], code=INVALID_ARGUMENT)


def test_run_options(ort):
    session, options = ort.session(adder()), ort.CreateRunOptions()
    assert adds(ort, session, options=options) and text_at(ort.RunOptionsGetRunTag(options)) == ""
    ort.RunOptionsSetTerminate(options)
    ort.RunOptionsSetRunTag(options, "tag")
    ort.RunOptionsSetRunLogVerbosityLevel(options, 1)
    ort.RunOptionsSetRunLogSeverityLevel(options, 4)
    ort.AddRunConfigEntry(options, "memory.enable_memory_arena_shrinkage", "cpu:0")
    assert (ort.RunOptionsGetRunLogVerbosityLevel(options), ort.RunOptionsGetRunLogSeverityLevel(options)) == (1, 4)
    assert text_at(ort.RunOptionsGetRunTag(options)) == "tag" and not ort.GetRunConfigEntry(options, "other")
    with pytest.raises(Refused, match="terminate flag"):
        adds(ort, session, options=options)
    ort.RunOptionsUnsetTerminate(options)
    assert adds(ort, session, options=options)
    ort.ReleaseRunOptions(options)


def test_a_run_in_the_background(ort):
    options, done, told = ort.CreateSessionOptions(), threading.Semaphore(0), []
    ort.SetIntraOpNumThreads(options, 2)
    session = ort.session(adder(), options)
    callback = CFUNCTYPE(None, *[c_int64] * 4)(lambda *arguments: (told.append(arguments), done.release()))
    for array in X, X, W:
        fed, inputs, asked, outputs = texts(["x"]), words([ort.tensor(array)]), texts(["y"]), words([0])
        ort.RunAsync(session, None, fed, inputs, 1, asked, 1, outputs, callback, 42)
        assert done.acquire(timeout=60)
        argument, _, count, status = told.pop()
        assert (argument, count, bool(status)) == (42, int(array is X), array is W)
        assert status or np.array_equal(ort.read(int(outputs[0])), X + W)


def test_bindings(ort):
    session, x, y = ort.session(adder()), X.copy(), np.zeros_like(X)
    binding = ort.CreateIoBinding(session)
    ort.BindInput(binding, "x", ort.tensor(X * 0))
    ort.BindInput(binding, "x", value := ort.view(x))
    ort.ReleaseValue(value)
    ort.BindOutputToDevice(binding, "z", ort.cpu)
    ort.BindOutput(binding, "y", ort.view(y))
    for _ in range(3):
        x += 1
        ort.SynchronizeBoundInputs(binding)
        ort.RunWithBinding(session, ort.CreateRunOptions(), binding)
        ort.SynchronizeBoundOutputs(binding)
        z, bound = words_at(*ort.GetBoundOutputValues(binding, ort.allocator))
        assert np.array_equal(ort.read(z), -x) and np.array_equal(y, x + W) and np.shares_memory(ort.read(bound), y)
    names, lengths, count = ort.GetBoundOutputNames(binding, ort.allocator)
    assert (ctypes.string_at(names, 2), words_at(lengths, count)) == (b"zy", [1, 1])
    ort.ClearBoundInputs(binding)
    ort.refuses("RunWithBinding", session, None, binding, match="missing")
    ort.ClearBoundOutputs(binding)
    assert ort.GetBoundOutputValues(binding, ort.allocator) == (0, 0)
    if ort.is_jitort:  # onnxruntime tells only when it runs.
        ort.refuses("BindInput", binding, "y", z, code=INVALID_ARGUMENT, match="Invalid input name: y")
        ort.refuses("BindOutputToDevice", binding, "x", ort.cpu, code=INVALID_ARGUMENT, match="Invalid output name: x")
    ort.ReleaseIoBinding(binding)
    assert np.array_equal(ort.read(z), -x)


def test_memory_infos_and_devices(ort):
    info, other = ort.CreateMemoryInfo("Cpu", 1, 0, 0), ort.CreateMemoryInfo("Cuda", 0, 1, 0)
    assert (ort.CompareMemoryInfo(info, ort.cpu), ort.CompareMemoryInfo(info, other)) == (0, -1)
    getters = ort.MemoryInfoGetId, ort.MemoryInfoGetMemType, ort.MemoryInfoGetType, ort.MemoryInfoGetDeviceType
    assert [[get(each) for get in getters] for each in (info, other)] == [[0, 0, 1, 0], [1, 0, 0, 1]]
    assert ort.MemoryInfoGetMemType(ort.CreateCpuMemoryInfo(0, -2)) == -2
    ort.ReleaseMemoryInfo(info)
    assert text_at(ort.MemoryInfoGetName(ort.AllocatorGetInfo(ort.allocator))) == "Cpu"
    env = ort.CreateEnv(4, "test")
    session = ort.session(adder(), env=env)
    allocator = ort.CreateAllocator(session, ort.cpu)
    address = ort.AllocatorAlloc(allocator, 100)
    assert address % 64 == 0
    ort.AllocatorFree(allocator, address)
    ort.ReleaseAllocator(allocator)
    ort.refuses("CreateAllocator", session, other, code=INVALID_ARGUMENT)
    ort.SessionGetMemoryInfoForOutputs(session, infos := words([0, 0]), 2)
    assert [text_at(ort.MemoryInfoGetName(each)) for each in infos.tolist()] == ["Cpu", "Cpu"]
    names, count = ort.GetAvailableProviders()
    assert text_at(words_at(names, count)[-1]) == "CPUExecutionProvider"
    ort.ReleaseAvailableProviders(names, count)
    device = words_at(*ort.GetEpDevices(env))[0]
    assert text_at(ort.EpDevice_EpName(device)) == "CPUExecutionProvider"
    assert ort.HardwareDevice_Type(ort.EpDevice_Device(device)) & 0xFF == 0
    assert text_at(ort.GetKeyValue(ort.EpDevice_EpMetadata(device), "version"))
    ort.SessionOptionsAppendExecutionProvider_V2(options := ort.CreateSessionOptions(), env, [device], 1, None, None, 0)
    assert adds(ort, ort.session(adder(), options))

    pairs = ort.CreateKeyValuePairs()
    for key, value in "a1", "b2", "a3":
        ort.AddKeyValuePair(pairs, key, value)
    ort.RemoveKeyValuePair(pairs, "b")
    keys, values, count = ort.GetKeyValuePairs(pairs)
    assert [*map(text_at, words_at(keys, count) + words_at(values, count))] == ["a", "3"]
    ort.ReleaseKeyValuePairs(pairs)


class CountingAllocator:
    def __init__(self, ort):
        self.live, self.count, info = set(), 0, ort.CreateCpuMemoryInfo(0, 0)

        def allocate(_, size):
            self.count += 1
            self.live.add(address := ort.AllocatorAlloc(ort.allocator, size))
            return address

        def free(_, address):
            self.live.discard(address)
            ort.AllocatorFree(ort.allocator, address)

        self._functions = [CFUNCTYPE(c_int64, c_int64, c_int64)(allocate), CFUNCTYPE(None, c_int64, c_int64)(free)]
        self._functions.append(CFUNCTYPE(c_int64, c_int64)(lambda _: info))
        self.struct = words([11, *[ctypes.cast(each, ctypes.c_void_p).value for each in self._functions]])


def test_a_clients_allocator(ort):
    env, options, mine = ort.CreateEnv(4, "test"), ort.CreateSessionOptions(), CountingAllocator(ort)
    value = ort.CreateTensorAsOrtValue(mine.struct, [4], 1, FLOAT)
    assert mine.live == {ort.GetTensorMutableData(value)}
    ort.ReleaseValue(value)
    address = ort.AllocatorAlloc(mine.struct, 16)
    ort.ReleaseValue(ort.CreateTensorWithDataAndDeleterAsOrtValue(mine.struct, address, 16, [4], 1, FLOAT))
    assert (mine.live, mine.count) == (set(), 2)
    ort.RegisterAllocator(env, mine.struct)
    ort.AddSessionConfigEntry(options, "session.use_env_allocators", "1")
    session = ort.session(adder(), options, env)
    for _ in range(3):
        before = mine.count
        assert adds(ort, session) and mine.count > before
    ort.ReleaseSession(session)
    ort.UnregisterAllocator(env, ort.cpu)
    assert not mine.live
    ort.refuses("UnregisterAllocator", env, ort.cpu, code=INVALID_ARGUMENT)


def test_a_shared_arena_has_a_limit(ort):
    env, options = ort.CreateEnv(4, "test"), ort.CreateSessionOptions()
    ort.ReleaseArenaCfg(ort.CreateArenaCfg(0, -1, -1, -1))
    ort.refuses("CreateArenaCfgV2", ["colour"], [1], 1, code=INVALID_ARGUMENT, match="colour")
    ort.CreateAndRegisterAllocator(env, ort.cpu, ort.CreateArenaCfgV2(["max_mem"], [1 << 21], 1))
    ort.AddSessionConfigEntry(options, "session.use_env_allocators", "1")
    session = ort.session(adder(), options, env)
    assert adds(ort, session) and adds(ort, session)
    with pytest.raises(Refused):
        ort.compute(session, "y", x=np.zeros((1 << 18, 3), np.float32))


class CountingThreads:
    def __init__(self):
        self.started, self.joined = [], []

        def create(argument, function, parameter):
            thread = threading.Thread(target=CFUNCTYPE(None, c_int64)(function), args=(parameter,), daemon=True)
            self.started.append((argument, thread))
            thread.start()
            return len(self.started)

        def join(number):
            self.started[number - 1][1].join()
            self.joined.append(number)

        self.create, self.join = CFUNCTYPE(c_int64, *[c_int64] * 3)(create), CFUNCTYPE(None, c_int64)(join)


def test_a_sessions_own_threads(ort):
    options, threads = ort.CreateSessionOptions(), CountingThreads()
    ort.SetIntraOpNumThreads(options, 3)
    ort.SessionOptionsSetCustomCreateThreadFn(options, threads.create)
    ort.SessionOptionsSetCustomThreadCreationOptions(options, 42)
    ort.SessionOptionsSetCustomJoinThreadFn(options, threads.join)
    session = ort.session(adder(), options)
    assert [argument for argument, _ in threads.started] == [42, 42] and adds(ort, session)
    ort.ReleaseSession(session)
    assert sorted(threads.joined) == [1, 2]


def test_global_threads(ort):
    options, threading_options, threads = ort.CreateSessionOptions(), ort.CreateThreadingOptions(), CountingThreads()
    ort.DisablePerSessionThreads(options)
    with pytest.raises(Refused, match="CreateEnvWithGlobalThreadPools"):
        ort.session(adder(), options)
    ort.close()
    ort.SetGlobalIntraOpNumThreads(threading_options, 2)
    ort.SetGlobalInterOpNumThreads(threading_options, 1)
    ort.SetGlobalSpinControl(threading_options, 0)
    ort.refuses("SetGlobalSpinControl", threading_options, 2, code=INVALID_ARGUMENT)
    ort.SetGlobalCustomCreateThreadFn(threading_options, threads.create)
    ort.SetGlobalCustomThreadCreationOptions(threading_options, 42)
    ort.SetGlobalCustomJoinThreadFn(threading_options, threads.join)
    env = ort.CreateEnvWithGlobalThreadPools(4, "test", threading_options)
    ort.ReleaseThreadingOptions(threading_options)
    assert adds(ort, ort.session(adder(), options, env)) and adds(ort, ort.session(adder(), options, env))
    ort.close()
    assert (len(threads.started), threads.joined) == (1, [1])


def test_loggers(ort):
    messages, options = [], ort.CreateSessionOptions()
    logger = LOGGER(lambda argument, severity, category, logid, place, text: messages.append((argument, logid)))
    ort.SetSessionLogId(options, "mine")
    ort.SetSessionLogSeverityLevel(options, 1)
    ort.session(adder(), options, env := ort.CreateEnvWithCustomLogger(logger, 7, 4, "test"))
    assert (7, b"mine") in messages
    messages.clear()
    ort.session(adder(), None, env)
    assert not messages
    ort.SetUserLoggingFunction(options, logger, 8)
    ort.session(adder(), options, env)
    assert (8, b"mine") in messages
    ort.close()
    threads = ort.CreateThreadingOptions()
    ort.SetGlobalDenormalAsZero(threads) if ort.is_jitort else None  # onnxruntime would set this thread's mode too.
    env = ort.CreateEnvWithCustomLoggerAndGlobalThreadPools(logger, 9, 4, "test", threads)
    ort.UpdateEnvWithCustomLogLevel(env, 1)
    ort.session(adder(), None, env)
    ort.close()
    assert 9 in dict(messages)


def test_profiles(ort, tmp_path):
    options = ort.CreateSessionOptions()
    ort.EnableProfiling(options, tmp_path / "profile")
    session = ort.session(adder(), options)
    assert all(adds(ort, session) for _ in range(3)) and ort.SessionGetProfilingStartTimeNs(session) > 0
    events = json.loads(Path(ort.SessionEndProfiling(session, ort.allocator)).read_text())
    assert [event["name"] for event in events].count("model_run") == 3
    ort.DisableProfiling(options)
    assert ort.SessionEndProfiling(ort.session(adder(), options), ort.allocator) == ""


def test_adapters(ort, tmp_path):
    adapter = jitort.AdapterFormat()
    adapter.set_parameters({"b": jitort.OrtValue(W)})
    adapter.export_adapter(path := tmp_path / "adapter")
    session = ort.session(model("(float[2, 3] x, float[3] b) => (float[2, 3] y) { y = Add(x, b) }", b=W * 0))
    content = path.read_bytes()
    assert not adds(ort, session)
    for loaded in ort.CreateLoraAdapter(path, None), ort.CreateLoraAdapterFromArray(content, len(content), None):
        ort.RunOptionsAddActiveLoraAdapter(options := ort.CreateRunOptions(), loaded)
        assert adds(ort, session, options=options) and adds(ort, session, options=options) and not adds(ort, session)
        ort.ReleaseLoraAdapter(loaded)


def test_every_other_slot_says_that_it_is_not_implemented(ours):
    assert [slot for slot in FUNCTIONS if slot >= 0] == list(range(max(FUNCTIONS) + 1))
    for slot in range(min(FUNCTIONS), OTHER_APIS):
        function = FUNCTIONS.get(slot)
        if function and function.parameters is None and function.result != "status":
            assert ours.raw(slot) == 0
        elif not function or function.parameters is None:
            with pytest.raises(Refused, match=function.name if function else str(slot)) as raised:
                ours.check(ours.raw(slot))
            assert raised.value.code == NOT_IMPLEMENTED
    with pytest.raises(Refused, match="OrtCompileApi"):
        ours.check(CFUNCTYPE(c_int64)(words_at(ours.GetCompileApi(), 9)[8])())
    assert not ours.GetTrainingApi(24)


@pytest.mark.parametrize("exception", [KeyboardInterrupt, SystemExit])
def test_what_a_signal_handler_raises_reaches_a_python_host(ours, exception, monkeypatch):
    def interrupted():
        raise exception

    from jitort.capi.bridge import PYTHON_FUNCTIONS

    monkeypatch.setitem(PYTHON_FUNCTIONS, "CreateSessionOptions", interrupted)
    with pytest.raises(exception):
        ours.raw("CreateSessionOptions", (result := words([1])).ctypes.data)
        time.sleep(0.01)
    assert result[0] == 0


def test_the_table_lists_what_is_implemented(ours):
    from jitort.capi.bridge import PYTHON_FUNCTIONS, native_function

    for function in FUNCTIONS.values():
        assert (function.parameters is not None) == bool(function.name in PYTHON_FUNCTIONS or native_function(function))
        assert not native_function(function) or len(function.parameters) <= 8  # as many as the gate passes


def test_the_page_of_functions_is_current():
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "list_c_functions.py"))
    assert tool["PAGE"].read_text(encoding="utf-8") == tool["page"](), "run python tools/list_c_functions.py"


def test_nulls_and_wrong_counts_in_arrays_are_refused(ours):
    session, x, strings = ours.session(adder()), ours.tensor(X), ours.tensor(["a"])
    sparse = ours.CreateSparseTensorAsOrtValue(ours.allocator, [2, 3], 2, FLOAT)
    assert adds(ours, session)
    for name, *arguments in [
        ("Run", session, None, None, [x], 1, ["y"], 1, [0]),
        ("Run", session, None, [0], [x], 1, ["y"], 1, [0]),
        ("Run", session, None, ["x"], None, 1, ["y"], 1, [0]),
        ("Run", session, None, ["x"], [session], 1, ["y"], 1, [0]),
        ("Run", session, None, ["x"], [strings], 1, ["y"], 1, [0]),
        ("Run", session, None, ["x"], [sparse], 1, ["y"], 1, [0]),
        ("Run", session, None, ["x"], [x], -1, ["y"], 1, [0]),
        ("Run", session, None, ["x"], [x], 1, [0], 1, [0]),
        ("Run", session, None, ["x"], [x], 1, ["y"], 1, [session]),
        ("CreateSessionFromArray", ours.CreateEnv(4, ""), b"", -1, None),
        ("CreateTensorAsOrtValue", ours.allocator, None, 1, FLOAT),
        ("CreateTensorAsOrtValue", ours.allocator, None, 1, STRING),
        ("CreateTensorAsOrtValue", ours.allocator, [1] * 65, 65, FLOAT),
        ("CreateTensorAsOrtValue", ours.allocator, [1], -1, FLOAT),
        ("CreateTensorWithDataAsOrtValue", ours.cpu, None, 4, [1], 1, FLOAT),
        ("CreateTensorWithDataAsOrtValue", ours.cpu, X, 24, [1], 1, STRING),
        ("CreateTensorWithDataAsOrtValue", ours.CreateMemoryInfo("Cuda", 0, 0, 0), X, 24, [1], 1, FLOAT),
        ("GetTensorMutableData", strings),
        ("TensorAt", x, None, 2),
        ("GetDimensions", ours.GetTensorTypeAndShape(x), None, 2),
        ("GetSymbolicDimensions", ours.GetTensorTypeAndShape(x), None, 2),
        ("SetDimensions", ours.GetTensorTypeAndShape(x), None, 2),
        ("GetMapKeyType", ours.GetTensorTypeAndShape(x)),
        ("FillStringTensor", strings, None, 1),
        ("FillStringTensor", strings, [0], 1),
        ("GetStringTensorElement", strings, 1, 0, None),
        ("GetStringTensorContent", strings, [0], 8, None, 1),
        ("CreateValue", None, 2, MAP),
        ("CreateValue", [x, 0], 2, SEQUENCE),
        ("CreateArenaCfgV2", None, None, 1),
        ("FillSparseTensorCoo", sparse, ours.cpu, [1], 1, None, [0], 1),
        ("FillSparseTensorCoo", sparse, ours.cpu, [1], 1, X, [6], 1),
        ("CustomOpDomain_Add", ours.CreateCustomOpDomain("my"), [0] * 32),
        ("RegisterAllocator", ours.CreateEnv(4, ""), [0] * 8),
    ]:
        ours.refuses(name, *arguments, code=INVALID_ARGUMENT)
    ours.refuses("CreateTensorAsOrtValue", ours.allocator, [1 << 45], 1, FLOAT, code=FAIL, match="allocate")
    assert adds(ours, session)


def test_every_function_of_version_11_is_called_well_and_badly(ours, tmp_path_factory):
    """The client makes the bad calls by itself, before the first good one."""
    import test_c_operators

    for name, test in (globals() | vars(test_c_operators)).items():
        if name.startswith("test_") and "ort" in (parameters := inspect.signature(test).parameters):
            test(ours, *[tmp_path_factory.mktemp("c") for _ in range(len(parameters) - 1)])
            ours.close()
    expected = {FUNCTIONS[slot].name for slot in VERSION_11 if FUNCTIONS[slot].parameters is not None}
    assert not expected - ours.called_well and not expected - ours.called_badly
    assert SLOT_OF["ReleaseCUDAProviderOptions"] == VERSION_11[-1]
