"""Values as integer keys, and the search for a key in a constant table."""

from __future__ import annotations

import numpy as np

from jitort.ir.dtypes import INT64, UNSIGNED_BY_BYTES
from jitort.ir.expr import Expr, as_index, const, lift, where
from jitort.lower.tensor import Tensor, from_array, full


def ordered(x: Expr) -> Expr:
    """A float as an unsigned integer that compares as the float does. Numbers stay far from both ends of the range."""
    unsigned, sign = UNSIGNED_BY_BYTES[x.dtype.itemsize], x.dtype.bits - 1
    bits = (x + 0.0).bitcast(unsigned)  # The sum turns -0.0 into 0.0.
    return bits ^ (-(bits >> sign) | 1 << sign)


def ordered_array(x: np.ndarray) -> np.ndarray:
    """What `ordered` gives for each element."""
    bits, sign = (x + 0.0).view(f"u{x.itemsize}"), 8 * x.itemsize - 1
    return bits ^ (-(bits >> sign) | 1 << sign)


class Table:
    """Finds int64 keys by a bisection that has no branches. Of equal keys, the first counts."""

    def __init__(self, keys: np.ndarray) -> None:
        distinct, positions = np.unique(keys, return_index=True)
        self._count, self._keys, self._positions = len(distinct), from_array(distinct), from_array(positions)

    def position(self, key: Expr) -> Expr:
        """Where the key is among those given, or -1."""
        if not self._count:
            return const(-1, INT64)
        start, count = const(0, INT64), self._count
        while count > 1:
            half = count // 2
            start = where(self._keys[as_index(start + half)] <= key, start + half, start)
            count -= half
        return where(self._keys[as_index(start)].eq(key), self._positions[as_index(start)], -1)


def positions_in(keys: np.ndarray, x: Tensor) -> Tensor:
    """Where each element first occurs among the keys, or -1. All NaNs count as equal."""
    if not len(keys):
        return full(x.shape, -1, INT64)
    if x.dtype.is_float:
        keys = keys.astype(x.dtype.numpy)
        table = Table(np.where(np.isnan(keys), 0, ordered_array(keys)).astype(np.int64))
        return lift(lambda value: table.position(where(value.ne(value), 0, ordered(value)).cast(INT64)), x)
    table = Table(keys.astype(np.int64))
    return lift(lambda value: table.position(value.cast(INT64)), x)
