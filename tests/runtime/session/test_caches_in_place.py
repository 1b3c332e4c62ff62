"""Key-value caches that are appended to where they lie, in streams and in bound buffers."""

import tracemalloc

import numpy as np
import onnxruntime
import pytest
from support import assert_same, i64, model, rand, session

import jitort
from jitort.runtime.execution.executor import Executor
from jitort.runtime.memory.addresses import address_of

CARRIED = {"nk": "pk", "nv": "pv"}
CACHES = "float[B,2,P,16] pk, float[B,2,P,16] pv"
SPELLED_OUT = f"""(float[B,2,L,16] q, float[B,2,L,16] k, float[B,2,L,16] v, {CACHES}) => (y, nk, nv) {{
    nk = Concat<axis=2>(pk, k)  joined = Concat<axis=-2>(pv, v)  nv = Identity(joined)
    keys = Transpose<perm=[0,1,3,2]>(nk)  scores = MatMul(q, keys)  weights = Softmax(scores)  y = MatMul(weights, nv)
}}"""
GROUPED = f"""(float[B,L,128] qkv, {CACHES}, int32[B] last, int32 total) => (y, nk, nv) {{
    y, nk, nv = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>(qkv, "", "", pk, pv, last, total)
}}"""


def spelled_out_feed(length, totals):
    return {name: rand(len(totals), 2, length, 16) for name in "qkv"}


def grouped_feed(length, totals):
    last, total = np.array(totals, np.int32) - 1, np.array(max(totals), np.int32)
    return {"qkv": rand(len(totals), length, 128), "last": last, "total": total}


BOTH = pytest.mark.parametrize(
    ("graph", "feed"), [(SPELLED_OUT, spelled_out_feed), (GROUPED, grouped_feed)], ids=["Concat", "grouped"]
)


def caches(batch, length):
    return {name: rand(batch, 2, length, 16) for name in CARRIED.values()}


def follow(stream, reference, carried, state, feeds):
    """Require the stream to give what plain runs do that are fed their own outputs. Returns the last state."""
    names = [output.name for output in reference.get_outputs()]
    for feed in feeds:
        want = dict(zip(names, reference.run(None, state | feed)))
        assert_same(stream.run(None, feed), [want[name] for name in names if name not in carried], atol=1e-4)
        state = {input: want[output] for output, input in carried.items()}
        assert_same([stream.state[name] for name in state], list(state.values()))
    return state


def peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@BOTH
def test_a_growing_cache_gives_onnxruntime_s_results_and_compiles_once(graph, feed):
    ours, theirs = session(model(graph)), session(model(graph), onnxruntime)
    stream = ours.stream(CARRIED)
    state = follow(stream, theirs, CARRIED, caches(2, 0), [feed(5, [5, 5])])
    follow(stream, theirs, CARRIED, state, [feed(1, [total, total]) for total in range(6, 70)])
    stream.reset()
    follow(stream, theirs, CARRIED, caches(1, 0), [feed(20, [20]), feed(30, [50]), feed(1, [51])])
    assert ours.cache_info().compilations == 1


@BOTH
def test_a_step_does_not_copy_the_past(graph, feed):
    ours, start = session(model(graph)), 4000
    stream = ours.stream(CARRIED, caches(2, start))
    for total in start + 1, start + 2:  # The first step shows that it grows, and the second moves it.
        stream.run(None, feed(1, [total, total]))
    past, memory = stream._state["pk"], stream._buffers["pk"].memory
    memory[:, :, start + 2 :] = 7
    assert peak_bytes(lambda: stream.run(None, feed(1, [start + 3] * 2))) < past.nbytes / 20
    assert ours.get_allocator_stats()["MaxAllocSize"] < past[0, 0].nbytes / 2  # the scores, and no head's keys
    assert address_of(stream._state["pk"]) == address_of(past)
    assert np.flatnonzero((memory[:, :, start + 2 :] != 7).any((0, 1, 3))).tolist() == [0]


@pytest.mark.parametrize(
    "call",
    [
        'Attention<q_num_heads=2, kv_num_heads=2>(x, x, x, "", pk, pv)',
        'com.microsoft.MultiHeadAttention<num_heads=2>(x, x, x, "", "", "", pk, pv)',
    ],
    ids=["Attention", "MultiHeadAttention"],
)
def test_other_attention_operators_append_too(call):
    proto = model(f"(float[B,L,32] x, {CACHES}) => (y, nk, nv) {{ y, nk, nv = {call} }}", opset=23)
    stream = session(proto).stream(CARRIED)
    follow(stream, session(proto, onnxruntime), CARRIED, caches(2, 0), [{"x": rand(2, n, 32)} for n in (9, 1)])
    addresses = list(map(address_of, stream._state.values()))
    stream.run(None, {"x": rand(2, 1, 32)})
    assert list(map(address_of, stream._state.values())) == addresses


def test_moves_are_few_and_what_was_handed_out_stays_apart():
    proto = model(
        "(float[2,?] x, float[2,P] past) => (alias, now) { now = Concat<axis=1>(past, x) alias = Identity(now) }"
    )
    stream, x, handed, capacities = session(proto).stream({"now": "past"}), rand(2, 300), [], set()
    for column in range(300):
        alias, now, again = stream.run(["alias", "now", "now"], {"x": x[:, column : column + 1]})
        handed += [alias, now, stream.state["past"]]
        again[...] = 0
        capacities.add(stream._buffers["past"].memory.shape[1])
    assert len(capacities) <= 6
    stream.reset()
    fed = rand(2, 3)
    stream.run(None, {"x": x[:, :0], "past": fed})
    want, fed[...] = np.hstack([fed, x]), 0
    assert_same(stream.run(None, {"x": x}), [want])
    assert_same(handed, [x[:, : n // 3 + 1] for n in range(900)])


def test_a_failed_or_terminated_step_leaves_the_state(monkeypatch):
    proto = model("""(float[2,?] x, int64[1] at, float[2,P] past) => (y, now) {
        now = Concat<axis=1>(past, x)  y = Gather<axis=1>(now, at) }""")
    stream, x, options = session(proto).stream({"now": "past"}), rand(2, 3), jitort.RunOptions()
    stream.run(None, {"x": x, "at": i64([0])})
    for width in 1, 100:
        with pytest.raises(jitort.InvalidArgument, match="out of range"):
            stream.run(None, {"x": rand(2, width), "at": i64([500])})
        assert_same(stream.state["past"], x)

    def run_and_terminate(executor, *arguments, run=Executor.run):
        run(executor, *arguments)
        options.terminate = True
        executor.check()

    with monkeypatch.context() as patch, pytest.raises(jitort.Fail, match="terminate"):
        patch.setattr(Executor, "run", run_and_terminate)
        stream.run(None, {"x": rand(2, 1), "at": i64([0])}, options)
    assert_same(stream.run(["now"], {"x": x, "at": i64([0])}), [np.hstack([x, x])])


@pytest.mark.parametrize(
    "nodes",
    [
        pytest.param("y = Concat<axis=1>(past, minus)  now = Concat<axis=1>(past, x)", id="another comes first"),
        pytest.param("now = Concat<axis=1>(past, x, past)  y = Concat<axis=1>(past, minus)", id="another follows"),
        pytest.param("y = Concat<axis=1>(past, x)  now = Slice(y, minus_three, far, one)", id="sliding window"),
        pytest.param("y = Concat<axis=1>(past, x)  now = Neg(y)", id="changed afterwards"),
        pytest.param("now = Concat<axis=1>(x, past)  y = Concat<axis=0>(past, past)", id="prepended"),
        pytest.param(
            "now = Concat<axis=1>(past, x)  both = Concat<axis=1>(past, some, now)  y = Neg(both)", id="first stage"
        ),
        pytest.param("now = Concat<axis=1>(past, some)  y = Neg(past)", id="second stage"),
        pytest.param("now = Concat<axis=1>(past, x)  y = SequenceConstruct(past, now)", id="host step"),
    ],
)
def test_other_uses_of_the_past_see_what_a_plain_run_does(nodes):
    proto = model(
        f"""(float[2,2] x, bool[2] keep, float[2,P] past) => (y, now) {{
            minus = Neg(x)  some = Compress<axis=1>(minus, keep)  {nodes} }}""",
        minus_three=i64([-3]),
        far=i64([1000]),
        one=i64([1]),
    )
    feeds = [{"x": rand(2, 2), "keep": np.array([True, step % 2], bool)} for step in range(10)]
    stream = session(proto).stream({"now": "past"})
    follow(stream, session(proto, onnxruntime), {"now": "past"}, {"past": rand(2, 0)}, feeds)


def test_an_input_can_be_carried_into_another():
    proto = model("(float[2,N] x, float[2,P] past) => (y, float[2,N] x) { y = Concat<axis=1>(past, x) }")
    feeds = [{"x": rand(2, width)} for width in (1, 3, 2)]
    follow(session(proto).stream({"x": "past"}), session(proto), {"x": "past"}, {"past": rand(2, 0)}, feeds)


@pytest.mark.parametrize(("element", "dtype"), [("float16", np.float16), ("int64", np.int64), ("string", object)])
def test_caches_of_other_types(element, dtype):
    proto = model(f"({element}[2,1] x, {element}[2,P] past) => (now) {{ now = Concat<axis=1>(past, x) }}")
    stream, x = session(proto).stream({"now": "past"}), rand(2, 20) * 100
    x = x.astype(str).astype(object) if dtype is object else x.astype(dtype)
    for column in range(20):
        stream.run(None, {"x": x[:, column : column + 1]})
    np.testing.assert_array_equal(stream.state["past"], x)
    assert stream._state["past"].flags.c_contiguous == (dtype is object)


def test_a_state_must_keep_to_its_declared_shape():
    proto = model("(float[2,1] x, float[2,0] past) => (now) { now = Concat<axis=1>(past, x) }")
    stream = session(proto).stream({"now": "past"})
    stream.run(None, {"x": rand(2, 1)})
    with pytest.raises(jitort.InvalidArgument, match="Got: 1 Expected: 0"):
        stream.run(None, {"x": rand(2, 1)})


def test_a_ragged_batch_is_streamed_as_it_is_run():
    feeds = [grouped_feed(5, [5, 3]), grouped_feed(1, [6, 4]), grouped_feed(1, [7, 5])]
    stream = session(model(GROUPED)).stream(CARRIED)
    follow(stream, session(model(GROUPED), onnxruntime), CARRIED, caches(2, 0), feeds)


def test_the_disk_cache_keeps_both_forms_apart(monkeypatch):
    def plain():
        one = session(model(SPELLED_OUT))
        feed = caches(2, 3) | spelled_out_feed(1, [4, 4])
        assert_same(one.run(None, feed), theirs.run(None, feed))
        return one.cache_info().compilations

    def streamed():
        one = session(model(SPELLED_OUT))
        follow(one.stream(CARRIED), theirs, CARRIED, caches(2, 0), [spelled_out_feed(2, [0, 0]) for _ in range(3)])
        return one.cache_info().compilations

    monkeypatch.setenv("JITORT_CACHE_WEIGHTS", "1")
    theirs = session(model(SPELLED_OUT), onnxruntime)
    assert plain() == 1
    with monkeypatch.context() as patch:
        patch.setenv("JITORT_CACHE_ONLY", "1")
        assert streamed() == 0  # It makes do with the plain form.
    assert [streamed(), streamed(), plain()] == [1, 0, 0]


def bound_step(engine, one, buffers, feed, others=("y",)):
    binding = one.io_binding()
    for name in others:
        binding.bind_output(name)
    for output, input in CARRIED.items():
        value = engine.OrtValue.ortvalue_from_numpy(buffers[input])
        binding.bind_ortvalue_input(input, value)
        binding.bind_ortvalue_output(output, value)
    for name, array in feed.items():
        binding.bind_cpu_input(name, array)
    one.run_with_iobinding(binding)
    return [value.numpy() for value in binding.get_outputs()[: len(others)]]


@pytest.mark.parametrize("prompts", [[5], [5, 3]], ids=["single", "ragged"])
def test_a_past_and_present_in_one_buffer_are_written_only_at_the_new_positions(prompts):
    one, theirs = session(model(GROUPED)), session(model(GROUPED), onnxruntime)
    ours = {name: np.full((len(prompts), 2, 2000, 16), np.nan, np.float32) for name in CARRIED.values()}
    want = {name: np.zeros_like(buffer) for name, buffer in ours.items()}
    for step in range(4):
        totals = [length + step for length in prompts]
        feed = grouped_feed(1 if step else 5, totals)
        assert_same(bound_step(jitort, one, ours, feed), bound_step(onnxruntime, theirs, want, feed))
        for name, buffer in ours.items():
            assert np.isnan(buffer[:, :, max(totals) :]).all()
            for entry, total in enumerate(totals):
                assert_same(buffer[entry, :, :total], want[name][entry, :, :total])
    assert peak_bytes(lambda: bound_step(jitort, one, ours, feed)) < ours["pk"].nbytes / 5
    assert one.cache_info().compilations == 1
    with pytest.raises(RuntimeError, match="is bound to"):
        bound_step(jitort, one, ours, grouped_feed(1, [2001] * len(prompts)))


def test_a_bound_past_with_another_reader_is_not_overwritten_under_it():
    graph = GROUPED.replace("(y, nk", "(y, old, nk").replace("total)\n", "total)  old = Neg(pk)")
    buffers, feed = caches(1, 8), grouped_feed(1, [4])
    want = session(model(graph), onnxruntime).run(None, buffers | feed)
    assert_same(bound_step(jitort, session(model(graph)), buffers, feed, ("y", "old")), want[:2])
    assert_same([buffer[:, :, :4] for buffer in buffers.values()], [cache[:, :, :4] for cache in want[2:]])
