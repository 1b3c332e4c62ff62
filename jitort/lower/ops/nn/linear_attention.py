"""Operators that carry a state of fixed size from token to token, in place of a growing cache."""

from __future__ import annotations

from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import as_expr, exp, sqrt
from jitort.ir.guards import require
from jitort.lower.ops.math.activations import sigmoid
from jitort.lower.ops.nn.attention_core import for_each_head, merge_heads, split_heads
from jitort.lower.ops.operands import require_shape
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor, full, reduction, valid_shape
from jitort.lower.tensor.procedure import Loop
from jitort.lower.tensor.views import concatenate

_UPDATE_RULES = {  # whether each takes a decay, and a beta
    "linear": (False, False),
    "gated": (True, False),
    "delta": (False, True),
    "gated_delta": (True, True),
}


@lowering("LinearAttention", since=27)
def linear_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    scale: float = 0.0,
    update_rule: str = "gated_delta",
    chunk_size: int = 0,  # only a hint about speed
    site: Site,
) -> list[Tensor]:
    fits = _UPDATE_RULES.get(update_rule) == (decay is not None, beta is not None)
    require(fits, f"the inputs decay and beta do not fit the update rule {update_rule!r}", error=InvalidArgument)
    heads = v_num_heads or kv_num_heads  # each with a state of its own
    q = for_each_head(split_heads(query, q_num_heads), v_num_heads or q_num_heads)
    k, v = for_each_head(split_heads(key, kv_num_heads), heads), split_heads(value, heads)
    (batch, _, length, depth), width = q.shape, v.shape[3]
    require_shape(k, "the key", batch, heads, length, depth)
    require_shape(v, "the value", batch, heads, length, width)
    initial = full((batch, heads, depth, width), 0, q.dtype) if past is None else past.as_type(q.dtype)
    require_shape(initial, "past_state", batch, heads, depth, width)

    loop = Loop(length)
    state, key_now, value_now = loop.carry(initial), k.pick(2, loop.counter), v.pick(2, loop.counter)
    if decay is not None:
        rates = split_heads(decay, heads).broadcast_to(k.shape)
        state = state * exp(rates.pick(2, loop.counter)).unsqueeze(3)
    if beta is not None:
        rates = beta.broadcast_to((batch, length, heads))
        value_now = rates.pick(1, loop.counter).unsqueeze(2) * (value_now - _read(state, key_now))
    state = state + key_now.unsqueeze(3) * value_now.unsqueeze(2)
    output = _read(for_each_head(state, q.shape[1]), q.pick(2, loop.counter))
    (present,), (outputs, *states) = loop.finish([state], [output, state] if any(site.node.outputs[2:]) else [output])

    y = merge_heads(outputs.transpose(1, 2, 0, 3)) * (scale or 1 / sqrt(as_expr(depth, q.dtype)))
    state_type = (query if past is None else past).type
    return [y, present.as_type(state_type), *[stack.move_axis(0, 1).as_type(state_type) for stack in states]]


def _read(state: Tensor, key: Tensor) -> Tensor:
    """What each head's state holds for its key."""
    batch, heads, depth, width = state.shape
    return reduction("add", (batch, heads, width), (depth,), lambda i, k: key[*i[:2], *k] * state[*i[:2], *k, i[2]])


@lowering("CausalConvWithState", since=27)
def causal_conv_with_state(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> list[Tensor]:
    require(activation in ("none", "silu", "swish"), f"the activation {activation!r} is unknown", error=InvalidArgument)
    require_shape(x, "the input", None, None, None)
    batch, channels, length = x.shape
    require_shape(weight, "the weight", channels, 1, None)
    taps = weight.shape[2]
    require(dilation > 0 and taps > 0, "the dilation and the kernel's size must be positive", error=InvalidArgument)
    history = valid_shape((batch, channels, (taps - 1) * dilation))
    past = full(history, 0, x.dtype) if past is None else past
    require_shape(past, "past_state", *history)
    joined = concatenate([past, x], 2)
    y = reduction("add", x.shape, (taps,), lambda i, k: joined[*i[:2], i[2] + k[0] * dilation] * weight[i[1], 0, *k])
    if bias is not None:
        require_shape(bias, "the bias", channels)
        y = y + bias.unsqueeze(1)
    return [y if activation == "none" else y * sigmoid(y), joined.slice(2, length, history[2])]
