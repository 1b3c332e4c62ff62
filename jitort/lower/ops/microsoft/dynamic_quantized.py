"""Products of 8-bit operands whose result is float, as dynamic quantisation writes them."""

from __future__ import annotations

from typing import Any

from jitort.ir.dtypes import FLOAT32
from jitort.lower.ops.microsoft.attention import self_attention
from jitort.lower.ops.nn.recurrent import Layer, Projection, lstm_core
from jitort.lower.ops.operands import plus, require_shape
from jitort.lower.ops.quantized.products import matmul_integer
from jitort.lower.ops.quantized.quantization import dynamic_quantize_linear
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor


@lowering("com.microsoft.MatMulIntegerToFloat")
def mat_mul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero_point: Tensor | None = None,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    site: Site,
) -> Tensor:
    y = matmul_integer(a, b, a_zero_point, b_zero_point, site=site).as_type(FLOAT32) * (a_scale * b_scale)
    return plus(y, bias)


@lowering("com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantize_mat_mul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero_point: Tensor | None = None, bias: Tensor | None = None, *, site: Site
) -> Tensor:
    codes, scale, zero_point = dynamic_quantize_linear(a)
    return mat_mul_integer_to_float(codes, b, scale, b_scale, zero_point, b_zero_point, bias, site=site)


@lowering("com.microsoft.QAttention")
def quantized_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero_point: Tensor | None = None,
    weight_zero_point: Tensor | None = None,
    past: Tensor | None = None,
    *,
    site: Site,
    **attributes: Any,
) -> list[Tensor]:
    qkv = mat_mul_integer_to_float(x, weights, x_scale, weight_scale, x_zero_point, weight_zero_point, bias, site=site)
    return self_attention(site.target, qkv, mask, past, **attributes)


@lowering("com.microsoft.DynamicQuantizeLSTM")
def dynamic_quantize_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    sequence_lens: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    peepholes: Tensor | None,
    w_scale: Tensor,
    w_zero_point: Tensor,
    r_scale: Tensor,
    r_zero_point: Tensor,
    *,
    input_forget: int = 0,
    site: Site,
    **attributes: Any,
) -> list[Tensor]:
    """Unlike LSTM's, its weights have the gates along their last axis."""
    require_shape(r, "the recurrence weight", None, None, None)
    layer = Layer.for_weights(x, w.move_axis(1, 2), r.move_axis(1, 2), 4, attributes)

    def times(*weights: Tensor) -> Projection:
        for part in weights:
            require_shape(part, "the weight, scale or zero point", layer.directions, *[None] * (part.rank - 1))
        return lambda d, rows: dynamic_quantize_mat_mul(rows, *[part.pick(0, d) for part in weights], site=site)

    from_input, from_state = times(w, w_scale, w_zero_point), times(r, r_scale, r_zero_point)
    return lstm_core(
        layer, x, from_input, from_state, b, sequence_lens, initial_h, initial_c, peepholes, input_forget=input_forget
    )
