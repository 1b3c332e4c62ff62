"""Distances between rows."""

from __future__ import annotations

from jitort.ir.errors import InvalidGraph
from jitort.ir.expr import Expr, sqrt
from jitort.ir.sizes import Shape
from jitort.lower.ops.operands import require_shape
from jitort.lower.registry import lowering
from jitort.lower.tensor import Tensor, reduction


@lowering("com.microsoft.CDist")
def distances(a: Tensor, b: Tensor, *, metric: str = "sqeuclidean") -> Tensor:
    if metric not in ("sqeuclidean", "euclidean"):
        raise InvalidGraph(f"the metric {metric!r} is neither sqeuclidean nor euclidean")
    require_shape(a, "A", None, None)
    require_shape(b, "B", None, a.shape[1])

    def square(i: Shape, k: Shape) -> Expr:
        difference = a[i[0], *k] - b[i[1], *k]
        return difference * difference

    sums = reduction("add", (a.shape[0], b.shape[0]), (a.shape[1],), square)
    return sqrt(sums) if metric == "euclidean" else sums
