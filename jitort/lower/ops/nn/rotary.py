"""Rotary position embeddings."""

from __future__ import annotations

from jitort.ir.dtypes import INT64
from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import Expr, as_index, check_below, when
from jitort.ir.guards import equal, require, require_equal
from jitort.ir.sizes import Size
from jitort.lower.ops.nn.attention_core import merge_heads, split_heads
from jitort.lower.ops.operands import require_shape
from jitort.lower.registry import lowering
from jitort.lower.tensor import Tensor, compute
from jitort.lower.tensor.views import concatenate


@lowering("RotaryEmbedding", since=23)
def standard_rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: int = 0,
    rotary_embedding_dim: int = 0,
    num_heads: Size = 0,
) -> Tensor:
    if rotary_embedding_dim:
        _require_angles(cos.around(-1)[1], rotary_embedding_dim)
    return rotary_embedding(
        x, cos, sin, positions, interleaved=interleaved, rotary_embedding_dim=rotary_embedding_dim, num_heads=num_heads
    )


def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: int = 0,
    rotary_embedding_dim: int = 0,
    num_heads: Size = 0,
) -> Tensor:
    heads = split_heads(x, num_heads) if x.rank == 3 else x
    require_shape(heads, "the input", None, None, None, None)
    batch, _, length, features = heads.shape
    if positions is not None:
        cos, sin = (_narrowed(table, features, rotary_embedding_dim) for table in (cos, sin))
        cos, sin = (rows_at(table, positions.broadcast_to((batch, length))) for table in (cos, sin))
    require_shape(cos, "cos_cache", None, None, None)
    _require_angles(cos.shape[2], rotary_embedding_dim or features)
    y = rotate(heads, cos, sin, bool(interleaved))
    return merge_heads(y) if x.rank == 3 else y


def _require_angles(angles: Size, features: Size) -> None:
    require_equal(2 * angles, features, "{} angles cannot rotate {} features", angles, features)


def _narrowed(table: Tensor, features: Size, rotated: int) -> Tensor:
    """A table may be wide enough for a whole head. onnxruntime then reads its memory as rows of the width it needs."""
    require_shape(table, "the rotary cache", None, None)
    (rows, width), pairs = table.shape, rotated // 2
    if pairs > 0 and width > pairs and equal(width, features // 2):
        return table.reshape(table.size).slice(0, 0, rows * pairs).reshape(rows, pairs)
    return table


def rows_at(table: Tensor, positions: Tensor) -> Tensor:
    """For each token, the row of a table of sines or cosines that belongs to its position."""
    require_shape(table, "the rotary cache", None, None)
    failure = "the position {} is out of range for the rotary cache"

    def element(b: Size, i: Size, f: Size) -> Expr:
        row = positions[b, i].cast(INT64)
        return table[as_index(check_below(row, table.shape[0], failure)), f]

    return compute((*positions.shape, table.shape[1]), element)


def rotate(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """Turn pairs of each head's first features by angles of shape (batch, positions, pairs)."""
    (batch, heads, length, features), pairs = x.shape, cos.shape[-1]
    require(2 * pairs <= features, "{} angles cannot rotate {} features", pairs, features, error=InvalidArgument)
    require_shape(sin, "sin_cache", *cos.shape)
    cos, sin = (table.broadcast_to((batch, length, pairs)) for table in (cos, sin))

    def element(b: Size, h: Size, i: Size, f: Size) -> Expr:
        def turned(pair: Size, partner: Size) -> tuple[Expr, Expr]:
            return x[b, h, i, f] * cos[b, i, pair], x[b, h, i, partner] * sin[b, i, pair]

        if interleaved:
            own, other = turned(f // 2, f + 1 - 2 * (f % 2))
            return when(f % 2 < 1, own - other, own + other)
        (real, from_imaginary), (imaginary, from_real) = turned(f, f + pairs), turned(f - pairs, f - pairs)
        return when(f < pairs, real - from_imaginary, imaginary + from_real)

    front = compute((batch, heads, length, 2 * pairs), element)
    return concatenate([front, x.slice(3, 2 * pairs, features - 2 * pairs)], 3)
