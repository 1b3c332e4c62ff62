"""Sums of products, which become register-tiled kernels: matrix products and convolutions of every kind."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from jitort.ir import sizes
from jitort.ir.dtypes import FLOAT32, FLOAT64, INT32
from jitort.ir.expr import Expr, Rewriter, when
from jitort.ir.guards import require, require_equal
from jitort.ir.sizes import Data, Shape, Size, Var
from jitort.ir.target import Target
from jitort.lower.tensor import Computed, Tensor, broadcast_shapes, reduction, variables

Operand = Callable[[Shape, Shape], Expr]
_TILED_TYPES = FLOAT32, FLOAT64, INT32


class Product(Tensor):
    """`sum(left * right for all depth)` at each value of `axes`. See `fused.Contraction` for the operands' form."""

    def __init__(self, axes: Shape, column: Var, depth: tuple[Var, ...], left: Expr, right: Expr, width: int) -> None:
        self.axes, self.column, self.depth = axes, column, depth
        others = [axis for axis in variables(axes) if axis is not column]
        self.batch = tuple(axis for axis in others if axis in right.free)
        self.rows = tuple(axis for axis in others if axis not in right.free)
        self.panel, self.offset = Var(sizes.ceil_div(column.extent, width), "panel"), Var(width, "j")

        loadable = left.op == "read" and not any(isinstance(atom, Data) for atom in left.free)
        self.left = left if loadable else _stored(left, [var for var in (*others, *depth) if var in left.free])
        position = self.panel * width + self.offset
        in_panels = when(position < column.extent, Rewriter({column: position})(right), 0)
        self.right = _stored(in_panels, (*self.batch, self.panel, *depth, self.offset))

        shape = [axis.extent if isinstance(axis, Var) else 1 for axis in axes]
        super().__init__(shape, left.dtype, (self.left.subject, self.right.subject))
        self.counters |= {atom for atom in self.left.free if isinstance(atom, Var)} - {*others, *depth}


class Operands(Computed):
    """What a product reads, in the order in which it reads it."""


def _stored(value: Expr, axes: Iterable[Var]) -> Expr:
    axes = tuple(axes)
    tensor = Operands([var.extent for var in axes], lambda i, _: Rewriter(dict(zip(axes, i)))(value), pinned=True)
    return tensor[axes]


def contract(
    target: Target, shape: Iterable[Size], depth: Iterable[Size], left: Operand, right: Operand, column: int = -1
) -> Tensor:
    """At each index `i`, the sum of `left(i, k) * right(i, k)` for all `k` within `depth`.

    Vectors run along the axis `column`, on which `left` must not depend. `right` is packed, ahead of time if it is
    constant. `left` is read where it lies, so its last depth index should be the contiguous one.
    """
    shape, depth = tuple(shape), tuple(depth)
    axes = tuple(sizes.variable(extent) for extent in shape)
    over = tuple(sizes.variable(extent, "k") for extent in depth)
    first, second, along = left(axes, over), right(axes, over), axes[column]
    if not isinstance(along, Var) or not variables(over) or first.dtype not in _TILED_TYPES or 0 in shape + depth:
        return reduction("add", shape, depth, lambda i, k: left(i, k) * right(i, k))
    assert along not in first.free and (first * second).dtype is first.dtype
    return Product(axes, along, variables(over), first, second, target.panel_width(along.extent, first.dtype))


def matmul(target: Target, a: Tensor, b: Tensor) -> Tensor:
    """As `numpy.matmul`."""
    require(a.rank > 0 and b.rank > 0, "the shapes {} and {} cannot be multiplied", a.shape, b.shape)
    if a.rank == 1:
        return matmul(target, a.unsqueeze(0), b).pick(-2 if b.rank > 1 else -1, 0)
    if b.rank == 1:
        return matmul(target, a, b.unsqueeze(1)).pick(-1, 0)
    require_equal(a.shape[-1], b.shape[-2], "the shapes {} and {} cannot be multiplied", a.shape, b.shape)
    batch, (rows, depth), columns = broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2:], b.shape[-1]
    return contract(
        target,
        (*batch, rows, columns),
        (depth,),
        lambda i, k: a.at((*i[:-1], *k), (*batch, rows, depth)),
        lambda i, k: b.at((*i[:-2], *k, i[-1]), (*batch, depth, columns)),
    )
