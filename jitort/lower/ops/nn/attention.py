"""The standard's softmax attention."""

from __future__ import annotations

import math

from jitort.graph.model import Graph
from jitort.ir import dtypes
from jitort.ir.dtypes import BOOL
from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import Expr, all_of, as_expr, where
from jitort.ir.guards import equal, require
from jitort.ir.sizes import Size
from jitort.lower.ops.nn.attention_core import appended, attend, hide, merge_heads, split_heads
from jitort.lower.ops.nn.softmax import softmax
from jitort.lower.ops.operands import require_shape, require_together
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor, full
from jitort.lower.tensor.views import padded


@lowering("Attention", since=23)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    qk_matmul_output_mode: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    site: Site,
) -> list[Tensor]:
    require_together(past_key, past_value, "past_key and past_value")
    require(lengths is None or past_key is None, "nonpad_kv_seqlen excludes past_key", error=InvalidArgument)
    require(min(left_window_size, right_window_size) >= -1, "a window size is below -1", error=InvalidArgument)
    require(0 <= qk_matmul_output_mode <= 3, "qk_matmul_output_mode must be 0, 1, 2 or 3", error=InvalidArgument)
    q_type, v_type, merged = q.type, v.type, q.rank == 3
    if merged:
        q, k, v = split_heads(q, q_num_heads), split_heads(k, kv_num_heads), split_heads(v, kv_num_heads)
    for name, x in ("the query", q), ("the key", k), ("the value", v):
        require_shape(x, name, None, None, None, None)
    k, v = appended(past_key, k), appended(past_value, v)
    (batch, _, queries, _), keys = q.shape, k.shape[2]
    if lengths is not None:
        require_shape(lengths, "nonpad_kv_seqlen", batch)
    ahead = 0 if is_causal else right_window_size

    def visible(b: Size, i: Size, j: Size) -> Expr:
        earlier = 0 if past_key is None else past_key.shape[2]
        distance = as_expr(j - i) - (earlier if lengths is None else lengths[b] - queries)
        return all_of(
            ahead < 0 or distance <= ahead,
            left_window_size < 0 or distance >= -left_window_size,
            lengths is None or as_expr(j) < lengths[b],
        )

    bias = None if mask is None else _additive(mask, q, keys)
    steps = attend(
        site.target,
        q,
        k,
        v.as_type(q.dtype),
        scale=scale,
        softcap=softcap,
        biases=[bias],
        visible=visible,
        normalize=lambda scores: softmax(_in_precision(scores, softmax_precision)).as_type(q.dtype),
    )
    y, weights = steps.output, steps.weights
    if bias is not None or lengths is not None or left_window_size >= 0:  # A query that sees no key gives zeros.
        offsets = full((1 if lengths is None else batch, 1, queries, keys), 0, q.dtype)
        blind = hide(offsets if bias is None else offsets + bias, visible).max(-1, keepdims=True).eq(-math.inf)
        y, weights = where(blind, 0, y), where(blind, 0, weights)
    shown = (steps.scaled, steps.capped, steps.masked, weights)[qk_matmul_output_mode]
    return [(merge_heads(y) if merged else y).as_type(q_type), k.as_type(q_type), v.as_type(v_type), shown]


def _additive(mask: Tensor, q: Tensor, keys: Size) -> Tensor:
    """The mask as a bias. Keys beyond its end are hidden."""
    bias = where(mask, as_expr(0, q.dtype), -math.inf) if mask.dtype is BOOL else mask.as_type(q.dtype)
    if bias.rank == 0 or equal(bias.shape[-1], keys):
        return bias
    require(bias.shape[-1] < keys, "a mask of shape {} is too long for {} keys", bias.shape, keys)
    return padded(bias, [0], [keys - bias.shape[-1]], -math.inf)


def _in_precision(scores: Tensor, code: int) -> Tensor:
    dtype = dtypes.BY_CODE.get(code) if code else scores.dtype
    if dtype is None or not dtype.is_float:
        raise InvalidArgument(f"softmax_precision is {code}, which is not a floating-point type")
    return scores.as_type(dtype)


@lowering("ai.onnx.preview.FlexAttention")
def flex_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: float | None = None,
    score_mod: Graph | None = None,
    prob_mod: Graph | None = None,
    softmax_precision: int = 0,
    site: Site,
) -> Tensor:
    def modified(x: Tensor, graph: Graph | None) -> Tensor:
        return x if graph is None else site.lower_graph(graph, [x])[0].broadcast_to(x.shape)

    def normalize(scores: Tensor) -> Tensor:
        weights = softmax(modified(_in_precision(scores, softmax_precision), score_mod))
        return modified(weights, prob_mod).as_type(v.dtype)

    require_shape(q, "the query", None, None, None, None)
    return attend(site.target, q, k, v, scale=scale, normalize=normalize).output
