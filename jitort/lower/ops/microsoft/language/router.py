"""The router that first picks groups of experts, and then experts within them."""

from __future__ import annotations

import math

from jitort.ir.dtypes import FLOAT32, INT32
from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import Expr, as_expr, log, maximum, where
from jitort.ir.guards import pin, require
from jitort.ir.sizes import Shape, product
from jitort.lower.contraction import matmul
from jitort.lower.ops.math.activations import sigmoid
from jitort.lower.ops.operands import require_shape
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor, reduction

_LEAST_SCORE = 1e-20


@lowering("com.microsoft.MoEGroupRouter")
def group_router(
    logits: Tensor,
    bias: Tensor,
    projection: Tensor | None = None,
    *,
    top_k: int,
    n_group: int = 1,
    topk_group: int = 1,
    group_topk: int = 2,
    router_sentinel: float = -10000.0,
    site: Site,
) -> list[Tensor]:
    if projection is not None:
        require_shape(projection, "projection_weight", None, None)
    given, logits = logits, logits if projection is None else matmul(site.target, logits, projection.transpose(1, 0))
    tokens, experts = product(logits.shape[:-1]), pin(logits.around(-1)[1])
    require_shape(bias, "expert_bias", experts)
    fits = 0 < topk_group <= n_group and group_topk > 0 and experts % n_group == 0
    fits = fits and 0 < top_k <= experts // n_group * topk_group
    require(fits, f"top_k and the groups do not fit {experts} experts", error=InvalidArgument)
    scores = sigmoid(logits.reshape(tokens, experts))
    biased = (scores + bias).stored()
    groups = biased.reshape(tokens, n_group, experts // n_group)
    merits = where(_among_best(groups, group_topk), groups, 0).sum(2).stored()
    allowed = where(_among_best(merits, topk_group).unsqueeze(2), groups, -math.inf).reshape(tokens, experts)
    routed = where(_among_best(allowed.stored(), top_k), log(maximum(scores, _LEAST_SCORE)), router_sentinel)
    return [routed.as_type(given.type), biased.as_type(FLOAT32), scores.as_type(FLOAT32)]


def _among_best(x: Tensor, count: int) -> Tensor:
    """Whether each element is among the largest of its row. Of equal ones, the earlier wins."""

    def beats(i: Shape, k: Shape) -> Expr:
        own, other = x[i], x[*i[:-1], *k]
        return ((other > own) | other.eq(own) & (as_expr(k[0]) < as_expr(i[-1]))).cast(INT32)

    return reduction("add", x.shape, x.shape[-1:], beats) < count
