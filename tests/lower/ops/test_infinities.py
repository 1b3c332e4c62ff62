"""Infinite, huge and NaN values reach only the outputs that they should."""

import ml_dtypes
import numpy as np
import pytest
from numpy import inf, nan
from support import assert_same, run

ROW = np.float32([[[[1, 2, 4, 8]]]])


def grid(*columns):
    return np.float32([[[[column, 0] for column in columns]]])


@pytest.mark.parametrize("corners", [0, 1])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding, want", [("zeros", [0] * 5), ("border", [8, 8, 1, 1, 1]), ("reflection", [1] * 5)])
def test_grid_sample_of_far_points(mode, padding, corners, want):
    node = f'y = GridSample<mode="{mode}", padding_mode="{padding}", align_corners={corners}>(x, g)'
    points = grid(inf, 3e38, -inf, -1e30, nan)
    assert run(node, {"x": ROW, "g": points})[0].ravel().tolist() == want
    assert run(node, {"x": ROW}, g=points)[0].ravel().tolist() == want


@pytest.mark.parametrize("bad", [inf, nan])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_neighbour_without_weight_is_not_felt(mode, bad):
    x = np.float32([[[[1, bad, 4, 8]]]])
    for padding in "zeros", "border", "reflection":
        node = f'y = GridSample<mode="{mode}", padding_mode="{padding}">(x, g)'
        assert_same(run(node, {"x": x, "g": grid(-0.75, -0.25, 0.25, 0.75)}), [x])
    node = f'y = Resize<mode="{mode}", coordinate_transformation_mode="asymmetric">(x, , s)'
    assert_same(run(node, {"x": x}, s=np.float32([1, 1, 2, 2]))[0][..., ::2, ::2], x)


def test_deformed_convolution_reads_only_its_points():
    x, offsets = np.float32([[[[1, nan, 4, 8, 9]]]]), np.zeros((1, 2, 1, 5), np.float32)
    offsets[0, 1, 0, 3:] = inf, nan
    (y,) = run("y = DeformConv(x, w, o)", {"x": x, "o": offsets}, w=np.ones((1, 1, 1, 1), np.float32))
    assert_same(y.ravel(), np.float32([1, nan, 4, 0, 0]))


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_region_outside_the_image_reads_nothing(mode):
    regions = np.float32([[20, 20, 22, 22], [inf, 0, inf, 1], [1, 0, 2, 1]])
    feeds = {"x": np.float32([[[[nan, 2, inf]]]]), "r": regions, "b": np.zeros(3, np.int64)}
    assert run(f'y = RoiAlign<mode="{mode}", sampling_ratio=1>(x, r, b)', feeds)[0].ravel().tolist() == [0, 0, 2]


@pytest.mark.parametrize("end", [inf, nan])
def test_crop_at_infinity_is_extrapolated(end):
    how = 'mode="linear", coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=7.0, axes=[3]'
    (y,) = run(f"y = Resize<{how}>(x, r, , s)", {"x": ROW, "r": np.float32([end, end])}, s=np.array([3]))
    assert y.ravel().tolist() == [7] * 3


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_clip_without_a_bound_is_finite(dtype):
    x, top = np.array([-inf, inf, nan], dtype), ml_dtypes.finfo(dtype).max
    cases = [("(x)", 13, [-top, top]), ("(x, b)", 13, [1, top]), ("(x, , b)", 13, [-top, 1])]
    if dtype is not ml_dtypes.bfloat16:
        cases += [("<min=1.0>(x)", 7, [1, top]), ("<max=1.0>(x)", 7, [-top, 1])]
    for call, opset, want in cases:
        assert_same(run(f"y = Clip{call}", {"x": x}, opset=opset, b=dtype(1)), [np.array([*want, nan], dtype)], 0, 0)


def test_inverse_square_keeps_a_denormal():
    x = np.float32([1e20, -3e19, 6e-20, 0, inf])
    (y,) = run("y = Pow(x, e)", {"x": x}, e=np.float32(-2))
    assert_same(y, np.float32([*x[:3].astype(float) ** -2, inf, 0]), 3e-7, 2e-45)


@pytest.mark.parametrize(
    "call",
    [
        "RMSNormalization<stash_type=11>(x, s)",
        "SimplifiedLayerNormalization<stash_type=11>(x, s)",
        "LayerNormalization<stash_type=11>(x, s)",
        "GroupNormalization<stash_type=11, num_groups=1>(x, s, b)",
    ],
)
def test_moments_stashed_as_doubles_do_not_overflow(call):
    x = np.float32([[[1e25, -1e25], [-1e25, 1e25]]])
    assert_same(run(f"y = {call}", {"x": x}, opset=23, s=np.float32([1, 1]), b=np.float32([0, 0])), [np.sign(x)])
