"""Matrix products."""

from __future__ import annotations

from jitort.ir.dtypes import FLOAT64
from jitort.ir.guards import require
from jitort.lower.contraction import matmul
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor


@lowering("MatMul")
def mat_mul(a: Tensor, b: Tensor, *, site: Site) -> Tensor:
    return matmul(site.target, a, b, site.precision)


@lowering("Gemm", since=7)
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    site: Site,
) -> Tensor:
    fits = b.rank == 2 and (a.rank == 2 or site.node.version >= 29)  # Since then, A may have any rank.
    require(fits, "the shapes {} and {} are not both matrices", a.shape, b.shape)
    left = a.move_axis(-1, -2) if transA and a.rank > 1 else a
    y = _scaled(matmul(site.target, left, b.transpose(1, 0) if transB else b, site.precision), alpha)
    return y if c is None or beta == 0 else y + _scaled(c, beta).broadcast_to(y.shape)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if x.dtype.is_float or float(factor).is_integer():
        return x * factor
    return (x.as_type(FLOAT64) * factor).as_type(x.dtype)
