"""The shapes of broadcasts, under guards or for any pattern of ones."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import zip_longest

from jitort.ir import sizes
from jitort.ir.guards import equal, hint, require_equal
from jitort.ir.sizes import Shape, Size, Symbol, greatest, least


def _rivals(shapes: Sequence[Shape]) -> list[list[Size]]:
    """For each axis of the result, the operands' distinct extents that are not a fixed 1."""
    columns = list(zip_longest(*map(reversed, shapes), fillvalue=1))
    return [[extent for extent in dict.fromkeys(column) if extent != 1] for column in reversed(columns)]


def open_pairs(shapes: Sequence[Shape]) -> list[tuple[Size, Size]]:
    """The extents that meet on an axis, and of which only a call tells whether they are equal."""
    pairs = [(extents[0], other) for extents in _rivals(shapes) for other in extents[1:]]
    return [(a, b) for a, b in pairs if sizes.free(a) or sizes.free(b)]


def is_general(extent: Size) -> bool:
    """Whether `general_shape` made it."""
    return isinstance(extent, Symbol) and extent in sizes.oracle_of(extent).broadcast_extents


def all_equal(pairs: Sequence[tuple[Size, Size]]) -> bool:
    """If not, one guard says so, and leaves open which of them differ."""
    if all(hint(a) == hint(b) for a, b in pairs):
        return all(equal(a, b) for a, b in pairs)
    return equal(sum(greatest(a, b) - least(a, b) for a, b in pairs), 0)


def step(extent: Size) -> Size:
    """How far an operand's index moves along an axis: 0 if its extent is 1, and otherwise 1."""
    return sizes.named(least(greatest(extent - 1, 1 - extent), 1))


def general_shape(shapes: Sequence[Shape]) -> Shape:
    """The broadcast shape, with assertions that the operands fit it, and no guard."""
    message = f"the shapes {' and '.join(['{}'] * len(shapes))} do not broadcast"
    result = []
    for extents in _rivals(shapes):
        result.append(_general_extent(extents) if extents else 1)
        for own in extents:
            require_equal(step(own) * (result[-1] - own), 0, message, *shapes)
    return tuple(result)


def _general_extent(extents: Sequence[Size]) -> Size:
    for extent in extents:
        if len(extents) == 1 or step(extent) == 1:
            return extent
    extent = sizes.named(reduce(greatest, extents) * least(reduce(least, extents), 1))  # 0 against 1 gives 0.
    if isinstance(extent, Symbol) and extent.definition is not None:
        sizes.oracle_of(extent).broadcast_extents.add(extent)
    return extent
