"""Runs that stay in native code give what Python's give."""

import threading
import time

import numpy as np
import pytest
from c_client import Refused, needs_elf, words_at
from support import model, rand

pytestmark = needs_elf

X = rand(2, 3)


@pytest.fixture
def python_calls(ours, monkeypatch):
    """The names of the functions that have reached Python."""
    from jitort.capi import bridge

    names, call = [], bridge._call
    monkeypatch.setattr(
        bridge, "_call", lambda function, *given: (names.append(function.name), call(function, *given))[1]
    )
    return names


def test_only_a_run_that_needs_a_stage_reaches_python(ours, python_calls):
    session = ours.session(
        model("""(float[n, 3] x, bool c) => (float[n, n] y, int64[2, ?] where) {
            t = Transpose(x) p = MatMul(x, t) where = NonZero(x)
            y = If(c) <then_branch = a () => (u) { u = Softmax(p) }, else_branch = b () => (v) { v = Neg(p) }> }""")
    )
    for condition, is_new in (False, True), (False, False), (True, True), (False, False), (True, False):
        python_calls.clear()
        x, options = rand(20 + condition, 3), ours.CreateRunOptions()
        y, where = ours.compute(session, "y where", options, x=x, c=condition)
        ours.ReleaseRunOptions(options)
        ours.ReleaseMemoryInfo(ours.CreateMemoryInfo("Cpu", 0, 0, 0))
        ours.GetSymbolicDimensions(ours.GetTypeInfo(ours.view(x)), [0, 0], 2)
        assert python_calls == ["Run"] * is_new and where.shape == (2, x.size)
        assert np.allclose(y.sum(1), 1) if condition else np.allclose(y, -x @ x.T, atol=1e-5)
    for rows in 5, 700, 2:  # The workspace grows.
        assert np.allclose(ours.compute(session, "y where", x=rand(rows, 3), c=True)[0].sum(1), 1)
    assert not python_calls


def test_outputs_share_no_memory_with_inputs_weights_or_each_other(ours, python_calls):
    graph = (
        "(float[2, 3] x) => (same, flat, a, b, w) { same = Identity(x) flat = Flatten(x) a = Neg(x) b = Identity(a) }"
    )
    session, names = ours.session(model(graph, w=X + 1)), ["same", "flat", "a", "b", "w", "a"]
    python_calls.clear()
    for _ in range(3):
        outputs = ours.run(session, {"x": (fed := ours.tensor(X))}, names)
        ours.read(fed)[...] = 0
        for value, expected in zip(outputs, [X, X, -X, -X, X + 1, -X]):
            assert np.array_equal(ours.read(value), expected)
            ours.read(value)[...] = 7
    assert python_calls == ["Run"]


def test_outputs_may_be_given_the_memory_of_inputs(ours, python_calls):
    graph = "(float[2, 2] a, float[2, 2] b) => (p, q, t) { p = Identity(b) q = Identity(a) t = MatMul(a, a) }"
    session, memory = ours.session(model(graph)), rand(6)
    a, b = rand(2, 2), rand(2, 2)
    python_calls.clear()
    for _ in range(3):
        before = a.copy(), b.copy()
        ours.run(session, {"a": ours.view(a), "b": ours.view(b)}, ["p", "q"], [ours.view(a), ours.view(b)])
        assert np.array_equal((b, a), before)
        ours.run(session, {"a": (value := ours.view(a)), "b": ours.view(b)}, ["t"], [value])
        assert np.allclose(a, before[1] @ before[1], atol=1e-5)
    assert python_calls == ["Run"] * 2
    front, back = memory[:4].reshape(2, 2), memory[2:].reshape(2, 2)
    ours.compute(session, "t", a=a, b=b)
    for _ in range(2):
        expected = front @ front
        ours.run(session, {"a": ours.view(front), "b": ours.view(b)}, ["t"], [ours.view(back)])
        assert np.allclose(back, expected, atol=1e-5)


def test_a_cache_is_updated_in_place(ours, python_calls):
    graph = """(float[1, 1, 8, 2] past, float[1, 1, 1, 2] new, int64[1] at) => (float[1, 1, 8, 2] present) {
        present = TensorScatter(past, new, at) }"""
    session, cache, rows = ours.session(model(graph, 24)), np.zeros((1, 1, 8, 2), np.float32), rand(8, 2)
    binding = ours.CreateIoBinding(session)
    ours.BindInput(binding, "past", ours.view(cache))
    ours.BindOutput(binding, "present", ours.view(cache))
    python_calls.clear()
    for position, row in enumerate(rows):
        ours.BindInput(binding, "new", ours.tensor(row.reshape(1, 1, 1, 2)))
        ours.BindInput(binding, "at", ours.tensor([position]))
        ours.RunWithBinding(session, None, binding)
    assert np.array_equal(cache[0, 0], rows) and python_calls == ["RunWithBinding"]


@pytest.mark.parametrize("array", [X, np.array([["a"] * 3] * 2, object)], ids=["native", "in Python"])
def test_an_output_that_is_bound_to_a_device_follows_the_shape(ours, array):
    kind = "float" if array is X else "string"
    session = ours.session(model(f"({kind}[n, 3] x) => (y) {{ y = Transpose(x) }}"))
    binding, held = ours.CreateIoBinding(session), []
    ours.BindOutputToDevice(binding, "y", ours.cpu)
    ours.refuses("GetBoundOutputValues", binding, ours.allocator, match="before a run")
    ours.ReleaseSession(session)  # The binding keeps it.
    for rows in 2, 1, 2:
        ours.BindInput(binding, "x", ours.tensor(array[:rows]))
        ours.RunWithBinding(session, None, binding)
        held += [(rows, *words_at(*ours.GetBoundOutputValues(binding, ours.allocator)))]
    ours.ReleaseIoBinding(binding)
    assert all(np.array_equal(ours.read(value), array[:rows].T) for rows, value in held)


def test_a_failure_has_its_cause_and_leaves_the_session_usable(ours):
    session = ours.session(model("(int64[1] i) => (y) { y = Gather(w, i) }", w=X))
    for _ in range(2):
        assert np.array_equal(ours.compute(session, "y", i=[1])[0], X[1:])
        with pytest.raises(Refused, match=r"Gather node 'y'.* 5"):
            ours.compute(session, "y", i=[5])


def test_packed_elements(ours):
    session = ours.session(model("(int4[3] x) => (float[3] y, int4[3] z) { y = Cast<to = 1>(x) z = Cast<to = 22>(y) }"))
    packed = np.uint8([0xF1, 0x07])
    for _ in range(2):
        value = ours.CreateTensorWithDataAsOrtValue(ours.cpu, packed, 2, [3], 1, 22)
        y, z = ours.run(session, {"x": value}, ["y", "z"])
        assert ours.read(y).tolist() == [1, -1, 7] and ours.GetTensorSizeInBytes(z) == 2
        assert ours.read(z).view(np.uint8)[:2].tolist() == packed.tolist()


def test_another_thread_terminates_a_native_run(ours, python_calls):
    graph = """(int64 trips, float[1] x) => (float[1] y) {
        y = Loop(trips, , x) <body = b (int64 n, bool c, float[1] v) => (bool d, float[1] w) {
            d = Identity(c) w = Sin(v) }> }"""
    session, options = ours.session(model(graph)), ours.CreateRunOptions()
    ours.compute(session, "y", trips=100, x=np.float32([1]))
    feed = {"trips": ours.tensor(1 << 60), "x": ours.tensor(np.float32([1]))}
    python_calls.clear()
    stopper = threading.Thread(target=lambda: (time.sleep(0.2), ours.RunOptionsSetTerminate(options)))
    stopper.start()
    with pytest.raises(Refused, match="terminate flag"):
        ours.run(session, feed, ["y"], options=options)
    stopper.join()
    assert not python_calls and ours.compute(session, "y", trips=0, x=np.float32([1]))[0] == 1
