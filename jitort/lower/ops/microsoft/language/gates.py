"""Gates and norms, and the mixing of several residual streams."""

from __future__ import annotations

from jitort.ir import errors
from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import as_expr, lift, maximum, sqrt, where
from jitort.ir.guards import equal, require, require_equal
from jitort.ir.sizes import Size
from jitort.lower.ops.math.activations import sigmoid
from jitort.lower.ops.nn.normalization import inverse_rms
from jitort.lower.ops.operands import require_shape, scalar
from jitort.lower.registry import lowering
from jitort.lower.tensor import Tensor, narrow_types

_EPSILON = 1e-5
_LEAST_AGREEMENT = 1e-6


@lowering("com.microsoft.GatedRMSNorm")
def gated_rms_norm(
    x: Tensor, scale: Tensor, gate: Tensor, *, activation: str = "silu", epsilon: float = _EPSILON
) -> Tensor:
    is_known = activation in ("silu", "swish", "sigmoid")
    require(is_known, f"the activation {activation!r} is unknown", error=InvalidArgument)
    require_shape(scale, "the scale", None)
    require_shape(gate, "the gate", *x.shape)
    heads = _split(x, _quotient(x, scale.size), scale.size)
    y = (_normalized(heads, epsilon) * scale).reshape(*x.shape)
    return y * (sigmoid(gate) if activation == "sigmoid" else gate * sigmoid(gate))


@lowering("com.microsoft.GatedAdd")
def gated_add(x: Tensor, y: Tensor, gate: Tensor, gate_weight: Tensor | None = None) -> Tensor:
    if gate_weight is not None:
        raise errors.NotImplemented("gate_weight is not supported")
    require_shape(y, "Y", *x.shape)
    require_shape(gate, "the gate", *x.shape[:-1], 1)
    return x + _rounded(y * gate, x)


@lowering("com.microsoft.ScaledSiLU")
def scaled_silu(x: Tensor, scale: Tensor | None = None, *, alpha: float = 1.0) -> Tensor:
    z = _rounded(x * (alpha if scale is None else scalar(scale, "the scale")), x)
    return z * _rounded(sigmoid(z), x)


@lowering("com.microsoft.BranchwiseRMSNorm")
def branchwise_rms_norm(
    x: Tensor, scale: Tensor | None = None, *, num_branches: int = 0, epsilon: float = _EPSILON
) -> Tensor:
    y = _normalized(_branches(x, num_branches), epsilon)
    if scale is not None:
        y = y * (scale if scale.rank == 1 and equal(scale.size, y.shape[-1]) else scale.reshape(*y.shape[-2:]))
    return y.reshape(*x.shape)


@lowering("com.microsoft.HyperConnectionPreMix")
def pre_mix(streams: Tensor, gates: Tensor, *, num_branches: int = 0, reduction_scale: float = 1.0) -> Tensor:
    x = _branches(streams, num_branches)
    return (x * _for_each_feature(gates, x)).sum(-2) * reduction_scale


@lowering("com.microsoft.HyperConnectionPostMix")
def post_mix(
    streams: Tensor, block: Tensor, gates: Tensor, mixing: Tensor | None = None, *, num_branches: int = 0
) -> Tensor:
    x = _branches(streams, num_branches)
    *leading, branches, features = x.shape
    require_shape(block, "block_output", *leading, features)
    if mixing is not None:
        require_shape(mixing, "stream_mix", *leading, branches, branches)
        x = (mixing.unsqueeze(-1) * x.unsqueeze(-2)).sum(-3)
    return (x + _for_each_feature(gates, x) * block.unsqueeze(-2)).reshape(*streams.shape)


@lowering("com.microsoft.EngramGate")
def engram_gate(
    key: Tensor,
    query: Tensor,
    value: Tensor,
    key_scale: Tensor,
    query_scale: Tensor,
    output_scale: Tensor | None = None,
    *,
    epsilon: float = _EPSILON,
) -> list[Tensor]:
    require_shape(key, "the key", None, None, None, None)
    require_shape(query, "the query", *key.shape)
    require_shape(value, "the value", *key.shape[:2], key.shape[3])

    def scaled(x: Tensor, scale: Tensor) -> Tensor:
        require_shape(scale, "a norm's scale", *key.shape[2:])
        return _normalized(x, epsilon) * scale

    products = scaled(key, key_scale) * scaled(query, query_scale)
    dot = products.sum(3, keepdims=True) / sqrt(as_expr(key.shape[3], key.dtype))
    root = sqrt(maximum(abs(dot), _LEAST_AGREEMENT))
    y = sigmoid(where(dot > 0, root, where(dot < 0, -root, dot))) * value.unsqueeze(2)
    return [y] if output_scale is None else [y, scaled(y, output_scale)]


def _normalized(x: Tensor, epsilon: float) -> Tensor:
    return x * inverse_rms(x, -1, epsilon)


def _rounded(value: Tensor, like: Tensor) -> Tensor:
    return value if like.type is like.dtype else lift(lambda each: narrow_types.rounded(each, like.type), value)


def _quotient(x: Tensor, divisor: Size) -> Size:
    last = x.around(-1)[1]
    message = "a last dimension of {} cannot be split by {}", last, divisor
    require(divisor > 0, *message, error=InvalidArgument)
    require_equal(last % divisor, 0, *message, error=InvalidArgument)
    return last // divisor


def _split(x: Tensor, parts: Size, features: Size) -> Tensor:
    return x.reshape(*x.shape[:-1], parts, features)


def _branches(x: Tensor, count: int) -> Tensor:
    """In the shape (..., branches, features), which it has already if no count is given."""
    if count:
        return _split(x, count, _quotient(x, count))
    require(x.rank > 1, "without num_branches, the shape {} lacks an axis", x.shape, error=InvalidArgument)
    return x


def _for_each_feature(gates: Tensor, x: Tensor) -> Tensor:
    """Gates come for each branch or for each feature, and with the last two axes apart or joined."""
    if gates.rank == x.rank - 1:
        gates = _split(gates, x.shape[-2], _quotient(gates, x.shape[-2]))
    require_shape(gates, "the gates", *x.shape[:-1], None)
    return gates.broadcast_to(x.shape)
