import numpy as np
import onnxruntime
import pytest
from support import agrees, assert_same, i64, model_for, rand, run, session

import jitort

BOUNDS = np.int32([0, 1, 5, 7])


def ms(call, outputs="y"):
    return f"{', '.join(outputs.split())} = com.microsoft.{call}"


def same(call, feeds, outputs="y", rtol=1e-4, atol=1e-5, **weights):
    """Compares with onnxruntime, with open shapes."""
    proto = model_for(ms(call, outputs), feeds, outputs, open_shapes=True, **weights)
    assert_same(session(proto).run(None, feeds), session(proto, onnxruntime).run(None, feeds), rtol, atol)


@pytest.mark.parametrize("queries, keys, values, rates", [(4, 2, 2, 2), (2, 2, 4, 16)])
def test_linear_attention(queries, keys, values, rates):
    feeds = {"q": rand(2, 3, queries * 4), "k": rand(2, 3, keys * 4) / 2, "v": rand(2, 3, values * 5)}
    feeds |= {"p": rand(2, values, 4, 5), "g": -abs(rand(2, 3, rates)), "b": abs(rand(2, 3, values)) / 2}
    same(f"LinearAttention<q_num_heads={queries}, kv_num_heads={values}>(q, k, v, p, g, b)", feeds, "y s")


@pytest.mark.parametrize("gate, by_key", [("softplus", ()), ("sigmoid", (4,))])
def test_gated_delta_net_on_packed_sequences(gate, by_key):
    feeds = {"q": rand(7, 2, 4) / 100, "k": rand(7, 2, 4) / 100, "v": rand(7, 4, 70), "n": BOUNDS}
    feeds |= {"g": rand(7, 4, *by_key), "b": rand(7, 4), "p": rand(3, 4, 70, 4), "a": rand(4), "d": rand(4, *by_key)}
    attributes = f'gate_activation="{gate}", beta_activation="sigmoid", qk_l2_norm=1, state_update_capacity=1'
    same(f"GatedDeltaNet<{attributes}>(q, k, v, n, g, b, p, a, d, c)", feeds, "y s u", c=np.int32([1, 2, 1]))


def test_gated_delta_net_on_one_packed_input():
    feeds = {"q": rand(2, 3, 2 * 4 + 2 * 5) / 2, "b": abs(rand(2, 3, 2)) / 2, "p": rand(2, 2, 5, 4)}
    same('GatedDeltaNet<update_rule="delta", scale=0.3>(q, , , , , b, p)', feeds, "y s")


@pytest.mark.parametrize("bounds", [[0, 5, 3, 7], [1, 2, 3, 7], [0, 1, 2, 9], [0, -1, 2, 7], [0, 1, 2, 6]])
def test_bounds_that_do_not_fit_the_tokens(bounds):
    feeds = {"q": rand(7, 1, 4), "n": np.int32(bounds)}
    with pytest.raises(jitort.InvalidArgument, match="must rise from 0"):
        run(ms('GatedDeltaNet<update_rule="linear">(q, q, q, n)'), feeds)


def test_causal_convolutions():
    weights = {"w": rand(6, 1, 3), "b": rand(6)}
    call = 'CausalConvWithState<activation="silu", dilation=2, channels_last={}>(x, w, b, p)'
    same(call.format(0), {"x": rand(2, 6, 3), "p": rand(2, 6, 4)}, "y s", **weights)
    same(call.format(1), {"x": rand(2, 5, 2, 3), "p": rand(2, 4, 2, 3)}, "y s", **weights)
    feeds = {"x": rand(7, 6), "n": BOUNDS, "p": rand(3, 6, 4), "c": np.int32([2, 1, -1])}
    call = 'VarlenCausalConvWithState<activation="silu", dilation=2, state_update_capacity=2>(x, w, n, b, p, c)'
    same(call, feeds, "y s u", **weights)


@pytest.mark.parametrize(
    "call, shapes, outputs",
    [
        ("LinearAttentionGate(a, b, c, d)", [(2, 3, 4), (4,), (4,), (2, 3, 4)], "y z"),
        ("GatedRMSNorm(a, b, c)", [(2, 3, 12), (4,), (2, 3, 12)], "y"),
        ('GatedRMSNorm<activation="sigmoid", epsilon=0.1>(a, b, c)', [(3, 4), (4,), (3, 4)], "y"),
        ("GatedAdd(a, b, c)", [(2, 3, 5), (2, 3, 5), (2, 3, 1)], "y"),
        ("ScaledSiLU<alpha=0.3>(a)", [(2, 5)], "y"),
        ("ScaledSiLU<alpha=0.3>(a, b)", [(2, 5), ()], "y"),
        ("BranchwiseRMSNorm(a, b)", [(2, 3, 5), (15,)], "y"),
        ("BranchwiseRMSNorm<num_branches=3>(a, b)", [(2, 15), (5,)], "y"),
        ("HyperConnectionPreMix<reduction_scale=0.5>(a, b)", [(2, 3, 5), (2, 3)], "y"),
        ("HyperConnectionPreMix<num_branches=3>(a, b)", [(2, 15), (2, 15)], "y"),
        ("HyperConnectionPostMix(a, b, c, d)", [(2, 3, 5), (2, 5), (2, 3, 1), (2, 3, 3)], "y"),
        ("HyperConnectionPostMix<num_branches=3>(a, b, c)", [(2, 15), (2, 5), (2, 3, 5)], "y"),
        ("EngramGate(a, b, c, d, e, f)", [(1, 2, 3, 5), (1, 2, 3, 5), (1, 2, 5), (3, 5), (3, 5), (3, 5)], "y z"),
        ("MoEGroupRouter<top_k=3, n_group=4, topk_group=2>(a, b)", [(2, 5, 12), (12,)], "y"),
    ],
)
def test_gates(call, shapes, outputs):
    same(call, {name: rand(*shape) for name, shape in zip("abcdef", shapes)}, outputs)


def test_router_breaks_ties_and_gives_all_scores():
    feeds = {"a": np.zeros((1, 12), np.float32), "b": np.zeros(12, np.float32)}
    same("MoEGroupRouter<top_k=3, n_group=4, topk_group=2>(a, b)", feeds)
    feeds = {"a": rand(2, 256), "b": rand(12)}
    agrees('"", y, z = com.microsoft.MoEGroupRouter<top_k=3>(a, b, w)', feeds, "y z", w=rand(12, 256) / 16)


def test_products_are_rounded_to_float16():
    feeds = {name: rand(40, last, dtype=np.float16) for name, last in zip("abc", (9, 9, 1))}
    same("GatedAdd(a, b, c)", feeds, rtol=0, atol=0)


@pytest.mark.parametrize(
    "attributes, shape, width",
    [
        ("mrope_layout=0, scale=0.5, num_heads=2", (2, 3, 24), 6),
        ("mrope_layout=1, interleaved=1, rotary_embedding_dim=12, num_heads=2", (2, 2, 3, 16), 6),
        ("mrope_layout=1, rotary_embedding_dim=12, num_heads=2", (2, 3, 32), 6),
    ],
)
def test_three_positions_for_each_token(attributes, shape, width):
    feeds = {"x": rand(*shape), "p": np.arange(18).reshape(3, 2, 3) * 5 % 9}
    call = f"MRotaryEmbedding<mrope_section=[3, 2, 1], {attributes}>(x, p, c, s)"
    same(call, feeds, c=rand(9, width), s=rand(9, width))


def test_rotary_tables_as_wide_as_a_whole_head():
    feeds = {"x": rand(1, 3, 16), "p": i64([[3, 0, 2]]), "c": rand(4, 4), "s": rand(4, 4)}
    same("RotaryEmbedding<num_heads=2, rotary_embedding_dim=4>(x, p, c, s)", feeds)
    with pytest.raises(jitort.Error, match="4 angles cannot rotate 4"):
        run("y = RotaryEmbedding<num_heads=2, rotary_embedding_dim=4>(x, c, s, p)", feeds, opset=23)


@pytest.mark.parametrize("rest, dtype", [("", np.int32), (", p, o, e, g", np.int64), (", , , , g", np.int64)])
def test_ngram_hashes(rest, dtype):
    def ids(*values):
        return np.array(values, dtype)

    weights = {"m": ids(1 << 30 | 1, -77, 12345), "v": ids(101, 7, 13, 1009), "o": ids(0, 200, 400, 600), "e": dtype(2)}
    attributes = "max_ngram_size=3, n_head_per_ngram=2, pad_id=9, reset_on_eos=1"
    tokens, segments = ids(5, 6, 2, 7, 8, 3, 4), np.int32([0, 1, 1, 1, 2, 2, 2])
    feeds = {"x": tokens[None], "p": ids([2, 11]), "g": segments[None]}
    same(f"NGramHashMapping<{attributes}>(x, m, v{rest})", feeds, "y s", **weights)
    feeds = {"x": tokens, "n": BOUNDS, "p": ids([2, 11], [12, 13], [14, 2]), "g": segments}
    if "p" not in rest:
        same(f"VarlenNGramHashMapping<{attributes}>(x, m, v, n{rest})", feeds, "y s t" if rest else "y s", **weights)
        return
    feeds |= {"h": np.int32([[0, 0], [0, 1], [2, 2]]), "c": np.int32([2, 2, 1])}
    call = f"VarlenNGramHashMapping<{attributes}, state_update_capacity=2>(x, m, v, n{rest}, h, c)"
    same(call, feeds, "y s t u", **weights)


def in_place(opened, feeds, engine=onnxruntime):
    """The outputs, with the caches k and v written over pk and pv."""
    binding, values = opened.io_binding(), {name: engine.OrtValue.ortvalue_from_numpy(x) for name, x in feeds.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_output("y")
    for name in "kv":
        binding.bind_ortvalue_output(name, values["p" + name])
    opened.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


def test_sparse_attention():
    layout = {
        "r": np.int32([[0, 1, 3, 5], [0, 1, 2, 4]]),
        "c": np.int32([[0, 0, 1, 1, 2], [0, 1, 0, 2, -1]]),
        "cos": rand(48, 8),
        "sin": rand(48, 8),
    }
    attributes = "num_heads=4, kv_num_heads=2, sparse_block_size=16, do_rotary=1"
    nodes = ms(f"SparseAttention<{attributes}>(q, , , pk, pv, r, c, t, n, cos, sin)", "y k v")
    caches = {"pk": np.zeros((2, 2, 48, 16), np.float32), "pv": np.zeros((2, 2, 48, 16), np.float32)}
    for length, total in (37, 37), (1, 38):
        feeds = {"q": rand(2, length, 128), "t": np.int32([total]), "n": np.int32([total, total]), **caches}
        got = run(nodes, feeds, "y k v", **layout)
        theirs = session(model_for(nodes, feeds, "y k v", **layout), onnxruntime)
        assert_same(got, in_place(theirs, feeds))


@pytest.mark.parametrize("capacity, steps", [(4, [3, 1, 1, 6, 1]), (6, [9, 1, 1, 1, 2, 1])])
def test_a_sliding_cache(capacity, steps):
    attributes = "num_heads=2, kv_num_heads=1, local_window_size=4, sliding_window_cache=1, do_rotary=1"
    nodes = ms(f"GroupQueryAttention<{attributes}>(q, , , pk, pv, n, t, cos, sin)", "y k v")
    ours = theirs = [np.zeros((1, 1, capacity, 16), np.float32)] * 2
    example = {"q": rand(1, 1, 64), "n": np.int32([0]), "t": np.int32([1]), "pk": ours[0], "pv": ours[1]}
    proto = model_for(nodes, example, "y k v", open_shapes=True, cos=rand(16, 8), sin=rand(16, 8))
    engine, reference = session(proto), session(proto, onnxruntime)
    for length, total in zip(steps, np.cumsum(steps)):
        feeds = {"q": rand(1, length, 64), "n": np.int32([total - 1]), "t": np.int32([total])}
        got, *ours = engine.run(None, feeds | {"pk": ours[0], "pv": ours[1]})
        want, *theirs = in_place(reference, feeds | {"pk": theirs[0].copy(), "pv": theirs[1].copy()})
        held = next(n for n in range(total, 0, 3 - capacity) if n <= capacity)  # The other rows are unspecified.
        assert_same([got, *[x[:, :, :held] for x in ours]], [want, *[x[:, :, :held] for x in theirs]])
    feeds = {"q": rand(1, 1, 64), "n": np.int32([total]), "t": np.int32([total + 1]), "pk": ours[0], "pv": ours[1]}
    want = engine.run(None, feeds)
    assert_same(in_place(engine, feeds, jitort), want)


@pytest.mark.parametrize(
    "bits, mode, cached, length", [(8, "PER_CHANNEL", 0, 3), (8, "PER_TENSOR", 3, 1), (4, "PER_CHANNEL", 3, 2)]
)
def test_a_quantized_cache(bits, mode, cached, length):
    caches = np.random.default_rng(0).integers(0, 256, (2, 1, 2, cached, 2 * bits), np.uint8)
    pk, pv = caches.view(np.int8) if bits == 8 else caches
    ks, vs = (1 + abs(rand(2, *((1, 2, 1, 16) if mode == "PER_CHANNEL" else (1,))))) / (1 << bits - 1)
    feeds = {"q": rand(1, length, 128), "pk": pk, "pv": pv, "n": np.int32([cached + length - 1])}
    attributes = f'num_heads=4, kv_num_heads=2, k_quant_type="{mode}", v_quant_type="{mode}", kv_cache_bit_width={bits}'
    call = f"GroupQueryAttention<{attributes}>(q, , , pk, pv, n, t, , , , , , ks, vs)"
    same(call, feeds | {"t": feeds["n"] + 1}, "y k v", ks=ks, vs=vs)
