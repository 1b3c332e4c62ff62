"""Operators on 8-bit codes, as static quantisation writes them: dequantise, compute, and quantise again."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jitort.ir.dtypes import FLOAT32, DType
from jitort.ir.errors import InvalidArgument, InvalidGraph
from jitort.ir.expr import where
from jitort.ir.guards import require
from jitort.lower.ops.math.activations import leaky_relu, sigmoid
from jitort.lower.ops.nn.pooling import average_pool, global_average_pool
from jitort.lower.ops.nn.softmax import flattening_softmax, softmax
from jitort.lower.ops.operands import plus
from jitort.lower.ops.quantized.products import matmul_integer, qlinear_conv
from jitort.lower.ops.quantized.quantization import dequantize_linear, quantize_linear, quantized
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor
from jitort.lower.tensor.views import concatenate

lowering("com.microsoft.QuantizeLinear")(quantize_linear)
lowering("com.microsoft.DequantizeLinear")(dequantize_linear)


def _real(codes: Tensor, scale: Tensor, zero_point: Tensor | None) -> Tensor:
    return dequantize_linear(codes, scale.reshape(), None if zero_point is None else zero_point.reshape())


def _codes(x: Tensor, dtype: DType, scale: Tensor, zero_point: Tensor | None) -> Tensor:
    return quantized(x / scale.reshape(), None if zero_point is None else zero_point.reshape(), dtype)


def _unary(operator: str, function: Callable[..., Tensor]) -> None:
    @lowering(f"com.microsoft.{operator}")
    def on_codes(
        x: Tensor,
        x_scale: Tensor,
        x_zero_point: Tensor | None,
        y_scale: Tensor,
        y_zero_point: Tensor | None = None,
        *,
        channels_last: int = 0,
        **attributes: Any,
    ) -> Tensor:
        real = _real(x, x_scale, x_zero_point)
        y = function(real.move_axis(-1, 1) if channels_last else real, **attributes)
        return _codes(y.move_axis(1, -1) if channels_last else y, x.type, y_scale, y_zero_point)


def _binary(operator: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    @lowering(f"com.microsoft.{operator}")
    def on_codes(
        a: Tensor,
        a_scale: Tensor,
        a_zero_point: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero_point: Tensor | None,
        y_scale: Tensor,
        y_zero_point: Tensor | None = None,
    ) -> Tensor:
        y = function(_real(a, a_scale, a_zero_point), _real(b, b_scale, b_zero_point))
        return _codes(y, a.type, y_scale, y_zero_point)


_unary("QLinearSigmoid", sigmoid)
_unary("QLinearLeakyRelu", leaky_relu)
_unary("QLinearAveragePool", average_pool)
_unary("QLinearGlobalAveragePool", global_average_pool)
_unary("QLinearReduceMean", lambda x, axes, keepdims: x.mean(axes or None, bool(keepdims)))
_unary("QLinearSoftmax", lambda x, opset, axis=-1: (softmax if opset >= 13 else flattening_softmax)(x, axis=axis))
_binary("QLinearAdd", lambda a, b: a + b)
_binary("QLinearMul", lambda a, b: a * b)


@lowering("com.microsoft.QLinearWhere")
def qlinear_where(
    condition: Tensor,
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    y: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    z_scale: Tensor,
    z_zero_point: Tensor,
) -> Tensor:
    z = where(condition, _real(x, x_scale, x_zero_point), _real(y, y_scale, y_zero_point))
    return _codes(z, x.type, z_scale, z_zero_point)


@lowering("com.microsoft.QLinearConcat")
def qlinear_concat(y_scale: Tensor, y_zero_point: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    if not inputs or len(inputs) % 3:
        raise InvalidGraph("each tensor must come with its scale and its zero point")
    parts = [_real(*inputs[start : start + 3]) for start in range(0, len(inputs), 3)]
    return concatenate([_codes(part, y_zero_point.type, y_scale, y_zero_point) for part in parts], axis)


@lowering("com.microsoft.QLinearConv")
def qlinear_conv_in_either_layout(
    x: Tensor, *inputs: Tensor, channels_last: int = 0, site: Site, **attributes: Any
) -> Tensor:
    y = qlinear_conv(x.move_axis(-1, 1) if channels_last else x, *inputs, site=site, **attributes)
    return (y.move_axis(1, -1) if channels_last else y).as_type(y.type)


@lowering("com.microsoft.QGemm")
def quantized_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero_point: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    site: Site,
) -> Tensor:
    require(
        a.rank == b.rank == 2, "the shapes {} and {} are not both matrices", a.shape, b.shape, error=InvalidArgument
    )
    left, right = a.transpose(1, 0) if transA else a, b.transpose(1, 0) if transB else b
    sums = matmul_integer(left, right, a_zero_point, b_zero_point, site=site)
    sums = plus(sums, c).as_type(FLOAT32)
    factor = a_scale.reshape() * b_scale * alpha
    if y_scale is None:
        return sums * factor
    dtype = (a if y_zero_point is None else y_zero_point).type
    return quantized(sums * (factor / y_scale.reshape()), y_zero_point, dtype)
