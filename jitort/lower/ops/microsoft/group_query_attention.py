"""The attention of onnxruntime's model builder, whose cache may hold another number of tokens for each batch entry."""

from __future__ import annotations

from functools import partial

from jitort.ir import errors
from jitort.ir.dtypes import INT64
from jitort.ir.errors import InvalidArgument, NeedsCopy
from jitort.ir.expr import Expr, KernelError, Scalar, all_of, as_expr, as_index, check, maximum, minimum, when
from jitort.ir.guards import equal, require
from jitort.ir.sizes import Size, ceil_div, greatest, least
from jitort.lower.ops.microsoft.language.quantized_cache import CacheFormat
from jitort.lower.ops.nn.attention_core import attend, hide, merge_heads, split_heads
from jitort.lower.ops.nn.normalization import rms_normalization
from jitort.lower.ops.nn.rotary import rotate, rows_at
from jitort.lower.ops.nn.softmax import softmax
from jitort.lower.ops.operands import require_shape, require_together
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor, compute, full, valid_shape
from jitort.lower.tensor.known import known_size
from jitort.lower.tensor.views import concatenate


@lowering("com.microsoft.GroupQueryAttention")
def group_query_attention(
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    total_length: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    position_ids: Tensor | None = None,
    bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_norm_weight: Tensor | None = None,
    k_norm_weight: Tensor | None = None,
    query_lengths: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    qk_output: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float = 0.0,
    k_norm_epsilon: float = 0.0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    site: Site,
) -> list[Tensor]:
    require(local_window_size != 0, "a local_window_size of 0 leaves no key to look at", error=InvalidArgument)
    require(local_window_size < 0 or causal != 0, "a local window must be causal", error=InvalidArgument)
    require_together(past_key, past_value, "past_key and past_value")
    q, k, v = query_key_value(q, k, v, num_heads, kv_num_heads)
    batch, _, length, _ = q.shape
    total, cached = known_size(total_length), 0 if past_key is None else past_key.around(2)[1]
    require(total >= length, "total_sequence_length is {}, with {} new tokens", total, length, error=InvalidArgument)
    ends = last_positions.reshape(batch).as_type(INT64) + 1
    is_borrowed = not equal(k.shape[2], length)  # A layer may use another's cache, and add nothing to it.
    require_shape(k, "the key", batch, kv_num_heads, 0 if is_borrowed else length, q.shape[3])
    require_shape(v, "the value", *k.shape)
    held = total if sliding_window_cache else cached - length * is_borrowed
    starts = cached_counts(ends, query_lengths, length, held, total)
    evicted = full((batch,), 0, INT64)
    if sliding_window_cache:
        if is_borrowed or bias is not None or qk_output:
            raise errors.NotImplemented("a sliding cache is not supported without keys, or with a bias or qk_output")
        for fits in local_window_size > 0, cached >= local_window_size:
            require(fits, "a sliding cache must hold a whole local window", error=InvalidArgument)
        evicted = _evicted(starts, cached, local_window_size)
    positions = compute((batch, length), lambda b, i: starts[b] + i)

    def in_window(b: Size, i: Size, key: Expr) -> Scalar:
        return local_window_size < 0 or key > positions[b, i] - local_window_size

    def visible(b: Size, i: Size, j: Size) -> Expr:
        key = as_expr(j) + evicted[b] if sliding_window_cache else as_expr(j)
        return all_of(key < ends[b], not causal or key <= positions[b, i], in_window(b, i, key))

    if q_norm_weight is not None:
        q = rms_normalization(q, q_norm_weight, epsilon=q_norm_epsilon or qk_norm_epsilon)
    if k_norm_weight is not None:
        k = rms_normalization(k, k_norm_weight, epsilon=k_norm_epsilon or qk_norm_epsilon)
    if do_rotary:
        if cos is None or sin is None:
            raise InvalidArgument("do_rotary needs cos_cache and sin_cache")
        ids = positions if query_lengths is None else minimum(positions, ends.unsqueeze(1) - 1)
        if position_ids is not None:
            given = position_ids.broadcast_to((batch, length))
            is_prompt = query_lengths is None and total <= length  # Then only the first id counts, by definition.
            ids = compute(given.shape, lambda b, i: when(is_prompt, given[0, 0] + i, given[b, i]))
        cos, sin = (rows_at(table, ids) for table in (cos, sin))
        q = rotate(q, cos, sin, bool(rotary_interleaved))
        k = k if is_borrowed else rotate(k, cos, sin, bool(rotary_interleaved))
    if head_sink is None and smooth_softmax == 1:
        head_sink = full((num_heads,), 0, q.dtype)

    keys = CacheFormat(k_quant_type, kv_cache_bit_width, k_scale, past_key, k)
    values = CacheFormat(v_quant_type, kv_cache_bit_width, v_scale, past_value, v)
    k, v = keys.encoded(k), values.encoded(v)
    if sliding_window_cache:  # The new tokens may look at keys that they are about to evict.
        total = least(total, cached + length)
        k, v = (_joined(past, new, starts - evicted, total) for past, new in ((past_key, k), (past_value, v)))
        gone = _evicted(ends, cached, local_window_size)
        presents = [_window(x, gone - evicted, ends - gone, cached) for x in (k, v)]
    else:
        kept = ends if is_borrowed else starts
        presents = [k, v] = [updated_cache(past_key, k, kept, total), updated_cache(past_value, v, kept, total)]
    if bias is not None:
        require(
            bias.rank == 4 and bias.shape[3] >= total, "a bias of shape {} lacks some of {} keys", bias.shape, total
        )
    steps = attend(
        site.target,
        q,
        keys.decoded(k.slice(2, 0, total)),
        values.decoded(v.slice(2, 0, total)),
        scale=scale or None,
        softcap=softcap,
        biases=[] if bias is None else [bias.slice(3, 0, total)],
        visible=visible,
        normalize=softmax if head_sink is None else partial(_softmax_with_sink, head_sink),
    )
    # Padding on the right may lie more than a window beyond the last key.
    y = hide(steps.output, lambda b, i, _: in_window(b, i, ends[b] - 1), 0)
    return [merge_heads(y), *presents, hide(steps.masked if qk_output == 1 else steps.weights, visible, 0)]


def query_key_value(
    q: Tensor, k: Tensor | None, v: Tensor | None, heads: int, kv_heads: int
) -> tuple[Tensor, Tensor, Tensor]:
    require_together(k, v, "key and value")
    require(heads > 0 and kv_heads > 0, "num_heads and kv_num_heads must be positive", error=InvalidArgument)
    if k is None or v is None:
        packed = split_heads(q, heads + 2 * kv_heads)
        return packed.slice(1, 0, heads), packed.slice(1, heads, kv_heads), packed.slice(1, heads + kv_heads, kv_heads)
    return split_heads(q, heads), split_heads(k, kv_heads), split_heads(v, kv_heads)


def cached_counts(ends: Tensor, query_lengths: Tensor | None, length: Size, cached: Size, total: Size) -> Tensor:
    """How many tokens the cache holds for each batch entry. It holds none at a first, padded prompt."""
    starts = maximum(ends - length, 0) if query_lengths is None else ends - query_lengths.as_type(INT64)
    failure = KernelError("seqlens_k does not fit the cache and total_sequence_length")

    def element(b: Size) -> Expr:
        start, end = starts[b], ends[b]
        fits = all_of(end > 0, end <= total, start >= 0, start <= cached, start <= end, end <= start + length)
        return check(fits, start, failure)

    return compute(ends.shape, element).stored()


def updated_cache(past: Tensor | None, new: Tensor, starts: Tensor, total: Size) -> Tensor:
    """Each batch entry's cached tokens, then its new ones, then zeros."""
    if past is None:
        return _joined(None, new, starts, total)
    batch, heads, length, features = new.shape
    require_shape(past, "the cache", batch, heads, None, features)
    cached, in_place = past.shape[2], past.in_place if length != 0 else None
    if in_place and in_place.can_append(2) and equal(total, cached + length):
        ragged = KernelError("a batch entry's new tokens do not start at the cache's end", NeedsCopy)
        return in_place.append(compute(new.shape, lambda b, *i: check(starts[b].eq(cached), new[b, *i], ragged)), 2)
    if in_place and in_place.can_overwrite() and total <= cached:
        # A shorter entry gets zeros as far as attention reads: a weight of zero would not hide a NaN left there.
        return in_place.overwrite(2, lambda b, _: starts[b], total, partial(_recent, new, starts))
    return _joined(past, new, starts, greatest(total, cached))


def _recent(new: Tensor, starts: Tensor, b: Size, h: Size, t: Size, f: Size) -> Expr:
    offset = as_expr(t) - starts[b]
    return when(offset < new.shape[2], new[b, h, as_index(offset), f], 0)


def _joined(past: Tensor | None, new: Tensor, starts: Tensor, length: Size) -> Tensor:
    batch, heads, _, features = new.shape
    if past is not None:
        require_shape(past, "the cache", batch, heads, None, features)

    def element(b: Size, h: Size, t: Size, f: Size) -> Expr:
        recent = _recent(new, starts, b, h, t, f)
        return recent if past is None else when(as_expr(t) < starts[b], past[b, h, t, f], recent)

    return compute(valid_shape((batch, heads, length, features)), element).stored()


def _evicted(counts: Tensor, capacity: Size, window: int) -> Tensor:
    """How many of so many tokens a sliding cache has dropped. When it overflows, it keeps only one window."""
    step = greatest(capacity - window + 1, 1)
    return compute(counts.shape, lambda b: ceil_div(as_index(maximum(counts[b] - capacity, 0)), step) * step).stored()


def _window(x: Tensor, firsts: Tensor, counts: Tensor, capacity: Size) -> Tensor:
    def element(b: Size, h: Size, t: Size, f: Size) -> Expr:
        return when(as_expr(t) < counts[b], x[b, h, as_index(firsts[b]) + t, f], 0)

    return compute((*x.shape[:2], capacity, x.shape[3]), element)


def _softmax_with_sink(sink: Tensor, scores: Tensor) -> Tensor:
    """Each head has one more score, whose weight goes to no value."""
    batch, heads, queries, keys = scores.shape
    extra = sink.reshape(heads, 1, 1).broadcast_to((batch, heads, queries, 1))
    return softmax(concatenate([scores, extra], 3)).slice(3, 0, keys)
