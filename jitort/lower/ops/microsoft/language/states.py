"""Linear attention and short convolutions, which carry a state of fixed size from token to token."""

from __future__ import annotations

from jitort.ir import errors
from jitort.ir.dtypes import FLOAT32, INT64
from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import Expr, as_expr, as_index, exp, sqrt, when
from jitort.ir.guards import equal, require, require_equal
from jitort.ir.sizes import Shape, Size, product
from jitort.lower.ops.math.activations import sigmoid, softplus
from jitort.lower.ops.microsoft.language.packing import captured, checked_bounds, earlier, sequence_of
from jitort.lower.ops.nn import linear_attention as standard
from jitort.lower.ops.nn.attention_core import for_each_head, split_heads
from jitort.lower.ops.operands import plus, require_shape, require_together
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor, compute, full, reduction
from jitort.lower.tensor.views import concatenate

_NORM_EPSILON, _BOUNDED_NORM_EPSILON = 1e-12, 1e-6
_BOUNDED_GATES = "sigmoid", "kda"


@lowering("com.microsoft.LinearAttention")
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
    scale: float = 0.0,
    update_rule: str = "gated_delta",
    chunk_size: int = 0,  # only a hint about speed
    state_window: int = 0,
    site: Site,
) -> list[Tensor]:
    """There may be fewer heads of queries, and of keys, than of values."""
    _refuse(state_window=state_window)
    decay = None if update_rule in ("linear", "delta") else decay
    beta = None if update_rule in ("linear", "gated") else beta
    standard.require_rule(update_rule, decay, beta)
    q, v = split_heads(query, q_num_heads), split_heads(value, kv_num_heads)
    require(q.shape[3] > 0, "the query has no features", error=InvalidArgument)
    k = for_each_head(split_heads(key, key.around(-1)[1] // q.shape[3]), kv_num_heads)
    q = for_each_head(q, max(q_num_heads, kv_num_heads))
    return [*standard.attend_linearly(site.target, q, k, v, past, decay, beta, scale, 0)[:2]]


@lowering("com.microsoft.LinearAttentionGate")
def linear_attention_gate(a: Tensor, dt_bias: Tensor, decay_scale: Tensor, b: Tensor | None = None) -> list[Tensor]:
    require_shape(dt_bias, "dt_bias", a.around(-1)[1])
    require_shape(decay_scale, "decay_scale", *dt_bias.shape)
    decay = (decay_scale * softplus(a + dt_bias)).as_type(a.type)
    if b is None:
        return [decay]
    require_shape(b, "b", *a.shape)
    return [decay, sigmoid(b).as_type(a.type)]


@lowering("com.microsoft.GatedDeltaNet")
def gated_delta_net(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    offsets: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    initial: Tensor | None = None,
    a_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    capture_count: Tensor | None = None,
    capture_active: Tensor | None = None,
    *,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    qk_l2_norm: int = 0,
    gate_activation: str = "none",
    gate_lower_bound: float = -5.0,
    beta_activation: str = "none",
    state_update_capacity: int = 0,
    chunk_size: int = 0,  # only a hint about speed
    site: Site,
) -> list[Tensor]:
    standard.require_rule(update_rule, decay, beta)
    require(beta_activation in ("none", "sigmoid"), f"{beta_activation!r} is unknown", error=InvalidArgument)
    leading, q, k, v = _tokens_in_heads(query, key, value, initial)
    (tokens, heads, width), depth = v.shape, q.shape[2]
    if offsets is not None:
        bounds = checked_bounds(offsets, tokens)
    elif initial is None and len(leading) == 1:
        raise InvalidArgument("without cu_seqlens, initial_state must tell the batch size")
    else:
        batch = leading[0] if initial is None or len(leading) == 2 else initial.around(0)[1]
        require(batch > 0, "the batch is empty", error=InvalidArgument)
        require_equal(tokens % batch, 0, "{} tokens are not {} equal sequences", tokens, batch, error=InvalidArgument)
        bounds = compute((batch + 1,), lambda b: b * (tokens // batch))
    shape = bounds.shape[0] - 1, heads, width, depth
    initial = full(shape, 0, FLOAT32) if initial is None else initial
    require_shape(initial, "initial_state", *shape)
    if qk_l2_norm:
        epsilon = _BOUNDED_NORM_EPSILON if gate_activation in _BOUNDED_GATES else _NORM_EPSILON
        q, k = (x * (1 / sqrt((x * x).sum(2, keepdims=True) + epsilon)) for x in (q, k))
    factors = None
    if decay is not None:
        by_key = (depth,) if decay.rank > len(leading) + 1 else ()
        require_shape(decay, "decay", *leading, heads, *by_key)
        rates = decay.reshape(tokens, heads, product(by_key))
        factors = exp(_gated(rates, gate_activation, a_log, dt_bias, gate_lower_bound))
    if beta is not None:
        require_shape(beta, "beta", *leading, heads)
        beta = (sigmoid(beta) if beta_activation == "sigmoid" else beta).reshape(tokens, heads)

    queries, keys = (for_each_head(x, heads) for x in (q, k))
    state = initial.transpose(0, 1, 3, 2)
    y, final, deltas, _ = standard.recur(site.target, queries, keys, v, state, factors, beta, bounds, scale)
    is_captured = captured(capture_count, state_update_capacity, bounds)
    is_active = True if capture_active is None else capture_active.reshape()[()].ne(0)

    def firsts(x: Tensor) -> Tensor:
        def element(b: Size, n: Size, *i: Size) -> Expr:
            return when(as_expr(is_captured(b, n)) & is_active, x[as_index(bounds[b]) + n, *i], 0)

        rows = compute((shape[0], state_update_capacity, *x.shape[1:]), element)
        return rows.reshape(shape[0], product(rows.shape[1:]))

    parts = full((tokens, heads), 1, FLOAT32) if factors is None else factors, k, deltas
    update = concatenate([*map(firsts, parts)], 1) if state_update_capacity else full((shape[0], 0), 0, FLOAT32)
    y = y.reshape(*leading, heads, width)
    return [y.as_type(query.type), final.transpose(0, 1, 3, 2).as_type(FLOAT32), update.as_type(FLOAT32)]


def _tokens_in_heads(
    q: Tensor, k: Tensor | None, v: Tensor | None, state: Tensor | None
) -> tuple[Shape, Tensor, Tensor, Tensor]:
    """The axes that count tokens, and the three inputs in the shape (tokens, heads, features)."""
    require_together(k, v, "key and value")
    leading = q.shape[: -1 if k is None else -2]
    require(len(leading) in (1, 2), "the query cannot have the shape {}", q.shape, error=InvalidArgument)
    tokens = product(leading)
    if k is not None and v is not None:
        require_shape(k, "the key", *q.shape)
        require_shape(v, "the value", *leading, None, None)
        q, k, v = (x.reshape(tokens, *x.shape[-2:]) for x in (q, k, v))
        return leading, q, k, v
    if state is None:
        raise InvalidArgument("a packed query needs initial_state")
    require_shape(state, "initial_state", None, None, None, None)
    (_, heads, width, depth), packed = state.shape, q.reshape(tokens, q.shape[-1])
    rest, message = (
        q.shape[-1] - heads * width,
        ("a packed query of {} does not fit the state {}", q.shape, state.shape),
    )
    for condition in rest > 0, depth > 0:
        require(condition, *message, error=InvalidArgument)
    require_equal(rest % (2 * depth), 0, *message, error=InvalidArgument)
    q, k = (packed.slice(1, start, rest // 2).reshape(tokens, rest // (2 * depth), depth) for start in (0, rest // 2))
    return leading, q, k, packed.slice(1, rest, heads * width).reshape(tokens, heads, width)


def _gated(rates: Tensor, activation: str, a_log: Tensor | None, bias: Tensor | None, lowest: float) -> Tensor:
    """The logarithm of the decay, from a projection of shape (tokens, heads, 1 or keys' features)."""
    if activation == "none":
        return rates
    if activation not in ("softplus", "qwen", *_BOUNDED_GATES) or a_log is None or bias is None:
        raise InvalidArgument(f"the gate_activation {activation!r} is unknown, or lacks a_log or dt_bias")
    heads = rates.shape[1]
    require_shape(a_log, "a_log", heads)
    rates = rates + bias.reshape(heads, 1 if equal(bias.size, heads) else rates.shape[2])
    speed = exp(a_log).unsqueeze(1)
    return lowest * sigmoid(speed * rates) if activation in _BOUNDED_GATES else -speed * softplus(rates)


@lowering("com.microsoft.CausalConvWithState")
def causal_conv_with_state(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
    ndim: int = 1,
    channels_last: int = 0,
    state_channels_last: int = -1,
    state_window: int = 0,
    state_length: int = 0,
    state_update_capacity: int = 0,
    input_channels: int = 0,
    input_channel_offset: int = 0,
) -> list[Tensor]:
    _refuse(ndim=ndim != 1, state_channels_last=state_channels_last != -1, state_window=state_window)
    _refuse(state_length=state_length, state_update_capacity=state_update_capacity)
    _refuse(input_channels=input_channels, input_channel_offset=input_channel_offset)
    if not channels_last:
        return standard.causal_conv_with_state(x, weight, bias, past, activation=activation, dilation=dilation)
    require(x.rank > 2, "the input has no channels: its shape is {}", x.shape, error=InvalidArgument)
    channels = x.shape[2:]

    def channels_first(each: Tensor) -> Tensor:
        require_shape(each, "past_state", None, None, *channels)
        return each.reshape(*each.shape[:2], product(channels)).transpose(0, 2, 1)

    past = None if past is None else channels_first(past)
    results = standard.causal_conv_with_state(
        channels_first(x), weight, bias, past, activation=activation, dilation=dilation
    )
    return [each.transpose(0, 2, 1).reshape(x.shape[0], each.shape[2], *channels) for each in results]


@lowering("com.microsoft.VarlenCausalConvWithState")
def packed_causal_conv_with_state(
    x: Tensor,
    weight: Tensor,
    offsets: Tensor,
    bias: Tensor | None,
    past: Tensor,
    capture_count: Tensor | None = None,
    kernel_delta: Tensor | None = None,
    previous_mask: Tensor | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
    state_update_capacity: int = 0,
    delta_offset: int = 0,
    group_size: int = 1,
) -> list[Tensor]:
    _refuse(kernel_delta=kernel_delta is not None, previous_mask=previous_mask is not None)
    require_shape(x, "the input", None, None)
    tokens, channels = x.shape
    require_shape(weight, "the weight", channels, 1, None)
    bounds, taps = checked_bounds(offsets, tokens), weight.shape[2]
    for count in dilation, taps:
        require(count > 0, "the dilation and the kernel's size must be positive", error=InvalidArgument)
    batch, kept, owners = bounds.shape[0] - 1, (taps - 1) * dilation, sequence_of(bounds, tokens)
    require_shape(past, "initial_state", batch, channels, kept)
    is_captured, by_tap = captured(capture_count, state_update_capacity, bounds), weight.transpose(1, 2, 0).stored(2)

    def sample(b: Size, position: Expr, c: Size) -> Expr:
        return earlier(position, bounds[b], lambda t: x[t, c], lambda n: past[b, c, n], kept)

    def term(i: Shape, k: Shape) -> Expr:
        position = as_expr(i[0] - kept + k[0] * dilation, INT64)
        return sample(as_index(owners[i[0]]), position, i[1]) * by_tap[0, k[0], i[1]]

    def first(b: Size, n: Size, c: Size) -> Expr:
        return when(is_captured(b, n), x[as_index(bounds[b]) + n, c], 0)

    y = standard.activated(plus(reduction("add", x.shape, (taps,), term), bias), activation)
    final = compute(past.shape, lambda b, c, n: sample(b, bounds[b + 1] + as_expr(n - kept), c))
    return [y, final, compute((batch, state_update_capacity, channels), first)]


def _refuse(**settings: int) -> None:
    """onnxruntime has these for GPUs only."""
    for name in [name for name, is_set in settings.items() if is_set]:
        raise errors.NotImplemented(f"this setting of {name} is not supported")
