"""Linear quantisation, and products of quantised tensors. Integer products are exact."""

from __future__ import annotations

from typing import Any

from jitort.ir.dtypes import FLOAT32, INT32, UINT8, DType
from jitort.ir.errors import InvalidArgument, InvalidGraph
from jitort.ir.expr import Expr, lift, maximum, minimum, rint, where
from jitort.ir.guards import equal, require, require_equal
from jitort.ir.sizes import ceil_div
from jitort.lower import narrow
from jitort.lower.contraction import matmul
from jitort.lower.ops.casts import cast, type_with_code
from jitort.lower.ops.convolution import conv
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor, compute, compute_parts


@lowering("QuantizeLinear", since=10)
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = type_with_code(output_dtype) if output_dtype else UINT8 if zero_point is None else zero_point.type
    if zero_point is not None and zero_point.type is not dtype:
        raise InvalidGraph(f"the output is to be {dtype}, and the zero point is {zero_point.type}")
    scale = spread(scale, x, axis, block_size)
    if precision:
        steps = cast(cast(x, to=precision) / cast(scale, to=precision), to=precision)
    else:
        steps = x.as_type(FLOAT32) / scale.as_type(FLOAT32)
    zero = None if zero_point is None else spread(zero_point, x, axis, block_size)
    return quantized(steps, zero, dtype, bool(saturate))


def quantized(steps: Tensor, zero_point: Tensor | None, dtype: DType, saturate: bool = True) -> Tensor:
    """The code of a value that is already divided by its scale."""

    def element(steps: Expr, zero: Expr | int) -> Expr:
        zero = zero.cast(steps.dtype) if isinstance(zero, Expr) else zero
        if dtype.is_float:
            return narrow.rounded(steps if zero_point is None else steps + zero, dtype, saturate)
        code = rint(steps) + zero
        code = where(code > dtype.lowest, code, dtype.lowest)  # NaN too, as in onnxruntime.
        return where(code < dtype.highest, code, dtype.highest).cast(INT32)

    return lift(element, steps, 0 if zero_point is None else zero_point).as_type(dtype)


@lowering("DequantizeLinear", since=10)
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = type_with_code(output_dtype) if output_dtype else scale.type
    steps = centred(x, None if zero_point is None else spread(zero_point, x, axis, block_size))
    return (steps.as_type(dtype) * spread(scale, x, axis, block_size).as_type(dtype)).as_type(dtype)


def centred(x: Tensor, zero_point: Tensor | None) -> Tensor:
    """How many steps each code lies from the zero point: int32, or float32 if the codes are floats."""
    dtype = FLOAT32 if x.dtype.is_float else INT32
    return (
        x.as_type(dtype) if zero_point is None else x.as_type(dtype) - zero_point.as_type(dtype).broadcast_to(x.shape)
    )


def spread(values: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """Scales or zero points, shaped to broadcast against `x`: one in all, or one to a slice or block of the axis."""
    if values.rank <= 1 and equal(values.size, 1):
        return values.reshape()
    before, extent, after = x.around(axis)
    expected = (*before, ceil_div(extent, block_size), *after) if block_size > 0 else (extent,)
    message = "quantisation parameters have the shape {}, and should have {}", values.shape, expected
    require(values.rank == len(expected), *message, error=InvalidArgument)
    for own, wanted in zip(values.shape, expected):
        require_equal(own, wanted, *message, error=InvalidArgument)
    if block_size > 0:
        return compute_parts((before, (extent,), after), lambda i, j, k: values[*i, j[0] // block_size, *k])
    return compute((extent, *[1] * len(after)), lambda i, *_: values[i])


@lowering("DynamicQuantizeLinear", since=11)
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The codes, their scale and their zero point."""
    low, high = _range(x)
    low, high = minimum(low, 0), maximum(high, 0)
    scale = where(high.eq(low), 1, (high - low) / UINT8.highest)
    zero_point = quantized(-low / scale, None, UINT8)
    return quantized(x / scale, zero_point, UINT8), scale, zero_point


def _range(x: Tensor) -> tuple[Tensor, Tensor]:
    """The least and the greatest element. One kernel finds both for each row, and threads share the rows."""
    if x.rank < 2:
        return x.min(), x.max()
    lows, highs = x.min(-1), x.max(-1)
    both = compute((*lows.shape, 2), lambda *i: where(i[-1] < 1, -lows[i[:-1]], highs[i[:-1]])).stored()
    extremes = both.max(range(lows.rank))
    return -extremes.pick(0, 0), extremes.pick(0, 1)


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
