"""Where values enter and leave a stage: its inputs and their symbols, its weights, and its results."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from jitort.graph.model import Weight
from jitort.ir import dtypes
from jitort.ir.compiled.stage import Alias, Source
from jitort.ir.dtypes import STRING, DType
from jitort.ir.guards import Guards, equal
from jitort.ir.signature import Dimension, ValueInfo
from jitort.ir.sizes import Size
from jitort.lower.passes.in_place import AliasedInput, widened
from jitort.lower.registry import Opaque
from jitort.lower.tensor import Constant, Input, Tensor, compute, from_array, narrow_types
from jitort.lower.tensor.known import MOST_KNOWN, NeedsData, evident_sizes
from jitort.lower.tensor.views import listed


class Boundary:
    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values
        self.guards = Guards()
        self.sources: list[Source] = []
        self.pinned: dict[str, str] = {}
        self.strings = {"": 0}
        self._symbols: dict[tuple[str, int, bool], Size] = {}
        self._named: dict[tuple[str, int], Size] = {}

    def enter(self, info: ValueInfo, alias: Alias | None = None) -> Tensor | Opaque:
        """`alias` is the one that the value lies in."""
        value = self.values[info.name]
        dtype = dtypes.from_numpy(value.dtype) if isinstance(value, np.ndarray) else None
        if dtype is None:
            return Opaque(info.name, info.type)
        declared = info.shape if info.shape is not None and len(info.shape) == value.ndim else (None,) * value.ndim
        shape = tuple(self._size(info.name, axis, dimension) for axis, dimension in enumerate(declared))
        if info.elements is not None:
            elements = [self._size(info.name, n, element, True) for n, element in enumerate(info.elements)]
            return listed(elements).reshape(*shape).as_type(dtype)
        stored = Input(info.name, shape, narrow_types.stored_type(dtype), partial(self._peek, info.name, dtype))
        if alias and alias.axis is not None:
            before, _, after = stored.around(alias.axis)
            stored.capacity = (*before, self._size(alias.buffer, alias.axis, None), *after)
        tensor = stored if dtype is dtype.wide or dtype is STRING else widened(stored, dtype)
        tensor.declared = dtype
        if alias and alias.output and alias.output not in self.values:  # Otherwise it is closed, or filled already.
            tensor.in_place = AliasedInput(alias, stored, dtype)
        return tensor

    def weight(self, weight: Weight) -> Tensor:
        dtype = weight.dtype
        if dtype is STRING:
            return self.numbered(weight.load())

        def load() -> np.ndarray:
            return weight.load().astype(dtype.wide.numpy, copy=False)

        small = np.prod(weight.shape) <= MOST_KNOWN
        tensor = Constant(weight.shape, dtype, cache(load) if small else load, lambda: weight.digest)
        tensor.declared = dtype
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
        return compute(tensor.shape, lambda *i: narrow_types.narrow(tensor[i], dtype))

    def describe(self, name: str, value: Tensor | Opaque) -> ValueInfo:
        """What the next stage may know of a value. Equal formulas become equal names."""
        if isinstance(value, Opaque):
            return ValueInfo(name, value.type)
        elements = evident_sizes(value)
        return ValueInfo(
            name,
            f"tensor({value.type})",
            tuple(map(self._label, value.shape)),
            elements=None if elements is None else tuple(map(self._label, elements)),
        )

    def _label(self, size: Size) -> int | str:
        size = self.guards.simplify(size)
        return size if isinstance(size, int) else repr(size)

    def _size(self, name: str, position: int, declared: Dimension, element: bool = False) -> Size:
        if isinstance(declared, int):
            return declared
        if (name, position, element) not in self._symbols:
            value = self.values[name]
            hint = int(value.flat[position] if element else value.shape[position])
            symbol = self.guards.symbol(hint, signed=element)
            self.sources.append(Source(symbol.name, name, position, element))
            self._symbols[name, position, element] = symbol
            if declared is not None:
                equal(symbol, self._named.setdefault((declared, hint), symbol))
        return self.guards.simplify(self._symbols[name, position, element])

    def _peek(self, name: str, dtype: DType, position: int) -> Size | float:
        value = self.values[name]
        if dtype is not dtype.wide or value.size > MOST_KNOWN:
            raise NeedsData
        if dtype.is_float:
            self.pinned[name] = value.tobytes().hex()
            return float(value.flat[position])
        return self._size(name, position, None, element=True)
