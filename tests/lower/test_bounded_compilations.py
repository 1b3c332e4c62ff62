"""Fed values and sizes that keep changing cost few compilations, and the order of the calls changes no bit."""

import itertools

import numpy as np
import onnxruntime
import pytest
from support import assert_same, i64, model_for, rand, session

import jitort

LOWEST, HIGHEST = -(2**63), 2**63 - 1


def settles(nodes, calls, most, **weights):
    proto = model_for(nodes, calls[0], open_shapes=True, **weights)
    reference, forwards = session(proto, onnxruntime), session(proto)
    results = [forwards.run(None, feeds)[0] for feeds in calls]
    for feeds, got in zip(calls, results):
        assert_same(got, reference.run(None, feeds)[0], atol=1e-4)
    assert 0 < forwards.cache_info().compilations <= most
    proto.doc_string = "another model to the cache, so that its stages are made in the other order"
    backwards = session(proto)
    for feeds, want in zip(calls[::-1], results[::-1]):
        assert backwards.run(None, feeds)[0].tobytes() == want.tobytes()
    assert backwards.cache_info().compilations > 0
    return forwards


def patterns(names, rank, count=30, extent=19):
    """Operands with random patterns of ones, and last with none."""
    shapes = [*np.random.default_rng(0).choice([1, extent], (count, len(names), rank)), [[extent] * rank] * len(names)]
    return [{name: rand(*shape) for name, shape in zip(names, call)} for call in shapes]


def test_slice_with_fed_bounds_and_steps():
    bounds, steps = (-60, -7, 0, 3, 49, 60, LOWEST), (1, 2, 7, 50, 51, 1 << 40, -1, -3, -50, -(1 << 40))
    calls = [
        {"x": rand(length), "a": i64([a]), "b": i64([b]), "step": i64([step])}
        for length, a, b, step in itertools.product((50, 1, 0), bounds, bounds, steps)
    ]
    opened = settles("y = Slice(x, a, b, axis, step)", calls, 2, axis=i64([0]))
    x = rand(9)
    for a, b, step in (2, HIGHEST, HIGHEST), (HIGHEST, LOWEST, LOWEST), (LOWEST, HIGHEST, 2):
        assert_same(opened.run(None, {"x": x, "a": i64([a]), "b": i64([b]), "step": i64([step])})[0], x[a:b:step])
    with pytest.raises(jitort.Fail, match="no step of zero"):
        opened.run(None, calls[0] | {"step": i64([0])})


def test_sum_of_a_slice_with_fed_steps():
    calls = [
        {"x": rand(9, 200), "a": i64([a, -a - 150]), "b": i64([8 - 3 * a, 190]), "step": i64([1 + a, step])}
        for a, step in itertools.product(range(4), range(1, 6))
    ]
    settles("s = Slice(x, a, b, axes, step) y = ReduceSum(s, last)", calls, 1, axes=i64([0, 1]), last=i64([1]))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_range_with_a_fed_delta(dtype):
    triples = itertools.product((-9, 0, 30), (-20, 0, 31), (1, 2, 5, 99, -1, -4, -99))
    calls = [{name: np.array(value, dtype) for name, value in zip("abd", triple)} for triple in triples]
    opened = settles("y = Range(a, b, d)", calls, 2)
    with pytest.raises(jitort.InvalidArgument, match="delta cannot be zero"):
        opened.run(None, calls[0] | {"d": np.array(0, dtype)})


@pytest.mark.parametrize(
    ("node", "filters"),
    [
        ("Conv", (5, 4)),
        ("Conv<strides=[2,1], dilations=[1,2], pads=[1,2,0,1]>", (5, 4)),
        ('Conv<auto_pad="SAME_UPPER", group=2>', (6, 2)),
        ("Conv<group=4, pads=[1,1,1,1]>", (4, 1)),
        ("ConvTranspose", (4, 3)),
        ("ConvTranspose<strides=[3,2], dilations=[2,2], pads=[1,0,0,1], group=2>", (4, 3)),
    ],
)
def test_filters_of_changing_sizes(node, filters):
    calls = [{"x": rand(2, 4, 9, 11), "w": rand(*filters, *taps)} for taps in itertools.product((1, 2, 3, 5), repeat=2)]
    settles(f"y = {node}(x, w)", calls, 1)


def test_integer_filters_of_changing_sizes():
    random = np.random.default_rng(0)
    x = random.integers(0, 256, (1, 3, 8, 9), np.uint8)
    calls = [{"x": x, "w": random.integers(0, 256, (5, 3, n, 5 - n), np.uint8)} for n in range(1, 5)]
    settles("y = ConvInteger(x, w, zero)", calls, 1, zero=np.uint8(7))


def test_broadcasts():
    settles("s = Add(a, b) y = Mul(s, c)", patterns("abc", 4, extent=9), 3)


def test_a_chain_of_broadcasts_costs_at_most_a_stage_for_each_link():
    settles("p = Add(a, b) q = Mul(p, c) r = Sub(q, d) y = Max(r, e)", patterns("abcde", 1, 60), 5)


def test_broadcast_of_three_operands():
    calls = [feeds | {"c": feeds["c"] > 0} for feeds in patterns("abc", 3)]
    settles("y = Where(c, a, b)", calls, 2)


def test_broadcast_against_fixed_sizes():
    settles("y = Add(a, w)", patterns("a", 3), 2, w=rand(19, 19))


@pytest.mark.parametrize("reader", ["ReduceSum(s, last)", "Softmax(s)", "MatMul(t, s)"])
def test_sums_over_a_broadcast(reader):
    nodes = f"s = Mul(a, b) t = Transpose(s) y = {reader}"
    settles(nodes, patterns("ab", 2, extent=83), 2, last=i64([-1]))


def test_broadcast_onto_a_product():
    calls = [feeds | {"x": rand(19, 7)} for feeds in patterns("b", 2)]
    settles("p = MatMul(x, w) y = Add(p, b)", calls, 4, w=rand(7, 19))


def test_empty_and_unfitting_broadcasts():
    pairs = [((3, 1), (1, 4)), ((0, 1), (1, 4)), ((3, 1), (1, 0)), ((1, 0), (3, 0)), ((1, 0), (0, 1))]
    opened = settles("y = Add(a, b)", [{"a": rand(*a), "b": rand(*b)} for a, b in pairs], 1)
    for a, b in ((3, 1), (2, 4)), ((1, 0), (3, 4)), ((1, 5), (3, 4)):
        with pytest.raises(jitort.Fail, match="do not broadcast"):
            opened.run(None, {"a": rand(*a), "b": rand(*b)})
    assert opened.cache_info().compilations == 1


def test_expand_to_a_fed_shape():
    settles("y = Expand(x, s)", [{"x": feeds["x"], "s": i64(feeds["s"].shape)} for feeds in patterns("xs", 3)], 2)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_fed_pads(mode):
    calls = [{"x": rand(5, 6), "pads": i64(pads)} for pads in itertools.product((0, 1, 3), repeat=4)]
    settles(f'y = Pad<mode="{mode}">(x, pads)', calls, 1)


def test_fed_repeats():
    settles("y = Tile(x, n)", [{"x": rand(2, 3), "n": i64(n)} for n in itertools.product(range(4), repeat=2)], 1)


def test_fed_k():
    settles("y, places = TopK(x, k)", [{"x": rand(3, 12), "k": i64([k])} for k in range(1, 13)], 1)


def test_fed_scales():
    scales = itertools.product((0.5, 1.5, 2, 2.25, 3), repeat=2)
    calls = [{"x": rand(1, 2, 8, 12), "s": np.array([1, 1, *pair], np.float32)} for pair in scales]
    settles('y = Resize<mode="linear">(x, "", s)', calls, 2)


def test_broadcast_with_an_axis_that_is_1_in_every_operand():
    settles("p = Unsqueeze(a, one) q = Unsqueeze(b, one) y = Add(p, q)", patterns("ab", 2), 2, one=i64([1]))
