"""Follows samples through a model's stored stages, and asks for those that are missing.

It runs no kernel, so it serves for any processor. A session takes whichever stage it meets first, so all that accept a
sample are followed. What is visited thus depends only on what is stored, and a verification retraces its warm-up.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import TypeAlias

from jitort.aot.guesses import COUNTS, following_samples, other_branches
from jitort.ir.compiled.stage import Entry, Sample, Stage
from jitort.ir.errors import Error, Fail, InvalidArgument, NeedsCopy
from jitort.runtime.execution.driver import Driver
from jitort.runtime.execution.probing import Sizes, probe
from jitort.runtime.execution.store import MemoryStore

Samples: TypeAlias = tuple[Sample, ...]
# Given an entry, the form of it to compile for, and samples. It raises if the model refuses them.
Supply: TypeAlias = Callable[[Entry, Entry, Samples], Stage | None]
REFUSALS = Fail, InvalidArgument, NeedsCopy

_MOST_GUESSES = 16  # for each later entry, from one sample; their combinations would grow without end
_MOST_TURNS = 8  # of integers that decide Ifs, one after another


class Coverage:
    def __init__(self, store: MemoryStore, driver: Driver, supply: Supply) -> None:
        self._store, self._driver, self._supply = store, driver, supply
        self._stages: dict[tuple[Entry, bool], list[Stage]] = {}
        self._refused: dict[int, Error] = {}  # by the hash of an entry and its samples
        self.counts: Sequence[int] = COUNTS  # its guesses at sizes that depend on data
        self.reachable: set[Entry] = set()
        self.hidden: set[Entry] = set()  # behind a host step or in a loop's body, where only a run can tell the shapes

    def stored(self, entry: Entry, specialised: bool = False) -> list[Stage]:
        if (stages := self._stages.get((entry, specialised))) is None:
            whole = filter(self._store.is_whole, self._store.stages(entry, specialised))
            stages = self._stages[entry, specialised] = list(whole)
        return stages

    def serving(self, entry: Entry, fixed: Entry, samples: Samples) -> list[Sizes]:
        """If the two entries differ, the stages are those that the first prefers for listed sizes."""
        stages = self.stored(entry, fixed != entry)
        if not (first := probe(self._driver, stages, samples)):
            if refusal := self._refused.get(key := hash((fixed, samples))):
                raise refusal.with_traceback(None)
            try:
                new = self._supply(entry, fixed, samples)
            except REFUSALS as error:
                self._refused[key] = type(error)(error.cause)
                raise
            stages += filter(None, [new])
            return [*filter(None, [new and probe(self._driver, [new], samples)])]
        others = (stage for stage in stages if stage is not first.stage and leads_to(stage))
        return [first, *filter(None, (probe(self._driver, [stage], samples) for stage in others))]

    def explore(self, entry: Entry, fixed: Entry, samples: Samples) -> dict[str, Sequence[int]]:
        """Covers all that follows, and every way of each branch, by guessing at the data. It gives results' shapes."""
        pending, seen = deque([(entry, fixed, samples, 0)]), {(fixed, samples)}
        guesses, shapes = Counter[Entry](), dict[str, Sequence[int]]()
        while pending:
            entry, fixed, samples, turns = pending.popleft()
            try:
                found = self.serving(entry, fixed, samples)
            except REFUSALS:  # The guess is one that the model refuses.
                continue
            for sizes in found:
                stage = sizes.stage
                if not turns:
                    shapes = {each.name: sizes.shape(each.shape) for each in stage.results} | shapes
                for each in other_branches(entry, samples, stage) if turns < _MOST_TURNS else ():
                    if (fixed, each) not in seen:
                        seen.add((fixed, each))
                        pending.append((entry, fixed, each, turns + 1))
                following = following_samples(entry, samples, sizes, self.counts)
                for each in following:
                    if stage.next and (stage.next, each) not in seen and guesses[stage.next] < _MOST_GUESSES:
                        seen.add((stage.next, each))
                        guesses[stage.next] += 1
                        pending.append((stage.next, stage.next, each, 0))
                self.reachable.update(entries := leads_to(stage))
                self.hidden.update(each for each in entries if each != stage.next or not following)
        return shapes


def leads_to(stage: Stage) -> list[Entry]:
    """With the bodies of loops that Python drives."""
    bodies = (value for step in stage.host_steps for value in step.attributes.values() if isinstance(value, Entry))
    return [*stage.entries, *bodies]
