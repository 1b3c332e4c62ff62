"""Sums of products, which become register-tiled kernels: matrix products and convolutions of every kind."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial

from jitort.ir import sizes
from jitort.ir.dtypes import FLOAT32, FLOAT64, INT32
from jitort.ir.expr import Expr, walk
from jitort.ir.guards import require, require_equal
from jitort.ir.sizes import Shape, Size, Var
from jitort.ir.target import Target
from jitort.lower.contraction.attention import as_attention
from jitort.lower.contraction.constants import as_constant_product
from jitort.lower.contraction.lookup import as_lookup
from jitort.lower.contraction.narrow.blocks import as_block_product
from jitort.lower.contraction.narrow.halves import as_half_product
from jitort.lower.contraction.narrow.integers import as_integer_product
from jitort.lower.contraction.narrow.precision import as_narrowed_product
from jitort.lower.contraction.product import Product, Sum, stored, tensor_of
from jitort.lower.contraction.thin import as_thin_product
from jitort.lower.tensor import Tensor, broadcast_shapes, reduction, variables

Operand = Callable[[Shape, Shape], Expr]

_TILED_TYPES = FLOAT32, FLOAT64, INT32


def contract(
    target: Target,
    shape: Iterable[Size],
    depth: Iterable[Size],
    left: Operand,
    right: Operand,
    column: int = -1,
    precision: str = "float32",
) -> Tensor:
    """At each index `i`, the sum of `left(i, k) * right(i, k)` for all `k` within `depth`.

    Vectors run along the axis `column`, on which `left` must not depend. `right` is packed, ahead of time if it is
    constant. `left` is read where it lies, so its last depth index should be the contiguous one. With
    constant weights, `precision` may be narrower than float32.
    """
    shape, depth = tuple(shape), tuple(depth)
    axes = tuple(sizes.variable(extent) for extent in shape)
    over = tuple(sizes.variable(extent, "k") for extent in depth)
    first, second, along = left(axes, over), right(axes, over), axes[column]
    dtype = (first * second).dtype
    if not variables(over) or dtype not in _TILED_TYPES or 0 in shape + depth:
        return reduction("add", shape, depth, lambda i, k: left(i, k) * right(i, k))
    if not isinstance(along, Var):  # Vectors run along the depth instead, so constants are laid out that way.
        if all(part.subject.is_constant for part in walk(second) if part.op == "read") and second.free <= {*over}:
            second = stored(second, variables(over))
        return tensor_of(first * second, axes, variables(over))
    total = Sum(axes, along, variables(over), first, second)
    # Each looks at how the operands were made, and returns a faster tensor for the same sum, or None.
    shortcuts: tuple[Callable[[Sum, Target], Tensor | None], ...] = (
        as_attention,
        as_lookup,
        as_integer_product,
        partial(as_block_product, round_activations=precision == "int8"),
        partial(as_narrowed_product, precision=precision),
        as_half_product,
        as_thin_product,
        as_constant_product,
    )
    for shortcut in shortcuts:
        if (result := shortcut(total, target)) is not None:
            return result
    return Product(total, target.panel_width(along.extent, dtype))


def matmul(target: Target, a: Tensor, b: Tensor, precision: str = "float32") -> Tensor:
    """As `numpy.matmul`."""
    require(a.rank > 0 and b.rank > 0, "the shapes {} and {} cannot be multiplied", a.shape, b.shape)
    if a.rank == 1:
        return matmul(target, a.unsqueeze(0), b, precision).pick(-2 if b.rank > 1 else -1, 0)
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
        precision=precision,
    )
