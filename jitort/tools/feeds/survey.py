"""Learns from a model's graph what its signature does not say. It lowers the model, and generates no code."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice, pairwise
from typing import Any

import numpy as np

from jitort.graph.reader import read_model
from jitort.ir.compiled.signature import ValueInfo
from jitort.ir.compiled.stage import MOST_KNOWN, Entry, HostStep, Sample
from jitort.ir.errors import Error, Fail, InvalidArgument
from jitort.ir.model_files import ModelFiles
from jitort.ir.program import Settings
from jitort.ir.sizes import Size, atoms
from jitort.loader import compiling
from jitort.lower.stage import LoweredStage, lower_stage, supported
from jitort.lower.tensor import Tensor
from jitort.runtime.session.request import first_entry
from jitort.runtime.system.float_mode import DefaultFloatMode
from jitort.runtime.values.feeds import split_type
from jitort.tools.feeds import roles
from jitort.tools.feeds.samples import (
    Tables,
    choose_sizes,
    dimension_name,
    make_up,
    open_dimensions,
    shape_of,
    sizes_of,
)

_PLAIN_SIZE, _ALIKE_SIZE = 3, 64  # Sizes of 0 and 1 take short cuts, which hide what the graph requires.
_MOST_DOUBTS = 8  # Each takes up to three more lowerings.


class Survey:
    def __init__(self, files: ModelFiles, settings: Settings, replacements: Mapping[str, np.ndarray] = {}) -> None:
        is_supported = partial(supported, custom={each.operator for each in settings.custom})
        self.model = compiling(partial(read_model, files, is_supported, replacements=replacements))
        self.files, self._settings, self.signature = files, settings, self.model.signature
        self._infos = self.signature.inputs
        self.samples: Mapping[str, Any] = {}  # admitted inputs, for those that cannot be made up

    def refuses(self, entry: Entry, samples: Sequence[Sample]) -> Error | None:
        """Why no stage can be compiled for these, if so."""
        try:
            self._lower(entry, samples)
        except Error as error:
            return error
        return None

    @cached_property
    def equal_dimensions(self) -> list[list[str]]:
        """The open dimensions, in groups that the graph forces to be equal."""
        names = open_dimensions(self._infos)
        groups = {name: [name] for name in names}

        def join(a: str, b: str) -> None:
            joined = sorted({*groups[a], *groups[b]}, key=names.index)
            groups.update(dict.fromkeys(joined, joined))

        if len(names) > 1 and self._typical:
            sizes, lowered = self._typical
            for pair in self._equalities(lowered, are_required=True):
                join(*pair)
            if any(isinstance(step, HostStep) for step in lowered.interface.steps):  # as for text in a pipeline
                for columns in roles.joined_columns(self.model.graphs[0], self.signature, lowered.values):
                    for pair in pairwise(dimension_name(info, 0) for info in self._infos if info.name in columns):
                        join(*pair)
            # A guard says only that the sizes are equal here. If that is required as well, it goes unsaid.
            doubts = (pair for pair in self._equalities(lowered, are_required=False) if pair[1] not in groups[pair[0]])
            for a, b in islice(doubts, _MOST_DOUBTS):
                changes = (groups[a], 2 * sizes[a]), (groups[a], 1), (groups[b], 1)
                if not any(self._lowered_at(sizes | dict.fromkeys(group, size)) for group, size in changes):
                    join(a, b)
        return [groups[name] for name in names if groups[name][0] == name]

    @cached_property
    def alike_dimensions(self) -> list[tuple[str, str]]:
        """Pairs that meet in the graph, as in a broadcast, and so are apt to be equal."""
        pairs = self._equalities(self._typical[1], are_required=False) if self._typical else ()
        return list(dict.fromkeys(pair for pair in pairs if pair[0] != pair[1]))

    @property
    def typical_sizes(self) -> dict[str, int]:
        """Some that the model takes, if any were found."""
        return self._typical[0] if self._typical else {}

    @cached_property
    def required_sizes(self) -> dict[str, int]:
        """Of dimensions that are open in name only."""
        if not self._typical:
            return {}
        sizes, lowered = self._typical
        required = {fact.size for fact in lowered.interface.facts if fact.message and fact.relation == "=="}
        names = self._names(lowered).items()
        return {name: sizes[name] for each, name in names if required & {each - sizes[name], sizes[name] - each}}

    @cached_property
    def tables(self) -> Tables:
        return roles.indexed_tables(self.model.graphs[0], self.signature, self._shape)

    @cached_property
    def caches(self) -> dict[str, str]:
        return roles.extended_caches(self.model.graphs[0], self.signature)

    @cached_property
    def _typical(self) -> tuple[dict[str, int], LoweredStage] | None:
        """The first stage, at some sizes that the model takes."""
        usual = choose_sizes(self._infos, {}, {}).by_name
        small = {name: _PLAIN_SIZE for name, size in usual.items() if size <= 1}
        sampled = choose_sizes(self._infos, {}, self.samples).by_name
        tries = choose_sizes(self._infos, small, {}).by_name, dict.fromkeys(usual, _ALIKE_SIZE), sampled
        return next(((sizes, lowered) for sizes in tries if (lowered := self._lowered_at(sizes))), None)

    def _lowered_at(self, sizes: dict[str, int]) -> LoweredStage | None:
        with suppress(Fail, InvalidArgument):
            entry = first_entry(self.signature, [info.name for info in self._infos])
            return self._lower(entry, [self._sample(info, sizes) for info in self._infos])
        return None

    def _lower(self, entry: Entry, samples: Sequence[Sample]) -> LoweredStage:
        def lower() -> LoweredStage:
            with DefaultFloatMode():
                return lower_stage(self.model, entry, dict(zip(entry.arguments, samples)), self._settings)

        return compiling(lower)

    def _sample(self, info: ValueInfo, sizes: dict[str, int]) -> Sample:
        kind, element = split_type(info.type)
        if info.name in self.samples and not open_dimensions([info]):
            return Sample.of(self.samples[info.name])
        if kind != "tensor":
            return Sample()
        if math.prod(shape := shape_of(info, sizes)) > MOST_KNOWN:
            return Sample(element, tuple(shape))
        return Sample.of(make_up(info, sizes_of(self._infos, sizes)))

    def _equalities(self, lowered: LoweredStage, are_required: bool) -> Iterator[tuple[str, str]]:
        names = self._names(lowered)
        for fact in lowered.interface.facts:
            pair: Any = atoms(fact.size)
            if fact.relation == "==" and bool(fact.message) == are_required and len(pair) == 2:
                a, b = sorted(pair, key=lambda atom: names.get(atom, ""))
                if a in names and b in names and fact.size in (a - b, b - a):
                    yield names[a], names[b]

    def _names(self, lowered: LoweredStage) -> dict[Size, str]:
        """Of the symbols that are open dimensions."""
        infos = {info.name: info for info in self._infos if info.shape}
        sources = lowered.interface.sources.items()
        return {
            symbol: dimension_name(infos[source.value], source.position)
            for symbol, source in sources
            if source.value in infos and not source.element
        }

    def _shape(self, name: str) -> list[roles.Extent] | None:
        if name in self.model.weights:
            return [*self.model.weights[name].shape]
        if not self._typical or not isinstance(value := self._typical[1].values.get(name), Tensor):
            return None
        names = self._names(self._typical[1])
        return [size if isinstance(size, int) else names.get(size) for size in value.shape]
