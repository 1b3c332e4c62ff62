"""Classification losses."""

from __future__ import annotations

from jitort.ir.dtypes import INT64
from jitort.ir.errors import InvalidGraph
from jitort.ir.expr import Expr, as_index, check_below, const, when
from jitort.ir.sizes import Shape, Size
from jitort.lower.ops.nn.softmax import log_softmax
from jitort.lower.ops.operands import require_shape
from jitort.lower.registry import lowering
from jitort.lower.tensor import Tensor, compute


@lowering("NegativeLogLikelihoodLoss", since=12)
def negative_log_likelihood(
    x: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Tensor:
    before, classes, after = x.around(1)
    require_shape(labels, "the target", *before, *after)
    if weights is not None:
        require_shape(weights, "the weight", classes)
    failure = "the label {} is not one of the classes"

    def counted(index: Shape, value: Expr) -> Expr:
        return value if ignore_index is None else when(labels[index].cast(INT64).ne(ignore_index), value, 0)

    def label(index: Shape) -> Size:
        given = labels[index].cast(INT64)
        return as_index(check_below(given, classes, failure))

    def weight(index: Shape) -> Expr:
        return const(1, x.dtype) if weights is None else weights[label(index)]

    losses = compute(labels.shape, lambda *i: counted(i, -x[i[0], label(i), *i[1:]] * weight(i)))
    match reduction:
        case "none":
            return losses
        case "sum":
            return losses.sum()
        case "mean":
            return losses.sum() / compute(labels.shape, lambda *i: counted(i, weight(i))).sum()
    raise InvalidGraph(f"the reduction {reduction!r} is not one of none, sum and mean")


@lowering("SoftmaxCrossEntropyLoss", since=12)
def softmax_cross_entropy(
    x: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> tuple[Tensor, Tensor]:
    logarithms = log_softmax(x, axis=1)
    return negative_log_likelihood(
        logarithms, labels, weights, ignore_index=ignore_index, reduction=reduction
    ), logarithms
