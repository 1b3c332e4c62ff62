import math
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import assert_same, model, rand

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
    "function, complaint",
    [
        (lambda x: x[1:], r"shape \[2\], and the shape rule gives \[3\]"),
        (lambda x: x.astype(np.float64), "type float64"),
        (lambda x: (x, x), "2 results"),
        (lambda x: None, "must be an array"),
        (lambda x: 1 // 0, "ZeroDivisionError"),
        (lambda x: np.negative(x, out=x), "read-only"),
    ],
)
def test_array_operator_is_checked(function, complaint):
    with pytest.raises(jitort.Fail, match=f"my.Op node 'y'.*{complaint}"):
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
    "graph, complaint",
    [
        ("(double[N] x) => (y) { y = my.Op(x) }", "registered for inputs"),
        ("(double[N] x) => (y) { f = Cast<to = 1>(x) y = my.Op<other = 1>(f) }", "'other'"),
        ('(double[N] x) => (y) { f = Cast<to = 1>(x) y = my.Op<slope = "a">(f) }', "must be a number"),
    ],
)
def test_node_must_fit_the_scalar_operator(graph, complaint):
    with pytest.raises(jitort.InvalidGraph, match=complaint):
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
