"""Readers of a sequence that is never made: the parts of a split, or a list of tensors. See graph/sequences.py."""

from __future__ import annotations

from collections.abc import Sequence

from jitort.graph.sequences import LIST_AT, LIST_CONCAT, LIST_LENGTH, SPLIT_AT, SPLIT_CONCAT, SPLIT_LENGTH
from jitort.ir import sizes
from jitort.ir.dtypes import INT64
from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import KernelError, as_index, check, clamp, where
from jitort.ir.guards import equal, require, require_equal
from jitort.ir.sizes import Size
from jitort.lower.registry import OnHost, Site, lowering
from jitort.lower.tensor import MOST_ELEMENTS, Input, Tensor, compute, compute_parts, full, reduction, valid_shape
from jitort.lower.tensor.known import evident_sizes, known_size, known_sizes
from jitort.lower.tensor.views import concatenate, listed, without_empty_misfits

_MOST_LISTED = 16  # lengths that become symbols; more of them, or an open number, stay data


@lowering(SPLIT_LENGTH)
def split_length(x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1, site: Site) -> Tensor:
    parts = _parts(x, split, axis, keepdims, site)
    parts.validate()
    return full((), parts.count, INT64).as_type(INT64)


@lowering(SPLIT_AT)
def split_at(
    x: Tensor, split: Tensor | None, _length: Tensor, position: Tensor, *, split_axis: int, keepdims: int, site: Site
) -> Tensor:
    parts = _parts(x, split, split_axis, keepdims, site)
    known = _evident(position)
    if not isinstance(known, int) and (length := parts.common_length()) is not None:
        return _row(parts.stacked(length), position).as_type(x.type)
    start, length = parts.span(_place(known_size(position) if known is None else known, parts.count))
    part = x.slice(parts.axis, start, length)
    return (part.pick(parts.axis, 0) if parts.drops_axis else part).as_type(x.type)


@lowering(SPLIT_CONCAT)
def split_concat(
    x: Tensor,
    split: Tensor | None,
    _length: Tensor,
    *,
    split_axis: int,
    keepdims: int,
    axis: int,
    new_axis: int = 0,
    site: Site,
) -> Tensor:
    parts = _parts(x, split, split_axis, keepdims, site)
    require(parts.count > 0, "an empty sequence cannot be joined")
    axis = _axis(axis, x.rank - parts.drops_axis + bool(new_axis))
    if axis == parts.axis and bool(new_axis) == parts.drops_axis:
        return x.as_type(x.type)
    longest = parts.longest()
    require_equal(longest * parts.count, parts.extent, "parts of different lengths cannot be joined along this axis")
    joined = parts.stacked(longest).move_axis(0, axis)
    if not new_axis:
        before, count, (extent, *after) = joined.around(axis)
        joined = joined.reshape(*before, count * extent, *after)
    return joined.as_type(x.type)


@lowering(LIST_LENGTH)
def list_length(*, length: int) -> Tensor:
    return full((), length, INT64)


@lowering(LIST_AT)
def list_at(position: Tensor, *items: Tensor) -> Tensor:
    first, known = items[0], _evident(position)
    if isinstance(known, int):
        chosen = items[sizes.fixed(_place(known, len(items)))]
    elif all(item.rank == first.rank and all(map(equal, item.shape, first.shape)) for item in items):
        chosen = _row(list_concat(*items, axis=0, new_axis=1), position)
    else:
        raise OnHost  # Otherwise each combination of such positions would compile a stage.
    return chosen.as_type(first.type)


@lowering(LIST_CONCAT)
def list_concat(*items: Tensor, axis: int, new_axis: int = 0) -> Tensor:
    first = items[0]
    axis = _axis(axis, first.rank + bool(new_axis))
    for item in items:
        require(item.rank == first.rank, "the shapes {} and {} cannot be joined", first.shape, item.shape)
    parts = [item.unsqueeze(axis) for item in items] if new_axis else without_empty_misfits(items, axis)
    return concatenate(parts, axis).as_type(first.type)


class _Parts:
    """How SplitToSequence cuts a tensor. All else may be asked only of sizes that have been validated."""

    count: Size
    drops_axis = False

    def __init__(self, x: Tensor, axis: int) -> None:
        self.x, self.axis = x, _axis(axis, x.rank)
        self.extent = x.shape[self.axis]

    def validate(self) -> None:
        """Requires that the lengths fit the tensor."""

    def span(self, place: Size) -> Sequence[Size]:
        """The start and the length of a part."""
        raise NotImplementedError

    def longest(self) -> Size:
        raise NotImplementedError

    def common_length(self) -> Size | None:
        """The length of every part, if they are known to have the same."""
        raise NotImplementedError

    def stacked(self, length: Size) -> Tensor:
        """The parts, which all have this length, along a new first axis."""
        before, _, after = self.x.around(self.axis)
        shapes = (self.count,), before, () if self.drops_axis else (length,), after
        return compute_parts(shapes, lambda n, i, j, k: self.x[*i, n[0] * length + sum(j), *k])


class _Chunks(_Parts):
    """Parts of one length, of which the last may be cut short."""

    def __init__(self, x: Tensor, axis: int, each: Size, keepdims: int) -> None:
        super().__init__(x, axis)
        require(each > 0, "the length of the parts must be positive, and is {}", each, error=InvalidArgument)
        self.each = each if each <= MOST_ELEMENTS else MOST_ELEMENTS  # so that no formula overflows
        self.count = sizes.ceil_div(self.extent, self.each)
        self.drops_axis = not keepdims and equal(each, 1)

    def span(self, place: Size) -> Sequence[Size]:
        start = place * self.each
        return start, self.each if self.extent - start >= self.each else valid_shape([self.extent - start])[0]

    def longest(self) -> Size:
        return self.each if self.extent >= self.each else self.extent

    def common_length(self) -> Size | None:
        if equal(self.count * self.each, self.extent):
            return self.each
        return self.extent if self.extent < self.each else None


class _Measured(_Parts):
    """Parts whose lengths are data. Kernels work out the few sizes that a reader needs."""

    def __init__(self, x: Tensor, axis: int, split: Tensor, site: Site) -> None:
        super().__init__(x, axis)
        self.split, self.site, self.count = split.reshape(split.size).as_type(INT64), site, split.size

    def validate(self) -> None:
        bounded = compute(self.split.shape, lambda n: clamp(self.split[n], -1, self.extent + 1))  # The sum cannot wrap.
        total, shortest = self.site.measure(listed([bounded.sum()[()], bounded.min()[()]]))
        message = "a dimension of {} cannot be split into the {} lengths that are given", self.extent, self.count
        require(shortest >= 0, *message, error=InvalidArgument)
        require_equal(total, self.extent, *message, error=InvalidArgument)

    def span(self, place: Size) -> Sequence[Size]:
        start = reduction("add", (), (self.count,), lambda _, n: where(n[0] < place, self.split[n], 0))
        return valid_shape(self.site.measure(listed([start[()], self.split[place]])))

    def longest(self) -> Size:
        return valid_shape(self.site.measure(self.split.max()))[0]

    def common_length(self) -> Size | None:
        return None


class _Listed(_Measured):
    """Parts whose lengths are each known, as a number or a formula."""

    def __init__(self, x: Tensor, axis: int, split: Tensor, site: Site) -> None:
        super().__init__(x, axis, split, site)
        self.lengths = known_sizes(split)
        message = "a dimension of {} cannot be split into {}", self.extent, tuple(self.lengths)
        for length in self.lengths:
            require(length >= 0, *message, error=InvalidArgument)
        require_equal(sum(self.lengths), self.extent, *message, error=InvalidArgument)

    def validate(self) -> None:
        """They were checked as they were read."""

    def span(self, place: Size) -> Sequence[Size]:
        return (sum(self.lengths[:place]), self.lengths[place]) if isinstance(place, int) else super().span(place)

    def longest(self) -> Size:
        length = self.common_length()
        return super().longest() if length is None else length

    def common_length(self) -> Size | None:
        return self.lengths[0] if all(equal(length, self.lengths[0]) for length in self.lengths) else None


def _parts(x: Tensor, split: Tensor | None, axis: int, keepdims: int, site: Site) -> _Parts:
    """As in onnxruntime, no lengths are like no split, and `keepdims` also counts for a scalar split of 1."""
    if split is None or equal(split.size, 0):
        return _Chunks(x, axis, 1, keepdims)
    if split.rank == 0:
        return _Chunks(x, axis, known_size(split), keepdims)
    is_listed = split.is_constant or (isinstance(split.size, int) and split.size <= _MOST_LISTED)
    return (_Listed if is_listed else _Measured)(x, axis, split, site)


def _evident(position: Tensor) -> Size | None:
    """The position, if it follows from shapes or is one of the stage's inputs."""
    require_equal(position.size, 1, "the position must be one number, and has the shape {}", position.shape)
    if isinstance(position, Input):
        return known_size(position)
    evident = evident_sizes(position)
    return evident[0] if evident else None


def _place(position: Size, count: Size) -> Size:
    for condition in position >= -count, position < count:
        message = "the position {} is out of range for a sequence of {}"
        require(condition, message, position, count, error=InvalidArgument)
    return position + count if position < 0 else position


def _row(stack: Tensor, position: Tensor) -> Tensor:
    count, known = stack.shape[0], _evident(position)
    if known is not None or not stack.size > 0:  # No kernel would check the position of an empty part.
        return stack.pick(0, _place(known_size(position) if known is None else known, count))
    given = position[(0,) * position.rank].cast(INT64)
    place = where(given < 0, given + count, given)
    inside = (place >= 0) & (place < count)
    failure = KernelError("the position {} is out of range for the sequence", shows_number=True)
    index = as_index(check(inside, place, failure, given))
    # The value is checked too, since the index drops out where there is one part, or all are the same.
    return compute(stack.shape[1:], lambda *i: check(inside, stack[index, *i], failure, given))


def _axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"the axis {axis} is out of range for rank {rank}")
    return axis % rank
