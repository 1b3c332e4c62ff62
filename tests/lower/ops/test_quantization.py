"""Quantisation, and products of quantised tensors."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from support import RANDOM, agrees, assert_same, model_for, rand, run

from jitort.ir.errors import InvalidArgument
from jitort.lower.ops.quantized import gguf


def codes(*shape, dtype=np.uint8):
    return np.asarray(RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True))


def scales(*shape):
    return np.asarray(RANDOM.uniform(0.005, 0.02, shape), np.float32)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16])
@pytest.mark.parametrize(("how", "shape"), [("axis=1", ()), ("axis=-2", (10,)), ("block_size=4", (2, 3, 19))])
def test_round_trip(dtype, how, shape):
    nodes = f"q = QuantizeLinear<{how}>(x, scale, zero)  y = DequantizeLinear<{how}>(q, scale, zero)"
    agrees(nodes, dict(x=rand(2, 10, 19)), "q y", scale=scales(*shape), zero=codes(*shape, dtype=dtype))


def test_scales_must_fit_the_axis():
    with pytest.raises(InvalidArgument, match=r"scale or zero point must have the shape \[4\], not \[3\]"):
        run("y = QuantizeLinear(x, scale)", dict(x=rand(2, 4), scale=scales(3)))


@pytest.mark.parametrize("x", [rand(5, 21), abs(rand(9)), np.zeros(4, np.float32)])
def test_dynamic_range(x):
    agrees("y, scale, zero = DynamicQuantizeLinear(x)", dict(x=x), "y scale zero")


def test_integer_matmul_is_exact():
    a, b, row_zero, column_zero = codes(2, 7, 300), codes(300, 21, dtype=np.int8), codes(7), codes(21, dtype=np.int8)
    want = (np.int32(a) - row_zero[:, None]) @ (np.int32(b) - column_zero)
    assert_same(run("y = MatMulInteger(a, b, za, zb)", dict(a=a), b=b, za=row_zero, zb=column_zero), [want])


def test_requantised_matmul():
    weights = dict(b=codes(9, 20), s=scales(), sb=scales(20), sy=np.float32(0.1), z=codes(), zb=codes(20))
    agrees("y = QLinearMatMul(a, s, z, b, sb, zb, sy, z)", dict(a=codes(5, 9)), **weights)


def test_convolutions_pad_with_the_zero_point():
    nodes = """sums = ConvInteger<pads=[1,1,1,1], group=2>(x, w, z, z)
               y = QLinearConv<pads=[1,0,2,1], strides=[2,1], group=2>(x, s, z, w, sw, z, sy, z, bias)"""
    weights = dict(w=codes(6, 2, 3, 3), s=scales(), sw=scales(6), sy=np.float32(0.1), z=np.uint8(120))
    agrees(nodes, dict(x=codes(1, 4, 6, 7)), "sums y", bias=np.int32(codes(6)) * 9, **weights)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", gguf._FORMATS)
def test_packed_formats(name):
    elements, size, _ = gguf._FORMATS[name]
    nodes, feeds = f'y = DequantizePacked<format="{name}", shape=[8, {elements * 2}]>(x)', dict(x=codes(16 * size))
    want = ReferenceEvaluator(model_for(nodes, feeds, opset=29)).run(None, feeds)
    assert_same(run(nodes, feeds, opset=29), want, rtol=1e-6, atol=0)
