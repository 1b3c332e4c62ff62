"""Gives one name to open dimensions that must be equal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from jitort.ir.compiled.signature import ValueInfo
from jitort.tools.feeds.samples import Tables, dimension_name, open_axes, open_dimensions, require_open

BATCH = "batch"


def unnamed_first_axes(infos: Sequence[ValueInfo]) -> set[str]:
    """`BATCH` stands for them all, unless the model has a dimension of that name."""
    return {name for name, info, axis in open_axes(infos) if axis == 0 and info.shape and not info.shape[0]}


class Dimensions:
    """`infos` and `asked` use only the common names."""

    def __init__(self, infos: Sequence[ValueInfo], groups: Sequence[Sequence[str]], asked: Mapping[str, Any]) -> None:
        """Members of a group stay apart if different sizes are asked of them."""
        unnamed = unnamed_first_axes(infos)
        if unnamed and BATCH in asked and BATCH not in open_dimensions(infos):
            batch = [name for group in groups if unnamed.intersection(group) for name in group]
            groups = [[BATCH, *batch], *(group for group in groups if unnamed.isdisjoint(group))]
            require_open(infos, asked.keys() - {BATCH})
        else:
            require_open(infos, asked)
        declared = {size for info in infos for size in info.shape or ()}
        self.common: dict[str, str] = {}
        for group in groups:
            first = min(group, key=lambda name: (name not in asked, name not in declared))
            self.common |= {name: name if name in asked and asked[name] != asked[first] else first for name in group}
        self.infos = [self._renamed(info) for info in infos]
        self.asked = {self.common.get(name, name): sizes for name, sizes in asked.items()}

    def renamed_tables(self, tables: Tables) -> Tables:
        return {
            name: [self.common.get(each, each) if isinstance(each, str) else each for each in extents]
            for name, extents in tables.items()
        }

    def _renamed(self, info: ValueInfo) -> ValueInfo:
        if not info.shape:
            return info
        shape = [self.common.get(dimension_name(info, axis), size) for axis, size in enumerate(info.shape)]
        return info._replace(shape=tuple(shape))
