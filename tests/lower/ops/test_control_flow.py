"""Loop, Scan and If: fused where shapes allow, and with stages of their own elsewhere."""

import threading

import numpy as np
import onnxruntime
import pytest
from support import agrees, assert_same, i64, model, model_for, rand, session

import jitort
from jitort.codegen.driver import script
from jitort.lower import stage
from jitort.runtime.host import loops

TRUE = np.array(True)


@pytest.fixture
def unfused(monkeypatch):
    """The loops whose bodies have got stages of their own, called by the driver or by Python."""
    found, bind, write = [], loops._bind, script.write_loop
    monkeypatch.setattr(loops, "_bind", lambda *arguments: found.append("python") or bind(*arguments))
    monkeypatch.setattr(script, "write_loop", lambda *arguments: found.append("driver") or write(*arguments))
    return found


def agrees_on_each(proto, *calls):
    ours, theirs = session(proto), session(proto, onnxruntime)
    for feeds in calls:
        assert_same(ours.run(None, feeds), theirs.run(None, feeds))


def test_counted_loop_swaps_its_values_and_reads_outer_ones(unfused):
    agrees(
        """doubled = Add(x, x)
        y, z, all = Loop(n, "", x, doubled) <body = b (int64 i, bool go, a, c) => (bool more, p, next, q) {
            more = Identity(go)  p = Identity(c)  q = Identity(a)
            step = Cast<to=1>(i)  scaled = Mul(doubled, step)  next = Add(a, scaled) }>""",
        {"x": rand(3), "n": i64(5)},
        "y z all",
    )
    assert not unfused


def test_loop_ends_by_its_condition(unfused):
    proto = model(
        """(int64 n, float[N] x, float limit) => (float[N] y, float[?] sums, float[N] alone) {
        y, sums = Loop(n, go, x) <body = b (int64 i, bool on, float[N] v) => (bool more, float[N] w, float s) {
            w = Add(v, v)  s = ReduceSum<keepdims=0>(w)  more = Less(s, limit) }>
        alone = Loop("", go, x) <body = b (int64 i, bool on, float[N] v) => (bool more, float[N] w) {
            w = Add(v, x)  s = ReduceSum<keepdims=0>(w)  more = Less(s, limit) }> }""",
        go=TRUE,
    )
    cases = (2**62, 3, 100), (2, 5, 100), (9, 2, 0), (1, 4, 50)
    calls = [
        {"n": i64(n), "x": np.ones(size, np.float32), "limit": np.array(limit, np.float32)} for n, size, limit in cases
    ]
    agrees_on_each(proto, *calls)
    assert not unfused


def test_keras_loop_is_native(unfused):
    proto = model(
        """(float[T,B,8] x, float[B,8] h0) => (float[B,8] h, float[T,B,8] y) {
        shape = Shape(x)  steps = Gather(shape, zero)  limit = Cast<to=6>(steps)  start = Less(zero32, limit)
        t, h, w_out, limit_out, y = Loop("", start, zero32, h0, w, limit) <body = b (
            int64 i, bool on, int32 time, float[B,8] state, float[8,8] kernel, int32 most
        ) => (bool more, int32 later, float[B,8] next, float[8,8] same, int32 still, float[B,8] out) {
            row = Gather(x, time)  product = MatMul(state, kernel)  sum = Add(product, row)  next = Tanh(sum)
            out = Identity(next)  same = Identity(kernel)  still = Identity(most)
            later = Add(time, one32)  more = Less(later, most) }> }""",
        zero=i64(0),
        zero32=np.int32(0),
        one32=np.int32(1),
        w=rand(8, 8),
    )
    agrees_on_each(
        proto, *[{"x": rand(steps, batch, 8), "h0": rand(batch, 8)} for steps, batch in [(5, 2), (1, 3), (7, 1)]]
    )
    assert not unfused


def test_nested_loops(unfused):
    agrees(
        """y, rows = Loop(n, "", x) <body = b (int64 i, bool go, v) => (bool more, w, inner) {
            more = Identity(go)  shift = Cast<to=1>(i)
            w, inner = Loop(n, "", v) <body = c (int64 j, bool on, u) => (bool again, t, s) {
                again = Identity(on)  scale = Cast<to=1>(j)  a = Mul(x, scale)
                s = Add(a, shift)  t = Sub(s, u) }> }>""",
        {"x": rand(4), "n": i64(3)},
        "y rows",
    )
    assert not unfused


def test_inner_trip_count_follows_the_outer_counter():
    agrees(
        """y = Loop(n, "", x) <body = b (int64 i, bool go, v) => (bool more, w) {
            more = Identity(go)
            w = Loop(i, "", v) <body = c (int64 j, bool on, u) => (bool again, t) {
                again = Identity(on)  t = Add(u, x) }> }>""",
        {"x": rand(4), "n": i64(4)},
    )


def test_if_within_a_native_loop(unfused):
    agrees(
        """y = Loop(n, "", x) <body = b (int64 i, bool go, v) => (bool more, w) {
            more = Identity(go)  total = ReduceSum<keepdims=0>(v)  large = Greater(total, nought)
            w = If(large) <then_branch = t () => (p) { p = Sub(v, step) },
                           else_branch = e () => (q) { q = Abs(v) }> }>""",
        {"x": rand(5), "n": i64(7)},
        nought=np.float32(0),
        step=np.float32(0.7),
    )
    assert not unfused


def test_untaken_side_within_a_loop_does_not_fail():
    agrees(
        """y = Loop(n, "", start) <body = b (int64 i, bool go, v) => (bool more, w) {
            more = Identity(go)  inside = Less(i, three)
            w = If(inside) <then_branch = t () => (p) { one = Gather(x, i)  p = Add(v, one) },
                            else_branch = e () => (q) { q = Neg(v) }> }>""",
        {"x": rand(3), "n": i64(6)},
        three=i64(3),
        start=np.float32(1),
    )


def test_body_that_never_runs_does_not_fail():
    proto = model(
        """(int64 n, bool go, float[N] x) => (float y, float[?,2] rows) {
        y, rows = Loop(n, go, start) <body = b (int64 i, bool on, float v) => (bool more, float w, float[2] row) {
            more = Identity(on)  last = Gather(x, one)  w = Add(v, last)  row = Reshape(x, two) }> }""",
        one=i64(1),
        two=i64([2]),
        start=np.float32(1),
    )
    cases = (2, True, 2), (0, True, 1), (3, False, 1), (-1, True, 5)
    agrees_on_each(proto, *[{"n": i64(n), "go": np.array(go), "x": rand(size)} for n, go, size in cases])
    with pytest.raises(Exception, match=r"Gather|Reshape"):
        session(proto).run(None, {"n": i64(1), "go": TRUE, "x": rand(1)})


def test_growing_value_does_not_compile_each_trip(monkeypatch):
    walks, run = [], stage._Walk.run
    monkeypatch.setattr(stage._Walk, "run", lambda walk: walks.append(walk) or run(walk))
    agrees(
        """y = Loop(n, "", x) <body = b (int64 i, bool go, float[?] v) => (bool more, float[?] w) {
            more = Identity(go)  top = ReduceMax(v)  half = Sin(top)  w = Concat<axis=0>(v, half) }>""",
        {"x": rand(2), "n": i64(40)},
    )
    assert len(walks) < 12


def test_scan_output_that_changes_its_shape_is_an_error():
    nodes = """y, z = Loop(n, "", x) <body = b (int64 i, bool go, float[?] v) => (bool more, float[?] w, float[?] u) {
        more = Identity(go)  w = Concat<axis=0>(v, v)  u = Neg(v) }>"""
    feeds = {"x": rand(2), "n": i64(2)}
    with pytest.raises(Exception, match=r"Loop.*changes its shape from float\[2\] to float\[4\]"):
        session(model_for(nodes, feeds, "z")).run(None, feeds)


SCAN = """last, y, z = Scan(start, a, b) <num_scan_inputs=2, scan_input_axes=[1, -1], scan_input_directions=[0, 1],
    scan_output_axes=[-1, 1], scan_output_directions=[1, 0], body = g (s, p, q)
    => (float[2,3] next, float[?,3] u, float[2,3] v) {
        m = Mul(p, q)  next = Add(s, m)  v = Neg(s)  %s }>"""


def test_scan_with_axes_and_directions(unfused):
    agrees(SCAN % "u = Abs(next)", {"start": rand(2, 3), "a": rand(2, 4, 3), "b": rand(3, 4)}, "last y z")
    assert not unfused


def test_scan_whose_body_needs_the_host(unfused):
    body = """l = SequenceConstruct(next, m)  o = Optional(l)  both = OptionalGetElement(o)
              u = ConcatFromSequence<axis=0>(both)"""
    agrees(SCAN % body, {"start": rand(2, 3), "a": rand(2, 4, 3), "b": rand(3, 4)}, "last y z")
    assert set(unfused) == {"driver"}


def test_scan_of_opset_8_pads_short_rows():
    agrees(
        """last, y = Scan(lengths, start, x) <num_scan_inputs=1, directions=[1],
            body = g (float[2] s, float[2] p) => (float[2] next, float[2] u) { next = Add(s, p)  u = Neg(next) }>""",
        {"lengths": i64([4, 2, 1]), "start": rand(3, 2), "x": rand(3, 4, 2)},
        "last y",
        opset=8,
    )


def test_loop_carries_a_sequence():
    agrees(
        """none = SequenceEmpty()
        y = Loop(n, "", none) <body = b (int64 i, bool go, seq(float[?]) s) => (bool more, seq(float[?]) t) {
            more = Identity(go)  end = Unsqueeze(i, zero)  part = Slice(x, zero, end)
            t = SequenceInsert(s, part) }>""",
        {"x": rand(5), "n": i64(4)},
        zero=i64([0]),
    )


@pytest.mark.parametrize(
    "step",
    [
        "w = Neg(v)",
        "l = SequenceConstruct(v)  o = Optional(l)  s = OptionalGetElement(o)  w = ConcatFromSequence<axis=0>(s)",
    ],
)
def test_endless_loop_can_be_terminated(step):
    nodes = f"""y = Loop(n, "", x) <body = b (int64 i, bool go, v) => (bool more, w) {{
        more = Identity(go)  {step} }}>"""
    feeds, options = {"x": rand(2), "n": i64(1)}, jitort.RunOptions()
    opened = session(model_for(nodes, feeds))
    opened.run(None, feeds)
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(Exception, match="terminat"):
        opened.run(None, {**feeds, "n": i64(2**60)}, options)


@pytest.mark.parametrize("x", [np.array(["a", "bc"], object), np.float16([1, 2.5]), np.array([True, False])])
def test_loop_that_ends_early_keeps_its_types(x):
    agrees(
        """y, z = Loop(n, go, x) <body = b (int64 i, bool on, v) => (bool more, w, u) {
            more = Less(i, two)  w = Gather(v, swap)  u = Identity(v) }>""",
        {"x": x, "n": i64(9)},
        "y z",
        go=TRUE,
        two=i64(2),
        swap=i64([1, 0]),
    )
