import numpy as np
import onnxruntime
import pytest
from support import agrees, assert_same, model_for, rand, run, session

import jitort

SWIGLU = 'activation_type="swiglu", swiglu_fusion=1, activation_alpha=1.7, activation_beta=1.0, swiglu_limit=1.5'
QMOE = "y = com.microsoft.QMoE<k=2, {}>(x, r, a, s, c, b, t, d{})"


def codes(*shape):
    return np.random.default_rng(sum(shape)).integers(0, 256, shape, np.uint8)


def quantized(bits, block, hidden=64, inner=32, experts=4):
    def scales(columns, depth):
        return (1 + abs(rand(experts, columns, *([depth // block] if block else [])))) / (4 << bits)

    up, down = codes(experts, 2 * inner, hidden * bits // 8), codes(experts, hidden, inner * bits // 8)
    biases = {"c": rand(experts, 2 * inner), "d": rand(experts, hidden)}
    return {"a": up, "s": scales(2 * inner, hidden), "b": down, "t": scales(hidden, inner), **biases}


def agrees_for_any_tokens(nodes, hidden, weights):
    """The counts give an expert no row, a few, tiles of every height, and several groups."""
    feeds = [{"x": rand(n, hidden), "r": rand(n, 4)} for n in (5, 1, 23, 250)]
    proto = model_for(nodes, feeds[0], open_shapes=True, **weights)
    ours, theirs = session(proto, threads=2), session(proto, onnxruntime)
    for feed in feeds:
        assert_same(ours.run(None, feed), theirs.run(None, feed))


@pytest.mark.parametrize(
    "attributes, rows",
    [(SWIGLU, 14), ('activation_type="gelu", normalize_routing_weights=1', 7)],
)
def test_float_experts(attributes, rows):
    weights = {"a": rand(4, rows, 20) / 4, "c": rand(4, rows), "b": rand(4, 20, 7) / 4, "d": rand(4, 20)}
    agrees_for_any_tokens(f"y = com.microsoft.MoE<k=2, {attributes}>(x, r, a, c, b, d)", 20, weights)


def test_one_token_with_fed_weights_and_tied_experts():
    feeds = {"x": rand(1, 1, 8), "r": np.float32([[1, 1, 1, 2]]), "a": rand(4, 6, 8), "b": rand(4, 8, 6)}
    agrees('y = com.microsoft.MoE<k=2, activation_type="silu">(x, r, a, , b)', feeds)


@pytest.mark.parametrize("bits, block, zeros", [(4, 32, False), (8, 0, True), (2, 16, True)])
def test_quantized_experts(bits, block, zeros):
    hidden, inner = (64, 32) if block else (40, 24)
    weights = quantized(bits, block, hidden, inner)
    for name, scales in (("u", weights["s"]), ("v", weights["t"])) if zeros else ():
        weights[name] = codes(*scales.shape[:-1], -(-scales.shape[-1] * bits // 8))
    attributes = f"{SWIGLU}, expert_weight_bits={bits}" + f", block_size={block}" * (block > 0)
    agrees_for_any_tokens(QMOE.format(attributes, ", , , , u, v" * zeros), hidden, weights)


def test_activations_rounded_to_int8():
    nodes, weights = QMOE.format(f"{SWIGLU}, block_size=32, accuracy_level=4", ""), quantized(4, 32)
    feeds = {"x": rand(103, 64), "r": rand(103, 4)}
    (got,) = run(nodes, feeds, **weights)
    (want,) = session(model_for(nodes, feeds, **weights), onnxruntime).run(None, feeds)
    assert np.isclose(got, want, 1e-4, 1e-5).all(1).mean() > 0.95
    # In the other rows, a last bit has rounded an activation the other way: one step of it, times a weight.
    assert abs(got - want).max() <= 1.5 * 2.5 / 127 * 8 * weights["t"].max()


@pytest.mark.parametrize("normalize", [0, 1])
def test_router_weights_and_fed_codes(normalize):
    feeds = {"x": rand(2, 3, 64), "r": rand(6, 4), "w": rand(6, 4) + 1, **quantized(4, 0)}
    nodes = QMOE.format(f"{SWIGLU}, normalize_routing_weights={normalize}", ", , , , , , , w")
    assert_same(run(nodes, feeds), session(model_for(nodes, feeds), onnxruntime).run(None, feeds))


def test_routers_that_give_no_numbers():
    feeds = {"x": rand(3, 8), "r": np.float32([[np.nan] * 4, [-np.inf] * 4, [0, -np.inf, -np.inf, -np.inf]])}
    a, b = rand(4, 6, 8), rand(4, 8, 6)
    (y,) = run('y = com.microsoft.MoE<k=3, activation_type="identity">(x, r, a, , b)', feeds, a=a, b=b)
    assert np.isnan(y[:2]).all()
    assert_same([y[2]], [b[0] @ a[0] @ feeds["x"][2]])


@pytest.mark.parametrize(
    "change, message",
    [
        ({"r": rand(2, 4)}, "router_probs must have the shape"),
        ({"r": rand(3, 1)}, "k is 2"),
        ({"r": rand(3, 5)}, "fc1_experts_weights must have the shape"),
        ({"t": rand(4, 63)}, "fc2_scales must have the shape"),
        ({"d": rand(3, 64)}, "bias must have the shape"),
    ],
)
def test_shapes_that_do_not_fit(change, message):
    with pytest.raises(jitort.InvalidArgument, match=message):
        run(QMOE.format(SWIGLU, ""), {"x": rand(3, 64), "r": rand(3, 4), **quantized(4, 0), **change})
