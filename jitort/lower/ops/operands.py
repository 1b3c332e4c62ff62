"""Checks and readings of a node's inputs that many families of operators share."""

from __future__ import annotations

from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import Expr
from jitort.ir.guards import require, require_equal
from jitort.ir.sizes import Size
from jitort.lower.tensor import Tensor
from jitort.lower.tensor.known import Sizes, known_ints


def require_shape(x: Tensor, name: str, *extents: Size | None) -> None:
    """None stands for any extent."""
    wrong_rank = f"{name} must have rank {len(extents)}, and the shape is {{}}"
    require(x.rank == len(extents), wrong_rank, x.shape, error=InvalidArgument)
    expected = tuple(own if extent is None else extent for own, extent in zip(x.shape, extents))
    message = f"{name} must have the shape {{}}, not {{}}", expected, x.shape
    for own, extent in zip(x.shape, expected):
        require_equal(own, extent, *message, error=InvalidArgument)


def require_together(first: Tensor | None, second: Tensor | None, names: str) -> None:
    require((first is None) == (second is None), f"{names} must be given together", error=InvalidArgument)


def scalar(x: Tensor, name: str) -> Expr:
    """The one element of an input, whatever its rank."""
    require_equal(x.size, 1, f"{name} must be one number, and has the shape {{}}", x.shape, error=InvalidArgument)
    return x[(0,) * x.rank]


def distinct_axes(x: Tensor, axes: Sizes | None) -> list[int]:
    chosen = [x.axis(axis) for axis in (range(x.rank) if axes is None else known_ints(axes))]
    require(len(set(chosen)) == len(chosen), f"the axes {chosen} have a duplicate", error=InvalidArgument)
    return chosen


def axes_from(x: Tensor, axis: int) -> range:
    return range(x.axis(axis), x.rank)


def plus(x: Tensor, addend: Tensor | None) -> Tensor:
    """`x` with an optional bias, which must broadcast to its shape."""
    return x if addend is None else x + addend.broadcast_to(x.shape)
