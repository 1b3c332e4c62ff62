"""Operators that return a shape, or a view of their input."""

from __future__ import annotations

from typing import Any

from jitort.ir import sizes
from jitort.ir.dtypes import INT64
from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import lift
from jitort.ir.guards import equal, require, require_equal
from jitort.ir.sizes import Size, Symbol, greatest, least
from jitort.lower.registry import OnHost, Opaque, Site, lowering
from jitort.lower.tensor import MOST_ELEMENTS, Tensor, compute, full, normal_axis, valid_shape
from jitort.lower.tensor.known import Sizes, known_ints, known_sizes
from jitort.lower.tensor.views import concatenate, listed, without_empty_misfits

_AS_FAR_AS_IT_GOES = 1 << 29  # Exporters write "to the end" as some such number.
_LARGEST_INTEGERS = 2**31 - 1, 2**63 - 1  # To onnxruntime these mean "to the end" in either direction.


@lowering("Identity", opaque=True)
def identity(x: Tensor | Opaque) -> Tensor:
    if isinstance(x, Opaque):
        raise OnHost
    return x


@lowering("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return listed(x.shape[start:end]).as_type(INT64)


@lowering("Size")
def size_of(x: Tensor) -> Tensor:
    return full((), x.size, INT64).as_type(INT64)


@lowering("Reshape")
def reshape(x: Tensor, shape: Sizes, *, allowzero: int = 0, **_: Any) -> Tensor:
    asked = tuple(known_sizes(shape))
    message = "the shape {} cannot be reshaped to {}", x.shape, asked
    extents: list[Size] = []
    for axis, extent in enumerate(asked):
        require(extent >= -1, *message)
        own = x.shape[axis] if axis < x.rank else None
        if not allowzero and extent != own and not extent > 0 and extent >= 0:  # A zero copies the input's extent.
            require(own is not None, *message)
            extent = x.shape[axis]
        extents.append(extent)
    inferred = [axis for axis, extent in enumerate(extents) if extent < 0]
    require(len(inferred) <= 1, *message)
    for axis in inferred:
        mine, others = list(x.shape), []
        for extent in extents[:axis] + extents[axis + 1 :]:  # What both shapes have cancels, even if it is zero.
            if extent in mine:
                mine.remove(extent)
            else:
                others.append(extent)
        require(sizes.product(others) > 0, *message)
        extents[axis] = sizes.product(mine) // sizes.product(others)
    return x.reshape(*extents)


@lowering("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.rank else x.axis(axis)
    return x.reshape(sizes.product(x.shape[:axis]), sizes.product(x.shape[axis:]))


@lowering("Squeeze")
def squeeze(x: Tensor, axes: Sizes | None = None) -> Tensor:
    ones = [] if axes is None else known_ints(axes)
    ones = ones or [axis for axis, extent in enumerate(x.shape) if equal(extent, 1)]
    for axis in sorted({x.axis(axis) for axis in ones}, reverse=True):
        require_equal(x.shape[axis], 1, f"the axis {axis} of the shape {{}} cannot be squeezed", x.shape)
        x = x.pick(axis, 0)
    return x


@lowering("Unsqueeze")
def unsqueeze(x: Tensor, axes: Sizes) -> Tensor:
    listed_axes = known_ints(axes)
    new = {normal_axis(axis, x.rank + len(listed_axes)) for axis in listed_axes}
    require(len(new) == len(listed_axes), f"the axes {listed_axes} have a duplicate", error=InvalidArgument)
    for axis in sorted(new):
        x = x.unsqueeze(axis)
    return x


@lowering("Transpose")
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return x.transpose(*(perm or reversed(range(x.rank))))


@lowering("Expand")
def expand(x: Tensor, shape: Tensor) -> Tensor:
    y = lift(lambda element, _: element, x, full(valid_shape(known_sizes(shape)), 0, x.dtype))
    valid_shape(y.shape)
    return y


@lowering("Tile", since=6)
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    counts = valid_shape(known_sizes(repeats))
    require(len(counts) == x.rank, "the shape {} cannot be repeated {} times", x.shape, counts, error=InvalidArgument)
    shape = valid_shape(extent * count for extent, count in zip(x.shape, counts))
    return compute(shape, lambda *index: x[[i % extent if extent != 0 else 0 for i, extent in zip(index, x.shape)]])


@lowering("Concat")
def concat(*parts: Tensor, axis: int = 1) -> Tensor:
    return concatenate(without_empty_misfits(parts, axis), axis)


@lowering("Split")
def split(
    x: Tensor, split: Sizes | None = None, *, axis: int = 0, num_outputs: int | None = None, site: Site
) -> list[Tensor]:
    extent, count = x.shape[x.axis(axis)], len(site.node.outputs)
    require(not num_outputs or num_outputs == count, f"num_outputs is {num_outputs}, and there are {count} outputs")
    lengths = [] if split is None else known_sizes(split)
    if not lengths:
        each = sizes.ceil_div(extent, count) if num_outputs else extent // count
        lengths = [each] * (count - 1) + [extent - each * (count - 1) if num_outputs else each]
    message = "a dimension of {} cannot be split into {}", extent, tuple(lengths)
    require(len(lengths) == count, *message)
    require_equal(sum(valid_shape((length,))[0] for length in lengths), extent, *message)
    return [x.slice(axis, sum(lengths[:n]), length) for n, length in enumerate(lengths)]


@lowering("Slice")
def slice_(x: Tensor, starts: Sizes, ends: Sizes, axes: Sizes | None = None, steps: Sizes | None = None) -> Tensor:
    firsts, lasts = known_sizes(starts), known_sizes(ends)
    chosen = [x.axis(axis) for axis in (range(len(firsts)) if axes is None else known_ints(axes))]
    strides = known_sizes([1] * len(firsts) if steps is None else steps)
    message = "starts, ends, axes and steps must be equally long, with distinct axes and no step of zero"
    require(len(firsts) == len(lasts) == len(set(chosen)) == len(chosen) == len(strides), message)
    for axis, start, end, step in zip(chosen, firsts, lasts, strides):
        extent = x.shape[axis]
        longest = MOST_ELEMENTS if isinstance(step, int) else extent + 1  # Sizes must not overflow.
        step = least(greatest(step, -longest), longest)
        sign = 1 if step > 0 else -1
        require(step * sign > 0, message)
        if sign > 0:
            start, end = _within(start, extent, 0, extent), _within(end, extent, 0, extent)
        else:
            is_endless = any(equal(end, largest) for largest in _LARGEST_INTEGERS)
            start, end = (
                _within(start, extent, 0, extent - 1),
                -1 if is_endless else _within(end, extent, -1, extent - 1),
            )
        count = greatest(sizes.ceil_div((end - start) * sign, step * sign), 0)
        x = x.slice(axis, start, count, step)
    return x


def _within(bound: Size, extent: Size, low: Size, high: Size) -> Size:
    """A slice's bound, counted from the start and clamped."""
    if isinstance(bound, int) and abs(bound) >= _AS_FAR_AS_IT_GOES and extent < abs(bound):
        return high if bound > 0 else least(low, high)
    if isinstance(bound, Symbol) and bound.low < 0:  # It is fed, and a guard on each sign would multiply the stages.
        return least(greatest(bound - extent * least(greatest(bound, -1), 0), low), high)
    return least(greatest(bound + extent if bound < 0 else bound, low), high)
