"""Operators that carry a state of fixed size from token to token, in place of a growing cache."""

from __future__ import annotations

from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import Expr, as_expr, as_index, const, exp, fma, sqrt
from jitort.ir.guards import pin, require, require_equal
from jitort.ir.sizes import Size
from jitort.ir.target import Target
from jitort.lower.ops.math.activations import sigmoid
from jitort.lower.ops.nn.attention_core import for_each_head, split_heads
from jitort.lower.ops.operands import require_shape
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor, compute, full, reduction, valid_shape
from jitort.lower.tensor.procedure import Procedure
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
    require_rule(update_rule, decay, beta)
    heads = v_num_heads or kv_num_heads  # each with a state of its own
    q = for_each_head(split_heads(query, q_num_heads), v_num_heads or q_num_heads)
    k = for_each_head(split_heads(key, kv_num_heads), heads)
    kept = q.shape[2] if any(site.node.outputs[2:]) else 0
    y, present, states = attend_linearly(site.target, q, k, split_heads(value, heads), past, decay, beta, scale, kept)
    state_type = (query if past is None else past).type
    return [y, present.as_type(state_type), states.as_type(state_type)]


def require_rule(name: str, decay: Tensor | None, beta: Tensor | None) -> None:
    fits = _UPDATE_RULES.get(name) == (decay is not None, beta is not None)
    require(fits, f"the inputs decay and beta do not fit the update rule {name!r}", error=InvalidArgument)


def attend_linearly(
    target: Target,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    past: Tensor | None,
    decay: Tensor | None,
    beta: Tensor | None,
    scale: float,
    kept: Size,
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, the last state, and the states after the last `kept` tokens. `q`, `k` and `v` are split in heads."""
    (batch, _, length, depth), (_, heads, _, width) = q.shape, v.shape
    require_shape(k, "the key", batch, heads, length, depth)
    require_shape(v, "the value", batch, heads, length, width)
    initial = full((batch, heads, depth, width), 0, q.dtype) if past is None else past.as_type(q.dtype)
    require_shape(initial, "past_state", batch, heads, depth, width)

    def packed(x: Tensor) -> Tensor:
        return x.transpose(0, 2, 1, 3).reshape(batch * length, x.shape[1], x.shape[3])

    if decay is not None:
        rates = split_heads(decay, heads)
        decay = exp(packed(rates.broadcast_to((*k.shape[:3], rates.shape[3]))))
    if beta is not None:
        beta = beta.broadcast_to((batch, length, heads)).reshape(batch * length, heads)
    bounds = compute((batch + 1,), lambda b: b * length)
    y, present, _, states = recur(target, packed(q), packed(k), packed(v), initial, decay, beta, bounds, scale, kept)
    return y.reshape(batch, length, q.shape[1] * width), present, states


def recur(
    target: Target,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    initial: Tensor,
    factors: Tensor | None,
    beta: Tensor | None,
    bounds: Tensor,
    scale: float,
    kept: Size = 0,
) -> list[Tensor]:
    """Linear attention over tensors of shape (tokens, heads, features), whose shapes and `bounds` are known to fit.

    Sequence `b` has the tokens from `bounds[b]` to `bounds[b + 1]`. `factors` multiply the state before each token.
    The results are the output, the last states, the values that were written, and the last `kept` states.
    """
    (batch, heads, depth, width), readers = initial.shape, q.shape[1]
    require_equal(readers % heads, 0, "{} heads cannot be shared among {}", heads, readers, error=InvalidArgument)
    group, lanes = pin(readers // heads), target.lanes(q.dtype)
    q, k, v = (q * (scale or 1 / sqrt(as_expr(depth, q.dtype)))).stored(), k.stored(), v.stored(innermost=2)
    factors = None if factors is None else factors.stored().broadcast_to(k.shape)
    p = Procedure(tasks=(batch, heads), work=8 * k.size * width)
    (b, h), state = p.index, p.copy_of(initial)
    y, written = p.array((*q.shape[:2], width), q.dtype), p.array(v.shape, q.dtype)
    states = p.copy_of(full(valid_shape((batch, kept, heads, depth, width)), 0, q.dtype)) if kept != 0 else None
    first, count = as_index(p.let(bounds[b])), as_index(p.let(bounds[b + 1] - bounds[b]))

    # A state's columns do not affect each other, so a strip of them stays in L1 for all tokens.
    for j, wide in p.vectors(width, 4 * lanes, lanes):
        for step in p.loop(count):
            t = first + step

            def faded(i: Size, t: Size = t, j: Size = j) -> Expr:
                return state[b, h, i, j] if factors is None else state[b, h, i, j] * factors[t, h, i]

            value, total = p.register(v[t, h, j], wide), p.register(const(0, q.dtype), wide)
            if beta is not None:
                for i in p.loop(depth):
                    p.assign(total, fma(faded(i), k[t, h, i], total.value))
                p.assign(value, beta[t, h] * (value.value - total.value))
            p.store(written[t, h, j], value.value)
            p.assign(total, 0)
            for i in p.loop(depth):
                new = p.let(fma(value.value, k[t, h, i], faded(i)), wide)
                p.store(state[b, h, i, j], new)
                p.assign(total, fma(new, q[t, h * group, i], total.value))
            p.store(y[t, h * group, j], total.value)
            for other in p.loop(group - 1):
                p.assign(total, 0)
                for i in p.loop(depth):
                    p.assign(total, fma(state[b, h, i, j], q[t, h * group + other + 1, i], total.value))
                p.store(y[t, h * group + other + 1, j], total.value)
            if states is not None:
                with p.branch(as_expr(step + kept - count) >= 0):
                    for i in p.loop(depth):
                        p.store(states[b, step + kept - count, h, i, j], state[b, h, i, j])
    if states is None:
        return [*p.results(y, state, written), full((batch, 0, heads, depth, width), 0, q.dtype)]
    return p.results(y, state, written, states)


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
    return [activated(y, activation), joined.slice(2, length, history[2])]


def activated(y: Tensor, activation: str) -> Tensor:
    require(activation in ("none", "silu", "swish"), f"the activation {activation!r} is unknown", error=InvalidArgument)
    return y if activation == "none" else y * sigmoid(y)
