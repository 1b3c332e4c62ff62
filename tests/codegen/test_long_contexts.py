"""Attention skips what a mask hides, shares keys among heads, and splits a long cache among threads."""

from collections import OrderedDict

import numpy as np
import pytest
from support import assert_same, i64, model_for, session

from jitort.codegen.schedules import attention
from jitort.ir.expr import as_expr

LOWEST = np.finfo(np.float32).min
SCORES = """w = Unsqueeze(k, two)  e = Expand(w, thrice)  keys = Reshape(e, heads)  t = Transpose<perm=[0,1,3,2]>(keys)
            x = Unsqueeze(v, two)  f = Expand(x, thrice)  values = Reshape(f, heads)
            m = MatMul(q, t)  s = Mul(m, scale)"""
CONSTANTS = dict(two=i64([2]), thrice=i64([1, 1, 3, 1, 1]), heads=i64([1, 6, -1, 16]), scale=np.float32(-0.3))
MASKS = {
    "selected": ("h = Where(visible, s, low)", -np.inf),
    "selected, finite": ("h = Where(visible, s, low)", LOWEST),
    "added": ("b = Where(visible, zero, low)  h = Add(s, b)", LOWEST),
    "added, small": ("b = Where(visible, zero, low)  h = Add(s, b)", -1e4),
}


def feeds_for(queries, keys, window):
    random = np.random.default_rng(queries)
    shapes = {"q": (1, 6, queries, 16), "k": (1, 2, keys, 16), "v": (1, 2, keys, 16)}
    distance = np.arange(keys - queries, keys)[:, None] - np.arange(keys)
    feeds = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    return feeds | {"visible": (distance >= 0) & (distance < window)}


def opened(kind, threads=1):
    masking, low = MASKS[kind]
    nodes = f"{SCORES}  {masking}  p = Softmax(h)  y = MatMul(p, values)"
    proto = model_for(nodes, feeds_for(5, 7, 9), **CONSTANTS, low=np.float32(low), zero=np.float32(0))
    for info, axes in zip(proto.graph.input, ({2: "queries"}, {2: "keys"}, {2: "keys"}, {0: "queries", 1: "keys"})):
        for axis, name in axes.items():
            info.type.tensor_type.shape.dim[axis].dim_param = name
    return session(proto, threads=threads)


@np.errstate(all="ignore")
def expected(kind, q, k, v, visible):
    scores, low = np.float64(q) @ k.repeat(3, 1).swapaxes(2, 3) * CONSTANTS["scale"], MASKS[kind][1]
    scores = np.where(visible, scores, low if kind.startswith("selected") else scores + low)
    weights = np.exp(scores - scores.max(3, keepdims=True))
    return np.float32(weights / weights.sum(3, keepdims=True) @ v.repeat(3, 1))


@pytest.mark.parametrize("kind", MASKS)
def test_masks_give_the_same_bits_on_any_threads(kind):
    sessions = [opened(kind, threads) for threads in (1, 2, 7, 16)]
    for queries, keys, window in (330, 330, 999), (100, 420, 50), (1, 700, 999), (3, 700, 140), (16, 16, 1):
        feeds = feeds_for(queries, keys, window)
        if kind != "added, small":  # There, float32 would round what is left of the scores.
            feeds["visible"][queries // 2 + 1 :][:1] = False
        first, *others = (each.run(None, feeds) for each in sessions)
        assert_same(first, [expected(kind, **feeds)])
        assert_same(others, [first] * 3, rtol=0, atol=0)


def test_an_added_mask_hides_neither_a_huge_score_nor_a_nan():
    masked = opened("added, small")
    for name, value in ("k", 1e5), ("k", np.nan), ("v", np.nan), ("v", np.inf):
        feeds = feeds_for(200, 200, 999)
        feeds[name][0, 1, -1, 3] = value
        assert_same(masked.run(None, feeds), [expected("added, small", **feeds)], 1e-2, 1e-2)


@pytest.mark.parametrize(("queries", "hidden"), [(128, slice(0, 96)), (1, slice(0, 256))])
def test_keys_that_are_selected_away_are_not_read(queries, hidden):
    feeds = feeds_for(queries, 400, 100)
    want = expected("selected", **feeds)
    feeds["v"][:, :, hidden] = np.nan
    assert_same(opened("selected").run(None, feeds), [want])


def test_keys_under_an_added_mask_are_skipped(monkeypatch):
    """Without the pass that would notice a NaN, one that is skipped leaves no trace."""
    monkeypatch.setenv("JITORT_CACHE_SIZE", "0")
    monkeypatch.setattr("jitort.runtime.execution.store._shared_code", OrderedDict())
    monkeypatch.setattr(attention._Schedule, "largest_key", lambda *_: as_expr(10.0))
    feeds = feeds_for(128, 400, 100)
    want = expected("added", **feeds)
    feeds["v"][:, :, :96] = np.nan
    assert_same(opened("added").run(None, feeds), [want])
