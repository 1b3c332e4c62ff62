"""The inverses of square matrices."""

from __future__ import annotations

from jitort.ir.dtypes import FLOAT64
from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import as_expr, as_index, where
from jitort.ir.guards import require
from jitort.lower.ops.operands import require_shape
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor
from jitort.lower.tensor.heap import below
from jitort.lower.tensor.procedure import Procedure


@lowering("com.microsoft.Inverse")
def inverse(x: Tensor, *, site: Site) -> Tensor:
    """Gauss-Jordan elimination with partial pivoting, in float64. A zero pivot gives infinities and NaN."""
    require(x.rank >= 2, "the shape {} is not that of square matrices", x.shape, error=InvalidArgument)
    batch, order = x.shape[:-2], x.shape[-1]
    require_shape(x, "the matrices", *batch, order, order)
    p = Procedure(tasks=batch, work=x.size * order)
    y, a = p.array(x.shape, FLOAT64), p.scratch((order, 2 * order), FLOAT64)  # the matrix, and the identity beside it
    lanes = 1 if isinstance(order, int) and order < 8 else site.target.lanes(FLOAT64)
    for i, j in p.loops((order, order)):
        p.store(a[i, j], x[*p.index, i, j].cast(FLOAT64))
        p.store(a[i, order + j], as_expr(i).eq(j).cast(FLOAT64))
    for k in p.loop(order):
        best = p.register(k)
        for i in p.loop(order - k):
            p.assign(best, where(below(abs(a[as_index(best.value), k]), abs(a[k + i, k])), k + i, best.value))
        pivot = p.let(a[as_index(best.value), k])
        for j in p.loop(2 * order):
            held = p.let(a[as_index(best.value), j])
            p.store(a[as_index(best.value), j], a[k, j])
            p.store(a[k, j], held / pivot)
        for i in p.loop(order):
            factor = p.let(a[i, k])
            with p.branch(as_expr(i).ne(k)):
                for j, _ in p.vectors(2 * order - k, lanes, lanes):
                    p.store(a[i, k + j], a[i, k + j] - factor * a[k, k + j])
    for i, j in p.loops((order, order)):
        p.store(y[*p.index, i, j], a[i, order + j])
    return p.results(y)[0].as_type(x.type)
