"""What all attention operators share. Queries, keys and values are (batch, heads, positions, features)."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import Scalar, as_expr, sqrt, tanh, where
from jitort.ir.guards import equal, require, require_equal
from jitort.ir.record import record
from jitort.ir.sizes import Size
from jitort.ir.target import Target
from jitort.lower.contraction import matmul
from jitort.lower.ops.nn.softmax import softmax
from jitort.lower.ops.operands import plus, require_shape
from jitort.lower.tensor import Tensor, compute
from jitort.lower.tensor.views import concatenate

Visibility = Callable[[Size, Size, Size], Scalar]  # whether, in batch entry b, query i may look at key j


@record
class Attended:
    """The result of attention and the steps before it. Those that nobody reads are never stored."""

    scaled: Tensor
    capped: Tensor
    masked: Tensor
    weights: Tensor
    output: Tensor


def attend(
    target: Target,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: float | None = None,
    softcap: float = 0.0,
    biases: Iterable[Tensor | None] = (),
    visible: Visibility | None = None,
    normalize: Callable[[Tensor], Tensor] = softmax,
) -> Attended:
    """`normalize(q @ k.T * scale + biases) @ v`. Consecutive query heads share a head of keys and values."""
    batch, heads, _, features = q.shape
    require_shape(k, "the key", batch, None, None, features)
    require_shape(v, "the value", *k.shape[:3], None)
    products = matmul(target, q, for_each_head(k, heads).transpose(0, 1, 3, 2))
    scaled = products * (1 / sqrt(as_expr(features, q.dtype)) if scale is None else scale)
    masked = capped = tanh(scaled / softcap) * softcap if softcap > 0 else scaled
    for bias in biases:
        masked = plus(masked, bias)
    if visible is not None:
        masked = hide(masked, visible)
    weights = normalize(masked)
    return Attended(scaled, capped, masked, weights, matmul(target, weights, for_each_head(v, heads)))


def hide(scores: Tensor, visible: Visibility, value: float = -math.inf) -> Tensor:
    return compute(scores.shape, lambda b, h, i, j: where(visible(b, i, j), scores[b, h, i, j], value))


def for_each_head(x: Tensor, heads: Size) -> Tensor:
    """A view in which each head is repeated, so that there are `heads` of them."""
    batch, own, *rest = x.shape
    if equal(own, heads):
        return x
    message = "{} heads cannot be shared among {}", own, heads
    require(own > 0, *message, error=InvalidArgument)
    require_equal(heads % own, 0, *message, error=InvalidArgument)
    group = heads // own
    return compute((batch, heads, *rest), lambda b, h, *i: x[b, h // group, *i])


def split_heads(x: Tensor, heads: Size) -> Tensor:
    """From (batch, positions, heads * features)."""
    require_shape(x, "the input", None, None, None)
    batch, length, hidden = x.shape
    message = "a hidden size of {} cannot be split into {} heads", hidden, heads
    require(heads > 0, *message, error=InvalidArgument)
    require_equal(hidden % heads, 0, *message, error=InvalidArgument)
    features = hidden // heads
    return compute((batch, heads, length, features), lambda b, h, i, f: x[b, i, h * features + f])


def merge_heads(x: Tensor) -> Tensor:
    batch, heads, length, features = x.shape
    return x.transpose(0, 2, 1, 3).reshape(batch, length, heads * features)


def appended(past: Tensor | None, new: Tensor) -> Tensor:
    """A cache with new positions at its end."""
    return new if past is None else concatenate([past, new], 2)
