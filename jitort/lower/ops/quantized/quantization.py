"""Linear quantisation: from numbers to codes, and back."""

from __future__ import annotations

from functools import partial

import numpy as np

from jitort.ir.dtypes import FLOAT32, INT8, INT32, UINT8, DType
from jitort.ir.errors import InvalidGraph
from jitort.ir.expr import Expr, as_expr, const, fma, lift, maximum, minimum, rint, where
from jitort.ir.guards import equal
from jitort.ir.sizes import ceil_div
from jitort.ir.target import Target
from jitort.lower.ops.operands import require_shape
from jitort.lower.ops.tensor.casts import cast, numeric_type
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor, compute, compute_parts, full, narrow_types

_ROUNDER = 1.5 * 2**23  # Adding it leaves a float32 with the nearest whole number in its low bits.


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
    site: Site,
) -> Tensor:
    dtype = numeric_type(output_dtype) if output_dtype else UINT8 if zero_point is None else zero_point.type
    if zero_point is not None and zero_point.type is not dtype:
        raise InvalidGraph(f"the output is to be {dtype}, and the zero point is {zero_point.type}")
    scale = spread(scale, x, axis, block_size)
    if precision:
        steps = cast(cast(x, to=precision) / cast(scale, to=precision), to=precision)
    elif dtype.is_float:
        steps = x.as_type(FLOAT32) / scale.as_type(FLOAT32)
    else:
        steps = lift(partial(_whole_steps, site.target), x.as_type(FLOAT32), scale.as_type(FLOAT32))
    zero = None if zero_point is None else spread(zero_point, x, axis, block_size)
    return quantized(steps, zero, dtype, bool(saturate))


def _whole_steps(target: Target, x: Expr, scale: Expr) -> Expr:
    """`x / scale`, wherever that makes a difference to an integer code.

    A division takes as long as the rest of an epilogue. The product with the reciprocal, corrected once, is the same
    number (Brisebarre, Muller and Raina, "Accelerating correctly rounded floating-point division").
    """
    if not target.has_fma or scale.op != "const" or not 2.0**-60 < scale.subject < 2.0**60:
        return x / scale
    most, reciprocal = scale.subject * 2.0**33, 1 / scale.subject
    x = where(x > most, most, x)  # Infinity would become NaN, which counts as the lowest code.
    guess = x * reciprocal
    return fma(fma(guess, -scale.subject, x), reciprocal, guess)


def quantized(steps: Tensor, zero_point: Tensor | None, dtype: DType, saturate: bool = True) -> Tensor:
    """The code of a value that is already divided by its scale."""

    def element(steps: Expr, zero: Expr | int) -> Expr:
        if dtype.is_float:
            shifted = steps if zero_point is None else steps + as_expr(zero).cast(steps.dtype)
            return narrow_types.rounded(shifted, dtype, saturate)
        zero = as_expr(zero).cast(INT32)
        low, high = (_difference(int(end), zero).cast(steps.dtype) for end in (dtype.lowest, dtype.highest))
        steps = where(steps > low, steps, low)  # NaN too, as in onnxruntime.
        return _nearest(where(steps < high, steps, high), dtype) + zero

    if dtype is INT8:  # Kept unsigned, which is what x86 multiplies.
        zero_point = lift(lambda zero: zero.as_byte(UINT8), full((), 0, INT8) if zero_point is None else zero_point)
        return lift(lambda code: code.as_byte(INT8), quantized(steps, zero_point, UINT8))
    return lift(element, steps, 0 if zero_point is None else zero_point).as_type(dtype)


def _difference(number: int, zero: Expr) -> Expr:
    return const(number - zero.subject, INT32) if zero.op == "const" else number - zero


def _nearest(x: Expr, dtype: DType) -> Expr:
    """The nearest int32, or the even one of two, for a number that is within the type's span of zero."""
    if x.dtype is not FLOAT32 or dtype.bits > 16:
        return rint(x).cast(INT32)
    return (x + _ROUNDER).bitcast(INT32) - int(np.float32(_ROUNDER).view(np.int32))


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
    dtype = numeric_type(output_dtype) if output_dtype else scale.type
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
    require_shape(values, "a scale or zero point", *expected)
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
