"""Layer normalisation, joined with the sums that come before it."""

from __future__ import annotations

from jitort.ir.dtypes import FLOAT32, INT32
from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import check_below, lift
from jitort.ir.guards import require
from jitort.lower.ops.nn.normalization import inverse_rms, layer_normalization, rms_normalization, stashed
from jitort.lower.ops.operands import plus, require_shape, require_together
from jitort.lower.ops.quantized.quantization import dequantize_linear
from jitort.lower.ops.tensor.gathers import gather
from jitort.lower.registry import lowering
from jitort.lower.tensor import Tensor, full

_EPSILON = 1e-12


@lowering("SimplifiedLayerNormalization")
def simplified_layer_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Tensor]:
    """onnxruntime puts this operator in the standard's domain, though no opset defines it."""
    x = stashed(x, stash_type)
    return [rms_normalization(x, scale, axis=axis, epsilon=epsilon), inverse_rms(x, axis, epsilon).as_type(FLOAT32)]


@lowering("com.microsoft.SkipLayerNormalization")
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = _EPSILON,
) -> list[Tensor]:
    total = plus(plus(x, skip), bias)
    return [*layer_normalization(total, gamma, beta, epsilon=epsilon), total]


@lowering("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_simplified_layer_normalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = _EPSILON
) -> list[Tensor]:
    total = plus(plus(x, skip), bias)
    y, inverse = simplified_layer_normalization(total, gamma, epsilon=epsilon)
    return [y, full(inverse.shape, 0, FLOAT32).as_type(FLOAT32), inverse, total]


@lowering("com.microsoft.EmbedLayerNormalization")
def embed_layer_normalization(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = _EPSILON,
    mask_index_type: int = 1,
) -> list[Tensor]:
    """The normalised sum of the embeddings, each row's count of real tokens, and the sum itself."""
    require_shape(ids, "input_ids", None, None)
    require_together(segment_ids, segments, "segment_ids and segment_embedding")
    (batch, length), most = ids.shape, positions.around(0)[1]
    if position_ids is None:
        require(length <= most, "{} tokens exceed the {} position embeddings", length, most, error=InvalidArgument)
    places = positions.slice(0, 0, length) if position_ids is None else _rows(positions, position_ids)
    total = _rows(words, ids)
    total = total + places.broadcast_to(total.shape)
    if segments is not None and segment_ids is not None:
        total = total + _rows(segments, segment_ids).broadcast_to(total.shape)
    counts = full((batch,), 0, INT32) if mask is None else mask.broadcast_to(ids.shape).eq(1).as_type(INT32).sum(1)
    return [layer_normalization(total, gamma, beta, epsilon=epsilon)[0], counts, total]


def _rows(table: Tensor, ids: Tensor) -> Tensor:
    """Like Gather, but a negative index is out of range."""
    rows = table.around(0)[1]
    return gather(
        table, lift(lambda index: check_below(index, rows, "the index {} is out of range for the table"), ids)
    )


@lowering("com.microsoft.QEmbedLayerNormalization")
def quantized_embed_layer_normalization(
    ids: Tensor, segment_ids: Tensor | None, *inputs: Tensor, epsilon: float = _EPSILON
) -> list[Tensor]:
    """The inputs are five tables, the mask, the tables' scales, and their zero points."""
    tables, mask, scales, zero_points = inputs[:5], inputs[5], inputs[6:11], inputs[11:]

    def table(n: int) -> Tensor:
        return dequantize_linear(tables[n], scales[n], zero_points[n])

    segments = None if segment_ids is None else table(2)
    return embed_layer_normalization(
        ids, segment_ids, table(0), table(1), segments, table(3), table(4), mask, epsilon=epsilon
    )
