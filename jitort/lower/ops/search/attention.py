"""Attention for one new token, with caches of a fixed size that beams share."""

from __future__ import annotations

from jitort.ir.dtypes import INT64
from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import Expr, as_expr, as_index, check_below, when, where
from jitort.ir.guards import require, require_equal
from jitort.ir.sizes import Size
from jitort.lower.ops.nn.attention_core import attend, merge_heads, split_heads
from jitort.lower.ops.operands import require_shape, require_together
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor, compute
from jitort.lower.tensor.known import known_size


@lowering("com.microsoft.DecoderMaskedMultiHeadAttention")
def decoder_masked_attention(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    beam_width: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    num_heads: int,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    output_qk: int = 0,  # The node's outputs tell as much.
    site: Site,
) -> list[Tensor]:
    require_shape(q, "the query", None, 1, None)
    require_together(k, v, "the key and the value")
    require_together(past_key, past_value, "past_key and past_value")
    if k is None or v is None:
        require_equal(q.shape[2] % 3, 0, "the shape {} holds no query, key and value", q.shape, error=InvalidArgument)
        q, k, v = (q.slice(2, n * (q.shape[2] // 3), q.shape[2] // 3) for n in range(3))
    if bias is not None:
        width = q.shape[2]
        require_shape(bias, "the bias", 3 * width)
        # Cross-attention's keys and values come split into heads, and with their bias.
        q, k, v = (x + bias.slice(0, n * width, width) if x.rank == 3 else x for n, x in enumerate((q, k, v)))
    q, k, v = (x if x.rank == 4 else split_heads(x, num_heads) for x in (q, k, v))

    presents = [k, v]
    if past_key is not None and past_value is not None:
        if not past_present_share_buffer or past_sequence_length is None:
            raise InvalidArgument("a past needs past_present_share_buffer and past_sequence_length")
        earlier, beams = known_size(past_sequence_length), 1 if beam_width is None else known_size(beam_width)
        presents = [_written(past_key, k, earlier), _written(past_value, v, earlier)]
        k, v = (_as_beams_see(cache, earlier, beams, cache_indirection) for cache in presents)

    padding = None
    if mask is not None:
        require_shape(mask, "the mask", q.shape[0], None)
        padding = where(_front(mask, k.shape[2]) > 0, as_expr(0, q.dtype), mask_filter_value).unsqueeze(1).unsqueeze(1)
    biases = [None if attention_bias is None else _front(attention_bias, k.shape[2]), padding]
    steps = attend(site.target, q, k, v, scale=scale or None, biases=biases)
    return [merge_heads(steps.output), *presents, steps.masked]


def _written(past: Tensor, new: Tensor, position: Size) -> Tensor:
    batch, heads, _, features = new.shape
    require_shape(new, "the key and the value", batch, heads, 1, features)
    require_shape(past, "the past", batch, heads, None, features)
    message = "past_sequence_length is {}, and the cache has room for {}", position, past.shape[2]
    for condition in position >= 0, position < past.shape[2]:
        require(condition, *message, error=InvalidArgument)
    return compute(past.shape, lambda b, h, i, f: where(as_expr(i).eq(position), new[b, h, 0, f], past[b, h, i, f]))


def _as_beams_see(cache: Tensor, earlier: Size, beams: Size, origins: Tensor | None) -> Tensor:
    """The filled part of a cache. `origins` tells which of its prompt's beams holds each of a row's earlier tokens."""
    if origins is None:
        require_equal(beams, 1, "a beam_width of {} needs cache_indirection", beams, error=InvalidArgument)
        return cache.slice(2, 0, earlier + 1)
    rows, heads, room, features = cache.shape
    require_shape(origins, "cache_indirection", None, beams, room)
    message = "cache_indirection of the shape {} does not fit a batch of {}", origins.shape, rows
    require_equal(origins.shape[0] * beams, rows, *message, error=InvalidArgument)

    def holder(row: Size, i: Size) -> Expr:
        beam = origins[row // beams, row % beams, i].cast(INT64)
        beam = check_below(beam, beams, "cache_indirection names no beam: it holds {}")
        return when(i < earlier, beam + (row - row % beams), row)

    holders = compute((rows, earlier + 1), holder).stored()
    return compute((rows, heads, earlier + 1, features), lambda b, h, i, f: cache[as_index(holders[b, i]), h, i, f])


def _front(x: Tensor, keys: Size) -> Tensor:
    """A mask or a bias may be as long as the whole cache."""
    require(x.shape[-1] >= keys, "the shape {} does not cover {} keys", x.shape, keys, error=InvalidArgument)
    return x.slice(-1, 0, keys)
