"""Tensors that are put together from others, and that many operators share."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from jitort.ir.errors import InvalidGraph
from jitort.ir.expr import Expr, Scalar, all_of, as_expr, when
from jitort.ir.guards import equal, require, require_equal
from jitort.ir.sizes import Size, bounds
from jitort.lower.tensor import Tensor, compute, compute_parts, full

_MOST_JOINED = 64  # by one kernel; LLVM's time and memory grow much faster than a kernel does


def listed(elements: Sequence[Scalar]) -> Tensor:
    """A vector of sizes or other scalars."""
    values = [as_expr(element) for element in elements] or [as_expr(0)]
    return compute((len(elements),), lambda i: _choose(i, range(len(values)), values))


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    first, axis = parts[0], parts[0].axis(axis)
    message = "the shapes {} and {} cannot be joined"
    for part in parts:
        require(part.rank == first.rank, message, first.shape, part.shape)
        for other in set(range(first.rank)) - {axis}:
            require_equal(first.shape[other], part.shape[other], message, first.shape, part.shape)
        if part.dtype is not first.dtype:
            raise InvalidGraph(f"tensors of {first.type} and {part.type} cannot be joined")
    if first.in_place and first.in_place.can_append(axis) and parts[1:]:
        return first.in_place.append(concatenate(parts[1:], axis), axis)
    parts = [part for part in parts if part.shape[axis] != 0] or [first]
    if len(parts) > _MOST_JOINED:
        runs = [parts[start : start + _MOST_JOINED] for start in range(0, len(parts), _MOST_JOINED)]
        return concatenate([concatenate(run, axis).stored() for run in runs], axis)
    *starts, total = itertools.accumulate([0, *(part.shape[axis] for part in parts)])
    before, _, after = first.around(axis)
    return compute_parts(
        (before, (total,), after),
        lambda i, j, k: _choose(j[0], starts, [part[*i, j[0] - start, *k] for part, start in zip(parts, starts)]),
    )


def without_empty_misfits(parts: Sequence[Tensor], axis: int) -> Sequence[Tensor]:
    """As in onnxruntime, a part that adds nothing along the axis may have any other sizes."""
    first, axis = parts[0], parts[0].axis(axis)
    if any(part.rank != first.rank for part in parts) or all(bounds(part.shape[axis])[0] > 0 for part in parts):
        return parts
    if all(equal(first.shape[n], part.shape[n]) for part in parts for n in range(first.rank) if n != axis):
        return parts
    if any(part.size > 0 for part in parts):
        return [part for part in parts if part.shape[axis] > 0]
    return [first, *(part for part in parts[1:] if part.shape[axis] > 0)]


def padded(x: Tensor, before: Sequence[Size], after: Sequence[Size], value: Scalar = 0) -> Tensor:
    """`x` with a border of `value` on its last axes. A negative width crops."""
    skipped = (0,) * (x.rank - len(before))
    before, after = (*skipped, *before), (*skipped, *after)
    shape = [low + extent + high for low, extent, high in zip(before, x.shape, after, strict=True)]
    if 0 in x.shape:
        return full(shape, value, x.dtype)

    def element(*index: Size) -> Expr:
        source = [i - low for i, low in zip(index, before)]
        within = all_of(*[i >= 0 for i in source], *[i < extent for i, extent in zip(source, x.shape)])
        return when(within, x[source], value)

    return compute(shape, element)


def _choose(position: Size, starts: Sequence[Size], values: Sequence[Expr]) -> Expr:
    """The value whose range holds the position, by bisection."""
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    low, high = _choose(position, starts[:half], values[:half]), _choose(position, starts[half:], values[half:])
    return when(position < starts[half], low, high)
