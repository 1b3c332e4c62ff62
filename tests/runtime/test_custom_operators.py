import math
import os
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import assert_same, model, rand
from systems import needs_onnxruntime

import jitort


def opened(graph, options, **weights):
    proto = model(graph, **weights)
    proto.opset_import.append(onnx.helper.make_opsetid("my", 1))
    return jitort.InferenceSession(proto.SerializeToString(), options)


def with_array(function, rule=lambda shape, **_: [shape], *types):
    options = jitort.SessionOptions()
    options.register_array_operator("my", "Op", function, rule, *types)
    return options


def with_scalar(function, *types):
    options = jitort.SessionOptions()
    options.register_scalar_operator("my", "Op", function, *types)
    return options


def bend(x, slope=2.0):
    return math.atan(x) * slope


ALONE = "(float[N] x) => (float[N] y) { y = my.Op(x) }"
BETWEEN = "(float[N] x) => (float[N] y) { a = Relu(x) b = my.Op<slope = 3.0>(a) y = Neg(b) }"


def test_narrow_arguments_beyond_the_registers():
    def total(a, b, c, d, e, f, g, h, i, j):
        return a + b + c + d + e + f + g + h + 3 * i + 5 * j

    for dtype, name in (np.float32, "float"), (np.int8, "int8"):
        graph = f"({name}[N] x, {name}[N] z) => (y) {{ y = my.Op(x, x, x, x, x, x, x, x, z, x) }}"
        feeds = {"x": np.array([-1, 2], dtype), "z": np.array([7, -9], dtype)}
        got = opened(graph, with_scalar(total, [dtype] * 10, dtype)).run(None, feeds)
        assert_same(got, [13 * feeds["x"] + 3 * feeds["z"]])


def test_array_operator_with_attributes_and_two_outputs():
    def ends(x, *, count):
        return x[:count], np.flatnonzero(x > 0)

    options = with_array(ends, lambda shape, *, count: [(count,), (None,)], [np.float32, np.int64])
    session = opened("(float[N] x) => (y, i) { a = Neg(x) b, i = my.Op<count = 2>(a) y = Abs(b) }", options)
    for size in 5, 9:
        x = rand(size)
        assert_same(session.run(None, {"x": x}), [abs(x[:2]), np.flatnonzero(x < 0)])


def test_array_operator_may_reuse_its_buffer():
    buffer = np.empty(3, np.float32)
    options = with_array(lambda x: np.multiply(x, 2, out=buffer))
    session = opened("(float[3] x) => (y) { a = my.Op(x) b = my.Op(a) y = Sub(b, a) }", options)
    x = rand(3)
    assert_same(session.run(None, {"x": x}), [2 * x])


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda x: x[1:], r"shape \[2\], and the shape rule gives \[3\]"),
        (lambda x: x.astype(np.float64), "type float64"),
        (lambda x: (x, x), "2 results"),
        (lambda x: None, "must be an array"),
        (lambda x: 1 // 0, "ZeroDivisionError"),
        (lambda x: np.negative(x, out=x), "read-only"),
    ],
)
def test_array_operator_is_checked(function, message):
    with pytest.raises(jitort.Fail, match=f"my.Op node 'y'.*{message}"):
        opened(ALONE, with_array(function)).run(None, {"x": rand(3)})


def test_scalar_operator_joins_its_neighbours_in_one_kernel():
    session = opened(BETWEEN, with_scalar(bend))
    for size in 37, 0, 100_000:
        x = rand(size)
        assert_same(session.run(None, {"x": x}), [-3 * np.arctan(np.maximum(x, 0))])
    assert session.cache_info().kernels == 1


def test_another_function_of_the_same_name_gives_its_own_results():
    x = rand(9)
    for function in (lambda x: x + 1), (lambda x: x * 5):
        assert_same(opened(ALONE, with_scalar(function)).run(None, {"x": x}), [function(x)])


def test_scalar_operator_broadcasts_and_mixes_types():
    def exceeds(x, flag, small, by: int):
        return flag and x > small + by

    options = with_scalar(exceeds, [np.float64, bool, np.int8], bool)
    session = opened("(double[N, 1] x, bool[M] f, int8[M] s) => (y) { y = my.Op<by = 1>(x, f, s) }", options)
    x, f, s = rand(5, 1, dtype=np.float64), rand(21) > 0, (rand(21) * 2).astype(np.int8)
    assert_same(session.run(None, {"x": x, "f": f, "s": s}), [f & (x > s + 1)])


def test_scalar_operator_sees_only_real_elements(capfd):
    def positive(x):
        if x <= 0:
            print("called for padding")
        return x

    x, w = abs(rand(7, 5)) + 1, abs(rand(5, 19)) + 1
    graph = "(float[N, 5] x) => (y, z) { p = MatMul(x, w) y = my.Op(p) z = my.Op(x) }"
    assert_same(opened(graph, with_scalar(positive), w=w).run(None, {"x": x}), [x @ w, x])
    assert capfd.readouterr().out == ""


def test_scalar_operator_in_a_loop():
    graph = """(float[N] x, int64 n) => (y) {
        y = Loop(n, "", x) <body = b (int64 i, bool c, float[N] v) => (bool d, float[N] w) {
            d = Identity(c) w = my.Op(v) }> }"""
    x = rand(6)
    assert_same(opened(graph, with_scalar(lambda x: x + 1)).run(None, {"x": x, "n": np.array(3)}), [x + 3])


def test_session_with_a_scalar_operator_can_be_pickled():
    session, feed = opened(BETWEEN, with_scalar(bend)), {"x": rand(5)}
    assert_same(pickle.loads(pickle.dumps(session)).run(None, feed), session.run(None, feed))


@pytest.mark.parametrize(
    "graph, message",
    [
        ("(double[N] x) => (y) { y = my.Op(x) }", "registered for inputs"),
        ("(double[N] x) => (y) { f = Cast<to = 1>(x) y = my.Op<other = 1>(f) }", "'other'"),
        ('(double[N] x) => (y) { f = Cast<to = 1>(x) y = my.Op<slope = "a">(f) }', "must be a number"),
    ],
)
def test_node_must_fit_the_scalar_operator(graph, message):
    with pytest.raises(jitort.InvalidGraph, match=message):
        opened(graph, with_scalar(bend)).run(None, {"x": np.ones(2)})


def test_bad_registrations():
    with pytest.raises(jitort.InvalidArgument, match="domain of its own"):
        jitort.SessionOptions().register_scalar_operator("", "Relu", bend)
    with pytest.raises(jitort.InvalidArgument, match="already registered"):
        with_scalar(bend).register_scalar_operator("my", "Op", bend)
    with pytest.raises(jitort.InvalidArgument, match="float16"):
        with_scalar(bend, [np.float16])
    with pytest.raises(jitort.InvalidArgument, match="numba cannot compile"):
        opened(ALONE, with_scalar(lambda x: object()))
    with pytest.raises(jitort.Fail, match=r"my\.Op"):
        opened(ALONE, jitort.SessionOptions())


def test_nothing_heavy_is_imported_before_it_is_needed():
    script = """
import sys, jitort
jitort.SessionOptions().register_scalar_operator("my", "Op", lambda x: x)
assert not {"onnx", "numba"} & set(sys.modules)
assert jitort.ops.Neg([1.0]) == -1 and "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def refuses_plainly(x):
    if x < 0:
        raise ValueError("negative")
    return x


def refuses_with_the_value(x):
    if x < 0:
        raise ValueError("negative", x)
    return x


def gives_nothing(x):
    result = None
    for _ in range(int(x >= 0)):  # numba refuses a plain `return None`, which newer Pythons make of a conditional.
        result = x
    return result


@pytest.mark.parametrize("function", [refuses_plainly, refuses_with_the_value, gives_nothing])
def test_exception_of_a_scalar_operator_fails_the_run(function, capfd):
    options = with_scalar(function)
    options.intra_op_num_threads = 2
    session = opened(ALONE, options)
    for size, place in (1, 0), (37, 36), (200_000, 0), (200_000, 199_999):
        x = np.ones(size, np.float32)
        x[place] = -1
        with pytest.raises(jitort.Fail, match=r"my\.Op node 'y'.*raised"):
            session.run(None, {"x": x})
        assert_same(session.run(None, {"x": abs(x)}), [abs(x)])
    assert capfd.readouterr() == ("", "")


@needs_onnxruntime
def test_exception_of_a_scalar_operator_is_freed():
    script = """
import jitort, numpy as np
from numba.core.runtime import rtsys
from runtime.test_custom_operators import ALONE, opened, refuses_with_the_value, with_scalar
session = opened(ALONE, with_scalar(refuses_with_the_value))
try:
    session.run(None, {"x": -np.ones(50, np.float32)})
except jitort.Fail:
    stats = rtsys.get_allocation_stats()
assert stats.alloc == stats.free > 0, stats
"""
    environment = os.environ | {"NUMBA_NRT_STATS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)


def test_scalar_operator_fails_where_an_integer_has_no_answer():
    table, graph = np.arange(3), "(int64[N] x) => (y) { y = my.Op(x) }"
    session = opened(graph, with_scalar(lambda x: table[x] + 6 // x, [np.int64], np.int64))
    assert_same(session.run(None, {"x": np.array([1, 2])}), [np.array([7, 5])])
    for bad in 0, 3:
        with pytest.raises(jitort.Fail, match="raised"):
            session.run(None, {"x": np.array([1, bad])})
    assert opened(ALONE, with_scalar(lambda x: 1 / x)).run(None, {"x": np.zeros(1, np.float32)}) == [np.inf]


def test_scalar_operator_does_not_raise_in_a_branch_that_is_not_taken():
    graph = """(float x, int64 n) => (y) {
        y = Loop(n, "", x) <body = b (int64 i, bool c, float v) => (bool d, float w) {
            d = Identity(c) low = Less(v, zero)
            w = If(low) <then_branch = t () => (float a) { a = Neg(v) },
                         else_branch = e () => (float b) { b = my.Op(v) }> }> }"""
    session = opened(graph, with_scalar(refuses_plainly), zero=np.float32(0))
    assert session.run(None, {"x": np.array(-2, np.float32), "n": np.array(3)}) == [2]
