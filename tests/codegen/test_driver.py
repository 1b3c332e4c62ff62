"""A whole run is native: sizes, branches, loops and the choice of outputs."""

import gc
import itertools
import os
import pickle
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from support import agrees, assert_same, i64, model, model_for, rand, session

import jitort
from jitort.runtime.execution import dispatch, hosting

TRUE = np.array(True)


@pytest.fixture
def requests(monkeypatch):
    """The runs in which the driver has asked something of Python."""
    asked, serve = [], hosting.Host.serve
    monkeypatch.setattr(hosting.Host, "serve", lambda *arguments: asked.append(arguments) or serve(*arguments))
    return asked


def gated(count, gate):
    return " ".join(
        f"""{gate.replace("#", str(n))}
        v{n + 1} = If(g{n}) <then_branch = t () => (p{n}) {{ a{n} = MatMul(v{n}, w)  p{n} = Tanh(a{n}) }},
                             else_branch = e () => (q{n}) {{ q{n} = Neg(v{n}) }}>"""
        for n in range(count)
    )


@pytest.mark.parametrize(
    "gate",
    ["m# = ReduceMean<keepdims=0>(v#)  g# = Greater(m#, zero)", "k# = Constant<value_int=#>()  g# = Gather(flags, k#)"],
)
def test_branches_join(gate, requests):
    graph = f"(float[1,8] v0, bool[8] flags) => (v8) {{ {gated(8, gate)} }}"
    proto = model(graph, w=rand(8, 8), zero=np.float32(0))
    ours, theirs = session(proto), session(proto, onnxruntime)
    for call in range(120):
        feeds = {"v0": rand(1, 8), "flags": rand(8) > 0}
        assert_same(ours.run(None, feeds), theirs.run(None, feeds), atol=1e-3)
        if call == 60:
            requests.clear()
    assert ours.cache_info().compilations <= 2 * 8 + 1 and not requests


def test_a_branch_may_give_a_constant_or_another_rank():
    proto = model(
        """(float[?] x, bool a, bool b) => (y) {
        s = If(a) <then_branch = t () => (p) { p = Identity(c) }, else_branch = e () => (q) { q = Neg(x) }>
        y = If(b) <then_branch = t () => (u) { n = NonZero(s)  f = Cast<to=1>(n)  u = Mul(f, s) },
                   else_branch = e () => (v) { v = Abs(s) }> }""",
        c=rand(2, 1, 1),
    )
    ours, theirs = session(proto), session(proto, onnxruntime)
    for a, b, length in itertools.product((True, False), (False, True), (3, 1)):
        feeds = {"x": rand(length), "a": np.array(a), "b": np.array(b)}
        assert_same(ours.run(None, feeds), theirs.run(None, feeds))


LOOPS = {
    "sliced by its counter": """y = Loop(n, go) <body = g (int64 i, bool on) => (bool more, float[?,4] row) {
        more = Identity(on)  a = Unsqueeze(i, zero)  b = Add(a, one)  part = Slice(x, a, b)  row = Tanh(part) }>""",
    "growing": """y = Loop("", go, x) <body = g (int64 i, bool on, v) => (bool more, w) {
        more = Less(i, n)  last = Slice(v, zero, one)  w = Concat<axis=0>(v, last) }>""",
    "nested": """y = Loop(n, go, x) <body = g (int64 i, bool on, a) => (bool more, a2) { more = Identity(on)
        k = Gather(counts, i)
        a2 = Loop(k, go, a) <body = h (int64 j, bool c, u) => (bool c2, u2) { c2 = Identity(c)  u2 = Add(u, x) }> }>""",
}


@pytest.mark.parametrize("nodes", LOOPS.values(), ids=LOOPS)
def test_loops_need_no_python(nodes, requests):
    feeds = {"x": rand(40, 4), "n": i64(40), "counts": np.arange(40) % 4}
    proto = model_for(nodes, feeds, open_shapes=True, go=TRUE, zero=i64([0]), one=i64([1]))
    ours, theirs = session(proto), session(proto, onnxruntime)
    for trips in 40, 40, 33:
        requests.clear()
        assert_same(ours.run(None, feeds | {"n": i64(trips)}), theirs.run(None, feeds | {"n": i64(trips)}))
    assert not requests


def test_a_loop_that_stacks_strings():
    nodes = """y = Loop(n, go) <body = g (int64 i, bool on) => (bool more, string t) {
        more = Identity(on)  t = Cast<to=8>(i) }>"""
    agrees(nodes, {"n": i64(3)}, go=TRUE)


@pytest.mark.parametrize("trips", [1, 2, 5])
def test_a_carried_table_is_updated_where_it_lies(trips, monkeypatch, tmp_path):
    nodes = """y, z = Loop(n, go, x, x) <body = g (int64 i, bool on, t, s) => (bool more, t2, s2) { more = Identity(on)
        at = Reshape(i, shape)  t2 = ScatterND(t, at, row)  s2 = Sin(s) }>"""
    monkeypatch.setenv("JITORT_DUMP", str(tmp_path))
    agrees(nodes, {"x": rand(6, 4), "n": i64(trips)}, "y z", go=TRUE, shape=i64([1, 1]), row=rand(1, 4))
    for script in tmp_path.glob("*.script"):
        trip = script.read_text().partition(" test ")[2].partition(" next ")[0]
        assert trip.count(" kernel ") == 2  # the scatter, and the sine


def test_a_carried_value_that_is_read_after_its_update_is_kept():
    nodes = """y, z = Loop(n, go, x, x) <body = g (int64 i, bool on, t, s) => (bool more, t2, s2) { more = Identity(on)
        at = Reshape(i, shape)  t2 = ScatterND(t, at, row)  d = Sub(t2, t)  s2 = Add(s, d) }>"""
    agrees(nodes, {"x": rand(6, 4), "n": i64(5)}, "y z", go=TRUE, shape=i64([1, 1]), row=rand(1, 4))


def test_any_outputs_in_any_order_come_from_one_stage():
    names = [f"y{n}" for n in range(70)]
    nodes = "h = MatMul(x, w) " + " ".join(f"{name} = ReduceSum(h, axis)" for name in names[::2])
    nodes += " ".join(f" {name} = Softmax({before})" for before, name in zip(names[::2], names[1::2]))
    feeds = {"x": rand(5, 20)}
    opened = session(model_for(nodes, feeds, " ".join(names), w=rand(20, 30), axis=i64([0])))
    everything = dict(zip(names, opened.run(None, feeds)))
    for asked in ["y69"], ["y1", "y64", "y0"], ["y3", "y3", "y2"], names[::-1]:
        got = opened.run(asked, feeds)
        assert [y.tobytes() for y in got] == [everything[name].tobytes() for name in asked]
        assert not any(np.shares_memory(a, b) for a, b in itertools.combinations(got, 2))
    assert opened.cache_info().compilations == 1


@pytest.mark.parametrize(
    "nodes",
    [
        'z = Loop(at, "", x) <body = b (int64 i, bool go, v) => (bool go, w) { w = Sin(v) }>',
        "z = Gather(x, at)",
        "g = Gather(x, at)  u = Unsqueeze(g, zero)  z = NonZero(u)",
        "z = Add(x, other)",
        "s = Unsqueeze(at, zero)  z = ConstantOfShape(s)",
    ],
    ids=["endless", "index", "index before a stage", "shapes", "memory"],
)
@pytest.mark.parametrize("wanted", ["y = Neg(x)", "n = NonZero(x)  y = Neg(n)"])
@pytest.mark.parametrize("has_worked", [False, True])
def test_an_output_that_is_not_asked_for_cannot_spoil_a_run(nodes, wanted, has_worked):
    feeds = {"x": rand(4), "other": rand(4), "at": i64(2)}
    opened = session(model_for(f"{nodes} {wanted}", feeds, "y z", open_shapes=True, zero=i64([0])))
    if has_worked:
        opened.run(None, feeds)
    for _ in range(3):
        (y,) = opened.run(["y"], feeds | {"other": rand(3), "at": i64(2**50)})
        assert_same(y, -np.arange(4)[None] if "NonZero" in wanted else -feeds["x"])
    assert opened.cache_info().compilations <= 6


def test_sizes_are_exact_where_their_terms_overflow():
    opened = session(model("(int64 a, int64 b) => (y) { r = Range(a, b, one)  y = Neg(r) }", one=i64(1)))
    for start in 5, 2**62 + 5, -(2**63) + 1:
        assert_same(opened.run(None, {"a": i64(start), "b": i64(start + 9)}), [-np.arange(start, start + 9)])
    with pytest.raises(jitort.Fail, match="too large"):
        opened.run(None, {"a": i64(-(2**63)), "b": i64(2**63 - 1)})


def test_slices_to_the_ends_of_int64():
    opened = session(
        model("(float[?] x, int64[1] a, int64[1] b, int64[1] c) => (y) { y = Slice(x, a, b, z, c) }", z=i64([0]))
    )
    x, ends = rand(5), (2**63 - 1, -(2**63), 2, -2)
    for a, b, c in itertools.product(ends, ends, (1, 2**63 - 1)):
        assert_same(opened.run(None, {"x": x, "a": i64([a]), "b": i64([b]), "c": i64([c])}), [x[a:b:c]])


def test_size_formulas_grow_with_the_graph(monkeypatch, tmp_path):
    monkeypatch.setenv("JITORT_DUMP", str(tmp_path))
    nodes = " ".join(f"c{n} = Neg(v{n})  v{n + 1} = Slice(c{n}, a, b)" for n in range(40))
    opened = session(model(f"(float[?] v0) => (v40) {{ {nodes} }}", a=i64([1]), b=i64([-1])))
    for x in rand(100), rand(81), rand(7):
        assert_same(opened.run(None, {"v0": x}), [x[40:-40]])
    assert all(file.stat().st_size < 200_000 for file in tmp_path.iterdir())


def test_arrays_as_other_processes_and_libraries_make_them(requests):
    opened, x = session(model("(int64[?] x) => (y) { y = Neg(x) }")), np.arange(6)
    for array in (
        x,
        x.astype(np.longlong),
        x.astype(">i8"),
        x[::-2],
        np.ma.masked_array(x),
        pickle.loads(pickle.dumps(x)),
    ):
        requests.clear()
        assert_same(opened.run(None, {"x": array}), [-np.array(array, np.int64)])
    assert not requests and opened.cache_info().compilations == 1


def test_a_run_keeps_nothing():
    nodes = "n = NonZero(x)  y = Gather(n, at)  z = Identity(x)"
    feeds = {"x": rand(6), "at": i64(0)}
    opened = session(model_for(nodes, feeds, "y z"))
    opened.run(None, feeds)
    gc.collect()
    counts = sys.getrefcount(feeds["x"]), sys.getrefcount(np.dtype(np.int64))
    for _ in range(50):
        opened.run(None, feeds)
        with pytest.raises(jitort.InvalidArgument):
            opened.run(None, feeds | {"at": i64(3)})
    gc.collect()
    assert (sys.getrefcount(feeds["x"]), sys.getrefcount(np.dtype(np.int64))) == counts


def test_outputs_outlive_their_session():
    x = rand(3, 1000)
    (y,) = session(model("(float[?,?] x) => (y) { y = Neg(x) }")).run(None, {"x": x})
    gc.collect()
    y += 1
    assert_same(y, 1 - x)


def test_stages_may_be_dropped_while_other_threads_run_them(monkeypatch):
    monkeypatch.setattr(dispatch, "MOST_STAGES", 2)
    opened, x = (
        session(model("(float[?,?,?,?] x, int64[1] axis) => (y) { y = ReduceSum(x, axis) }")),
        rand(9, 9, 20, 30),
    )

    def check(axis):
        assert_same(opened.run(None, {"x": x, "axis": i64([axis])}), [x.sum(axis, keepdims=True)], atol=1e-4)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(check, [0, 1, 2, 3] * 30))


@pytest.mark.parametrize("spinning", ["0", "1"])
def test_concurrent_runs_share_a_pool_of_many_threads(spinning):
    proto, x = model("(float[?,96] x) => (y) { a = MatMul(x, w)  y = Softmax(a) }", w=rand(96, 200)), rand(700, 96)
    options = jitort.SessionOptions()
    options.intra_op_num_threads = 64 if spinning == "0" else 5
    options.add_session_config_entry("session.intra_op.allow_spinning", spinning)
    opened, (want,) = jitort.InferenceSession(proto.SerializeToString(), options), session(proto).run(None, {"x": x})
    with ThreadPoolExecutor(6) as threads:
        assert set(threads.map(lambda _: opened.run(None, {"x": x})[0].tobytes(), range(200))) == {want.tobytes()}


def with_affinities(text, threads=2):
    options = jitort.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op_thread_affinities", text)
    return jitort.InferenceSession(model("(float[1] x) => (y) { y = Neg(x) }").SerializeToString(), options)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_workers_are_pinned_on_request():
    processor, before = max(os.sched_getaffinity(0)), {*Path("/proc/self/task").iterdir()}
    opened = with_affinities(f"{processor + 1};{processor + 1}-{processor + 1}", threads=3)
    opened.run(None, {"x": rand(1)})
    new = [task for task in {*Path("/proc/self/task").iterdir()} - before if "worker" in (task / "comm").read_text()]
    assert [os.sched_getaffinity(int(task.name)) for task in new] == [{processor}] * 2


@pytest.mark.parametrize("text", ["1;1", "0", "2-1", "a", "1,", "99999"])
def test_wrong_affinities_are_refused(text):
    with pytest.raises(jitort.InvalidArgument, match="affinities"):
        with_affinities(text)


def test_the_largest_integer_is_divided_like_any_other():
    graph = "(float[?] x, int64[1] a) => (y) { b = Div(a, d)  s = Slice(x, b, end)  y = Neg(s) }"
    opened, x = session(model(graph, d=i64([2**61]), end=i64([99]))), rand(50)
    for a in 2**62, 2**63 - 1:
        assert_same(opened.run(None, {"x": x, "a": i64([a])}), [-x[a // 2**61 :]])


def test_ctrl_c_while_a_stage_is_loaded(monkeypatch):
    opened, x = session(model("(float[?] x) => (y) { y = Neg(x) }")), rand(3)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(dispatch.Program, "_publish", lambda *_: signal.default_int_handler(signal.SIGINT, None))
        opened.run(None, {"x": x})
    assert_same(opened.run(None, {"x": x}), [-x])


def test_skipped_outputs_take_no_memory():
    nodes = "a = Relu(x)  t = Transpose(x)  p = MatMul(x, t)  q = MatMul(p, p)  b = ReduceSum(q)"
    opened = session(model(f"(float[?,4] x) => (a, b) {{ {nodes} }}"))
    assert opened.workspace_size({"x": (4000, 4)}, ["a"]) < 2**20 < 2**26 < opened.workspace_size({"x": (4000, 4)})


def test_a_loops_stack_counts_against_the_limit_on_memory():
    jitort.create_and_register_allocator(jitort.OrtMemoryInfo(), jitort.OrtArenaCfg({"max_mem": 1 << 20}))
    try:
        options = jitort.SessionOptions()
        options.add_session_config_entry("session.use_env_allocators", "1")
        nodes = """y = Loop(n, go) <body = g (int64 i, bool on) => (bool more, float[?,?] row) { more = Identity(on)
            k = Mod(i, two)  a = Unsqueeze(k, zero)  b = Add(a, one)  row = Slice(x, a, b) }>"""
        feeds = {"x": rand(2, 1000), "n": i64(20)}
        proto = model_for(nodes, feeds, go=TRUE, zero=i64([0]), one=i64([1]), two=i64(2))
        opened = jitort.InferenceSession(proto.SerializeToString(), options)
    finally:
        jitort.unregister_allocator()
    assert_same(opened.run(None, feeds), [np.tile(feeds["x"], (10, 1))[:, None]])
    with pytest.raises(jitort.Fail, match="limit"):
        opened.run(None, feeds | {"n": i64(2000)})


def test_a_branch_on_a_constant_that_only_a_kernel_can_compute():
    nodes = """c = CumSum(w, axis)  s = ReduceSum<keepdims=0>(c)  g = Greater(s, zero)
        y = If(g) <then_branch = t () => (p) { p = Neg(x) }, else_branch = e () => (q) { q = Abs(x) }>"""
    agrees(nodes, {"x": rand(3)}, w=np.float32([1, 2]), axis=i64(0), zero=np.float32(0))
