"""Chooses the order of each tensor's axes in memory.

A product writes its columns innermost, so the output of a convolution is channels-last. Any other tensor lies as the
one that it is chiefly made from, so that order travels through the graph and nothing is transposed on the way.
"""

from __future__ import annotations

from collections.abc import Collection

from jitort.ir import sizes
from jitort.ir.expr import walk
from jitort.ir.sizes import Var
from jitort.lower.contraction.product import Operands, Tiled
from jitort.lower.passes.fusion import Fusion
from jitort.lower.tensor import Computed, Tensor

Order = tuple[int, ...]  # the axes, outermost first


def choose_orders(fusion: Fusion, row_major: Collection[Tensor]) -> dict[Tensor, Order]:
    preferred = _preferred_axes(fusion)
    groups = {group.root: group for group in fusion.groups}
    fixed = {*row_major, *fusion.folded}
    orders: dict[Tensor, Order] = {}
    for tensor in fusion.tensors:
        order = tuple(range(tensor.rank))
        if tensor not in fixed and not isinstance(tensor, Operands):
            if isinstance(tensor, Tiled):
                order = _ending_with(order, [tensor.axes.index(tensor.column)])
            elif isinstance(tensor, Computed) and tensor.destination is None:
                order = _inherited(tensor, orders)
            if tensor.innermost is not None:
                order = _ending_with(order, [tensor.axis(tensor.innermost)])
            elif (group := groups.get(tensor)) and group.parts and (axes := preferred.get(tensor)):
                flexible = not group.anchor and len(group.parts) == 1
                last = [axis for axis in order if tensor.shape[axis] != 1][-1]
                order = _ending_with(order, axes) if flexible or last == axes[-1] else order
        orders[tensor] = order
    return orders


def _preferred_axes(fusion: Fusion) -> dict[Tensor, list[int]]:
    """For the operands of tiled kernels, the axes that their innermost loops run through."""
    preferred: dict[Tensor, list[int]] = {}
    for tensor in fusion.tensors:
        for read, var in tensor.contiguous_reads() if isinstance(tensor, Tiled) else ():
            preferred.setdefault(read.subject, [axis for axis, i in enumerate(read.indices) if var in sizes.free(i)])
    return preferred


def _ending_with(order: Order, axes: list[int]) -> Order:
    return *[axis for axis in order if axis not in axes], *axes


def _inherited(tensor: Computed, orders: dict[Tensor, Order]) -> Order:
    own = {axis for axis in tensor.axes if isinstance(axis, Var)}
    reads = [expr for expr in walk(tensor.body) if expr.op == "read" and not expr.subject.is_constant]
    reads = [read for read in reads if read.subject in orders]  # Inlining may have simplified the others away.
    if not reads:
        return tuple(range(tensor.rank))
    chief = max(reads, key=lambda read: (len(read.free & own), read.subject.serial))

    def depth(axis: int) -> tuple[int, int]:
        """How far inside the source's memory this axis runs."""
        var, indices = tensor.axes[axis], [chief.indices[source_axis] for source_axis in orders[chief.subject]]
        assert isinstance(var, Var)
        place = max(place for place, index in enumerate(indices) if var in sizes.free(index))
        return place, -abs(sizes.estimate(sizes.stride(indices[place], var) or 0))

    followers = [axis for axis, var in enumerate(tensor.axes) if var in chief.free]
    ranked = iter(sorted(followers, key=depth))
    return tuple(next(ranked) if axis in followers else axis for axis in range(tensor.rank))
