"""Products of small integers and of narrow weights, on every target that this machine can run."""

from types import SimpleNamespace

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from support import agrees, assert_same, model_for, samples, session

from jitort.compiler import Compiler
from jitort.ir.compiled.stage import Entry
from jitort.ir.program import Settings
from jitort.runtime.system import processor

# Those with bfloat16 have icelake's code.
RUNNABLE = [target.name for target in processor.runnable_targets() if "avx512bf16" not in target.features]


@pytest.fixture
def random():
    return np.random.default_rng(7)


@pytest.fixture(params=RUNNABLE)
def cpu(request, monkeypatch):
    monkeypatch.setenv("JITORT_CPU", request.param)


@pytest.fixture
def kernels(monkeypatch, tmp_path):
    """Gives the text of all kernels that have been compiled."""
    monkeypatch.setenv("JITORT_DUMP", str(tmp_path))
    return lambda suffix="loops": "".join(path.read_text() for path in tmp_path.glob(f"*.{suffix}"))


def codes(random, dtype, *shape):
    """Over the whole range, and often at its ends."""
    low, high = ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max
    return np.clip(random.integers(2 * low - high, 2 * high - low, shape), low, high).astype(dtype)


def opened(nodes, x, threads=1, **weights):
    return session(model_for(nodes, {"x": x}, open_shapes=True, **weights), threads=threads)


def result(opened, x):
    return opened.run(None, {"x": x})[0]


def n_bits(random, depth, columns, block, bits, level, zero_points):
    """The node, its initializers, and the matrix that they stand for."""
    blocks = -(-depth // block)

    def packed(values):
        values = np.pad(values, [(0, 0), (0, -values.shape[1] % (8 // bits))]).reshape(columns, -1, 8 // bits)
        return (values << np.arange(0, 8, bits)).sum(-1).astype(np.uint8)

    w, zeros = (random.integers(0, 1 << bits, (columns, n)) for n in (blocks * block, blocks))
    w[0] = (1 << bits) - 1
    scales = (2.0 ** random.integers(-1, 2, (columns, blocks))).astype(np.float32)
    weights = {"w": packed(w).reshape(columns, blocks, -1), "s": scales} | ({"z": packed(zeros)} if zero_points else {})
    matrix = (w - (zeros.repeat(block, 1) if zero_points else 1 << bits - 1)) * scales.repeat(block, 1)
    attributes = f"K={depth}, N={columns}, block_size={block}, bits={bits}, accuracy_level={level}"
    return f"y = com.microsoft.MatMulNBits<{attributes}>(x, {', '.join(weights)})", weights, matrix.T[:depth]


def whole_activations(random, rows, depth):
    """Rounding them to int8 loses nothing, as every sixteen have 127 among them."""
    x = np.maximum(codes(random, np.int8, rows, depth), -127).astype(np.float32)
    x[:, ::16], x[0] = -127, 127
    return x


def test_integer_products_are_exact_at_full_range(cpu, random, kernels):
    w, zeros = codes(random, np.int8, 1501, 37), codes(random, np.int8, 37)
    w[:, 0], zeros[0] = -128, 127
    batches = [codes(random, np.uint8, rows, 1501) for rows in (13, 1, 6)]
    product = opened("y = MatMulInteger(x, w, a, b)", batches[0], w=w, a=np.uint8(255), b=zeros)
    for x in batches:
        x[0] = 0
        assert_same(result(product, x), (x.astype(np.int32) - 255) @ (w.astype(np.int32) - zeros))
    assert ("Quad" if processor.choose_target().dots_bytes else "Pair") + "Contraction" in kernels()


@pytest.mark.parametrize(
    ("dtype", "zero", "bits"), [(np.uint8, 0, 8), (np.int8, -128, 8), (np.uint8, 131, 7), (np.int8, 5, 8)]
)
def test_byte_products_never_saturate(cpu, random, kernels, dtype, zero, bits):
    w = codes(random, np.int8, 1203, 70 + zero % 7) >> 8 - bits  # A kernel that is known already is not dumped.
    w[:, :2] = w.min(), w.max()
    lowest = np.iinfo(dtype).min
    x = codes(random, dtype, 40, 1203)
    x[:30] = random.integers(lowest, lowest + 128, (30, 1203))  # These rows take the quick way, but for two.
    x[9, 1200:1202], x[20, :2], x[39] = (lowest + 255, lowest + 2), lowest + 129, lowest + 255
    product = opened("y = MatMulInteger(x, w, a)", x, w=w, a=dtype(zero))
    for rows in x, x[39:], x[:7]:
        assert_same(result(product, rows), (rows.astype(np.int32) - zero) @ w.astype(np.int32))
    target = processor.choose_target()
    uses_bytes = target.dots_bytes or (target.multiplies_bytes and (bits == 7 or zero == lowest))
    assert ("QuadContraction" in kernels()) == uses_bytes


@pytest.mark.parametrize(
    ("image", "taps", "attributes"),
    [
        ((23, 18), (3, 3), "pads=[1, 1, 1, 1]"),
        ((200,), (5,), "dilations=[3], pads=[4, 0]"),
        ((20, 31), (1, 3), "group=1"),
    ],
)
def test_integer_winograd_is_exact_at_full_range(cpu, random, image, taps, attributes):
    x, w = codes(random, np.uint8, 2, 50, *image), codes(random, np.uint8, 67, 50, *taps)
    x[0], w[0], w[1] = 0, 0, 255
    nodes, weights = f"y = ConvInteger<{attributes}>(x, w, a, b)", dict(w=w, a=np.uint8(255), b=np.uint8(0))
    proto = model_for(nodes, {"x": x}, **weights)
    assert_same(result(session(proto), x), result(session(proto, onnxruntime), x))


def test_quantising_by_a_constant_rounds_as_a_division_does(cpu, random):
    for scale in np.float32([0.1, 1 / 3, 0.0123, 1.9999999]):
        ties = np.arange(-140.5, 140, dtype=np.float32) * scale
        x = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), [np.inf, -np.inf, 3e38]])
        x = x.astype(np.float32)
        with np.errstate(over="ignore"):
            want = np.clip(np.rint(x / scale) + 3, -128, 127).astype(np.int8)
        assert_same(result(opened("y = QuantizeLinear(x, s, z)", x, s=scale, z=np.int8(3)), x), want)


@pytest.mark.parametrize("depth", [2, 3, 18])
def test_both_integer_operands_may_change(random, depth):
    feeds = {"x": codes(random, np.uint8, 2, 5, depth), "w": codes(random, np.uint8, 2, depth, 19)}
    agrees("y = MatMulInteger(x, w)", feeds)


@pytest.mark.parametrize(
    ("channels", "filters", "attributes"),
    [
        (3, (20, 3, 3, 3), "pads=[1, 2, 1, 0], strides=[2, 1]"),
        (6, (10, 3, 2, 3), "group=2"),
        (1, (9, 1, 3, 3), "dilations=[2, 2], pads=[1, 1, 1, 1]"),
        (1, (9, 1, 2, 3), "strides=[1, 1]"),
        (8, (17, 8, 1, 1), "strides=[2, 2]"),
    ],
)
def test_integer_convolutions_are_exact(random, channels, filters, attributes):
    feeds, w = {"x": codes(random, np.uint8, 2, channels, 9, 8)}, codes(random, np.uint8, *filters)
    agrees(f"y = ConvInteger<{attributes}>(x, w, a, b)", feeds, w=w, a=np.uint8(200), b=np.uint8(3))


def test_integer_convolution_of_patches(random):
    x, w = codes(random, np.uint8, 2, 3, 12, 8), codes(random, np.uint8, 20, 3, 4, 4)
    agrees("y = ConvInteger<strides=[4,4]>(x, w, z)", {"x": x}, w=w, z=np.uint8(131))


def test_dequantised_operands_are_multiplied_as_integers(random, kernels):
    nodes = """a = DequantizeLinear(x, s, z) b = DequantizeLinear<axis=0>(w, t) c = Conv<pads=[1, 1, 1, 1]>(a, b)
        q = QuantizeLinear(c, u, z) d = DequantizeLinear(q, s, z) y = Conv<pads=[1, 1, 1, 1]>(d, b)"""
    scales = {"s": np.float32(0.5), "t": (2.0 ** random.integers(-2, 2, 16)).astype(np.float32), "u": np.float32(2048)}
    feeds, w = {"x": codes(random, np.uint8, 1, 16, 12, 12)}, codes(random, np.int8, 16, 16, 3, 3)
    agrees(nodes, feeds, rtol=0, atol=0, w=w, z=np.uint8(100), **scales)
    assert "dot_" in kernels() and "\nContraction" not in "\n" + kernels()


def test_a_float_sum_that_would_overflow_int32_stays_float():
    x, w = np.full((2, 40000), 255, np.uint8), np.full((40000, 3), 255, np.uint8)
    nodes = "a = DequantizeLinear(x, s) b = DequantizeLinear(w, s) y = MatMul(a, b)"
    got = result(session(model_for(nodes, {"x": x}, w=w, s=np.float32(1))), x)
    np.testing.assert_allclose(got, 40000 * 255 * 255, rtol=1e-3)


def test_scales_along_the_depth_stay_inside_the_sum(random):
    nodes = "a = DequantizeLinear(x, s) b = DequantizeLinear<axis=0>(w, s) y = MatMul(a, b)"
    scales = (2.0 ** random.integers(-2, 2, 32)).astype(np.float32)
    agrees(nodes, {"x": codes(random, np.int8, 3, 32)}, w=codes(random, np.int8, 32, 9), s=scales)


@pytest.mark.parametrize(("level", "kind"), [(4, "ByteContraction"), (0, "WideningContraction")])
def test_four_bit_products_are_exact_at_full_range(cpu, random, kernels, level, kind):
    nodes, weights, matrix = n_bits(random, 1000, 37 + level, 32, 4, level, zero_points=True)
    batches = [whole_activations(random, rows, 1000) for rows in (11, 1, 2)]
    product = opened(nodes, batches[0], **weights)
    for x in batches:
        assert_same(result(product, x), (x @ matrix).astype(np.float32), 0, 0)
    assert (kind if processor.choose_target().multiplies_bytes else "WideningContraction") in kernels()


@pytest.mark.parametrize(
    ("depth", "columns", "block", "bits", "level", "zero_points"),
    [(48, 5, 16, 4, 4, False), (300, 24, 128, 4, 4, True), (70, 50, 64, 8, 4, True), (64, 16, 32, 2, 4, False)],
)
def test_block_formats(random, depth, columns, block, bits, level, zero_points):
    nodes, weights, matrix = n_bits(random, depth, columns, block, bits, level, zero_points)
    for x in whole_activations(random, 7, depth), whole_activations(random, 1, depth)[0]:
        got = result(session(model_for(nodes, {"x": x}, **weights)), x)
        assert_same(got, (x @ matrix).astype(np.float32), 0, 0)


@pytest.mark.parametrize("level", [0, 4])
def test_activations_are_rounded_as_the_model_allows_whatever_the_threads(random, level):
    nodes, weights, _ = n_bits(random, 512, 400, 32, 4, level, zero_points=False)
    x = random.standard_normal((45, 512)).astype(np.float32)
    x[1], x[2, 5] = 0, np.nan
    one, three = (result(opened(nodes, x, threads, **weights), x) for threads in (1, 3))
    np.testing.assert_array_equal(one, three)
    assert not one[1].any() and np.isnan(one[2]).all()
    exact = result(session(model_for(nodes.replace("level=4", "level=0"), {"x": x}, **weights), onnxruntime), x)
    error = np.abs(one - exact)[3:].max() / np.abs(exact[3:]).max()
    assert 1e-4 < error < 2e-2 if level and processor.choose_target().multiplies_bytes else error < 1e-5


@pytest.mark.parametrize(("dtype", "block"), [(ml_dtypes.int4, 32), (ml_dtypes.uint4, 48), (np.int8, 0)])
def test_dequantised_weights_stay_narrow(random, kernels, dtype, block):
    shape = (-(-100 // block), 21) if block else (21,)
    nodes = f"b = DequantizeLinear<axis={int(not block)}, block_size={block}>(w, s, z) y = MatMul(x, b)"
    weights = {"w": codes(random, dtype, 100, 21), "z": codes(random, dtype, *shape)}
    scales = (2.0 ** random.integers(-2, 2, shape)).astype(np.float32)
    agrees(nodes, {"x": whole_activations(random, 10, 100).reshape(2, 5, 100)}, s=scales, **weights)
    assert "WideningContraction" in kernels()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_weights_stay_narrow(cpu, random, kernels, dtype):
    w = random.standard_normal((1100, 19)).astype(dtype)
    w[0, :3] = 1e-7, np.inf, np.nan
    batches = [random.standard_normal((rows, 1100)).astype(np.float32) for rows in (9, 1)]
    product = opened("b = Cast<to=1>(w) y = MatMul(x, b)", batches[0], w=w)
    for x in batches:
        assert_same(result(product, x), x @ w.astype(np.float32), atol=2e-4)
    assert "WideningContraction" in kernels()


@pytest.mark.parametrize(
    ("widening", "dtype"), [("Cast<to=1>(w)", np.float16), ("DequantizeLinear<axis=0>(w, s)", np.int8)]
)
def test_a_table_is_widened_after_the_lookup(random, kernels, widening, dtype):
    w, scales = codes(random, np.int8, 3000, 27).astype(dtype), random.random(3000, np.float32)
    agrees(f"t = {widening} y = Gather(t, x)", {"x": np.array([[5, -1], [0, 2998]])}, rtol=0, atol=0, w=w, s=scales)
    assert (": uint16" if dtype is np.float16 else ": int8") in kernels()


@pytest.mark.parametrize("shape", [(70,), (3, 5, 41)])
def test_the_range_of_a_dynamic_quantisation(random, shape):
    agrees("y, s, z = DynamicQuantizeLinear(x)", {"x": random.standard_normal(shape).astype(np.float32)}, "y s z")


@pytest.mark.parametrize(
    ("name", "instructions"),
    [
        ("haswell", ["vpmaddwd", "vpmaddubsw", "vcvtph2ps"]),
        ("alderlake", ["vpdpbusd"]),
        ("skylake-avx512", ["vpmaddwd", "vpmaddubsw"]),
        ("icelake", ["vpdpbusd"]),
        ("armv8", ["smlal", "fcvtl"]),
        ("neoverse-n1", ["sdot"]),
    ],
)
def test_each_target_gets_its_own_instructions(random, kernels, name, instructions):
    nodes, weights, _ = n_bits(random, 64, 64, 32, 4, 4, zero_points=False)
    nodes += " q, t, u = DynamicQuantizeLinear(x) p = MatMulInteger(q, i, u) f = Cast<to=1>(h) r = MatMul(x, f)"
    feeds = {"x": whole_activations(random, 12, 64)}
    weights |= {"i": codes(random, np.int8, 64, 64), "h": np.ones((64, 64), np.float16)}
    compile_for(name, model_for(nodes, feeds, "y p r", **weights), feeds)
    assert all(instruction in kernels("s") for instruction in instructions)
    assert "llvm." not in kernels("s")  # An intrinsic that LLVM does not know would be left as a call.


def compile_for(name, proto, feeds):
    compiler = Compiler(proto.SerializeToString(), Settings(name))
    store = SimpleNamespace(
        reuse_kernel=lambda _: None, ensure_code=lambda _, make: make(), ensure_weights=lambda *_: None
    )
    entry = Entry(compiler.signature.inputs, tuple(output.name for output in proto.graph.output))
    compiler.stage(entry, samples(feeds), store)
