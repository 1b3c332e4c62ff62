"""The operators that converters and exporters write, beyond those of the standard."""

import numpy as np
import onnx
import onnxruntime
import pytest
from support import RANDOM, agrees, assert_same, each, i64, model_for, rand, run, session

import jitort


def i32(values):
    return np.array(values, np.int32)


def codes(*shape):
    return RANDOM.integers(0, 256, shape, np.uint8)


def all_agree(calls, feeds, domain="com.microsoft.", **others):
    nodes, outputs = each([domain + call for call in calls])
    agrees(nodes, feeds, outputs, **others)


def test_early_operators():
    calls = [
        "Affine<alpha=2.0, beta=-1.0>(x)",
        "Scale<scale=0.3>(x)",
        "ScaledTanh<alpha=2.0, beta=0.5>(x)",
        "ParametricSoftplus<alpha=2.0, beta=40.0>(x)",
        "ThresholdedRelu<alpha=0.5>(x)",
        "ImageScaler<scale=0.5, bias=[1.0, 2.0, 3.0]>(x)",
        "Crop<border=[1, 2, 3, 0]>(x)",
        "Crop<border=[1, 2, 0, 0], scale=[2, 5]>(x)",
        "DynamicSlice(x, starts, ends)",
        "DynamicSlice(x, starts, ends, axes)",
        "MeanVarianceNormalization(x)",
        "MeanVarianceNormalization<across_channels=1>(x)",
        "MeanVarianceNormalization<normalize_variance=0>(x)",
        "MemcpyFromHost(x)",
        "MemcpyToHost(x)",
    ]
    feeds = {"x": rand(2, 3, 5, 7) + 1, "starts": i64([1, -2])}
    all_agree(calls, feeds, "", opset=8, ends=i64([9, 4]), axes=i64([3, 2]))
    agrees("y = MeanVarianceNormalization(x)", {"x": rand(1, 2, 3, 3) * 1e-7}, opset=8)
    agrees("y = MeanVarianceNormalization<axes=[1]>(x)", {"x": rand(2, 9)}, opset=13)


def test_variants_of_the_standard():
    calls = [
        "Trilu(x)",
        "Trilu<upper=0>(x, one)",
        "GridSample(x, grid)",
        'GridSample<mode="nearest", padding_mode="border", align_corners=1>(x, grid)',
        "GatherND(x, places)",
        "Pad(x, pads, value)",
        'Pad<mode="reflect">(x, pads)',
        "ExpandDims(x, axis)",
        "SampleOp(x)",
        "UnfoldTensor<size=2>(x)",
        "UnfoldTensor<size=3, dim=2, step=2>(x)",
    ]
    feeds = {"x": rand(2, 3, 6, 5), "grid": rand(2, 2, 3, 2), "places": i32([[1, 2], [0, -1]])}
    pads = i64([[0, 0, 1, 2, 0, 0, 2, 0]])
    all_agree(calls, feeds, one=i64(1), axis=i32(-2), pads=pads, value=np.float32([7]))


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_range(dtype):
    feeds = {name: np.array(value, dtype) for name, value in {"a": 2, "b": 9, "step": -3}.items()}
    all_agree(["Range(a, b)", "Range(b, a, step)", "Range(b, a)"], feeds)


def test_unique():
    agrees("y, places, counts = com.microsoft.Unique(x)", {"x": np.float32([2, 1, 1, 3, 4, 3, 2])}, "y places counts")
    got = run(
        "y, places, counts = com.microsoft.Unique(x)", {"x": np.array(["b", "a", "b"], object)}, "y places counts"
    )
    assert [part.tolist() for part in got] == [["b", "a"], [0, 1, 0], [2, 1]]


def test_a_sequence_is_copied():
    (y,) = run("s = SequenceConstruct(x, x) t = MemcpyToHost(s) y = ConcatFromSequence<axis=0>(t)", {"x": i32([1, 2])})
    assert y.tolist() == [1, 2, 1, 2]


def test_products_of_16_bits_wrap_around():
    a, b = (RANDOM.integers(-32768, 32768, shape, np.int16) for shape in ((2, 3, 9), (9, 5)))
    a[0], b[:, 0] = -32768, -32768
    all_agree(["MatMulInteger16(a, b)", "MatMulInteger16(a, w)"], {"a": a, "b": b}, w=b)


def test_fed_pads_of_a_transposed_convolution():
    node = "y = com.microsoft.ConvTransposeWithDynamicPads<strides=[2, 2], output_padding=[1, 0]>(x, w, pads, b)"
    agrees(node, {"x": rand(1, 2, 4, 3), "pads": i64([1, 0, 2, 1])}, w=rand(2, 3, 3, 3), b=rand(3))


def test_channels_last_pool():
    pool = "NhwcMaxPool<kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 1], ceil_mode=1>"
    all_agree([f"{pool}(x)", f"{pool}(s)"], {"x": codes(2, 6, 5, 19), "s": codes(1, 4, 5, 3).view(np.int8)})


@pytest.mark.parametrize(("extents", "planes"), [((9,), (1, 1)), ((5, 7), (2, 3)), ((3, 4, 5), (1, 1))])
def test_masked_pool(extents, planes):
    rank, mask = len(extents), i32(RANDOM.random((*planes, *extents)) < 0.7)
    mask.flat[0] = 0
    how = f"kernel_shape={[3] * rank}, strides={[2] * rank}, pads={[1] * 2 * rank}"
    agrees(f"y = com.microsoft.MaxpoolWithMask<{how}>(x, m)", {"x": rand(2, 3, *extents), "m": mask})


def test_word_embedding():
    words = i32([[1, 2, 3, 4, 5], [3, 0, 0, 0, 0], [2, 5, 1, 0, 0], [4, 0, 2, 2, 0], [0, 0, 0, 0, 0]])
    node, weights = "y = com.microsoft.WordConvEmbedding(x, w, b, c)", {"w": rand(7, 1, 2, 3) / 3, "b": rand(7)}
    agrees(node, {"x": words[:-1]}, c=rand(6, 3), **weights)
    assert not run(node, {"x": words}, c=rand(6, 3), **weights)[0][-1].any()


def test_crop_and_resize():
    boxes = np.float32([[0, 0, 1, 1], [0.9, 0.2, 0.1, 0.7], [-0.3, 0.4, 0.8, 1.4], [np.nan, 0, 1, np.inf]])
    calls = [
        "CropAndResize<extrapolation_value=7.0>(x, boxes, images, size)",
        'CropAndResize<mode="nearest">(x, boxes, images, size)',
        "CropAndResize(x, boxes, images, thin)",
    ]
    feeds = {"x": rand(2, 3, 6, 8), "boxes": boxes, "images": i32([1, 0, 1, 0]), "size": i32([3, 19])}
    all_agree(calls, feeds, thin=i32([1, 2]))


def test_inverse():
    feeds = {"a": rand(2, 3, 3), "b": rand(11, 11, dtype=np.float64), "c": np.float16([[0, 2], [4, 0]])}
    all_agree(["Inverse(a)", "Inverse(b)", "Inverse(c)"], feeds, rtol=1e-3)
    assert not np.isfinite(run("y = com.microsoft.Inverse(x)", {"x": np.ones((2, 2), np.float32)})[0]).any()


def test_hashes():
    numbers = RANDOM.integers(-(2**62), 2**62, (2, 9))
    feeds = {np.dtype(t).name + "s": numbers.astype(t) for t in (np.int32, np.uint32, np.int64, np.float32, np.float64)}
    feeds["texts"] = np.array([["", "a", "ab", "abc"], ["abcd", "abcde", "größer", "日本語のテキスト"]], object)
    calls = [f"MurmurHash3{how}({name})" for name in (*feeds, "fixed") for how in ("", "<seed=-5, positive=0>")]
    all_agree(calls, feeds, fixed=numbers)


def test_time_warping():
    feeds = {"a": rand(7, 12), "ties": np.float32(RANDOM.integers(0, 2, (1, 6, 5))), "row": rand(1, 4)}
    all_agree([f"DynamicTimeWarping({name})" for name in feeds], feeds)


@pytest.mark.parametrize("is_plain", [True, False])
def test_attention_lstm(is_plain):
    ways, attended = (1, 6) if is_plain else (2, 2)
    shapes = {"w": (16, 3 + attended), "r": (16, 4), "qw": (4, 5), "mw": (6, 5), "v": (5,)}
    feeds = {"x": rand(4, 2, 3), "m": rand(2, 7, 6)}
    call = "<hidden_size=4>(x, w, r, , , , , , qw, mw, v, m)"
    if not is_plain:
        shapes |= {"b": (32,), "h0": (2, 4), "c0": (2, 4), "p": (12,), "aw": (10, attended)}
        feeds |= {"lens": i32([2, 4]), "mlens": i32([7, 3])}
        call = '<hidden_size=4, direction="bidirectional">(x, w, r, b, lens, h0, c0, p, qw, mw, v, m, mlens, aw)'
    weights = {name: rand(ways, *shape) / 2 for name, shape in shapes.items()}
    agrees(f"y, h, c = com.microsoft.AttnLSTM{call}", feeds, "y h c", **weights)


@pytest.mark.parametrize(("kind", "depth", "block", "rows"), [(0, 48, 64, 1), (1, 128, 64, 9), (1, 7, 16, 2)])
def test_bitsandbytes(kind, depth, block, rows):
    how, count = f"K={depth}, N=19, block_size={block}, quant_type={kind}", 19 * depth
    weights = {"w": codes(-(-count // 2)), "s": rand(-(-count // block))}
    calls, feeds = [f"MatMulBnb4<{how}>(x, w, s)"], {"x": rand(1, rows, depth)}
    if depth == 7:
        calls += [f"MatMulBnb4<{how}>(x, fed, s)"]
        feeds |= {"fed": weights["w"]}
    all_agree(calls, feeds, **weights)


@pytest.mark.parametrize("kind", [0, 1])
def test_early_four_bit_weights(kind):
    x, scales, halves = rand(3, 40), rand(5, 2, 1), codes(5, 2, 16)
    zeros = codes(5, 2, 1) % 16 if kind else np.uint8(8)
    blob = np.concatenate([scales.view(np.uint8), *[zeros][:kind], halves], -1).ravel()
    weights = (np.concatenate([halves & 15, halves >> 4], -1).astype(np.float32) - zeros) * scales
    want = x @ weights.reshape(5, 64)[:, :40].T
    nodes, outputs = each([f"com.microsoft.MatMulFpQ4<blk_quant_type={kind}>(x, {b}, shape)" for b in ("w", "fed")])
    feeds, constants = {"x": x, "fed": blob}, {"w": blob, "shape": i64([40, 5])}
    assert_same(run(nodes, feeds, outputs, **constants), [want, want], atol=1e-4)
    if np._core._multiarray_umath.__cpu_features__.get("AVX512_SKX"):  # Elsewhere, onnxruntime has no kernel.
        agrees(nodes, feeds, outputs, atol=1e-4, **constants)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_sparse_product(dtype):
    values, places, b = np.array([2, -3, 4], dtype), i64([[0, 1], [1, 2], [2, 3]]), (rand(5, 3) * 9).astype(dtype)
    node = "y = com.microsoft.SparseToDenseMatMul<alpha=2.0, transA=1, transB=1>(a, b)"
    proto = model_for(node, {"b": b}, open_shapes=True)  # onnxruntime infers shapes without the transposes.
    code = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
    proto.graph.input.append(onnx.helper.make_sparse_tensor_value_info("a", code, [None, None]))
    device = onnxruntime.OrtDevice.make("cpu", 0)
    a = onnxruntime.SparseTensor.sparse_coo_from_numpy(i64([3, 4]), values, places, device)
    feeds = {
        "a": onnxruntime.OrtValue.ort_value_from_sparse_tensor(a),
        "b": onnxruntime.OrtValue.ortvalue_from_numpy(b),
    }
    want = session(proto, onnxruntime).run_with_ort_values(["y"], feeds)[0].numpy()
    for open_shapes in False, True:
        proto = model_for(node, {"b": b}, open_shapes=open_shapes)
        parts = onnx.numpy_helper.from_array(values, "a"), onnx.numpy_helper.from_array(places)
        proto.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [3, 4]))
        assert_same(session(proto).run(None, {"b": b})[0], want)


@pytest.mark.parametrize(
    ("call", "inputs", "cause"),
    [
        ("Crop<border=[0, 2, 0, 0], scale=[2, 1]>", [rand(1, 1, 3, 3)], "too small"),
        ("Crop<border=[0, -1, 0, 0]>", [rand(1, 1, 3, 3)], "four sizes"),
        ("ImageScaler<bias=[1.0, 2.0]>", [rand(1, 3, 2, 2)], "must have the shape"),
        ("com.microsoft.Inverse", [rand(2, 3)], "must have the shape"),
        ("com.microsoft.UnfoldTensor<size=4>", [rand(3)], "too short"),
        ("com.microsoft.MurmurHash3", [codes(3)], "32 or 64 bits"),
        ("com.microsoft.DynamicTimeWarping", [rand(2, 3, 3)], "must have the shape"),
        ("com.microsoft.MaxpoolWithMask<kernel_shape=[2]>", [rand(1, 1, 4), i32([[[1]]])], "the mask must have"),
        ("com.microsoft.MatMulFpQ4", [rand(1, 32), codes(20), i64([32, 1])], "B must have the shape"),
        (
            "com.microsoft.MatMulBnb4<K=16, N=2, block_size=16, quant_type=1>",
            [rand(1, 16), codes(16), rand(1)],
            "absmax needs 2",
        ),
        (
            "com.microsoft.CropAndResize",
            [rand(2, 1, 3, 3), np.float32([[0, 0, 1, 1]]), i32([2]), i32([2, 2])],
            "batch index",
        ),
        ("com.microsoft.WordConvEmbedding", [i32([[1, 4]]), rand(2, 1, 2, 3), rand(2), rand(4, 3)], "letter 4 is out"),
    ],
)
def test_bad_input(call, inputs, cause):
    feeds = {f"x{n}": value for n, value in enumerate(inputs)}
    with pytest.raises(jitort.Error, match=cause):
        run(f"y = {call}({', '.join(feeds)})", feeds, opset=8)


def test_blocked_layouts_are_refused_with_advice():
    with pytest.raises(jitort.Fail, match="ORT_ENABLE_EXTENDED"):
        run("y = com.microsoft.nchwc.ReorderInput(x)", {"x": rand(1, 16, 2, 2)})
