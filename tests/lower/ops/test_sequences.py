"""Sequences whose structure is known, which run without Python."""

import json
import tracemalloc

import numpy as np
import onnx
import onnxruntime
import pytest
from support import assert_same, i64, model, model_for, rand, session

import jitort
import jitort.ops

GO = np.array(True)
POSITIONS = {"first": i64(0), "second": i64(1), "last": i64(-1)}


@pytest.fixture
def profiled(tmp_path):
    """Runs a model on each feed, compares with onnxruntime, and gives the operators that ran in Python."""

    def run(proto, *feeds):
        options = jitort.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
        opened, reference = jitort.InferenceSession(proto.SerializeToString(), options), session(proto, onnxruntime)
        for feed in feeds:
            assert_same(opened.run(None, feed), reference.run(None, feed))
        with open(opened.end_profiling()) as file:
            steps = [event["args"] for event in json.load(file) if event["cat"] == "Node"]
        assert not any("." in step["op_name"] for step in steps)
        return {step["op_name"] for step in steps if "kernel" not in step}

    return run


@pytest.fixture
def native(profiled):
    def run(nodes, feeds, outputs="y", **weights):
        for open_shapes in False, True:
            assert not profiled(model_for(nodes, feeds, outputs, open_shapes=open_shapes, **weights), feeds)

    return run


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("split", [i64(2), i64(4), i64([1, 0, 5]), np.int32([3, 3]), i64([0, 1] * 6 + [0] * 6)])
def test_split_is_read(native, split, fed):
    nodes = """s = SplitToSequence<axis=-2>(x, k)  t = Identity(s)  n = SequenceLength(t)  a = SequenceAt(s, second)
        b = SequenceAt(t, last)  c = SequenceAt(s, at)  y = ConcatFromSequence<axis=1>(s)"""
    feeds, weights = ({"k": split}, {}) if fed else ({}, {"k": split})
    native(nodes, {"x": rand(2, 6, 3), "at": i64(-2), **feeds}, "n a b c y", **weights, **POSITIONS)


@pytest.mark.parametrize(
    "split", ["<axis=1>(x)", "<axis=1, keepdims=0>(x)", "<axis=1, keepdims=0>(x, second)", "<axis=1>(x, k)", "(x, ks)"]
)
def test_split_is_joined_along_any_axis(native, split):
    ways = [(axis, new) for axis in (0, 1, -1) for new in (0, 1)]
    joins = " ".join(f"y{n} = ConcatFromSequence<axis={a}, new_axis={new}>(s)" for n, (a, new) in enumerate(ways))
    nodes = f"s = SplitToSequence{split}  a = SequenceAt(s, last)  {joins}"
    native(nodes, {"x": rand(4, 6, 3), "ks": i64([2, 2])}, "a y0 y1 y2 y3 y4 y5", k=i64(2), **POSITIONS)


@pytest.mark.parametrize("split", [i64(1), i64([]), i64([1, 1, 1])])
def test_both_ways_drop_the_same_axis(profiled, split):
    feeds = {"x": rand(3, 2), "k": split}
    nodes = "s = SplitToSequence<keepdims=0>(x, k)  y = SequenceAt(s, last)"
    assert profiled(model_for(nodes, feeds, "s y", **POSITIONS), feeds) == {"SplitToSequence"}


def test_one_session_serves_other_lengths_and_positions(profiled):
    nodes = "s = SplitToSequence(x, k)  p = Neg(at)  y = SequenceAt(s, p)  n = SequenceLength(s)"
    scalars = [(7, 3, -2), (6, 3, 1), (7, 3, 0), (2, 5, 0), (9, 2, 1), (8, 2, -3), (3, 2**62, 0)]
    for cases in scalars, [(7, [3, 4], -1), (6, [1, 2, 3], 1), (5000, [1] * 5000, -4500)]:
        feeds = [{"x": rand(length, 2), "k": i64(k), "at": i64(at)} for length, k, at in cases]
        assert not profiled(model_for(nodes, feeds[0], "y n", open_shapes=True), *feeds)


@pytest.mark.parametrize("make", ["SplitToSequence(x, k)", "SplitToSequence(x, ks)", "SequenceConstruct(x, z)"])
@pytest.mark.parametrize("rows", [4, 5])
def test_position_from_data(native, make, rows):
    feeds = {"x": rand(rows, 3), "z": rand(rows, 3), "scores": np.float32([0, 3])}
    nodes = f"s = {make}  p = ArgMax<keepdims=0>(scores)  y = SequenceAt(s, p)"
    native(nodes, feeds, k=i64(2), ks=i64([2, rows - 2]))


def looping(make, read="part = SequenceAt(s, i)"):
    return f"""s = {make}  n = SequenceLength(s)
        y = Loop(n, go, zero) <body = g (int64 i, bool on, float a) => (bool more, float b) {{ more = Identity(on)
            {read}  sum = ReduceSum<keepdims=0>(part)  twice = Add(a, a)  b = Add(twice, sum) }}>"""


@pytest.mark.parametrize(
    "make",
    ["SplitToSequence<keepdims=0>(x)", "SplitToSequence(x, k)", "SplitToSequence(x, ks)", "SequenceConstruct(x, z)"],
)
def test_loop_over_equal_parts_is_native(native, make):
    nodes = looping(make, "t = Identity(s)  back = Sub(last, i)  part = SequenceAt(t, back)")
    weights = {"go": GO, "zero": np.float32(0), "k": i64(2), "ks": i64([3, 3]), **POSITIONS}
    native(nodes, {"x": rand(6, 20), "z": rand(6, 20)}, **weights)


@pytest.mark.parametrize("make", ["SplitToSequence(x, k)", "SplitToSequence(x, ks)", "SequenceConstruct(x, z)"])
def test_loop_over_ragged_parts(profiled, make):
    feeds = {"x": rand(5, 2), "z": rand(3)}
    profiled(model_for(looping(make), feeds, go=GO, zero=np.float32(0), k=i64(2), ks=i64([1, 4])), feeds)


def test_branches_and_scans_read_outer_sequences(native):
    nodes = """s = SequenceConstruct(x)  rows = SplitToSequence<keepdims=0>(x)
        y = If(c) <then_branch = t () => (float[?,?] a) { u = SequenceInsert(s, x)  a = ConcatFromSequence<axis=0>(u) },
                   else_branch = e () => (float[?,?] b) { b = SequenceAt(s, last) }>
        z = Scan<num_scan_inputs=1, body = g (int64 p) => (float[?] r) { r = SequenceAt(rows, p) }>(order)"""
    for condition in True, False:
        native(nodes, {"x": rand(3, 2), "c": np.array(condition), "order": i64([2, -3, 1, 1])}, "y z", **POSITIONS)


def test_edits_that_branch(native):
    nodes = """e = SequenceEmpty()  none = SequenceLength(e)  s1 = SequenceInsert(e, a)
        s2 = SequenceInsert(s1, b, first)  s3 = SequenceInsert(s2, c, last)  w = SequenceAt(s3, second)
        t = SequenceErase(s3, first)  u = SequenceErase(s3)  same = Identity(u)
        two = Constant<value_int=2>()  v = SequenceInsert(same, a, two)  n = SequenceLength(v)
        y1 = ConcatFromSequence<axis=0>(s3)  y2 = ConcatFromSequence<axis=-1, new_axis=1>(t)
        y3 = ConcatFromSequence<axis=1>(v)  y4 = ConcatFromSequence<axis=0, new_axis=1>(s2)"""
    native(nodes, {name: rand(2, 3) for name in "abc"}, "none n w y1 y2 y3 y4", **POSITIONS)


def test_overridable_position_is_not_constant():
    proto = model(
        """(float[2] a, float[2] b, int64 p) => (float[?] y, float[2] z) { s = SequenceConstruct(a, b)
            t = SequenceErase(s, p)  y = ConcatFromSequence<axis=0>(t)  z = SequenceAt(s, p) }""",
        p=i64(0),
    )
    opened, a, b = session(proto), rand(2), rand(2)
    assert_same(opened.run(None, {"a": a, "b": b}), [b, a])
    assert_same(opened.run(None, {"a": a, "b": b, "p": i64(1)}), [a, b])


def test_long_chain_of_inserts_takes_little_memory():
    def peak(count):
        nodes = " ".join(f"s{n + 1} = SequenceInsert(s{n}, x)  a{n} = SequenceAt(s{n + 1}, last)" for n in range(count))
        proto = model_for(f"s0 = SequenceEmpty() {nodes} y = SequenceLength(s{count})", {"x": rand(1)}, **POSITIONS)
        tracemalloc.start()
        try:
            assert session(proto).run(None, {"x": rand(1)})[0] == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)  # imports
    assert peak(2000) < 5 * peak(500)


@pytest.mark.parametrize("dtype", [object, np.float16, np.int8, bool])
def test_types_are_kept_and_no_memory_is_shared(dtype):
    x = np.arange(6).reshape(3, 2).astype(str if dtype is object else dtype).astype(dtype)
    nodes = """s = SplitToSequence<keepdims=0>(x)  n = SequenceLength(s)  p = ArgMax<keepdims=0>(scores)
        a = SequenceAt(s, p)  b = ConcatFromSequence<axis=0, new_axis=1>(s)
        t = SequenceConstruct(x, b)  c = SequenceAt(t, first)  d = SequenceAt(t, p)"""
    feeds = {"x": x, "scores": np.float32([0, 1])}
    got = session(model_for(nodes, feeds, "n a b c d", **POSITIONS)).run(None, feeds)
    assert_same(got, [i64(3), x[1], x, x, x])
    arrays = [x, *got]
    assert not any(np.shares_memory(a, b) for n, a in enumerate(arrays) for b in arrays[:n])


@pytest.mark.parametrize(
    ("nodes", "error", "message"),
    [
        (
            "s = SplitToSequence(x, first)  y = SequenceLength(s)",
            "InvalidArgument",
            "SplitToSequence node 's'.*positive",
        ),
        ("s = SplitToSequence(x, ks)  y = SequenceAt(s, first)", "InvalidArgument", "SplitToSequence node 's'.*split"),
        ("s = SplitToSequence<axis=2>(x)  y = SequenceLength(s)", "Fail", "SplitToSequence node 's'.*axis"),
        ("s = SplitToSequence(x, k)  y = SequenceAt(s, k)", "InvalidArgument", "SequenceAt node 'y'.*position 2"),
        ("s = SplitToSequence(x, k)  y = SequenceAt(s, p)", "InvalidArgument", "SequenceAt node 'y'.*out of range"),
        (
            "s = SplitToSequence<axis=1>(x)  y = SequenceAt(s, p)",
            "InvalidArgument",
            "SequenceAt node 'y'.*out of range",
        ),
        ("s = SequenceConstruct(x)  y = SequenceAt(s, p)", "InvalidArgument", "SequenceAt node 'y'.*out of range"),
        ("s = SequenceConstruct(x)  y = SequenceAt(s, k)", "InvalidArgument", "SequenceAt node 'y'.*position 2"),
        ("s = SplitToSequence(x, k)  y = ConcatFromSequence<axis=1>(s)", "Fail", "ConcatFromSequence node 'y'"),
        ("s = SequenceConstruct(x, scores)  y = ConcatFromSequence<axis=0>(s)", "Fail", "ConcatFromSequence node 'y'"),
        ("s = SequenceEmpty()  y = ConcatFromSequence<axis=0>(s)", "Fail", "ConcatFromSequence node 'y'.*empty"),
        (
            "s = SequenceEmpty()  t = SequenceErase(s)  y = SequenceLength(t)",
            "InvalidArgument",
            "SequenceErase node 't'",
        ),
        ("s = SequenceConstruct(x)  t = SequenceInsert(s, k)  y = SequenceLength(t)", "InvalidArgument", "node 't'"),
    ],
)
@pytest.mark.parametrize("open_shapes", [False, True])
def test_errors_name_the_node(nodes, error, message, open_shapes):
    feeds = {"x": rand(3, 1), "ks": i64([1, 1]), "scores": np.float32([0, 0, 1])}
    proto = model_for(f"p = ArgMax<keepdims=0>(scores) {nodes}", feeds, open_shapes=open_shapes, k=i64(2), **POSITIONS)
    with pytest.raises(getattr(jitort, error), match=message):
        session(proto).run(None, feeds)


def test_loop_that_runs_past_the_end():
    nodes = looping("SplitToSequence(x)").replace("Loop(n,", "Loop(trips,")
    feeds = {"x": rand(3, 2), "trips": i64(4)}
    with pytest.raises(jitort.InvalidArgument, match=r"SequenceAt node 'part.*out of range"):
        session(model_for(nodes, feeds, open_shapes=True, go=GO, zero=np.float32(0))).run(None, feeds)


def test_check_finite_names_the_reader():
    options = jitort.SessionOptions()
    options.check_finite = True
    feeds = {"x": np.float32([1, np.nan]), "p": i64(0)}
    proto = model_for("s = SplitToSequence(x)  y = SequenceAt(s, p)", feeds)
    opened = jitort.InferenceSession(proto.SerializeToString(), options)
    assert_same(opened.run(None, feeds), [np.float32([1])])
    with pytest.raises(jitort.Fail, match="SequenceAt node 'y'"):
        opened.run(None, feeds | {"p": i64(1)})


@pytest.mark.parametrize(("domain", "operator"), [("", ".ListLength"), (".", "ListLength"), ("", "ListLength")])
def test_internal_operators_are_out_of_reach(domain, operator):
    proto = model("() => (int64 y) {}")
    proto.graph.node.append(onnx.helper.make_node(operator, [], ["y"], domain=domain, length=1))
    with pytest.raises((jitort.InvalidGraph, jitort.NotImplemented, jitort.Fail)):
        session(proto)
    assert "ListLength" not in dir(jitort.ops)
