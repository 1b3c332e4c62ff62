"""The sizes that an export tries beyond those that it is asked for, so that open sizes stay open."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations, count, islice, product
from typing import NamedTuple

from jitort.aot.probes import Point, Probe, Space
from jitort.tools.feeds.samples import shape_of

LARGE = 1 << 16

# A sweep may be cut short, so the most telling come first. A model with a stage for each size never gets to the large.
_SIZES = 1, 2, 3, 4, 33, 64, 7, 16, 32, 256, 1025, LARGE, 4096, 128, 65, 257, 1024, 5, 6, *range(8, 16), 17
_MOST_CORNERS, _MOST_ELEMENTS = 81, 1 << 36


class Sweep(NamedTuple):
    varied: tuple[str, ...]  # the dimensions, if they are the same throughout
    probes: list[Probe]


def open_sweeps(space: Space, is_thorough: bool, unbounded: Collection[str]) -> Iterator[Sweep]:
    """No landmark is much larger than the usual sizes, so those can be run. To be thorough is to try unlikely ones.

    `unbounded` grows meanwhile, by the dimensions that need a stage for each size.
    """
    usual = space.usual_point()
    groups, singles = _groups(list(usual), space.alike), [(name,) for name in usual]
    plain = _apart(usual, groups)
    ones = (_with(plain, names, 1) for names in (*groups, *singles))
    corners = (dict(zip(plain, sizes)) for sizes in product(*[(size, 1) for size in plain.values()]))
    equal = (_with(plain, a + b, min(plain[a[0]], plain[b[0]])) for a, b in combinations(groups, 2))
    empty = (_with(base, names, 0) for names in groups for base in (usual, plain))
    for points in [plain, *ones], corners, equal, [dict.fromkeys(usual, 2), _apart(usual, singles)], empty:
        yield Sweep((), space.probes_at(islice(points, _MOST_CORNERS), True))
    for base in usual, plain, *[dict.fromkeys(usual, size) for size in (1, 256, LARGE)] * is_thorough:
        for names in dict.fromkeys([*groups, *singles * is_thorough]):
            if any(name in unbounded for name in names):
                continue
            base = base | {name: usual[name] for name in unbounded}
            probes = space.probes_at((_with(base, names, size) for size in _SIZES), False)
            yield Sweep(names, [each for each in probes if _could_exist(space, each.point)])


def _could_exist(space: Space, point: Point) -> bool:
    return all(math.prod(filter(None, shape_of(info, point))) <= _MOST_ELEMENTS for info in space.infos)


def _with(point: Point, names: Sequence[str], size: int) -> Point:
    return point | dict.fromkeys(names, size)


def _groups(names: list[str], pairs: Sequence[tuple[str, str]]) -> list[tuple[str, ...]]:
    """Of dimensions that meet in the graph, and so are apt to be equal."""
    groups: dict[str, tuple[str, ...]] = {name: (name,) for name in names}
    for a, b in pairs:
        joined = tuple(name for name in names if name in groups[a] + groups[b])
        groups |= dict.fromkeys(joined, joined)
    return list(dict.fromkeys(groups.values()))


def _apart(usual: Point, groups: Sequence[Sequence[str]]) -> Point:
    """Near the usual sizes. Those of 0 and 1, and those that are equal by chance, take special stages."""
    sizes: Point = {}
    for names in groups:
        size = next(each for each in count(max(usual[names[0]], 2)) if each not in sizes.values())
        sizes = _with(sizes, names, size)
    return usual | sizes
