"""Random operators: their distributions, and what seeds promise."""

import numpy as np
import pytest
from support import i64, model_for, rand, session

import jitort

MANY = 100_000


def draw(nodes, outputs="y", threads=1, **feeds):
    return session(model_for(nodes, feeds, outputs), threads=threads).run(None, feeds)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_distributions(dtype):
    nodes = "u = RandomUniformLike<seed=1.0>(x)  n = RandomNormalLike<mean=1.0, scale=2.0, seed=2.0>(x)"
    uniform, normal = draw(nodes, "u n", x=np.zeros(MANY, dtype))
    assert uniform.dtype == normal.dtype == dtype
    assert uniform.min() >= 0 and uniform.max() < 1
    levels = [0.02275, 0.15866, 0.5, 0.84134, 0.97725]
    np.testing.assert_allclose(np.quantile(uniform.astype(float), levels), levels, atol=0.01)
    np.testing.assert_allclose(np.quantile(normal.astype(float), levels), [-3, -1, 1, 3, 5], atol=0.07)
    assert abs(np.corrcoef(normal[1:], normal[:-1])[0, 1]) < 0.015


def test_a_seed_fixes_the_series_of_runs():
    proto = model_for(f"y = RandomNormal<shape=[{MANY}], seed=5.0>()", {})
    first, second = (
        [opened.run(None, {})[0] for _ in range(2)] for opened in (session(proto), session(proto, threads=2))
    )
    np.testing.assert_array_equal(first, second)
    assert abs(np.corrcoef(*first)[0, 1]) < 0.015


def test_set_seed_fixes_nodes_without_a_seed():
    def after(seed):
        jitort.set_seed(seed)
        return np.array(draw("y = RandomUniform<shape=[9]>()  z = RandomUniform<shape=[9]>()", "y z"))

    first, again, other = after(3), after(3), after(4)
    np.testing.assert_array_equal(first, again)
    assert len(np.unique([first, other])) == 36


@pytest.mark.parametrize(
    "step",
    [
        "r = Identity(u)",
        "l = SequenceConstruct(u)  o = Optional(l)  s = OptionalGetElement(o)  r = ConcatFromSequence<axis=0>(s)",
    ],
)
def test_each_trip_draws_afresh(step):
    nodes = f"""y = Loop(n, "") <body = b (int64 i, bool go) => (bool more, r) {{
        more = Identity(go)  u = RandomUniform<shape=[4], seed=1.0>()  {step} }}>"""
    assert len(np.unique(draw(nodes, n=i64(5)))) == 20


def test_a_random_condition_agrees_with_the_scan_output():
    nodes = """y = Loop("", go) <body = b (int64 i, bool on) => (bool more, u) {
        draws = RandomUniform<shape=[1], seed=1.0>()  u = Squeeze(draws)  more = Less(u, limit) }>"""
    feeds = {"go": np.array(True), "limit": np.array(0.8, np.float32)}
    opened = session(model_for(nodes, feeds))
    for _ in range(10):
        (y,) = opened.run(None, feeds)
        assert (y[:-1] < 0.8).all() and y[-1] >= 0.8


def test_bernoulli():
    (y,) = draw("y = Bernoulli<seed=1.0, dtype=9>(p)", p=np.tile(np.float32([0, 0.2, 1]), (MANY, 1)))
    assert y.dtype == bool and not y[:, 0].any() and y[:, 2].all()
    assert y[:, 1].mean() == pytest.approx(0.2, abs=0.01)


def test_multinomial():
    chances = np.float32([[0.1, 0, 0.6, 0.3, 0], [0, 0, 0, 0.5, 0.5]])
    with np.errstate(divide="ignore"):
        (y,) = draw(f"y = Multinomial<sample_size={MANY}, seed=1.0>(x)", x=np.log(chances) + 200)
    shares = np.array([np.bincount(row, minlength=5) / MANY for row in y])
    assert y.dtype == np.int32 and not shares[chances == 0].any()
    np.testing.assert_allclose(shares, chances, atol=0.01)


def test_dropout():
    feeds = {"x": rand(MANY), "ratio": np.array(0.25, np.float32), "training": np.array(True)}
    opened = session(model_for("y, mask = Dropout<seed=1>(x, ratio, training)", feeds, "y mask"))
    y, mask = opened.run(None, feeds)
    assert mask.mean() == pytest.approx(0.75, abs=0.01)
    np.testing.assert_allclose(y, feeds["x"] * mask / 0.75, rtol=1e-6)
    y, mask = opened.run(None, {**feeds, "training": np.array(False)})
    assert mask.all() and (y == feeds["x"]).all()
    with pytest.raises(Exception, match="ratio must be"):
        opened.run(None, {**feeds, "ratio": np.array(1, np.float32)})
