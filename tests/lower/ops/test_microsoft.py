"""The operators that onnxruntime's tools write, other than attention, against onnxruntime."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from support import RANDOM, agrees, assert_same, i64, model_for, rand, session

import jitort

f32 = np.float32


def codes(*shape, dtype=np.uint8):
    return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def small_codes(*shape):
    """Without VNNI, onnxruntime's sums of uint8 times int8 saturate unless the weights have seven bits."""
    return codes(*shape, dtype=np.int8) // 2


def scales(*shape):
    return RANDOM.uniform(0.01, 0.03, shape).astype(f32)


def agrees_within_a_step(node, feeds, **weights):
    """Codes may differ by one where a value lies next to the middle of two."""
    proto = model_for(node, feeds, open_shapes=True, **weights)
    (got,), (want,) = (session(proto, engine).run(None, feeds) for engine in (jitort, onnxruntime))
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    assert abs(got.astype(int) - want).max() <= 1
    assert (got != want).mean() < 0.05 and len(np.unique(want)) > 2


@pytest.mark.parametrize("call", ["Gelu(x)", "BiasGelu(x, b)", "FastGelu(x, b)", "QuickGelu<alpha=1.5>(x)"])
def test_gelu_family(call):
    agrees(f"y = com.microsoft.{call}", {"x": 3 * rand(2, 3, 20), "b": rand(20)})


@pytest.mark.parametrize(
    ("node", "outputs"),
    [
        ('y, "", "", sum = com.microsoft.SkipLayerNormalization(x, skip, g, b, c)', "y sum"),
        ('y, "", "", sum = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=0.1>(x, skip, g, c)', "y sum"),
        ("y, inverse = SimplifiedLayerNormalization<axis=-1, epsilon=0.1>(x, g)", "y inverse"),
    ],
)
def test_layer_norms(node, outputs):
    feeds = {"x": rand(2, 3, 20), "skip": rand(1, 3, 20), "g": rand(20), "b": rand(20), "c": rand(20)}
    agrees(node, feeds, outputs)


TOKENS = {
    "ids": np.array([[3, 9, 0], [1, 1, 4]], np.int32),
    "kinds": np.array([[0, 1, 1], [0, 0, 1]], np.int32),
    "mask": np.array([[1, 1, 1], [1, 0, 0]], np.int32),
}
TABLES = {"words": (10, 8), "places": (5, 8), "segments": (2, 8), "g": (8,), "b": (8,)}


@pytest.mark.parametrize("positions", ["", ", ids2"])
def test_embed_layer_normalization(positions):
    node = f"y, n, sum = com.microsoft.EmbedLayerNormalization(ids, kinds, {', '.join(TABLES)}, mask {positions})"
    feeds = TOKENS | {"ids2": np.array([[4, 2, 0]], np.int32)}
    agrees(node, feeds, "y n sum", **{name: rand(*shape) for name, shape in TABLES.items()})


@pytest.mark.parametrize("token", [-1, 4])
def test_an_unknown_token_is_an_error(token):
    feeds = {"ids": np.array([[1, token]], np.int32)}
    node = 'y = com.microsoft.EmbedLayerNormalization(ids, "", table, table, "", g, g)'
    with pytest.raises(jitort.InvalidArgument, match="out of range"):
        session(model_for(node, feeds, table=rand(4, 8), g=rand(8))).run(None, feeds)


def test_quantized_embed_layer_normalization():
    weights = {name: codes(*shape) for name, shape in TABLES.items()}
    parameters = {f"s{n}": scales() for n in range(5)} | {f"z{n}": codes() for n in range(5)}
    inputs = ", ".join(["ids", "kinds", *weights, "mask", *parameters])
    agrees(f"y, n = com.microsoft.QEmbedLayerNormalization({inputs})", TOKENS, "y n", **weights, **parameters)


@pytest.mark.parametrize(
    ("attributes", "a", "b"),
    [
        ("alpha=0.5, transB=1", (2, 3, 4), (5, 4)),
        ("transA=1, transBatchA=1, transBatchB=1", (4, 2, 3), (4, 2, 5)),
    ],
)
def test_fused_mat_mul(attributes, a, b):
    agrees(f"y = com.microsoft.FusedMatMul<{attributes}>(a, b)", {"a": rand(*a), "b": rand(*b)})


@pytest.mark.parametrize("activation", ['"Relu"', '"HardSigmoid", activation_alpha=0.3, activation_beta=0.4'])
def test_fused_gemm(activation):
    node = f"y = com.microsoft.FusedGemm<transB=1, activation={activation}>(a, b, c)"
    agrees(node, {"a": rand(3, 4)}, b=rand(5, 4), c=rand(5))


@pytest.mark.parametrize("activation", ['"Tanh"', '"Clip", activation_params=[-0.5, 2.0]'])
def test_fused_conv(activation):
    node = f"y = com.microsoft.FusedConv<pads=[1, 1, 1, 1], activation={activation}>(x, w, b, z)"
    agrees(node, {"x": rand(2, 3, 5, 6), "z": rand(2, 4, 5, 6)}, w=rand(4, 3, 3, 3) / 4, b=rand(4))


@pytest.mark.parametrize(("bits", "zeros"), [(4, "none"), (4, "packed"), (4, "float"), (8, "packed"), (2, "none")])
def test_mat_mul_n_bits(bits, zeros):
    weights = {"b": codes(10, 3, 4 * bits), "s": scales(10, 3), "c": rand(10)}
    weights |= {"none": {}, "packed": {"z": codes(10, -(-3 * bits // 8))}, "float": {"z": rand(10, 3) + 8}}[zeros]
    zero = "z" if "z" in weights else '""'
    node = f'y = com.microsoft.MatMulNBits<K=80, N=10, bits={bits}, block_size=32>(a, b, s, {zero}, "", c)'
    agrees(node, {"a": rand(2, 3, 80)}, atol=1e-4, **weights)


@pytest.mark.parametrize(
    ("bits", "data", "zeros"),
    [
        (4, codes(6, 24), None),
        (4, codes(6, 24), codes(6, 2)),
        (8, codes(6, 48), codes(6, 3)),
        (4, (codes(6, 48, dtype=np.int8) // 16).astype(ml_dtypes.int4), np.ones((6, 3), ml_dtypes.int4)),
    ],
)
def test_gather_block_quantized(bits, data, zeros):
    weights = {"data": data, "s": scales(6, 3)} | ({} if zeros is None else {"z": zeros})
    node = f"y = com.microsoft.GatherBlockQuantized<bits={bits}, block_size=16>(data, i, {', '.join([*weights][1:])})"
    agrees(node, {"i": i64([[0, 5], [-2, 6]])}, **weights)


@pytest.mark.parametrize("columns", [(), (7,)])
def test_dynamically_quantized_products(columns):
    weights = {"b": small_codes(20, 7), "s": scales(*columns), "z": small_codes(*columns) // 8, "c": rand(7)}
    agrees("y = com.microsoft.DynamicQuantizeMatMul(a, b, s, z, c)", {"a": rand(2, 3, 20)}, **weights)
    feeds = {"a": codes(2, 3, 20), "sa": scales(), "za": codes()}
    agrees("y = com.microsoft.MatMulIntegerToFloat(a, b, sa, s, za, z, c)", feeds, **weights)


def test_quantized_attention():
    feeds = {"x": codes(2, 3, 8), "m": np.array([5, 4], np.int32), "past": rand(2, 2, 2, 2, 4)}
    weights = {"w": codes(8, 24), "b": rand(24), "sx": scales() / 4, "sw": scales(24), "zx": codes(), "zw": codes(24)}
    node = "y, present = com.microsoft.QAttention<num_heads=2, unidirectional=1>(x, w, b, sx, sw, m, zx, zw, past)"
    agrees(node, feeds, "y present", atol=1e-4, **weights)


@pytest.mark.parametrize(("direction", "count", "columns"), [("forward", 1, ()), ("bidirectional", 2, (16,))])
def test_dynamic_quantize_lstm(direction, count, columns):
    weights = {"w": small_codes(count, 5, 16), "r": small_codes(count, 4, 16), "b": rand(count, 32)}
    weights |= {"s": scales(count, *columns), "z": np.zeros((count, *columns), np.int8)}
    node = f"""y, h, c = com.microsoft.DynamicQuantizeLSTM<hidden_size=4, direction="{direction}">
        (x, w, r, b, "", h0, "", "", s, z, s, z)"""
    agrees(node, {"x": rand(3, 2, 5), "h0": rand(count, 2, 4)}, "y h c", atol=1e-4, **weights)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    "call",
    [
        "QLinearAdd(a, sa, za, b, sb, zb, sy, zy)",
        "QLinearMul(a, sa, za, b, sb, zb, sy, zy)",
        "QLinearSigmoid(a, sa, za, fine, zy)",
        "QLinearLeakyRelu<alpha=0.2>(a, sa, za, sy, zy)",
        "QLinearSoftmax<opset=13, axis=1>(a, sa, za, fine, zy)",
        "QLinearAveragePool<kernel_shape=[3, 2], pads=[1, 0, 1, 0]>(a, sa, za, sy, zy)",
        "QLinearGlobalAveragePool<channels_last=1>(a, sa, za, fine, zy)",
        "QLinearConcat<axis=1>(sy, zy, a, sa, za, a, sb, zb)",
        "QLinearWhere(c, a, sa, za, b, sb, zb, sy, zy)",
    ],
)
def test_qlinear_family(call, dtype):
    middle = np.iinfo(dtype).min + 128
    feeds = {"a": codes(2, 3, 5, 6, dtype=dtype), "b": codes(3, 1, 6, dtype=dtype), "c": rand(5, 6) > 0}
    weights = {"sa": f32(0.0213), "sb": f32(0.0171), "sy": f32(0.0307), "fine": f32(1 / 256)}
    weights |= {"za": dtype(middle + 3), "zb": dtype(middle - 9), "zy": dtype(middle - 40)}
    agrees_within_a_step(f"y = com.microsoft.{call}", feeds, **weights)


def test_quantized_gemm():
    weights = {
        "sa": scales(),
        "za": np.uint8(120),
        "b": small_codes(7, 20),
        "sb": scales(7),
        "zb": np.zeros(7, np.int8),
    }
    weights |= {"c": codes(7).astype(np.int32) * 9}
    node, feeds = "y = com.microsoft.QGemm<transB=1, alpha=0.5>(a, sa, za, b, sb, zb, c {})", {"a": codes(9, 20)}
    agrees(node.format(""), feeds, **weights)
    agrees_within_a_step(node.format(", sy, zy"), feeds, sy=f32(0.05), zy=np.uint8(100), **weights)


def test_quantized_convolution_with_channels_last():
    weights = {"s": f32(0.02), "z": np.uint8(128), "w": codes(4, 3, 2, 2), "sy": f32(0.13)}
    node = "y = com.microsoft.QLinearConv<channels_last=1>(x, s, z, w, s, z, sy, z)"
    agrees_within_a_step(node, {"x": codes(1, 5, 6, 3)}, **weights)


def test_sixteen_bit_quantization():
    nodes = "q = com.microsoft.QuantizeLinear<axis=1>(x, s, z) y = com.microsoft.DequantizeLinear<axis=1>(q, s, z)"
    agrees(nodes, {"x": 100 * rand(4, 3)}, "q y", s=scales(3), z=np.array([1, -300, 0], np.int16))


def test_operators_that_onnxruntime_lacks_on_a_cpu_match_their_definitions():
    feeds = {"x": rand(2, 3, 8), "b": rand(8), "q": codes(4, 5)}
    nodes = """y = com.microsoft.BiasSplitGelu(x, b)
        mean = com.microsoft.QLinearReduceMean<axes=[1], keepdims=0>(q, s, z, s, z)"""
    y, mean = session(model_for(nodes, feeds, "y mean", s=f32(0.5), z=np.uint8(7))).run(None, feeds)
    spelled = "sum = Add(x, b) left, right = Split<axis=2, num_outputs=2>(sum) gate = Gelu(right) y = Mul(left, gate)"
    assert_same([y], session(model_for(spelled, feeds), onnxruntime).run(None, feeds))
    assert_same(mean, np.rint(feeds["q"].mean(1)).astype(np.uint8))


def test_weights_of_the_wrong_size_are_an_error():
    feeds = {"a": rand(1, 64)}
    node = "y = com.microsoft.MatMulNBits<K=64, N=4, bits=4, block_size=32>(a, b, s)"
    with pytest.raises(jitort.Error, match=r"MatMulNBits.*\[4, 1, 16\]"):
        session(model_for(node, feeds, b=codes(4, 1, 16), s=scales(4, 2))).run(None, feeds)
