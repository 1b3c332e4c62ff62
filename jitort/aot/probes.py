"""The sizes at which a warm-up tries a model, and feeds of those sizes."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, product
from typing import Any, TypeAlias

import numpy as np

from jitort.ir import dtypes
from jitort.ir.compiled.signature import ValueInfo
from jitort.ir.errors import InvalidArgument
from jitort.runtime.values.feeds import admit, split_type
from jitort.tools.samples import dimension_name, make_up, open_dimensions, require_open, sizes_in, sizes_of

Point: TypeAlias = dict[str, int]  # a size for each name

_MOST_SWEPT = 4096  # sizes of one range; a longer one is tried at its start, and at even steps
_MOST_CORNERS = 81
_MOST_READ = 4096  # elements; the compiler looks into no larger input


class Space:
    """All the shapes that a warm-up is asked for."""

    def __init__(
        self, infos: Sequence[ValueInfo], dims: Mapping[str, int | Iterable[int]], sample: Mapping[str, Any]
    ) -> None:
        self._infos = infos
        self._sample = {info.name: admit(info, sample[info.name]) for info in infos if info.name in sample}
        self._listed: dict[str, list[int]] = {}
        self._ranges: dict[str, Sequence[int]] = {}
        self._usual: Point = {}  # where a dimension has a range, the size that is tried first
        require_open(infos, dims)
        sampled = sizes_in(infos, self._sample)
        for number, name in enumerate(open_dimensions(infos)):
            self._add(name, dims.get(name), sampled.get(name), 32 * (number + 2))
        self._asked = set(dims)

    def listed_points(self) -> list[Point]:
        return [dict(zip(self._listed, sizes)) for sizes in product(*self._listed.values())]

    def probes(self, listed: Point) -> Iterator[tuple[Point, bool]]:
        """Points, and whether each is a landmark: a place where guards are apt to change their answers."""
        ranges = self._ranges
        usual = listed | self._usual
        lowest = listed | {name: sizes[0] for name, sizes in ranges.items()}
        highest = listed | {name: sizes[-1] for name, sizes in ranges.items()}
        marks = {name: _landmarks(sizes, usual[name]) for name, sizes in ranges.items()}
        singly = (base | {name: size} for base in (usual, lowest) for name in marks for size in marks[name])
        corners = (listed | dict(zip(marks, sizes)) for sizes in islice(product(*marks.values()), _MOST_CORNERS))
        equal = (self._alike(usual, size) for size in chain(*marks.values(), listed.values()))
        swept = (
            point
            for name, sizes in ranges.items()
            for size in chain(sizes[:_MOST_SWEPT], sizes[:: len(sizes) // _MOST_SWEPT + 1])
            for point in (*(base | {name: size} for base in (usual, lowest, highest)), self._alike(usual, size))
        )
        seen = set()
        for points, are_landmarks in (chain([usual], singly, corners, equal), True), (swept, False):
            for point in points:
                if (key := frozenset(point.items())) not in seen:
                    seen.add(key)
                    yield point, are_landmarks

    def feed(self, point: Point, hollow: bool = False) -> dict[str, Any]:
        """The sample, repeated or cut to these sizes, and made-up values for the rest. A `hollow` one cannot be run."""
        return {info.name: self._value(info, point, hollow) for info in self._infos}

    def _add(self, name: str, asked: int | Iterable[int] | None, sampled: int | None, guess: int) -> None:
        if asked is None:
            self._ranges[name] = [1, guess] if sampled is None else [sampled]
            self._usual[name] = self._ranges[name][-1]
            return
        if isinstance(asked, range):
            sizes: Sequence[int] = asked if asked.step > 0 else asked[::-1]
        else:
            listed = asked if isinstance(asked, Iterable) else [asked]
            sizes = self._listed[name] = sorted(set(map(operator.index, listed)))
        if not sizes or sizes[0] < 0:
            raise InvalidArgument(f"The dimension {name!r} needs at least one size, and no negative one")
        if isinstance(asked, range):
            self._ranges[name] = sizes
            # The first stage should be the most general: for sizes that are not 1, and not equal by chance.
            free = (size for size in sizes[len(sizes) // 2 :] if size > 1 and size not in self._usual.values())
            self._usual[name] = sampled if sampled is not None and sampled in sizes else next(free, sizes[-1])

    def _alike(self, point: Point, size: int) -> Point:
        return point | {name: size for name, sizes in self._ranges.items() if size in sizes}

    def _value(self, info: ValueInfo, point: Point, hollow: bool) -> Any:
        sample = self._sample.get(info.name)
        kind, element = split_type(info.type)
        if kind != "tensor" or info.shape is None:
            return sample if info.name in self._sample else self._made_up(info, point)
        names = [dimension_name(info, axis) for axis in range(len(info.shape))]
        if sample is not None and self._asked.isdisjoint(names):
            return sample
        shape: Any = [point[name] if name else size for name, size in zip(names, info.shape)]
        count = math.prod(shape)
        if count == 0 or (hollow and count > _MOST_READ):
            dtype = dtypes.BY_NAME[element]
            return np.broadcast_to(np.array("" if dtype is dtypes.STRING else 0, dtype.numpy), shape)
        if sample is None or sample.size == 0:
            return self._made_up(info, point)
        return sample[np.ix_(*[np.arange(size) % had for size, had in zip(shape, sample.shape)])]

    def _made_up(self, info: ValueInfo, point: Point) -> Any:
        return make_up(info, sizes_of(self._infos, point))


def _landmarks(sizes: Sequence[int], usual: int) -> list[int]:
    return [size for size in dict.fromkeys([usual, sizes[0], 1, sizes[-1]]) if size in sizes]
