import numpy as np
import pytest
from support import assert_same, i64, model, rand, session

import jitort


def checking(graph, options=None, **weights):
    options = options or jitort.SessionOptions()
    options.check_finite = True
    return jitort.InferenceSession(model(graph, **weights).SerializeToString(), options)


def test_first_node_is_named_though_later_ones_hide_the_value():
    graph = "(float[N] x) => (y) { a = Log(x) b = Reciprocal(a) c = Tanh(b) y = Slice(c, zero, one) }"
    weights = {"zero": i64([0]), "one": i64([1])}
    checked, x = checking(graph, **weights), np.full(37, 2, np.float32)
    assert_same(checked.run(None, {"x": x}), session(model(graph, **weights)).run(None, {"x": x}))
    x[20] = 1
    with pytest.raises(jitort.Fail, match="Reciprocal node 'b': its output 'b' holds a NaN or an infinity"):
        checked.run(None, {"x": x})
    x[36] = -1
    with pytest.raises(jitort.Fail, match="Log node 'a'"):
        checked.run(None, {"x": x})


def test_finite_runs_give_the_same_results():
    graph = "(float[N, 5] x) => (y) { a = MatMul(x, w) b = Softmax(a) y = Log(b) }"
    w, feed = rand(5, 19), {"x": rand(7, 5)}
    assert_same(checking(graph, w=w).run(None, feed), session(model(graph, w=w)).run(None, feed))


def test_constants_and_narrow_types():
    with pytest.raises(jitort.Fail, match="Sqrt node 'a'"):
        checking("(float[N] x) => (y) { a = Sqrt(w) y = Add(x, a) }", w=np.float32([-1])).run(None, {"x": rand(2)})
    with pytest.raises(jitort.Fail, match="Mul node 'y'"):
        checking("(float16[N] x) => (y) { y = Mul(x, x) }").run(None, {"x": np.float16([1, 300])})


def test_inside_a_loop():
    checked = checking("""(float[N] x, int64 n) => (y) {
        y = Loop(n, "", x) <body = b (int64 i, bool c, float[N] v) => (bool d, float[N] w) {
            d = Identity(c) w = Exp(v) }> }""")
    assert np.isfinite(checked.run(None, {"x": np.float32([0, 1]), "n": np.array(2)})).all()
    with pytest.raises(jitort.Fail, match="Exp node 'w'"):
        checked.run(None, {"x": np.float32([0, 1]), "n": np.array(9)})


def test_host_steps():
    options = jitort.SessionOptions()
    options.register_array_operator("my", "Spoil", lambda x: x * np.nan, lambda shape: [shape])
    with pytest.raises(jitort.Fail, match=r"my\.Spoil node 'a'"):
        checking("(float[N] x) => (y) { a = my.Spoil(x) y = Neg(a) }", options).run(None, {"x": rand(2)})
