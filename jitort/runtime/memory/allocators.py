"""Where the memory of runs comes from: intermediate values lie in arenas, and arenas come from a heap."""

from __future__ import annotations

import math
import weakref
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Protocol

import numpy as np

from jitort.ir.compiled.abi import ALIGNMENT
from jitort.ir.errors import Fail
from jitort.runtime.memory.addresses import address_of, aligned_bytes, bytes_at, round_up

_SAME_AS_REQUESTED = 1


class Allocator(Protocol):
    """A source of memory of the user's own. Any thread may call it."""

    def alloc(self, size: int) -> int:
        """The address of `size` bytes, with any alignment, or 0 if there are none."""

    def free(self, address: int) -> None: ...


@dataclass(init=False)
class OrtArenaCfg:
    """It takes a dict of its fields, or the first four in order. -1 stands for the default."""

    max_mem: int = 0  # no limit
    arena_extend_strategy: int = -1  # 0: to the next power of two; 1: to the size that is needed
    initial_chunk_size_bytes: int = -1
    max_dead_bytes_per_chunk: int = -1
    initial_growth_chunk_size_bytes: int = -1
    max_power_of_two_extend_bytes: int = -1

    def __init__(self, first: Mapping[str, int] | int = 0, /, *others: int) -> None:
        names = [field.name for field in fields(self)]
        given = first if isinstance(first, Mapping) else dict(zip(names, (first, *others)))
        for name, value in given.items():
            if name not in names:
                raise RuntimeError(f"Invalid OrtArenaCfg option: {name}. The options are {names}")
            setattr(self, name, int(value))
        if self.arena_extend_strategy not in (-1, 0, _SAME_AS_REQUESTED):
            raise RuntimeError(f"arena_extend_strategy must be 0 or 1, and is {self.arena_extend_strategy}")


class Heap:
    """Hands out bytes that return when their array is dropped, and keeps them under a limit.

    It takes no lock, which the garbage collector or a fork could find held: each step on its dict is atomic.
    """

    def __init__(self, limit: int = 0, allocator: Allocator | None = None) -> None:
        self.limit, self.allocator = limit, allocator
        self.allocations = self.largest = self.peak = 0
        self._live: dict[object, int] = {}

    @property
    def held(self) -> int:
        return sum(list(self._live.values()))

    def allocate(self, size: int) -> np.ndarray:
        ticket = object()
        self._live[ticket] = size  # Booked first, so that two threads cannot both take the last of it.
        try:
            held = self.held
            if 0 < self.limit < held:
                raise Fail(
                    f"Cannot allocate {size} bytes of memory: {held - size} are in use, and the limit is {self.limit}"
                )
            memory = aligned_bytes(size) if self.allocator is None else _borrow(self.allocator, size)
        except BaseException:
            del self._live[ticket]
            raise
        weakref.finalize(memory.base, self._live.pop, ticket).atexit = False  # Every view keeps `base` alive.
        self.allocations, self.largest, self.peak = self.allocations + 1, max(self.largest, size), max(self.peak, held)
        return memory


def _borrow(allocator: Allocator, size: int) -> np.ndarray:
    address = allocator.alloc(size + ALIGNMENT)
    if not address:
        raise Fail(f"Cannot allocate {size} bytes of memory: the registered allocator has none")
    whole = bytes_at(address, size + ALIGNMENT)
    weakref.finalize(whole, allocator.free, address).atexit = False
    start = -address % ALIGNMENT
    return whole[start : start + size]


class Arena:
    """The workspace of one native call at a time."""

    __slots__ = "address", "size", "words"

    def __init__(self, memory: np.ndarray) -> None:
        self.size, self.words, self.address = memory.size, memory.view(np.int64), address_of(memory)


class Arenas:
    """Lends an arena to each concurrent call. It needs no lock, as a list's `pop` and `append` are atomic."""

    def __init__(self, config: OrtArenaCfg | None = None, allocator: Allocator | None = None, keep: bool = True):
        self._config, self._keep = config or OrtArenaCfg(), keep
        self._heap = Heap(self._config.max_mem, allocator)
        self._idle: list[Arena] = []
        self._events: Counter[str] = Counter()
        self.give_back: Callable[[Arena], None] = self._idle.append if keep else lambda arena: None
        # Results bypass the heap, which is slower than numpy, unless someone has asked to control them.
        is_controlled = self._heap.limit > 0 or allocator is not None
        self.empty: Callable[..., np.ndarray] = self._empty if is_controlled else np.empty

    def take(self, size: int) -> Arena:
        try:
            if (arena := self._idle.pop()).size >= size:
                return arena
            del arena  # Freed before its successor is allocated.
        except IndexError:
            pass
        arena = Arena(self._allocate(round_up(self._grown(size))))
        self._events["extensions"] += 1
        return arena

    def shrink(self) -> None:
        """Free the arenas that no call is using."""
        self._events["shrinkages"] += len(self._idle)
        self._idle.clear()

    def statistics(self) -> dict[str, int]:
        heap = self._heap
        return {
            "Limit": heap.limit if heap.limit > 0 else -1,
            "InUse": heap.held - sum(arena.size for arena in list(self._idle)),
            "TotalAllocated": heap.held,
            "MaxInUse": heap.peak,
            "NumAllocs": heap.allocations,
            "NumArenaExtensions": self._events["extensions"],
            "NumArenaShrinkages": self._events["shrinkages"],
            "MaxAllocSize": heap.largest,
        }

    def _grown(self, size: int) -> int:
        """Room to spare saves a slowly growing shape an allocation for every call. Untouched pages cost nothing."""
        config, padded = self._config, size
        if self._keep and config.arena_extend_strategy != _SAME_AS_REQUESTED:
            most_spare = config.max_power_of_two_extend_bytes if config.max_power_of_two_extend_bytes > 0 else 1 << 28
            padded = min(1 << (size - 1).bit_length(), size + most_spare)
        padded = max(padded, config.initial_chunk_size_bytes)
        return size if 0 < self._heap.limit < self._heap.held + round_up(padded) else padded

    def _allocate(self, size: int) -> np.ndarray:
        if 0 < self._heap.limit < self._heap.held + size:
            self.shrink()
        return self._heap.allocate(size)

    def _empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        return self._allocate(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)
