"""Where values enter and leave a stage: its inputs and their symbols, its weights, and its results."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial

import numpy as np

from jitort.graph.model import Weight
from jitort.ir import dtypes
from jitort.ir.compiled.signature import Dimension, ValueInfo
from jitort.ir.compiled.stage import MOST_KNOWN, Alias, Entry, Sample, Source
from jitort.ir.dtypes import INT64, STRING, DType
from jitort.ir.errors import NeedsCopy
from jitort.ir.guards import Guards, equal, pin
from jitort.ir.sizes import Shape, Size, Symbol, least, product, stride
from jitort.ir.target import Target
from jitort.lower.passes.in_place import AliasedInput, widened
from jitort.lower.registry import Opaque
from jitort.lower.tensor import Constant, Input, Tensor, compute, from_array, narrow_types
from jitort.lower.tensor.known import NeedsData, evident_sizes
from jitort.lower.tensor.views import listed

_SHORT_ROW, _MANY_ELEMENTS = 4, 1 << 16


class Boundary:
    """It knows the arguments only by their samples, and only as hints: whatever it learns from one is guarded."""

    def __init__(self, entry: Entry, samples: Mapping[str, Sample], target: Target) -> None:
        self._target = target
        self.samples, self._strided = samples, entry.strided
        self.guards = Guards()
        self.expected: dict[str, tuple[DType, tuple[int | None, ...]] | None] = {}
        self.sources: dict[Symbol, Source] = {}
        self.strings = {"": 0}
        self._symbols: dict[Source, Symbol] = {}
        self._named: dict[tuple[str, int], Size] = {}
        self._peeked: set[Source] = set()
        self._peekable: Container[Source] | None = None

    def enter(self, info: ValueInfo, alias: Alias | None = None) -> Tensor | Opaque:
        """`alias` is the one that the value lies in."""
        sample = self.samples[info.name]
        if not sample.dtype:
            self.expected[info.name] = None
            return Opaque(info.name, info.type)
        dtype, rank = dtypes.BY_NAME[sample.dtype], len(sample.shape)
        declared = info.shape if info.shape is not None and len(info.shape) == rank else (None,) * rank
        self.expected[info.name] = dtype, tuple(size if isinstance(size, int) else None for size in declared)
        shape = tuple(self._size(info.name, axis, dimension) for axis, dimension in enumerate(declared))
        if dtype.is_float and rank > 1 and not alias and _has_many_short_rows(shape):
            shape = *shape[:-1], pin(shape[-1])
        if info.elements is not None:
            elements = [self._size(info.name, n, element, True) for n, element in enumerate(info.elements)]
            return listed(elements).reshape(*shape).as_type(dtype)
        stored = Input(info.name, shape, narrow_types.stored_type(dtype), partial(self._peek, info.name, dtype))
        if alias and alias.axis is not None:
            before, _, after = stored.around(alias.axis)
            stored.capacity = (*before, self._size(alias.buffer, alias.axis, None), *after)
        tensor = stored if dtype is dtype.wide or dtype is STRING else widened(stored, dtype, self._target)
        tensor.declared = dtype
        if alias and alias.output and alias.output not in self.samples:  # Otherwise it is closed, or filled already.
            tensor.in_place = AliasedInput(alias, stored, dtype)
        return tensor

    def weight(self, weight: Weight) -> Tensor:
        dtype = weight.dtype
        if dtype is STRING:
            return self.numbered(weight.load())

        def load() -> np.ndarray:
            return weight.load().astype(dtype.wide.numpy, copy=False)

        small = math.prod(weight.shape) <= MOST_KNOWN
        tensor = Constant(weight.shape, dtype, cache(load) if small else load, lambda: weight.digest)
        tensor.declared, tensor.load_as_declared = dtype, weight.load
        return tensor

    def numbered(self, strings: np.ndarray) -> Tensor:
        """Constant strings, as their numbers in the stage's table."""
        numbers = [self.strings.setdefault(text, len(self.strings)) for text in strings.reshape(-1)]
        return from_array(np.array(numbers, np.int64).reshape(strings.shape)).as_type(STRING)

    def leave(self, tensor: Tensor) -> Tensor:
        """The tensor as its array will hold it."""
        dtype = tensor.type
        if dtype is dtype.wide or dtype is STRING:
            return tensor
        return compute(
            tensor.shape, lambda *i: narrow_types.narrow(tensor[i], dtype, None if tensor.is_constant else self._target)
        )

    def describe(self, values: Mapping[str, Tensor | Opaque]) -> tuple[ValueInfo, ...]:
        """What another stage may know of some values. Equal sizes get equal names, numbered in order."""
        labels: dict[Size, str] = {}

        def label(size: Size) -> int | str:
            size = self.guards.simplify(size)
            return size if isinstance(size, int) else labels.setdefault(size, f"n{len(labels)}")

        def info(name: str, value: Tensor | Opaque) -> ValueInfo:
            if isinstance(value, Opaque):
                return ValueInfo(name, value.type)
            shape, elements = tuple(map(label, value.shape)), evident_sizes(value)
            labelled = None if elements is None else tuple(map(label, elements))
            return ValueInfo(name, f"tensor({value.type})", shape, elements=labelled)

        return tuple(info(*item) for item in values.items())

    @contextmanager
    def peeking(self, allowed: Container[Source] | None) -> Iterator[set[Source]]:
        """Collects the elements that are looked at meanwhile. One that is not allowed raises NeedsData."""
        self._peekable, self._peeked = allowed, set()
        try:
            yield self._peeked
        finally:
            self._peekable, self._peeked = None, set()

    def other_ways(self, elements: Container[Source]) -> tuple[tuple[Source, int], ...]:
        """Values of these elements that fail a guard, and lie as near to its turning point as can be."""
        found: dict[tuple[Source, int], None] = {}
        for symbol in (symbol for symbol, source in self.sources.items() if source in elements):
            for fact in self.guards.facts.values():
                if not fact.message and (slope := stride(fact.size, symbol)) in (1, -1):
                    root = self.guards.hints[symbol] - self.guards.hint(fact.size) * slope
                    failing = {"==": (root + 1, root - 1), "!=": (root,), ">=": (root - slope,)}[fact.relation]
                    found |= {(self.sources[symbol], value): None for value in failing}
        return tuple(found)

    def _size(self, name: str, position: int, declared: Dimension, element: bool = False) -> Size:
        if isinstance(declared, int):
            return declared
        source = Source(name, position, element)
        if source not in self._symbols:
            sample = self.samples[name]
            hint = _element(sample, position) if element else sample.shape[position]
            symbol = self._symbols[source] = self.guards.symbol(hint, signed=element)
            self.sources[symbol] = source
            if declared is not None:
                equal(symbol, self._named.setdefault((declared, hint), symbol))
        return self.guards.simplify(self._symbols[source])

    def _peek(self, name: str, dtype: DType, position: int) -> Size | float:
        if dtype is not dtype.wide or math.prod(self.samples[name].shape) > MOST_KNOWN:
            raise NeedsData
        if name in self._strided:
            raise NeedsCopy("the elements of a value that grows decide a size")
        if self._peekable is not None and Source(name, position, True) not in self._peekable:
            raise NeedsData
        self._peeked.add(Source(name, position, True))
        element = self._size(name, position, None, element=True)
        return float(np.array(pin(element), f"i{dtype.itemsize}").view(dtype.numpy)) if dtype.is_float else element


def _has_many_short_rows(shape: Shape) -> bool:
    """As a list of points has. With an open length, each such row would take a vector and a loop of its own."""
    if isinstance(shape[-1], int):
        return False
    return bool(least(_SHORT_ROW - shape[-1], product(shape) - _MANY_ELEMENTS) >= 0)


def _element(sample: Sample, position: int) -> int:
    """As the driver reads it."""
    dtype = dtypes.BY_NAME[sample.dtype]
    content = sample.data[position * dtype.itemsize :][: dtype.itemsize]
    return min(int.from_bytes(content, "little", signed=dtype.kind in "if"), int(INT64.highest))
