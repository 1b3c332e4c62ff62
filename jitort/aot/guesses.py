"""Samples for stages that no run has reached. Their shapes follow from the stage before, and their data is guessed."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from jitort.ir import dtypes
from jitort.ir.compiled.stage import MOST_KNOWN, Entry, Result, Sample, Stage
from jitort.runtime.execution.probing import Sizes

_COUNTS = 0, 1, 37  # A count that depends on data needs other code where it is 0 or 1. The last is tried first.


def following_samples(entry: Entry, samples: Sequence[Sample], sizes: Sizes) -> list[tuple[Sample, ...]]:
    """Some arguments for the next stage. There are none if it takes what a host step or a loop step gives."""
    stage, given = sizes.stage, dict(zip(entry.arguments, samples))
    results = {result.name: result for result in stage.results}
    if stage.next is None or not all(name in given or name in results for name in stage.next.arguments):
        return []
    names = stage.next.arguments
    guesses = [
        tuple(given[name] if name in given else _guess(results[name], sizes, n) for name in names) for n in _COUNTS
    ]
    return list(dict.fromkeys(guesses))


def other_branches(entry: Entry, samples: tuple[Sample, ...], stage: Stage) -> Iterator[tuple[Sample, ...]]:
    """The samples with one of the bools that the stage looks at negated."""
    for source, _ in stage.symbols.values():
        sample = samples[position := entry.arguments.index(source.value)]
        if source.element and sample.dtype == "bool" and math.prod(sample.shape) == 1:
            negated = sample._replace(data=b"\0" if any(sample.data) else b"\1")
            yield (*samples[:position], negated, *samples[position + 1 :])


def _guess(result: Result, sizes: Sizes, count: int) -> Sample:
    dtype, shape = dtypes.BY_NAME[result.dtype], tuple(sizes.shape(result.shape))
    if result.elements is not None:
        return Sample(dtype.name, shape, np.array(sizes.shape(result.elements)).astype(dtype.numpy).tobytes())
    if not dtype.is_integer or dtype is not dtype.wide or not 0 < math.prod(shape) <= MOST_KNOWN:
        return Sample(dtype.name, shape)
    return Sample(dtype.name, shape, np.full(shape, count, dtype.numpy).tobytes())
