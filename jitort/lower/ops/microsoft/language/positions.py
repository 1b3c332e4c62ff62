"""Rotary embeddings with three positions for each token: in time, height and width."""

from __future__ import annotations

from collections.abc import Sequence

from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import Expr, as_expr, where
from jitort.ir.guards import require, require_equal
from jitort.ir.sizes import Size
from jitort.lower.ops.nn.attention_core import merge_heads, split_heads
from jitort.lower.ops.nn.rotary import rotate, rows_at
from jitort.lower.ops.operands import require_shape
from jitort.lower.registry import lowering
from jitort.lower.tensor import Tensor, compute


@lowering("com.microsoft.MRotaryEmbedding")
def multimodal_rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    mrope_section: Sequence[int],
    mrope_layout: int = 0,
    interleaved: int = 0,
    rotary_embedding_dim: int = 0,
    num_heads: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Tensor:
    is_valid = len(mrope_section) == 3 and min(mrope_section) >= 0 and sum(mrope_section) > 0
    require(is_valid, "mrope_section must be three counts", error=InvalidArgument)
    require(mrope_layout in (0, 1), "mrope_layout must be 0 or 1", error=InvalidArgument)
    (time, height, width), pairs = mrope_section, sum(mrope_section)
    heads = split_heads(x, num_heads) if x.rank == 3 else x
    require_shape(heads, "the input", None, None, None, None)
    batch, _, length, features = heads.shape
    rotated = rotary_embedding_dim or features
    require_equal(2 * pairs, rotated, "mrope_section has {} angles for {} features", pairs, rotated)
    require_shape(positions, "position_ids", 3, batch, length)

    def angles(table: Tensor) -> Tensor:
        require_shape(table, "the rotary cache", None, pairs)
        streams = [rows_at(table, positions.pick(0, n)) for n in range(3)]

        def element(b: Size, i: Size, f: Size) -> Expr:
            pair, turn = as_expr(f), as_expr(f % 3)
            is_height = turn.eq(1) & (pair < 3 * height) if mrope_layout else pair >= time
            is_width = turn.eq(2) & (pair < 3 * width) if mrope_layout else pair >= time + height
            return where(is_width, streams[2][b, i, f], where(is_height, streams[1][b, i, f], streams[0][b, i, f]))

        return (compute((batch, length, pairs), element) * scale).stored()

    y = rotate(heads, angles(cos), angles(sin), bool(interleaved))
    return merge_heads(y) if x.rank == 3 else y
