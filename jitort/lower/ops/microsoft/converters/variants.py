"""Operators that differ from one of the standard only in name, or in how they take their arguments."""

from __future__ import annotations

from typing import Any

from jitort.ir.dtypes import FLOAT32, INT32, STRING, UINT32
from jitort.ir.guards import pin
from jitort.lower.contraction import matmul
from jitort.lower.ops.math.products import gemm
from jitort.lower.ops.nn.convolution import conv_transpose
from jitort.lower.ops.nn.pooling import max_pool
from jitort.lower.ops.nn.sampling import grid_sample
from jitort.lower.ops.operands import require_shape
from jitort.lower.ops.tensor.gathers import gather_nd
from jitort.lower.ops.tensor.generators import range_
from jitort.lower.ops.tensor.rearranging import pad, trilu
from jitort.lower.ops.tensor.shapes import identity, unsqueeze
from jitort.lower.ops.tensor.sorting import unique
from jitort.lower.registry import OnHost, Site, lowering
from jitort.lower.tensor import Tensor, full
from jitort.lower.tensor.known import known_ints, known_size

lowering("MemcpyFromHost", "MemcpyToHost", opaque=True)(identity)
lowering("com.microsoft.GatherND")(gather_nd)
lowering("com.microsoft.GridSample")(grid_sample)
lowering("com.microsoft.Pad")(pad)
lowering("com.microsoft.Trilu")(trilu)


@lowering("com.microsoft.SampleOp")
def unchanged(x: Tensor) -> Tensor:
    return x


@lowering("com.microsoft.ExpandDims")
def expand_dims(x: Tensor, axis: Tensor) -> Tensor:
    return unsqueeze(x, [pin(known_size(axis))])


@lowering("com.microsoft.Range")
def range_with_default(start: Tensor, limit: Tensor, delta: Tensor | None = None, *, site: Site) -> Tensor:
    return range_(start, limit, full((), 1, start.dtype) if delta is None else delta, site=site)


@lowering("com.microsoft.Unique")
def unique_in_order(x: Tensor, *, site: Site) -> list[Tensor]:
    require_shape(x, "the input", None)
    if x.type is STRING:
        raise OnHost
    values, _, places, counts = unique(x, sorted=0, site=site)
    return [values, places, counts]


@lowering("com.microsoft.MatMulInteger16")
def matmul_integer16(a: Tensor, b: Tensor, *, site: Site) -> Tensor:
    dtype = UINT32 if a.dtype.kind == b.dtype.kind == "u" else INT32
    return matmul(site.target, a.as_type(INT32), b.as_type(INT32)).as_type(dtype)


@lowering("com.microsoft.SparseToDenseMatMul")
def sparse_to_dense_matmul(
    a: Tensor, b: Tensor, *, alpha: float = 1.0, transA: int = 0, transB: int = 0, site: Site
) -> Tensor:
    """A sparse tensor is dense by the time it gets here. As in onnxruntime, `alpha` applies only to float32."""
    return gemm(a, b, alpha=alpha if a.type is FLOAT32 else 1.0, transA=transA, transB=transB, site=site)


@lowering("com.microsoft.ConvTransposeWithDynamicPads")
def conv_transpose_with_pads(
    x: Tensor, w: Tensor, pads: Tensor | None = None, b: Tensor | None = None, *, site: Site, **attributes: Any
) -> Tensor:
    return conv_transpose(x, w, b, pads=None if pads is None else known_ints(pads), site=site, **attributes)


@lowering("com.microsoft.NhwcMaxPool")
def channels_last_max_pool(x: Tensor, *, site: Site, **attributes: Any) -> Tensor:
    return max_pool(x.move_axis(-1, 1), site=site, **attributes)[0].move_axis(1, -1)
