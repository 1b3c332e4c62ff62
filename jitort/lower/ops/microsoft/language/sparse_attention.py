"""Causal attention in which each head sees only some blocks of keys."""

from __future__ import annotations

import math

from jitort.ir.dtypes import INT32, INT64
from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import Expr, all_of, as_expr, as_index, where
from jitort.ir.guards import require
from jitort.ir.sizes import Shape, Size, ceil_div
from jitort.lower.ops.microsoft.group_query_attention import cached_counts, query_key_value, updated_cache
from jitort.lower.ops.nn.attention_core import attend, merge_heads
from jitort.lower.ops.nn.rotary import rotate, rows_at
from jitort.lower.ops.nn.softmax import softmax
from jitort.lower.ops.operands import require_shape
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor, compute, reduction
from jitort.lower.tensor.known import known_size


@lowering("com.microsoft.SparseAttention")
def sparse_attention(
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    past_key: Tensor,
    past_value: Tensor,
    row_starts: Tensor,
    columns: Tensor,
    total_length: Tensor,
    key_lengths: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    sparse_block_size: int,
    scale: float = 0.0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    site: Site,
) -> list[Tensor]:
    """Hidden blocks are computed too, and then masked."""
    q, k, v = query_key_value(q, k, v, num_heads, kv_num_heads)
    (batch, _, length, features), total, cached = q.shape, known_size(total_length), past_key.around(2)[1]
    require_shape(k, "the key", batch, kv_num_heads, length, features)
    require_shape(v, "the value", *k.shape)
    require_shape(key_lengths, "key_total_sequence_lengths", batch)
    require_shape(row_starts, "block_row_indices", None, None)
    layouts = row_starts.shape[0]
    require_shape(columns, "block_col_indices", layouts, None)
    for count in sparse_block_size, layouts:
        require(count > 0, "sparse_block_size and the number of layouts must be positive", error=InvalidArgument)
    blocks = ceil_div(total, sparse_block_size)
    for fits in total >= length, total <= cached, blocks < row_starts.shape[1]:
        require(fits, "total_sequence_length {} does not fit the query, cache and layout", total, error=InvalidArgument)
    ends = key_lengths.as_type(INT64)
    starts = cached_counts(ends, None, length, cached, total)
    positions = compute((batch, length), lambda b, i: starts[b] + i)
    if do_rotary:
        if cos is None or sin is None:
            raise InvalidArgument("do_rotary needs cos_cache and sin_cache")
        q, k = (rotate(x, rows_at(cos, positions), rows_at(sin, positions), bool(rotary_interleaved)) for x in (q, k))
    k, v = updated_cache(past_key, k, starts, total), updated_cache(past_value, v, starts, total)

    def lists(i: Shape, entry: Shape) -> Expr:
        (layout, row, column), n = i, as_expr(entry[0], INT32)
        in_row = (n >= row_starts[layout, row]) & (n < row_starts[layout, row + 1])
        return (in_row & columns[layout, *entry].eq(as_expr(column, INT32))).cast(INT32)

    listed = reduction("add", (layouts, blocks, blocks), columns.shape[1:], lists).stored()

    def weights(scores: Tensor) -> Tensor:
        def element(b: Size, h: Size, i: Size, j: Size) -> Expr:
            is_listed = listed[h % layouts, as_index(positions[b, i]) // sparse_block_size, j // sparse_block_size] > 0
            is_seen = all_of(as_expr(j) <= positions[b, i], as_expr(j) < ends[b], is_listed)
            return where(is_seen, scores[b, h, i, j], -math.inf)

        return softmax(compute(scores.shape, element))

    steps = attend(site.target, q, k.slice(2, 0, total), v.slice(2, 0, total), scale=scale or None, normalize=weights)
    return [merge_heads(steps.output), k, v]
