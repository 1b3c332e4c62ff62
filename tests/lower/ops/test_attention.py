"""Attention of every kind, against onnxruntime, with padded batches and caches."""

import numpy as np
import onnx.reference
import onnxruntime
import pytest
from support import agrees, assert_same, i64, model_for, rand, session

import jitort


def i32(values):
    return np.array(values, np.int32)


def rotary_caches(positions=32, pairs=8):
    angles = rand(positions, pairs)
    return {"cos": np.cos(angles), "sin": np.sin(angles)}


def test_standard_attention_with_grouped_heads_and_a_cache():
    feeds = {"q": rand(2, 3, 32), "k": rand(2, 3, 16), "v": rand(2, 3, 10), "m": rand(2, 1, 3, 8)}
    feeds |= {"pk": rand(2, 2, 5, 8), "pv": rand(2, 2, 5, 5)}
    node = "y, nk, nv = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1>(q, k, v, m, pk, pv)"
    agrees(node, feeds, "y nk nv", opset=23)


def test_a_query_that_sees_no_key_gives_zeros():
    mask = np.array([[True, False, True], [False, False, False]])
    feeds = {"q": rand(1, 2, 2, 4), "k": rand(1, 2, 3, 4), "v": rand(1, 2, 3, 4), "m": mask}
    (y,) = session(model_for("y = Attention(q, k, v, m)", feeds, opset=23)).run(None, feeds)
    assert y[:, :, 0].all() and not y[:, :, 1].any()


@pytest.mark.parametrize("length", [0, 1, 5])
def test_linear_attention_with_open_sizes(length):
    feeds = {"q": rand(2, length, 16), "k": rand(2, length, 8) / 2, "v": rand(2, length, 6), "s": rand(2, 2, 4, 3)}
    feeds |= {"decay": -abs(rand(2, length, 2)), "beta": rand(2, length, 1)}
    node = "y, state = LinearAttention<q_num_heads=4, kv_num_heads=2>(q, k, v, s, decay, beta)"
    proto = model_for(node, feeds, "y state", opset=29, open_shapes=True)
    assert_same(session(proto).run(None, feeds), onnx.reference.ReferenceEvaluator(proto).run(None, feeds))


MASKS = {
    "ends": i32([5, 2]),
    "ends and starts": i32([5, 4, 2, 0]),
    "of keys": i32([[1, 1, 1, 1, 1], [1, 0, 1, 0, 0]]),
    "of scores": i32(rand(2, 5, 5) > -0.5),
}


@pytest.mark.parametrize("mask", MASKS)
def test_attention_with_padding(mask):
    node = "y = com.microsoft.Attention<num_heads=2, qkv_hidden_sizes=[8, 8, 12]>(x, w, b, m)"
    agrees(node, {"x": rand(2, 5, 6), "m": MASKS[mask]}, w=rand(6, 28) / 2, b=rand(28))


def test_attention_with_a_cache():
    feeds = {"x": rand(2, 3, 8), "m": i32([[1] * 7, [0, 0] + [1] * 5]), "past": rand(2, 2, 2, 4, 4)}
    node = "y, present = com.microsoft.Attention<num_heads=2, unidirectional=1, scale=0.3>(x, w, b, m, past)"
    agrees(node, feeds, "y present", w=rand(8, 24) / 2, b=rand(24))


def test_multi_head_attention_with_a_cache():
    feeds = {name: rand(2, 3, 8) for name in "qkv"} | {"m": MASKS["of keys"], "extra": rand(1, 2, 3, 5)}
    feeds |= {"pk": rand(2, 2, 2, 4), "pv": rand(2, 2, 2, 4)}
    node = "y, nk, nv = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, v, b, m, extra, pk, pv)"
    agrees(node, feeds, "y nk nv", b=rand(24))


@pytest.mark.parametrize("shape", [(2, 5, 8), (2, 2, 5, 4)])
def test_multi_head_cross_attention(shape):
    feeds = {"q": rand(2, 3, 8), "k": rand(*shape), "v": rand(*shape), "m": MASKS["ends"]}
    agrees("y = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, v, b, m)", feeds, b=rand(24))


@pytest.mark.parametrize(
    ("attributes", "shape", "positions"),
    [
        ("interleaved=0", (2, 3, 32), [4]),
        ("interleaved=1", (2, 2, 3, 16), [[0, 1, 2], [9, 3, 31]]),
        ("num_heads=2, rotary_embedding_dim=16", (2, 3, 48), [[0, 1, 2], [9, 3, 31]]),
    ],
)
def test_rotary_embedding(attributes, shape, positions):
    node = f"y = com.microsoft.RotaryEmbedding<{attributes}>(x, p, cos, sin)"
    agrees(node, {"x": rand(*shape), "p": i64(positions)}, **rotary_caches())


def test_a_position_beyond_the_rotary_cache_is_an_error():
    feeds = {"x": rand(1, 2, 16), "p": i64([[0, 32]])}
    proto = model_for("y = com.microsoft.RotaryEmbedding(x, p, cos, sin)", feeds, **rotary_caches())
    with pytest.raises(jitort.InvalidArgument, match=r"position -?[0-9]+ is out of range"):
        session(proto).run(None, feeds)


def grouped(attributes="", extra=""):
    return f"""y, nk, nv = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1 {attributes}>
        (qkv, "", "", pk, pv, last, total, cos, sin {extra})"""


def grouped_feeds(length, cached, totals):
    batch = len(totals)
    feeds = {"qkv": rand(batch, length, 128), "pk": rand(batch, 2, cached, 16), "pv": rand(batch, 2, cached, 16)}
    return feeds | {"last": i32(totals) - 1, "total": i32(max(totals))}


@pytest.mark.parametrize(
    ("length", "cached", "totals", "attributes"),
    [
        pytest.param(5, 0, [5, 3], "", id="padded prompt"),
        pytest.param(1, 6, [7, 4], ", rotary_interleaved=1", id="padded step"),
        pytest.param(1, 12, [7, 4], ", softcap=2.0, scale=0.5", id="roomy cache"),
        pytest.param(3, 4, [7], ", local_window_size=3", id="second prompt"),
        pytest.param(6, 0, [6, 2], ", local_window_size=2", id="padding beyond the window"),
        pytest.param(5, 0, [5, 3], ", causal=0", id="bidirectional"),
        pytest.param(4, 0, [4], ", smooth_softmax=1", id="smooth"),
    ],
)
def test_group_query_attention(length, cached, totals, attributes):
    agrees(grouped(attributes), grouped_feeds(length, cached, totals), "y nk nv", **rotary_caches())


def test_group_query_attention_with_positions_a_bias_and_sinks():
    feeds = grouped_feeds(1, 4, [5, 3]) | {"p": i64([[9], [2]]), "bias": rand(2, 1, 1, 5), "sink": rand(4)}
    agrees(grouped(extra=", p, bias, sink"), feeds, "y nk nv", **rotary_caches())


def test_group_query_attention_shows_its_scores_and_counts_a_prompt_from_the_first_id():
    node = grouped(", qk_output=1", ", p").replace("nv =", "nv, scores =")
    feeds = grouped_feeds(3, 0, [3, 2]) | {"p": i64([[2, 5, 9], [4, 1, 0]])}
    agrees(node, feeds, "y nk nv scores", **rotary_caches())


def test_group_query_attention_on_another_layers_cache():
    feeds = grouped_feeds(1, 5, [5, 3]) | {"q": rand(2, 1, 64), "none": rand(2, 0, 32)}
    agrees(grouped().replace('qkv, "", ""', "q, none, none"), feeds, "y nk nv", **rotary_caches())


def test_a_growing_cache_compiles_nothing_more():
    feeds = grouped_feeds(4, 0, [4, 4])
    proto = model_for(grouped(), feeds, "y nk nv", open_shapes=True, **rotary_caches())
    ours, peer, compiled = session(proto), session(proto, onnxruntime), []
    for total in range(5, 12):
        got = ours.run(None, feeds)
        assert_same(got, peer.run(None, feeds))
        feeds = grouped_feeds(1, 0, [total, total - 2]) | {"pk": got[1], "pv": got[2]}
        compiled.append(ours.cache_info().programs)
    assert compiled[-1] == compiled[1] <= 2


@pytest.mark.parametrize("last", [-1, 7, 2**31 - 1])
def test_lengths_that_do_not_fit_the_cache_are_an_error(last):
    feeds = grouped_feeds(1, 6, [7, 4]) | {"last": i32([6, last])}
    with pytest.raises(jitort.InvalidArgument, match="seqlens_k"):
        session(model_for(grouped(), feeds, "y nk nv", **rotary_caches())).run(None, feeds)
