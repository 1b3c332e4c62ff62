"""Pools, resizing, sampling and boxes."""

import io

import numpy as np
import pytest
from PIL import Image
from support import RANDOM, agrees, assert_same, i64, model_for, rand, session

import jitort

WINDOWS = [
    "kernel_shape=[3,2], strides=[2,1], pads=[1,0,2,1]",
    "kernel_shape=[3,3], strides=[2,3], pads=[1,1,1,1], ceil_mode=1",
    "kernel_shape=[2,3], dilations=[2,2], pads=[1,1,0,1]",
    'kernel_shape=[3,2], strides=[2,2], auto_pad="SAME_LOWER"',
]


@pytest.mark.parametrize("window", WINDOWS)
def test_pools(window):
    nodes = f"""a, b = MaxPool<{window}>(x)  c = AveragePool<{window}>(x)
                d = AveragePool<{window}, count_include_pad=1>(x)"""
    agrees(nodes, {"x": np.round(rand(2, 5, 8, 7) - 1)}, "a b c d")


def test_a_pool_may_be_empty():
    agrees("y = MaxPool<kernel_shape=[2]>(x)  z = AveragePool<kernel_shape=[2]>(x)", {"x": rand(2, 3, 1)}, "y z")


def test_global_pools_and_unpooling():
    nodes = """a = GlobalMaxPool(x)  b = GlobalAveragePool(x)  c = GlobalLpPool(x)  e = LpPool<kernel_shape=[3], p=3>(x)
               m, at = MaxPool<kernel_shape=[2], strides=[2]>(x)  d = MaxUnpool<kernel_shape=[2], strides=[2]>(m, at)"""
    agrees(nodes, {"x": rand(2, 3, 38)}, "a b c d e")


@pytest.mark.parametrize(
    ("transform", "scales"), [("half_pixel", (2, 0.7)), ("asymmetric", (1.5, 3)), ("align_corners", (1, 2))]
)
def test_resize(transform, scales):
    ways = [
        'mode="linear"',
        'mode="cubic", exclude_outside=1',
        'nearest_mode="ceil"',
        'nearest_mode="round_prefer_floor"',
    ]
    how = f'coordinate_transformation_mode="{transform}"'
    nodes = " ".join(f'{name} = Resize<{way}, {how}>(x, "", scales)' for name, way in zip("abcd", ways))
    agrees(nodes, {"x": rand(1, 2, 10, 7)}, "a b c d", scales=np.float32([1, 1, *scales]))


def test_resize_by_fed_scales_and_sizes():
    nodes = 'y = Resize<mode="linear">(x, "", scales)  z = Resize<mode="cubic", antialias=1>(x, "", "", to)'
    agrees(nodes, {"x": rand(2, 2, 11, 20), "scales": np.float32([1, 1, 0.53, 1.9]), "to": i64([2, 2, 4, 7])}, "y z")


@pytest.mark.parametrize("to", [(7, 12), (4, 18), (8, 3)])
def test_resize_by_constant_sizes(to):
    agrees('y = Resize(x, "", "", to)', {"x": rand(4, 6)}, to=i64(to))


def test_integers_are_interpolated_and_truncated():
    pixels = RANDOM.integers(0, 256, (5, 9), np.uint8)
    agrees('y = Resize<mode="linear">(x, "", scales)', {"x": pixels}, scales=np.float32([2, 4]))


def test_one_stage_resizes_every_image():
    proto = model_for('y = Resize(x, "", scales)', {"x": rand(1, 1)}, open_shapes=True, scales=np.float32([2, 0.5]))
    opened = session(proto)
    for x in rand(3, 8), rand(5, 31), rand(1, 2):
        assert_same(opened.run(None, {"x": x}), [x.repeat(2, 0)[:, :-1:2]])
    assert opened.cache_info().compilations == 1


@pytest.mark.parametrize(
    ("mode", "padding", "corners"),
    [("linear", "zeros", 0), ("cubic", "border", 1), ("nearest", "reflection", 1), ("linear", "reflection", 0)],
)
def test_grid_sample(mode, padding, corners):
    nodes = f'y = GridSample<mode="{mode}", padding_mode="{padding}", align_corners={corners}>(x, grid)'
    agrees(nodes, {"x": rand(2, 3, 4, 5), "grid": rand(2, 3, 6, 2) * 2})


def test_a_wild_grid_reads_nothing():
    feeds = {"x": rand(1, 1, 3, 3), "grid": np.float32([[[[np.nan, 0], [np.inf, 0], [0, -1e30]]]])}
    assert not session(model_for("y = GridSample(x, grid)", feeds)).run(None, feeds)[0].any()


def test_affine_grid_and_col2im():
    agrees("y = AffineGrid(theta, size)", {"theta": rand(2, 2, 3), "size": i64([2, 1, 4, 5])})
    how = "strides=[2,1], pads=[1,0,1,0], dilations=[1,2]"
    agrees(f"y = Col2Im<{how}>(x, image, block)", {"x": rand(2, 12, 12)}, image=i64([5, 6]), block=i64([3, 2]))


def test_deform_conv():
    feeds = {"x": rand(2, 4, 5, 6), "offset": rand(2, 24, 4, 4), "mask": rand(2, 12, 4, 4)}
    nodes = "y = DeformConv<group=2, offset_group=2>(x, w, offset, b, mask)"
    agrees(nodes, feeds, opset=22, w=rand(6, 2, 2, 3), b=rand(6))


def test_regions():
    rois = np.float32([[0, 1, 1, 7, 5], [1, -3, 2.5, 4, 14], [1, 3, 3, 3, 3]])
    nodes = """a = RoiAlign<output_height=2, output_width=3>(x, boxes, images)
               b = RoiAlign<mode="max", sampling_ratio=2, spatial_scale=0.5>(x, boxes, images)
               c = MaxRoiPool<pooled_shape=[2,3]>(x, rois)"""
    agrees(nodes, {"x": rand(2, 3, 8, 9), "rois": rois, "boxes": rois[:, 1:], "images": i64(rois[:, 0])}, "a b c")


@pytest.mark.parametrize("centred", [0, 1])
def test_non_max_suppression(centred):
    feeds = {"boxes": abs(rand(2, 60, 4)), "scores": np.round(rand(2, 3, 60), 1)}
    nodes = f"y = NonMaxSuppression<center_point_box={centred}>(boxes, scores, most, overlap, least)"
    agrees(nodes, feeds, most=i64([12]), overlap=np.float32([0.2]), least=np.float32([0.1]))


@pytest.mark.parametrize(
    ("nodes", "extra", "cause"),
    [
        ("y = MaxPool<kernel_shape=[9,9]>(x)", {}, "too small"),
        ("y = AveragePool<kernel_shape=[2,2], strides=[0,1]>(x)", {}, "strides"),
        ('y = Resize(x, "", scales)', {"scales": np.float32([1, 1, -2, 1])}, "scale"),
        ("y = RoiAlign(x, rois, images)", {"rois": rand(1, 4), "images": i64([1])}, "out of range"),
        ("y = RoiAlign(x, rois, images)", {"rois": np.float32([[0, 0, 1e30, 1]]), "images": i64([0])}, "too large"),
    ],
)
def test_bad_geometry(nodes, extra, cause):
    feeds = {"x": rand(1, 1, 4, 4), **extra}
    with pytest.raises(jitort.Error, match=cause):
        session(model_for(nodes, feeds, open_shapes=True)).run(None, feeds)


def test_image_decoder():
    pixels, file = RANDOM.integers(0, 256, (3, 4, 3), np.uint8), io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    data = np.frombuffer(file.getvalue(), np.uint8)
    opened = session(model_for('y = ImageDecoder<pixel_format="BGR">(x)', {"x": data}, open_shapes=True))
    assert_same(opened.run(None, {"x": data}), [pixels[..., ::-1]])
    assert opened.run(None, {"x": data[:20]})[0].shape == (0, 0, 3)
