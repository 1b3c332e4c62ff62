"""Reading between the elements of a tensor: which neighbours a fractional position has, and what each weighs."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jitort.ir.dtypes import FLOAT32, FLOAT64, INT64, STRING
from jitort.ir.errors import InvalidGraph
from jitort.ir.expr import Expr, all_of, as_index, floor, maximum, minimum, when, where
from jitort.ir.record import record
from jitort.ir.sizes import Shape, Size
from jitort.lower.tensor import Tensor, compute

FAR = float(1 << 40)  # Beyond any tensor, and safe to convert.


@record
class Filter:
    """The weight of a neighbour, by its distance. It is zero from `reach` on."""

    reach: int
    weight: Callable[[Tensor], Tensor]


LINEAR = Filter(1, lambda distance: maximum(1 - distance, 0))


def cubic(a: float = -0.75) -> Filter:
    """Keys' cubic convolution, whose slope at distance 1 is `a`."""

    def weight(d: Tensor) -> Tensor:
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) * (d - 2)
        return where(d >= 2, 0.0, where(d >= 1, far, near))

    return Filter(2, weight)


@record
class Taps:
    """For some positions, the places of their neighbours and their weights, along a new last axis."""

    places: Tensor
    weights: Tensor

    @classmethod
    def around(cls, positions: Tensor, kind: Filter, reach: Size | None = None, narrowing: Expr | int = 1) -> Taps:
        """The places may be out of range. A `narrowing` under 1 spreads the filter, which then needs more `reach`."""
        reach = kind.reach if reach is None else reach
        offsets, positions = compute((2 * reach,), lambda tap: tap + 1 - reach), _bounded(positions).unsqueeze(-1)
        distances = abs(offsets.as_type(positions.dtype) - (positions - floor(positions)))
        return cls(whole(floor(positions)) + offsets, kind.weight(distances * narrowing))

    def without_unweighted(self) -> Taps:
        """Moves each neighbour of weight 0 out of range. It is then not read, since it might be infinite."""
        return Taps(where(self.weights.eq(0), -1, self.places), self.weights)

    def stored(self) -> Taps:
        return Taps(self.places.stored(), self.weights.stored())


def as_float(x: Tensor) -> Tensor:
    """In a type whose elements can be weighted."""
    if x.type is STRING:
        raise InvalidGraph("strings cannot be interpolated")
    return x if x.dtype.is_float else x.as_type(FLOAT64 if x.dtype.bits > 16 else FLOAT32)


def whole(positions: Tensor) -> Tensor:
    """Whole floats as integers."""
    return _bounded(positions).as_type(INT64)


def _bounded(positions: Tensor) -> Tensor:
    """NaN becomes a position before any tensor."""
    return where(positions > -FAR, minimum(positions, FAR), -FAR)


def scaled(neighbour: Expr, weight: Expr) -> Expr:
    """A neighbour that weighs nothing adds nothing, even if it is infinite or NaN."""
    return where(weight.eq(0), 0, neighbour * weight)


def weighted(image: Callable[[Shape], Expr], extents: Shape, taps: Sequence[Taps], point: Shape, tap: Shape) -> Expr:
    """What one neighbour adds to the value at a point, given taps for each axis. Beyond the extents lie zeros."""
    places = [axis.places[*point, k] for axis, k in zip(taps, tap)]
    within = all_of(*[(place >= 0) & (place < extent) for place, extent in zip(places, extents)])
    value = image(tuple(map(as_index, places)))
    for axis, k in zip(taps, tap):
        value *= axis.weights[*point, k].cast(value.dtype)
    return when(within, value, 0)
