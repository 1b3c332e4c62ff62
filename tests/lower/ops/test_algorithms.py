"""Operators that choose among algorithms, on both sides of each choice."""

import numpy as np
import pytest
from support import RANDOM, agrees, assert_same, i64, model_for, rand, run, session


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, np.uint32, np.int64, np.uint64])
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_is_a_stable_sort(dtype, largest):
    opened = session(
        model_for(
            f"y, at = TopK<largest={largest}>(x, k)",
            dict(x=np.zeros((1, 1), dtype), k=i64([1])),
            "y at",
            open_shapes=True,
        )
    )
    for length, k in (1, 1), (7, 0), (40, 3), (97, 97), (1000, 1), (1000, 60), (3001, 900):
        x = np.stack([RANDOM.integers(-100, 100, length), np.arange(length), np.zeros(length, int)]).astype(dtype)
        if x.dtype.kind == "f":
            x[0, ::13], x[2, ::2], x[1, ::-50] = np.nan, -0.0, -np.inf
        ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
        order = np.argsort(-ranks if largest else ranks, kind="stable")[:, :k]
        assert_same(opened.run(None, dict(x=x, k=i64([k]))), [np.take_along_axis(x, order, 1), order], 0, 0)


@pytest.mark.parametrize("inverse", [0, 1])
def test_fourier_transforms_of_any_length(inverse):
    nodes = f"y = DFT<inverse={inverse}>(x)"
    opened = session(model_for(nodes, dict(x=rand(1, 1, 2, dtype=np.float64)), open_shapes=True))
    for rows, length in (1, 1), (3, 2), (9, 31), (2, 37), (17, 360), (1, 1009), (8, 2 * 101):
        x = rand(rows, length, 2, dtype=np.float64)
        want = (np.fft.ifft if inverse else np.fft.fft)(x[..., 0] + 1j * x[..., 1])
        for got in [opened.run(None, dict(x=x)), *[run(nodes, dict(x=x))] * (length in (37, 360))]:
            assert_same(got, [np.stack([want.real, want.imag], -1)], 0, 1e-11)


@pytest.mark.parametrize("most", [3, 1000])
def test_many_boxes_are_suppressed(most):
    corners = np.float32(RANDOM.uniform(0, 100, (2, 300, 2)))
    boxes, scores = np.concatenate([corners, corners + 12], -1), np.float32(RANDOM.uniform(-1, 1, (2, 3, 300)))
    scores[0, 1] -= 5
    limits = dict(most=i64([most]), overlap=np.float32([0.3]), least=np.float32([-0.5]))
    agrees("y = NonMaxSuppression(boxes, scores, most, overlap, least)", dict(boxes=boxes, scores=scores), **limits)


@pytest.mark.parametrize(
    ("call", "image", "filters"),
    [
        ("Conv<group=16, pads=[1,1,1,1]>", (2, 64, 9, 11), (64, 4, 3, 3)),
        ("Conv<group=12, strides=[2,1]>", (1, 12, 9, 11), (24, 1, 3, 2)),
        ("Conv<group=3, pads=[5,5,5,5]>", (1, 3, 20, 70), (3, 1, 11, 11)),
        ("Conv<pads=[1,2,0,1], dilations=[1,2]>", (2, 24, 9, 11), (2, 24, 3, 3)),
        ("Conv<pads=[1,1,1,1,1,1]>", (1, 32, 9, 14, 15), (32, 32, 3, 3, 3)),
        ("ConvTranspose<group=20, strides=[2,3], pads=[1,1,0,1]>", (2, 20, 5, 6), (20, 2, 4, 4)),
    ],
)
def test_forms_of_convolution(call, image, filters):
    agrees(f"y = {call}(x, w)", dict(x=rand(*image)), atol=1e-3, w=rand(*filters))


def test_an_outlier_stays_within_its_windows_in_three_dimensions():
    x, w = rand(1, 32, 12, 16, 16), rand(32, 32, 3, 3, 3)
    x[0, 3, 5, 6, 7], x[0, 0, 9, 1, 14] = np.inf, 1e12
    (got,), (want,) = (
        run("y = Conv(x, w)", dict(x=np.nan_to_num(x, posinf=0) * (abs(x) < 9) if clean else x), w=w)
        for clean in (0, 1)
    )
    is_spoilt = np.zeros(got.shape, bool)
    is_spoilt[:, :, 3:6, 4:7, 5:8] = is_spoilt[:, :, 7:10, :2, 12:] = True
    np.testing.assert_allclose(got[~is_spoilt], want[~is_spoilt], atol=2e-3)


@pytest.mark.parametrize("operator", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, "])
def test_large_windows(operator):
    how = "kernel_shape=[7,6], pads=[3,1,2,2], strides=[2,3], dilations=[1,2], ceil_mode=1"
    agrees(f"y = {operator}{how}>(x)", dict(x=rand(2, 5, 20, 37)))


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
def test_borders_of_long_rows(mode):
    x = rand(5, 70)
    for left, right in (3, 20), (0, 69), (100, 150):
        opened = session(
            model_for(f'y = Pad<mode="{mode}">(x, pads)', dict(x=x), open_shapes=True, pads=i64([2, left, 1, right]))
        )
        assert_same(opened.run(None, dict(x=x)), [np.pad(x, ((2, 1), (left, right)), mode)], 0, 0)


@pytest.mark.parametrize("step", [-4, -3, -2, -1, 2, 3, 4])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_close_strides(step, dtype):
    x, (start, stop) = RANDOM.uniform(0, 200, (3, 257)).astype(dtype), (0, 999) if step > 0 else (-1, -999)
    how = dict(start=i64([start]), stop=i64([stop]), axis=i64([1]), step=i64([step]))
    assert_same(run("y = Slice(x, start, stop, axis, step)", dict(x=x), **how), [x[:, ::step]], 0, 0)


@pytest.mark.parametrize(
    ("nodes", "a", "b"),
    [
        ("y = MatMul(a, b)", (1, 37), (37, 70)),
        ("y = Gemm<transB=1>(a, b)", (1, 37), (70, 37)),
        ("y = MatMul(a, b)", (50, 3), (3, 4)),
        ("y = MatMul(a, b)", (30_000, 3), (3, 2)),
    ],
)
def test_thin_products(nodes, a, b):
    agrees(nodes, dict(a=rand(*a), b=rand(*b)), atol=1e-4)


def test_a_product_of_constants_leaves_no_kernel():
    a, b, x = rand(2, 9, 30), rand(30, 20), rand(2, 9, 20)
    opened = session(model_for("c = MatMul(a, b)  y = Add(x, c)", dict(x=x), a=a, b=b))
    assert_same(opened.run(None, dict(x=x)), [x + a @ b])
    assert opened.cache_info().kernels == 1


def test_a_tiled_operand_is_packed_once():
    agrees("t = Tile(w, times)  y = MatMul(x, t)", dict(x=rand(6, 9, 8)), w=rand(2, 8, 20), times=i64([3, 1, 1]))


@pytest.mark.parametrize(("shape", "axes"), [((37, 70), [0]), ((140_001,), [0]), ((700, 201), [0, 1])])
@pytest.mark.parametrize("operator", ["ReduceSum", "ReduceMax"])
def test_reductions_in_blocks(operator, shape, axes):
    agrees(f"y = {operator}(x, axes)", dict(x=RANDOM.integers(-1000, -1, shape)), axes=i64(axes))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_running_sums_side_by_side(axis):
    agrees("y = CumSum<reverse=1, exclusive=1>(x, axis)", dict(x=rand(3, 5, 37)), axis=i64(axis))


@pytest.mark.parametrize("how", ["strides=[3,2], pads=[1,0,2,1]", "strides=[5,4]", "strides=[2,2], dilations=[2,1]"])
def test_columns_with_strides(how):
    image = np.zeros((1, 2, 13, 14), np.float32)
    (blocks,) = run(f"y = MaxPool<kernel_shape=[4,3], {how}>(x)", dict(x=image))
    x = rand(1, 2 * 12, blocks[0, 0].size)
    agrees(f"y = Col2Im<{how}>(x, image, block)", dict(x=x), image=i64([13, 14]), block=i64([4, 3]))


@pytest.mark.parametrize("code", [np.uint8, np.int8])
def test_depthwise_on_codes(code):
    nodes = """q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  f = DequantizeLinear<axis=0>(w, t)
        y = Conv<group=20, pads=[1,2,1,0], strides=[1,2]>(d, f)"""
    weights = dict(w=RANDOM.integers(-128, 128, (20, 1, 3, 3)).astype(np.int8), t=abs(rand(20)) / 50)
    agrees(nodes, dict(x=rand(2, 20, 9, 23)), atol=1e-4, s=np.float32(0.02), z=code(17), **weights)
