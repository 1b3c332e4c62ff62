"""Attributes that the schemas let through, and that the lowerings must refuse."""

import numpy as np
import pytest
from support import rand, run

import jitort


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ('ConvTranspose<auto_pad="SAME">', "auto_pad"),
        ("ConvTranspose<kernel_shape=[3]>", "kernel_shape"),
        ("ConvTranspose<pads=[-1, 0]>", "pads must be"),
        ("ConvTranspose<pads=[1]>", "pads must be"),
        ("ConvTranspose<output_padding=[-1]>", "output_padding"),
        ("Conv<kernel_shape=[2, 2]>", "kernel_shape"),
    ],
)
def test_geometry_of_convolutions(node, message):
    with pytest.raises((jitort.Fail, jitort.InvalidGraph), match=message):
        run(f"y = {node}(x, w)", {"x": rand(1, 1, 3)}, w=rand(1, 1, 2))


def test_split_into_more_parts_than_it_has_outputs():
    with pytest.raises(jitort.Fail, match="num_outputs is 3, and there are 2"):
        run("a, b = Split<num_outputs=3>(x)", {"x": rand(6)}, "a b")


@pytest.mark.parametrize(
    "node",
    [
        "y = EyeLike<dtype=8>(x)",
        "y = RandomUniformLike<dtype=8>(x)",
        "z, y = LayerNormalization<stash_type=8>(x, one)",
        "y = QuantizeLinear<output_dtype=8>(x, one)",
    ],
)
def test_computed_numbers_cannot_be_strings(node):
    with pytest.raises(jitort.InvalidGraph, match="numeric type"):
        run(node, {"x": rand(2, 2)}, one=np.float32(1))
