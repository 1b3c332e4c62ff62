"""Attention as onnxruntime's transformer optimiser writes it."""

from __future__ import annotations

from typing import Any

from jitort.ir import errors
from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import Expr, as_expr, where
from jitort.ir.guards import equal, pin, require, require_equal
from jitort.ir.sizes import Size
from jitort.ir.target import Target
from jitort.lower.contraction import matmul
from jitort.lower.ops.nn import rotary
from jitort.lower.ops.nn.attention_core import Attended, appended, attend, merge_heads, split_heads
from jitort.lower.ops.operands import require_shape, require_together
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor, compute
from jitort.lower.tensor.views import concatenate


@lowering("com.microsoft.Attention")
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: Tensor | None = None,  # only for a shared buffer
    *,
    site: Site,
    **attributes: Any,
) -> list[Tensor]:
    require_shape(weights, "the weight", None, None)
    projected = matmul(site.target, x, weights, site.precision)
    projected = projected if bias is None else projected + bias
    return self_attention(site.target, projected, mask, past, attention_bias, **attributes)


def self_attention(
    target: Target,
    projected: Tensor,
    mask: Tensor | None,
    past: Tensor | None,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: list[int] | None = None,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    **attributes: Any,
) -> list[Tensor]:
    """The output and the cache, given queries, keys and values side by side."""
    if do_rotary or past_present_share_buffer:
        raise errors.NotImplemented("do_rotary and past_present_share_buffer are not supported")
    widths: list[Size] = [*qkv_hidden_sizes] if qkv_hidden_sizes else [projected.shape[-1] // 3] * 3
    q, k, v = (split_heads(part, num_heads) for part in _thirds(projected, widths))
    if past is not None:
        require_shape(past, "the past", 2, None, None, None, None)
        k, v = appended(past.pick(0, 0), k), appended(past.pick(0, 1), v)
    earlier = k.shape[2] - q.shape[2]
    y = merge_heads(_masked_attention(target, q, k, v, mask, attention_bias, earlier, **attributes).output)
    return [y, concatenate([k.unsqueeze(0), v.unsqueeze(0)], 0)] if widths[1] == widths[2] else [y]


@lowering("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    site: Site,
    **attributes: Any,
) -> list[Tensor]:
    if past_sequence_length is not None or cache_indirection is not None:
        raise errors.NotImplemented("past_sequence_length and cache_indirection are not supported")
    require_together(past_key, past_value, "past_key and past_value")
    projected_before = k is not None and k.rank == 4  # as a decoder's cross-attention gets them, bias included
    if k is None:
        q, k, v = _unpacked(q, num_heads, 3)
    elif v is None:
        q, k, v = split_heads(q, num_heads), *_unpacked(k, num_heads, 2)
    else:
        q, k, v = (x if x.rank == 4 else split_heads(x, num_heads) for x in (q, k, v))
    if bias is not None:
        require_shape(bias, "the bias", None)
        parts = _thirds(bias, [num_heads * x.shape[3] for x in (q, k, v)])
        q_bias, k_bias, v_bias = (part.reshape(num_heads, 1, part.size // num_heads) for part in parts)
        q, k, v = (q + q_bias, k, v) if projected_before else (q + q_bias, k + k_bias, v + v_bias)
    k, v = appended(past_key, k), appended(past_value, v)
    earlier = 0 if past_key is None else past_key.shape[2]
    steps = _masked_attention(site.target, q, k, v, mask, attention_bias, earlier, **attributes)
    return [merge_heads(steps.output), k, v, steps.masked]


def _thirds(x: Tensor, widths: list[Size]) -> list[Tensor]:
    message = "a width of {} cannot be split into queries, keys and values of {}", x.shape[-1], tuple(widths)
    require(len(widths) == 3 and all(width >= 0 for width in widths), *message, error=InvalidArgument)
    require_equal(sum(widths), x.shape[-1], *message, error=InvalidArgument)
    return [x.slice(-1, sum(widths[:n]), width) for n, width in enumerate(widths)]


def _unpacked(packed: Tensor, heads: int, count: int) -> list[Tensor]:
    require_shape(packed, "the packed input", None, None, heads, count, None)
    return [packed.pick(3, n).transpose(0, 2, 1, 3) for n in range(count)]


def _masked_attention(
    target: Target,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    attention_bias: Tensor | None,
    earlier: Size,
    *,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
) -> Attended:
    padding = None
    if mask is not None:
        padding = where(_unpadded(mask, q.shape[0], q.shape[2], k.shape[2]), as_expr(0, q.dtype), mask_filter_value)

    def causal(_: Size, i: Size, j: Size) -> Expr:
        """The last query sees every key, even in cross-attention, where there may be more keys than queries."""
        return as_expr(j <= earlier + i) | (i >= q.shape[2] - 1)

    visible = causal if unidirectional else None
    return attend(target, q, k, v, scale=scale or None, biases=[attention_bias, padding], visible=visible)


def _unpadded(mask: Tensor, batch: Size, queries: Size, keys: Size) -> Tensor:
    """Which scores count, from any of the forms of a padding mask."""
    if mask.rank == 2:
        return (mask > 0).broadcast_to((batch, keys)).unsqueeze(1).unsqueeze(1)
    if mask.rank == 3:
        return (mask > 0).broadcast_to((batch, queries, keys)).unsqueeze(1)
    if mask.rank != 1:
        raise errors.NotImplemented(f"a padding mask of rank {mask.rank} is not supported")
    has_starts = not equal(mask.size, batch) and not equal(mask.size, 3 * batch + 2)  # The extras are for GPUs.
    if has_starts:
        require_shape(mask, "the mask of ends and starts", 2 * batch)

    def element(b: Size, _head: Size, _query: Size, j: Size) -> Expr:
        before_end = as_expr(j, mask.dtype) < mask[b]
        return before_end & (as_expr(j, mask.dtype) >= mask[batch + b]) if has_starts else before_end

    return compute((batch, 1, 1, keys), element)


@lowering("com.microsoft.RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    rotary_embedding_dim: int = 0,
    num_heads: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,  # onnxruntime ignores it too.
) -> Tensor:
    require_shape(cos, "cos_cache", None, None)
    ids = positions
    if positions.rank < 2:  # only the first token's
        first = positions.reshape()
        ids = compute((x.shape[-2],), lambda i: first[()] + i)
    heads = num_heads or x.shape[-1] // (2 * pin(cos.shape[1]))
    return rotary.rotary_embedding(
        x, cos, sin, ids, interleaved=interleaved, rotary_embedding_dim=rotary_embedding_dim, num_heads=heads
    )
