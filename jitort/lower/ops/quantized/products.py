"""Products and convolutions of quantised tensors. Integer products are exact."""

from __future__ import annotations

from typing import Any

from jitort.ir.dtypes import FLOAT32
from jitort.lower.contraction import matmul
from jitort.lower.ops.nn.convolution import conv
from jitort.lower.ops.quantized.quantization import centred, quantized, spread
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor


@lowering("MatMulInteger", since=10)
def matmul_integer(
    a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None, *, site: Site
) -> Tensor:
    left = centred(a, None if a_zero_point is None else _per_row(a_zero_point))
    return matmul(site.target, left, centred(b, None if b_zero_point is None else _per_column(b_zero_point)))


@lowering("QLinearMatMul", since=10)
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    *,
    site: Site,
) -> Tensor:
    left, right = centred(a, _per_row(a_zero_point)), centred(b, _per_column(b_zero_point))
    if left.dtype is not right.dtype:
        left, right = left.as_type(FLOAT32), right.as_type(FLOAT32)
    sums = matmul(site.target, left, right).as_type(FLOAT32)
    factor = _per_row(a_scale) * _per_column(b_scale) / _per_row(y_scale)
    return quantized(sums * factor, _per_row(y_zero_point), y_zero_point.type)


def _per_column(values: Tensor) -> Tensor:
    return values.reshape() if values.size == 1 else values


def _per_row(values: Tensor) -> Tensor:
    values = _per_column(values)
    return values.unsqueeze(1) if values.rank == 1 else values


@lowering("ConvInteger", since=10)
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero_point: Tensor | None = None,
    w_zero_point: Tensor | None = None,
    *,
    site: Site,
    **attributes: Any,
) -> Tensor:
    return _integer_conv(x, x_zero_point, w, w_zero_point, None, site, attributes)


@lowering("QLinearConv", since=10)
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    bias: Tensor | None = None,
    *,
    site: Site,
    **attributes: Any,
) -> Tensor:
    sums = _integer_conv(x, x_zero_point, w, w_zero_point, bias, site, attributes).as_type(FLOAT32)
    factor = x_scale.reshape() * spread(w_scale, sums, 1) / y_scale.reshape()
    return quantized(sums * factor, y_zero_point.reshape(), y_zero_point.type)


def _integer_conv(
    x: Tensor,
    x_zero: Tensor | None,
    w: Tensor,
    w_zero: Tensor | None,
    bias: Tensor | None,
    site: Site,
    attributes: dict[str, Any],
) -> Tensor:
    image = centred(x, None if x_zero is None else x_zero.reshape())
    return conv(image, centred(w, None if w_zero is None else spread(w_zero, w, 0)), bias, site=site, **attributes)
