"""The sizes at which a warm-up tries a model, and feeds of those sizes."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from itertools import chain, islice, product
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jitort.ir import dtypes
from jitort.ir.compiled.signature import ValueInfo
from jitort.ir.errors import InvalidArgument
from jitort.runtime.values.feeds import split_type
from jitort.tools.feeds.dimensions import Dimensions
from jitort.tools.feeds.samples import (
    cache_lengths,
    make_up,
    open_dimensions,
    shape_of,
    sizes_in,
    sizes_of,
    total_lengths,
)
from jitort.tools.feeds.survey import Survey

Point: TypeAlias = dict[str, int]  # a size for each name
Asked: TypeAlias = range | list[int]  # ascending

_MOST_SWEPT = 4096  # sizes of one range; a longer one is tried at its start, and at even steps
_MOST_BETWEEN = 256  # likewise, between listed sizes
_MOST_CORNERS = 81
_MOST_READ = 4096  # elements; the compiler looks into no larger input


class Probe(NamedTuple):
    point: Point
    is_landmark: bool  # Guards are apt to change their answers there.


def normalized(name: str, asked: int | Iterable[int]) -> Asked:
    if isinstance(asked, range):
        sizes: Asked = asked if asked.step > 0 else asked[::-1]
    else:
        sizes = sorted(set(map(operator.index, asked if isinstance(asked, Iterable) else [asked])))
    if not sizes or sizes[0] < 0:
        raise InvalidArgument(f"The dimension {name!r} needs at least one size, and no negative one")
    return sizes


def as_written(sizes: Asked) -> str:
    if isinstance(sizes, range):
        return f"{sizes[0]}:{sizes[-1]}" + f":{sizes.step}" * (sizes.step > 1)
    return ",".join(map(str, sizes))


class Space:
    """All the shapes that a warm-up is asked for."""

    def __init__(self, dimensions: Dimensions, survey: Survey, defaults: Point) -> None:
        """`defaults` are for the dimensions that are neither asked for nor sampled. Others of those are guessed."""
        infos, dims, common, sample = dimensions.infos, dimensions.asked, dimensions.common, survey.samples
        self.infos, self._sample, self._asked = infos, sample, set(dims)
        alike = [
            (common.get(a, a), common.get(b, b)) for pair in survey.alike_dimensions for a, b in (pair, pair[::-1])
        ]
        self.alike = alike  # pairs of dimensions, in both orders
        self._leaders = {name: leader for name, leader in alike if name not in dims and leader in dims}
        self._listed: dict[str, Sequence[int]] = {}
        self._ranges: dict[str, Sequence[int]] = {}
        self._usual: Point = {}  # where a dimension has a range, the size that is tried first
        self._beyond: dict[str, list[int]] = {}  # sizes that are tried beside a range
        self._most_swept = _MOST_SWEPT
        self._totals = total_lengths(infos)
        required = {common.get(name, name): size for name, size in survey.required_sizes.items()}
        unasked = {
            common.get(name, name): size for name, size in defaults.items() if common.get(name, name) not in dims
        }
        sampled, caches = unasked | required | sizes_in(infos, sample), cache_lengths(infos)
        for number, name in enumerate(open_dimensions(infos)):
            if name not in dims:
                guesses = [1] if name in self._leaders else [*[0] * (name in caches), 1, 32 * (number + 2)]
                self._ranges[name] = [sampled[name]] if name in sampled else guesses
                self._usual[name] = self._ranges[name][-1]
            elif isinstance(dims[name], range):
                self._add_range(name, dims[name], sampled.get(name))
            else:
                self._listed[name] = dims[name]

    def listed_points(self) -> list[Point]:
        return [dict(zip(self._listed, sizes)) for sizes in product(*self._listed.values())]

    def unlisted_probes(self) -> Iterator[Probe]:
        """Between the listed sizes, and some way beyond them."""
        if not self._listed:
            return iter(())
        general = copy(self)
        general._ranges, general._usual, general._most_swept = {**self._ranges}, {**self._usual}, _MOST_BETWEEN
        general._beyond = {name: [1, max(2 * sizes[-1], 3)] for name, sizes in self._listed.items()}
        for name, sizes in self._listed.items():
            general._add_range(name, range(sizes[0], sizes[-1] + 1), None)
        listed = self._listed.items()
        return (each for each in general.probes({}) if any(each.point[name] not in sizes for name, sizes in listed))

    def probes(self, listed: Point) -> Iterator[Probe]:
        ranges, most = self._ranges, self._most_swept
        usual = listed | self._usual
        lowest = listed | {name: sizes[0] for name, sizes in ranges.items()}
        highest = listed | {name: sizes[-1] for name, sizes in ranges.items()}
        marks = {name: _landmarks(sizes, usual[name]) + self._beyond.get(name, []) for name, sizes in ranges.items()}
        singly = (base | {name: size} for base in (usual, lowest) for name in marks for size in marks[name])
        corners = (listed | dict(zip(marks, sizes)) for sizes in islice(product(*marks.values()), _MOST_CORNERS))
        equal = (self._alike(usual, size) for size in chain(*marks.values(), listed.values()))
        swept = (
            point
            for name, sizes in ranges.items()
            for size in chain(sizes[:most], sizes[:: len(sizes) // most + 1])
            for point in (*(base | {name: size} for base in (usual, lowest, highest)), self._alike(usual, size))
        )
        seen = set()
        for points, are_landmarks in (chain([usual], singly, corners, equal), True), (swept, False):
            for point in chain.from_iterable(map(self._with_totals, self._with_followers(points))):
                if (key := frozenset(point.items())) not in seen:
                    seen.add(key)
                    yield Probe(point, are_landmarks)

    def usual_point(self) -> Point:
        return self._usual | {name: sizes[-1] for name, sizes in self._listed.items()}

    def probes_at(self, points: Iterable[Point], are_landmarks: bool) -> list[Probe]:
        whole = chain.from_iterable(map(self._with_totals, self._with_followers(points)))
        return [Probe(dict(point), are_landmarks) for point in dict.fromkeys(tuple(each.items()) for each in whole)]

    def feed(self, point: Point, hollow: bool = False) -> dict[str, Any]:
        """The sample, repeated or cut to these sizes, and made-up values for the rest. A `hollow` one cannot be run."""
        return {info.name: self._value(info, point, hollow) for info in self.infos}

    def _add_range(self, name: str, sizes: Sequence[int], sampled: int | None) -> None:
        self._ranges[name] = sizes
        # The first stage should be the most general: for sizes that are not 1, and not equal by chance.
        free = (size for size in sizes[len(sizes) // 2 :] if size > 1 and size not in self._usual.values())
        self._usual[name] = sampled if sampled is not None and sampled in sizes else next(free, sizes[-1])

    def _with_followers(self, points: Iterable[Point]) -> Iterator[Point]:
        """A dimension that is not asked for may follow one that is, as a state follows the batch."""
        for point in points:
            yield point | {name: point[leader] for name, leader in self._leaders.items()}
            yield point

    def _with_totals(self, point: Point) -> list[Point]:
        """A decoder's mask is as long as its cache and its tokens together, which a sweep would seldom hit."""
        if not (free := [name for name in self._totals if name in self._ranges]):
            return [point]
        sizes = sizes_of(self.infos, point)
        total, asked = sizes.past + sizes.tokens, self._asked.intersection(free)
        fitting = [point | dict.fromkeys(free, total)] * all(total in self._ranges[name] for name in asked)
        return fitting + [point] * bool(asked)

    def _alike(self, point: Point, size: int) -> Point:
        return point | {name: size for name, sizes in self._ranges.items() if size in sizes}

    def _value(self, info: ValueInfo, point: Point, hollow: bool) -> Any:
        sample = self._sample.get(info.name)
        kind, element = split_type(info.type)
        if kind != "tensor" or info.shape is None:
            return sample if info.name in self._sample else self._made_up(info, point)
        shape = shape_of(info, point)
        if sample is not None and (sample.shape == tuple(shape) or not open_dimensions([info])):
            return sample
        count = math.prod(shape)
        if count == 0 or (hollow and count > _MOST_READ):
            dtype = dtypes.BY_NAME[element]
            return np.broadcast_to(np.array("" if dtype is dtypes.STRING else 0, dtype.numpy), shape)
        if sample is None or sample.size == 0:
            return self._made_up(info, point)
        return sample[np.ix_(*[np.arange(size) % had for size, had in zip(shape, sample.shape)])]

    def _made_up(self, info: ValueInfo, point: Point) -> Any:
        return make_up(info, sizes_of(self.infos, point))


def _landmarks(sizes: Sequence[int], usual: int) -> list[int]:
    return [size for size in dict.fromkeys([usual, sizes[0], 1, sizes[-1]]) if size in sizes]
