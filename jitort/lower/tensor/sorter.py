"""Sorting within a procedure."""

from __future__ import annotations

from collections.abc import Callable

from jitort.ir import sizes
from jitort.ir.dtypes import BOOL, FLOAT32, INT32, INT64, UINT32, UINT64, DType
from jitort.ir.expr import Expr, Scalar, across, as_expr, as_index, const, where
from jitort.ir.sizes import Size
from jitort.lower.tensor.procedure import Procedure

_MOST_RANKED = 96  # Up to here, comparing all pairs with vectors beats a radix sort.
_DIGITS = 256


def key_type(dtype: DType) -> DType:
    return INT64 if dtype.bits == 64 else INT32


def key_of(x: Expr) -> Expr:
    """A signed integer that compares as the value does. The two zeros are equal, and NaN is above every number."""
    dtype = key_type(x.dtype)
    if not x.dtype.is_float:
        return x.cast(dtype) ^ dtype.lowest if x.dtype in (UINT32, UINT64) else x.cast(dtype)
    bits = (x + 0.0).bitcast(dtype)
    return where(x.ne(x), dtype.highest, bits ^ (bits >> dtype.bits - 1) & dtype.highest)


class Sorter:
    """Holds keys, each with a place, and sorts them with the greatest first. Equal keys keep their order."""

    def __init__(self, p: Procedure, capacity: Size, dtype: DType, lanes: int) -> None:
        self._p, self._lanes, self._dtype = p, lanes, dtype
        self._keys, self._places = p.scratch((2, capacity + 1), dtype), p.scratch((2, capacity + 1), INT64)
        self._count, self._side = p.register(0), p.register(0)

    @property
    def count(self) -> Size:
        return as_index(self._count.value)

    def key(self, rank: Size) -> Expr:
        return self._keys[as_index(self._side.value), rank]

    def place(self, rank: Size) -> Size:
        return as_index(self._places[as_index(self._side.value), rank])

    def clear(self) -> None:
        self._p.assign(self._count, 0)

    def add(self, key: Expr, place: Scalar, condition: Scalar = True) -> None:
        """It takes no branch."""
        self._p.store(self._keys[0, self.count], key)
        self._p.store(self._places[0, self.count], place)
        self._p.increase(self._count, as_expr(condition, BOOL).cast(INT64))

    def add_those(self, length: Size, key: Callable[[Size], Expr], passes: Callable[[Size], Expr]) -> None:
        """Of the places up to `length`. It is quick where few pass."""
        p, lanes, whole = self._p, self._lanes, length // self._lanes
        for step in p.loop(whole):
            start = step * lanes
            bit = const(1, INT32) << as_expr(sizes.lane(lanes), INT32)
            found = p.register(across("or", where(passes(start + sizes.lane(lanes)), bit, 0)))
            with p.repeat_while(found.value.ne(0)):
                lowest = p.let(found.value & -found.value)
                place = start + as_index(p.let((lowest.cast(FLOAT32).bitcast(INT32) >> 23) - 127))
                self.add(key(place), place)
                p.assign(found, found.value ^ lowest)
        for i in p.loop(length - whole * lanes):
            self.add(key(whole * lanes + i), whole * lanes + i, passes(whole * lanes + i))

    def sort(self) -> None:
        p, is_few = self._p, self._p.let(self._count.value <= _MOST_RANKED)
        p.assign(self._side, is_few.cast(INT64))
        with p.branch(is_few):
            self._by_ranks()
        with p.otherwise():
            self._by_digits()

    def _by_ranks(self) -> None:
        p, lanes = self._p, self._lanes
        for i in p.loop(self.count):
            own, ahead = p.let(self._keys[0, i]), p.register(const(0, INT32), lanes)
            for step in p.loop(sizes.ceil_div(self.count, lanes)):
                with p.branch((j := step * lanes + sizes.lane(lanes)) < self.count):
                    other = self._keys[0, j]
                    p.increase(ahead, ((other > own) | (other.eq(own) & as_expr(j < i))).cast(INT32))
            rank = as_index(p.let(across("add", ahead.value)))
            p.store(self._keys[1, rank], own)
            p.store(self._places[1, rank], self._places[0, i])

    def _by_digits(self) -> None:
        """A byte at a time, from the lowest. The number of passes is even, so it ends on the side where it began."""
        p, starts = self._p, self._p.scratch((_DIGITS,), INT64)
        for turn in p.loop(self._dtype.itemsize):
            side, shift = turn % 2, p.let(as_expr(8 * turn, self._dtype))

            def start_of(key: Expr, shift: Expr = shift) -> Expr:
                return starts[as_index(p.let((key ^ self._dtype.highest) >> shift & _DIGITS - 1))]

            for digit in p.loop(_DIGITS):
                p.store(starts[digit], 0)
            for i in p.loop(self.count):
                p.store(tally := start_of(self._keys[side, i]), tally + 1)
            total = p.register(0)
            for digit in p.loop(_DIGITS):
                p.increase(total, tally := p.let(starts[digit]))
                p.store(starts[digit], total.value - tally)
            for i in p.loop(self.count):
                start = start_of(key := p.let(self._keys[side, i]))
                rank = p.let(start)
                p.store(start, rank + 1)
                p.store(self._keys[1 - side, as_index(rank)], key)
                p.store(self._places[1 - side, as_index(rank)], self._places[side, i])
