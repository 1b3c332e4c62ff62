"""Aligned memory, and the arenas in which native calls keep their intermediate values."""

from __future__ import annotations

import numpy as np

from jitort.ir.abi import ALIGNMENT
from jitort.ir.errors import Fail


def round_up(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def address_of(array: np.ndarray) -> int:
    return array.ctypes.data


def aligned_bytes(size: int) -> np.ndarray:
    try:
        memory = np.empty(size + ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):
        raise Fail(f"Cannot allocate {size} bytes of memory") from None
    start = -address_of(memory) % ALIGNMENT
    return memory[start : start + size]


def aligned(array: np.ndarray) -> np.ndarray:
    """The array itself if generated code can read it where it is, or else a copy."""
    if array.flags.c_contiguous and address_of(array) % ALIGNMENT == 0:
        return array
    copy = aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class Arena:
    """The workspace of one native call at a time."""

    __slots__ = "address", "size", "words"

    def __init__(self, size: int) -> None:
        self.size = round_up(size)
        self.words = aligned_bytes(self.size).view(np.int64)
        self.address = address_of(self.words)


class Arenas:
    """Lends an arena to each concurrent call. It needs no lock, as a list's `pop` and `append` are atomic."""

    def __init__(self) -> None:
        self._idle: list[Arena] = []

    def take(self, size: int) -> Arena:
        try:
            if (arena := self._idle.pop()).size >= size:
                return arena
            del arena  # Freed before its successor is allocated.
        except IndexError:
            pass
        return Arena(size + size // 8)  # The margin spares a slowly growing shape an allocation for every call.

    def give_back(self, arena: Arena) -> None:
        self._idle.append(arena)
