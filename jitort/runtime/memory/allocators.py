"""Where the memory of runs comes from: intermediate values lie in arenas, and arenas come from a heap."""

from __future__ import annotations

import math
import weakref
from collections import Counter
from collections.abc import Mapping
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

    It takes no lock, which the garbage collector or a fork could find held: a ufunc on one number is atomic.
    """

    def __init__(self, limit: int = 0, allocator: Allocator | None = None) -> None:
        self.limit, self.allocator = limit, allocator
        self.allocations = self.largest = self.peak = 0
        self._held = np.zeros(1, np.int64)

    @property
    def held(self) -> int:
        return int(self._held[0])

    def allocate(self, size: int) -> np.ndarray:
        np.add(self._held, size, self._held)  # Booked first, so that two threads cannot both take the last of it.
        try:
            held = self.held
            if 0 < self.limit < held:
                raise Fail(
                    f"Cannot allocate {size} bytes of memory: {held - size} are in use, and the limit is {self.limit}"
                )
            memory = aligned_bytes(size) if self.allocator is None else _borrow(self.allocator, size)
        except BaseException:
            np.subtract(self._held, size, self._held)
            raise
        # Every view keeps `base` alive.
        weakref.finalize(memory.base, np.subtract, self._held, size, self._held).atexit = False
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
    """The workspace of one run at a time."""

    __slots__ = "_memory", "address", "size"

    def __init__(self, memory: np.ndarray) -> None:
        self.size, self._memory, self.address = memory.size, memory, address_of(memory)


NO_ARENA = Arena(np.empty(0, np.uint8))


class Arenas:
    """Lends an arena to each concurrent run. It needs no lock, as a list's `pop` and `append` are atomic."""

    def __init__(self, config: OrtArenaCfg | None = None, allocator: Allocator | None = None, keep: bool = True):
        self._config, self._keep = config or OrtArenaCfg(), keep
        self._heap = Heap(self._config.max_mem, allocator)
        self._idle: list[Arena] = []
        self._events: Counter[str] = Counter()
        # Results bypass the heap, which is slow, unless someone has asked to control them.
        self.is_controlled = self._heap.limit > 0 or allocator is not None

    def take_idle(self) -> Arena:
        """Of any size. The run asks for a larger one if it must."""
        try:
            return self._idle.pop()
        except IndexError:
            return NO_ARENA

    def give_back(self, arena: Arena) -> None:
        if self._keep and arena is not NO_ARENA:
            self._idle.append(arena)

    def allocate(self, size: int) -> Arena:
        arena = Arena(self.bytes(round_up(self._grown(size))))
        self._events["extensions"] += 1
        return arena

    def bytes(self, size: int) -> np.ndarray:
        if 0 < self._heap.limit < self._heap.held + size:
            self.shrink()
        return self._heap.allocate(size)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        return (self.bytes(size) if self.is_controlled else aligned_bytes(size)).view(dtype).reshape(shape)

    def shrink(self) -> None:
        """Free the arenas that no run is using."""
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
