"""Samples for stages that no run has reached. Their shapes follow from the stage before, and their data is guessed."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from jitort.ir import dtypes
from jitort.ir.compiled.stage import MOST_KNOWN, Alias, Entry, Result, Sample, Source, Stage
from jitort.runtime.execution.probing import Sizes
from jitort.runtime.session.request import with_aliases

COUNTS = 37, 0, 1, 2, 300  # A count that depends on data may need other code where it is small or large.
_INTEGERS = 2, 1, 0, -1, 37, 3, -2


def following_samples(
    entry: Entry, samples: Sequence[Sample], sizes: Sizes, counts: Sequence[int]
) -> list[tuple[Sample, ...]]:
    """Some arguments for the next stage. There are none if it takes what a host step or a loop step gives."""
    stage, given = sizes.stage, dict(zip(entry.arguments, samples))
    results = {result.name: result for result in stage.results}
    if stage.next is None or not all(name in given or name in results for name in stage.next.arguments):
        return []
    names = stage.next.arguments
    guesses = [
        tuple(given[name] if name in given else _guess(results[name], sizes, n) for name in names) for n in counts
    ]
    return list(dict.fromkeys(guesses))


def in_place_forms(
    entry: Entry, samples: Sequence[Sample], shapes: Mapping[str, Sequence[int]], carried: Mapping[str, str]
) -> Iterator[tuple[Entry, tuple[Sample, ...]]]:
    """What a stream asks for where carried values grow, and a binding where they keep their shapes.

    `shapes` are those of the outputs.
    """
    given = dict(zip(entry.arguments, samples))
    growing, kept = [], []
    for output, input in carried.items():
        old, new = given[input].shape, shapes.get(output, ())
        if given[input].dtype not in ("", "string") and new and len(old) == len(new):
            match [axis for axis in range(len(old)) if old[axis] != new[axis]]:
                case []:
                    kept.append(Alias(input, output))
                case [axis] if new[axis] > old[axis]:
                    growing.append(alias := Alias(input, output, axis))
                    capacity = *new[:axis], 2 * new[axis] + 16, *new[axis + 1 :]
                    given[alias.buffer] = Sample(given[input].dtype, capacity)
    for aliases in filter(None, (growing, kept)):
        form = with_aliases(entry, aliases, entry.wanted)
        yield form, tuple(given[name] for name in form.arguments)


def other_branches(entry: Entry, samples: tuple[Sample, ...], stage: Stage) -> Iterator[tuple[Sample, ...]]:
    """The samples with one element changed: a bool that the stage looks at, or an integer that decides an If."""
    for source, value in stage.other_ways:
        yield from _with_integer(entry, samples, source, value)
    for source, _ in stage.symbols.values():
        sample = samples[position := entry.arguments.index(source.value)]
        if source.element and sample.dtype == "bool" and math.prod(sample.shape) == 1:
            negated = sample._replace(data=b"\0" if any(sample.data) else b"\1")
            yield (*samples[:position], negated, *samples[position + 1 :])


def other_integers(entry: Entry, samples: tuple[Sample, ...], stage: Stage) -> Iterator[tuple[Sample, ...]]:
    """The samples with one integer changed, of those that the stage takes for sizes."""
    for value in _INTEGERS:
        for source, _ in stage.symbols.values():
            if source.element:
                yield from _with_integer(entry, samples, source, value)


def _with_integer(
    entry: Entry, samples: tuple[Sample, ...], source: Source, value: int
) -> Iterator[tuple[Sample, ...]]:
    """Nothing, unless that element can have the value."""
    sample = samples[position := entry.arguments.index(source.value)]
    dtype = dtypes.BY_NAME[sample.dtype]
    if dtype.is_integer and dtype.lowest <= value <= dtype.highest:
        content = sample.data.ljust(math.prod(sample.shape) * dtype.itemsize, b"\0")
        elements = np.frombuffer(content, dtype.numpy).copy()
        elements[source.position] = value
        yield (*samples[:position], sample._replace(data=elements.tobytes()), *samples[position + 1 :])


def _guess(result: Result, sizes: Sizes, count: int) -> Sample:
    dtype, shape = dtypes.BY_NAME[result.dtype], tuple(sizes.shape(result.shape))
    if result.elements is not None:
        return Sample(dtype.name, shape, np.array(sizes.shape(result.elements)).astype(dtype.numpy).tobytes())
    if not dtype.is_integer or dtype is not dtype.wide or not 0 < math.prod(shape) <= MOST_KNOWN:
        return Sample(dtype.name, shape)
    return Sample(dtype.name, shape, np.full(shape, min(count, dtype.highest), dtype.numpy).tobytes())
