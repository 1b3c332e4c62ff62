"""Operators that read at indices which are given as a tensor."""

from __future__ import annotations

from jitort.ir.dtypes import INT64
from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import Expr, as_index, checked, where
from jitort.ir.guards import pin, require, require_equal
from jitort.ir.sizes import Shape, Size, least
from jitort.lower.contraction.narrow.tables import looked_up
from jitort.lower.ops.operands import scalar
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor, compute, compute_parts, valid_shape
from jitort.lower.tensor.known import evident_sizes
from jitort.lower.tensor.procedure import Procedure


@lowering("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    before, extent, after = x.around(axis)
    only = _only_position(indices, extent)
    return compute_parts(
        (before, indices.shape, after),
        lambda i, j, k: looked_up(x, (*i, checked(indices[j], extent), *k)) if only is None else x[*i, only, *k],
    )


def _only_position(indices: Tensor, extent: Size) -> Size | None:
    """The position that a single index names, if shapes tell it. Then the gather is a view."""
    evident = evident_sizes(indices) if indices.size == 1 else None
    if evident is None:
        return None
    (index,) = evident
    for condition in index >= -extent, index < extent:
        require(condition, "the index {} is out of range for a dimension of {}", index, extent, error=InvalidArgument)
    return index + extent if index < 0 else index


@lowering("GatherElements", since=11)
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = x.axis(axis)
    require_within(x, indices, axis)
    return compute(indices.shape, lambda *i: x[*i[:axis], checked(indices[i], x.shape[axis]), *i[axis + 1 :]])


def require_within(x: Tensor, indices: Tensor, axis: int) -> None:
    """Requires that `x` is at least as large as the indices along every other axis."""
    message = "indices of shape {} do not fit data of shape {}", indices.shape, x.shape
    require(indices.rank == x.rank, *message, error=InvalidArgument)
    for other in range(x.rank):
        require(other == axis or indices.shape[other] <= x.shape[other], *message, error=InvalidArgument)


@lowering("GatherND", since=11)
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    message = "indices of shape {} do not fit data of shape {}", indices.shape, x.shape
    require(0 <= batch_dims < min(x.rank, indices.rank), *message, error=InvalidArgument)
    end = batch_dims + pin(indices.shape[-1])
    require(end <= x.rank, *message, error=InvalidArgument)
    for own, other in zip(x.shape[:batch_dims], indices.shape):
        require_equal(own, other, *message, error=InvalidArgument)
    return compute_parts(
        (indices.shape[:-1], x.shape[end:]),
        lambda i, k: x[*i[:batch_dims], *coordinates(indices, i, x.shape[batch_dims:end]), *k],
    )


def coordinates(indices: Tensor, row: Shape, extents: Shape) -> Shape:
    """A row of `indices`, as an index into axes of these extents."""
    return tuple(checked(indices[*row, n], extent) for n, extent in enumerate(extents))


@lowering("OneHot", since=9)
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1, site: Site) -> Tensor:
    (classes,) = site.measure(compute((), lambda: scalar(depth, "depth")))
    require(classes > 0, "the depth must be positive, and is {}", classes, error=InvalidArgument)
    require_equal(values.size, 2, "the values must be a pair, and have the shape {}", values.shape)
    pair = values.reshape(2)

    def element(*i: Size) -> Expr:
        index = indices[i[:-1]].cast(INT64)
        return where(where(index < 0, index + classes, index).eq(i[-1]), pair[1], pair[0])

    return compute(valid_shape((*indices.shape, classes)), element).move_axis(-1, axis).as_type(values.type)


@lowering("NonZero", since=9)
def non_zero(x: Tensor, *, site: Site) -> Tensor:
    x = x if x.rank else x.unsqueeze(0)
    return true_places(x.ne(0), site).as_type(INT64)


@lowering("Compress", since=9)
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None, site: Site) -> Tensor:
    require(condition.rank == 1, "the condition must be a vector, and has the shape {}", condition.shape)
    x = x.reshape(x.size) if axis is None else x
    before, extent, after = x.around(axis or 0)
    places = true_places(condition.slice(0, 0, least(extent, condition.size)), site)
    return compute_parts((before, places.shape[1:], after), lambda i, j, k: x[*i, as_index(places[0, *j]), *k])


def true_places(mask: Tensor, site: Site) -> Tensor:
    """The index of each true element, as a column."""
    (count,) = valid_shape(site.measure(mask.as_type(INT64).sum()))
    p = Procedure(work=mask.size)
    places, found = p.array((mask.rank, count), INT64), p.register(0)
    for index in p.loops(mask.shape):
        with p.branch(mask[index] & (found.value < count)):
            for axis, position in enumerate(index):
                p.store(places[axis, as_index(found.value)], position)
            p.increase(found)
    return p.results(places)[0]
