"""Native custom operators: through OrtCustomOp, from a library, and from Python's options."""

import ctypes
import pickle
import shutil
from ctypes import CFUNCTYPE, c_int64, c_void_p
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from c_client import FAIL, FLOAT, INT64, STRING, Refused, jitort_library, needs_elf, text_at, words, words_at
from c_header import write_header
from support import model, rand
from toolchains import Toolchain

import jitort

pytestmark = needs_elf

X = rand(2, 3)
REQUIRED, OPTIONAL, VARIADIC = range(3)


class CustomOp:
    """`create(info)` and `compute(context)` are Python functions. Inputs are pairs of a type and a characteristic."""

    def __init__(self, name, inputs, outputs, compute, create=lambda info: None, version=11, start=1, optional=()):
        self.name, self.destroyed, self.errors = ctypes.create_string_buffer(name.encode()), 0, []

        def destroy(kernel):
            self.destroyed += 1

        functions = {
            1: lambda op, api, info: self._guarded(create, info) or 1,
            2: lambda op: ctypes.addressof(self.name),
            3: lambda op: 0,
            4: lambda op, n: inputs[n][0],
            5: lambda op: len(inputs),
            6: lambda op, n: outputs[n],
            7: lambda op: len(outputs),
            8: lambda kernel, context: self._guarded(compute, context),
            9: destroy,
            10: lambda op, n: inputs[n][1],
            11: lambda op, n: OPTIONAL if n in optional else REQUIRED,
            12: lambda op, n: 0,
            **dict.fromkeys(range(13, 17), lambda op: 1),
            20: lambda op: start,
            21: lambda op: 1000,
        }
        self._callbacks = {place: self._callback(function) for place, function in functions.items()}
        self.struct = words(
            [version, *[ctypes.cast(self._callbacks.get(n), c_void_p).value or 0 for n in range(1, 32)]]
        )

    def _callback(self, function):
        return CFUNCTYPE(c_int64, *[c_int64] * function.__code__.co_argcount)(lambda *given: function(*given) or 0)

    def _guarded(self, function, argument):
        try:
            function(argument)
        except BaseException as error:
            self.errors.append(error)


def with_domain(graph, **weights):
    proto = model(graph, **weights)
    proto.opset_import.add(domain="my", version=1)
    return proto


def options_with(ort, *ops):
    options, domain = ort.CreateSessionOptions(), ort.CreateCustomOpDomain("my")
    ort.AddCustomOpDomain(options, domain)
    for op in ops:
        ort.CustomOpDomain_Add(domain, op.struct)
    return options, domain


def give(ort, context, position, array):
    value = ort.KernelContext_GetOutput(context, position, list(array.shape), array.ndim)
    if array.dtype == object:
        ort.FillStringTensor(value, array.ravel().tolist(), array.size)
    else:
        ort.read(value)[...] = array


def test_attributes_inputs_and_outputs(ort):
    seen = {}

    def create(info):
        seen["numbers"] = ort.KernelInfoGetAttribute_float(info, "f"), ort.KernelInfoGetAttribute_int64(info, "i")
        seen["text"] = ort.sized_text("KernelInfoGetAttribute_string", info, "s")
        ort.KernelInfoGetAttributeArray_float(info, "fs", floats := np.zeros(2, np.float32), words([2]))
        ort.KernelInfoGetAttributeArray_int64(info, "is", None, size := words([0]))
        ort.KernelInfoGetAttributeArray_int64(info, "is", integers := words([0] * size[0]), size)
        seen["lists"] = floats.tolist(), integers.tolist()
        seen["texts"] = [
            *map(ort.take_text, words_at(*ort.KernelInfoGetAttributeArray_string(info, "ss", ort.allocator)))
        ]
        seen["tensor"] = ort.read(ort.KernelInfoGetAttribute_tensor(info, "t", ort.allocator)).tolist()
        seen["node"] = (
            ort.sized_text("KernelInfo_GetNodeName", copy := ort.CopyKernelInfo(info)),
            ort.sized_text("KernelInfo_GetOperatorType", info),
            ort.sized_text("KernelInfo_GetOperatorDomain", info),
            ort.sized_text("KernelInfo_GetInputName", info, ort.KernelInfo_GetInputCount(info) - 1),
            ort.sized_text("KernelInfo_GetOutputName", info, ort.KernelInfo_GetOutputCount(info) - 1),
            ort.GetTensorElementType(ort.CastTypeInfoToTensorInfo(ort.KernelInfo_GetInputTypeInfo(info, 1))),
            ort.Logger_GetLoggingSeverityLevel(ort.KernelInfo_GetLogger(info)),
        )
        ort.ReleaseKernelInfo(copy)
        ort.refuses("KernelInfoGetAttribute_float", info, "other", code=FAIL, match="other")
        ort.refuses("KernelInfoGetAttribute_int64", info, "f", code=FAIL)
        ort.refuses("KernelInfoGetAttributeArray_int64", info, "is", integers, words([1]), match="not large enough")

    def compute(context):
        assert (ort.KernelContext_GetInputCount(context), ort.KernelContext_GetOutputCount(context)) == (2, 2)
        assert not ort.KernelContext_GetGPUComputeStream(context)
        x, texts = (ort.read(ort.KernelContext_GetInput(context, n)) for n in range(2))
        give(ort, context, 0, x[x > 0] * seen["numbers"][0])
        give(ort, context, 1, texts + seen["text"])

    op = CustomOp("Both", [(FLOAT, REQUIRED), (STRING, REQUIRED), (FLOAT, OPTIONAL)], [FLOAT, STRING], compute, create)
    proto = with_domain("""(float[n, 3] x, string[2] s) => (float[?] y, string[2] t) {
        r = Neg(x)
        [it] p, t = my.Both<f = 0.5, i = -3, s = "é", ss = ["a", ""],
            fs = [1.0, 2.0], is = [4, 5, 6], t = int64[2] {7, 8}>(r, s)
        y = Neg(p) }""")
    options, domain = options_with(ort, op)
    session = ort.session(proto, options)
    for x in X, rand(5, 3), X:
        y, t = ort.compute(session, "y t", x=x, s=["a", ""])
        assert not op.errors and np.array_equal(y, x[x < 0] / 2) and t.tolist() == ["aé", "é"]
    assert seen == {
        "numbers": (0.5, -3),
        "text": "é",
        "lists": ([1, 2], [4, 5, 6]),
        "texts": ["a", ""],
        "tensor": [7, 8],
        "node": ("it", "Both", "my", "s", "t", STRING, 4),
    }
    ort.ReleaseSession(session)
    ort.ReleaseCustomOpDomain(domain)
    assert op.destroyed == 1


def test_types_choose_among_definitions(ort):
    def total(context):
        count = ort.KernelContext_GetInputCount(context)
        give(ort, context, 0, sum(ort.read(ort.KernelContext_GetInput(context, n)) for n in range(count)))

    def twice(context):
        give(ort, context, 0, 2 * ort.read(ort.KernelContext_GetInput(context, 0)))

    ops = [
        CustomOp("Total", [(FLOAT, VARIADIC)], [FLOAT], total, version=14),
        CustomOp("Twice", [(0, REQUIRED)], [0], twice),
        CustomOp("Typed", [(FLOAT, REQUIRED)], [FLOAT], total),
        CustomOp("Typed", [(INT64, REQUIRED)], [INT64], twice),
    ]
    proto = with_domain("""(float[2, 3] x, int64[1] i) => (float[2, 3] a, int64[1] b, float[2, 3] c, int64[1] d) {
        a = my.Total(x, x, x) b = my.Twice(i) c = my.Typed(x) d = my.Typed(i) }""")
    a, b, c, d = ort.compute(ort.session(proto, options_with(ort, *ops)[0]), "a b c d", x=X, i=[4])
    ort.close()
    assert np.allclose(a, 3 * X) and np.array_equal(c, X) and b.tolist() == d.tolist() == [8]


def test_a_kernel_is_made_with_its_session_and_sees_constants(ort):
    seen = []

    def create(info):
        found = [ort.KernelInfoGetConstantInput_tensor(info, n) for n in range(3)]
        seen.extend(ort.read(value).tolist() if is_constant else None for is_constant, value in found)

    op = CustomOp("Op", [(INT64, REQUIRED)] * 3, [INT64], None, create)
    proto = with_domain("(int64[1] x, int64[1] o) => (int64[1] y) { y = my.Op(x, w, o) }", w=words([5]), o=words([6]))
    ort.session(proto, options_with(ort, op)[0])
    ort.close()
    assert seen == [None, [5], None] and not op.errors


@pytest.mark.parametrize(("version", "expected"), [(1, 1), (2, 1), (3, 3), (9, 3)])
def test_the_version_chooses_among_definitions(ours, version, expected):
    ops = [
        CustomOp(
            "Op", [], [INT64], lambda context, n=start: give(ours, context, 0, words([n])), version=17, start=start
        )
        for start in (3, 1)
    ]
    proto = with_domain("() => (int64[1] y) { y = my.Op() }")
    proto.opset_import[-1].version = version
    assert ours.compute(ours.session(proto, options_with(ours, *ops)[0]), "y")[0] == expected
    ours.close()


def test_a_kernel_calls_a_standard_operator(ort):
    made, visited = [], []
    visit = CFUNCTYPE(None, c_int64, c_int64)(lambda argument, n: visited.append((argument, n)))

    def create(info):
        axis = ort.CreateOpAttr("axis", [0], 1, 1)
        ort.ReadOpAttr(axis, 1, read := words([9]), 8, size := words([0]))
        assert (read[0], size[0], ort.OpAttr_GetType(axis), text_at(ort.OpAttr_GetName(axis))) == (0, 8, 1, "axis")
        made.append(ort.CreateOp(info, "Softmax", "", 13, ["T"], np.int32([FLOAT]), 1, [axis], 1, 1, 1))
        ort.ReleaseOpAttr(axis)

    def compute(context):
        output = ort.KernelContext_GetOutput(context, 0, [2, 3], 2)
        ort.InvokeOp(context, made[0], [ort.KernelContext_GetInput(context, 0)], 1, [output], 1)
        ort.KernelContext_ParallelFor(context, visit, 3, 1, 42)
        allocator = ort.KernelContext_GetAllocator(context, ort.cpu)
        ort.AllocatorFree(allocator, ort.KernelContext_GetScratchBuffer(context, ort.cpu, 64))

    op = CustomOp("Inner", [(FLOAT, REQUIRED)], [FLOAT], compute, create)
    session = ort.session(
        with_domain("(float[2, 3] x) => (float[2, 3] y) { y = my.Inner(x) }"), options_with(ort, op)[0]
    )
    (y,) = ort.compute(session, "y", x=X)
    ort.ReleaseOp(made[0])
    ort.close()
    assert not op.errors and np.allclose(y, np.exp(X) / np.exp(X).sum(0)) and visited == [(42, n) for n in range(3)]


def test_a_kernel_may_leave_an_optional_output_unmade(ort):
    op = CustomOp("Half", [(FLOAT, REQUIRED)], [FLOAT, FLOAT], lambda context: give(ort, context, 0, X), optional=[1])
    graph = "(float[2, 3] x) => (float[2, 3] y) {{ made, unmade = my.Half(x) y = Neg({}) }}"
    session = ort.session(with_domain(graph.format("made")), options_with(ort, op)[0])
    assert np.array_equal(ort.compute(session, "y", x=X)[0], -X)
    session = ort.session(with_domain(graph.format("unmade")), options_with(ort, op)[0])
    with pytest.raises(Refused, match="unmade"):
        ort.compute(session, "y", x=X)
    ort.close()


def test_a_kernel_that_gives_nothing_or_does_not_fit_is_an_error(ours):
    op = CustomOp("Idle", [(FLOAT, REQUIRED)], [FLOAT], lambda context: None)
    session = ours.session(with_domain("(float[2, 3] x) => (y) { y = my.Idle(x) }"), options_with(ours, op)[0])
    with pytest.raises(Refused, match="has not made the output 'y'"):
        ours.compute(session, "y", x=X)
    session = ours.session(with_domain("(int64[1] x) => (y) { y = my.Idle(x) }"), options_with(ours, op)[0])
    with pytest.raises(Refused, match=r"0 of the operator's definitions take the inputs \[int64\]"):
        ours.compute(session, "y", x=[1])
    ours.close()


@cache
def operator_library():
    if not shutil.which("g++"):
        pytest.skip("It needs g++")
    folder = Path(jitort_library()).parent
    write_header(folder)
    source = Path(__file__).with_name("operators.cpp")
    Toolchain("g++").compile("-shared", "-fPIC", f"-I{folder}", source, "-o", folder / "operators.so")
    return str(folder / "operators.so")


def scaler(operator="Scale", factor="<factor = 2.0>"):
    return with_domain(f"(float[n] x) => (float[n] y) {{ y = my.{operator}{factor}(x) }}")


def test_a_library_whose_kernels_throw(ort):
    ort.refuses(
        "RegisterCustomOpsLibrary", options := ort.CreateSessionOptions(), "/none.so", code=FAIL, match="none.so"
    )
    assert ort.RegisterCustomOpsLibrary(options, operator_library())
    for operator in "Scale", "ScaleWithStatus":
        session = ort.session(scaler(operator), options)
        for _ in range(2):
            assert ort.compute(session, "y", x=np.float32([1, 2]))[0].tolist() == [2, 4]
            with pytest.raises(Refused, match="nothing to scale"):
                ort.compute(session, "y", x=np.float32([]))
        with pytest.raises(Refused, match="factor"):
            ort.session(scaler(operator, ""), options)


def test_python_registers_a_library():
    options, x = jitort.SessionOptions(), np.float32([1, 2])
    with pytest.raises(jitort.Fail, match=r"none\.so"):
        options.register_custom_ops_library("/none.so")
    with pytest.raises(jitort.Fail, match="RegisterCustomOps"):
        options.register_custom_ops_library("libm.so.6")
    options.register_custom_ops_library(Path(operator_library()))
    options.register_custom_ops_library(operator_library())
    session = jitort.InferenceSession(scaler().SerializeToString(), options)
    for each in session, pickle.loads(pickle.dumps(session)):
        assert each.run(None, {"x": x})[0].tolist() == [2, 4]
    with pytest.raises(jitort.Fail, match="Scale node 'y': nothing to scale"):
        session.run(None, {"x": x[:0]})
    with pytest.raises(jitort.Fail, match=r"it threw a C\+\+ exception"):
        session.run(None, {"x": -x})


def test_a_library_serves_where_compiling_is_forbidden(tmp_path):
    onnx.save(scaler(), path := tmp_path / "model.onnx")
    for only in "01":
        options = jitort.SessionOptions()
        options.register_custom_ops_library(operator_library())
        options.add_session_config_entry("jitort.cache_only", only)
        assert jitort.InferenceSession(path, options).run(None, {"x": np.float32([1, 2])})[0].tolist() == [2, 4]
