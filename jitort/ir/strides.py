"""Spares a gather where the lanes of a load lie close together."""

from __future__ import annotations

import math
from typing import NamedTuple

from jitort.ir import sizes
from jitort.ir.sizes import Atom, Compound, Size

Range = tuple[float, float]

_ANY: Range = -math.inf, math.inf


class Cover(NamedTuple):
    """Two vectors that hold all lanes, and nothing beyond the first and the last."""

    width: int
    offsets: tuple[int, int]
    order: list[int]


def cover(step: int, lanes: int) -> Cover | None:
    if step in (0, 1) or abs(step) > 4 or lanes < 4:
        return None
    span = (lanes - 1) * abs(step) + 1
    width, first = 1 << span.bit_length() - 1, min(step * (lanes - 1), 0)
    places = [n * step - first for n in range(lanes)]
    return Cover(width, (first, first + span - width), [n if n < width else n + 2 * width - span for n in places])


def rises_by_at_most_one(position: Size, lane: Atom) -> bool:
    """From lane to lane. Then the first and the last tell whether all are neighbours."""
    return _steps(position, lane)[1] == 1


def _steps(size: Size, lane: Atom) -> Range:
    low, high = 0.0, 0.0
    for monomial, factor in sizes.terms(size).items():
        moving = [atom for atom in monomial if lane in atom.free]
        if len(moving) > 1:
            return _ANY
        if moving:
            scale = sizes.bounds(factor * sizes.product(atom for atom in monomial if atom is not moving[0]))
            corners = [a * b if a and b else 0 for a in scale for b in _steps_of_atom(moving[0], lane)]
            low, high = low + min(corners), high + max(corners)
    return low, high


def _steps_of_atom(atom: Atom, lane: Atom) -> Range:
    if atom is lane:
        return 1, 1
    if not isinstance(atom, Compound) or (atom.op == "//" and lane in sizes.free(atom.right)):
        return _ANY
    (low, high), (other_low, other_high) = _steps(atom.left, lane), _steps(atom.right, lane)
    return min(low, other_low), max(high, other_high)  # A divisor is positive, and does not move.
