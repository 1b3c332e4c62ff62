"""Outputs that are written into an input's own memory, so that what they keep of that input is never copied."""

from __future__ import annotations

from collections.abc import Callable

from jitort.ir import sizes
from jitort.ir.compiled.stage import Alias
from jitort.ir.dtypes import DType
from jitort.ir.expr import Expr, as_index
from jitort.ir.sizes import Shape, Size
from jitort.ir.target import Target
from jitort.lower.tensor import Computed, Tensor, compute, narrow_types
from jitort.lower.tensor.procedure import Array, Procedure, Written


class AliasedInput:
    """An input that an output may alias. The first lowering to ask may write to it, and the stage then checks that."""

    def __init__(self, alias: Alias, stored: Tensor, dtype: DType) -> None:
        self.alias, self.stored, self.dtype = alias, stored, dtype
        self.written: Tensor | None = None  # the new contents, as they lie in memory
        self._array = Array(stored.capacity or stored.shape, stored.dtype)
        self._taker: Tensor | None = None

    def can_append(self, axis: int) -> bool:
        return self.written is None and self.alias.axis == axis

    def can_overwrite(self) -> bool:
        return self.written is None and self.alias.axis is None

    def append(self, new: Tensor, axis: int) -> Tensor:
        """The input, and `new` after it along the axis."""
        before, length, after = self.stored.around(axis)
        copy = Computed(new.shape, lambda index, _: self._bits(new[index]), pinned=True)
        copy.destination = self._array[*copy.axes[:axis], length + copy.axes[axis], *copy.axes[axis + 1 :]]
        copy.is_constant = False
        return self._take(Written(self._array, [copy]), (*before, length + new.shape[axis], *after))

    def overwrite(self, axis: int, start: Callable[..., Expr], stop: Size, element: Callable[..., Expr]) -> Tensor:
        """The input, with `element(*index)` from `start(*index[:axis])` up to `stop` along the axis."""
        before, _, after = self.stored.around(axis)
        p = Procedure(tasks=before)
        first = as_index(p.let(start(*p.index)))
        for step, *rest in p.loops((stop - first, *after)):
            index = *p.index, first + step, *rest
            p.store(self._array[index], self._bits(element(*index)))
        return self._take(p.results(self._array)[0], self.stored.shape)

    def holds(self, output: Tensor) -> bool:
        """Whether the output is just what has been written."""
        if self._taker is None or (output.shape, output.type) != (self._taker.shape, self.dtype):
            return False
        index = tuple(map(sizes.variable, output.shape))
        return output[index] is self._taker[index]

    def _bits(self, value: Expr) -> Expr:
        return value if self.dtype is self.dtype.wide else narrow_types.narrow(value, self.dtype)

    def _take(self, written: Tensor, shape: Shape) -> Tensor:
        written.shape, written.capacity = shape, self._array.shape
        self.written, self._taker = written, widened(written, self.dtype)
        return self._taker


def widened(bits: Tensor, dtype: DType, target: Target | None = None) -> Tensor:
    """The values that an array of this type holds."""
    values = compute(
        bits.shape, lambda *i: bits[i] if dtype is dtype.wide else narrow_types.widen(bits[i], dtype, target)
    )
    values.declared = dtype
    return values
