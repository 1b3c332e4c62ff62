"""The memory plan: temporaries whose lives do not overlap share a block of the arena.

Blocks are chosen once, from typical sizes. For given shapes each is as large as its largest buffer, so binding a plan
takes a few formulas and no search.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from jitort.ir.loops import Buffer
from jitort.ir.sizes import Size

Life = tuple[int, int]  # the first and the last step that touch a buffer

_MOST_CANDIDATES = 64  # Looking at every vacant block would take quadratic time in a wide graph.


@dataclass
class Block:
    buffers: list[Buffer] = field(default_factory=list)
    typical_bytes: int = 0


def byte_size(buffer: Buffer) -> Size:
    return buffer.length * buffer.dtype.itemsize


def plan_blocks(lives: Mapping[Buffer, Life], typical: Callable[[Size], int]) -> list[Block]:
    blocks: list[Block] = []
    occupied: list[tuple[int, int, Block]] = []  # a heap, by the last step of each one's buffer
    vacant: list[Block] = []  # in the order in which they were left
    for number, (buffer, (first, last)) in enumerate(sorted(lives.items(), key=lambda item: item[1])):
        needed = typical(byte_size(buffer))
        while occupied and occupied[0][0] < first:
            vacant.append(heapq.heappop(occupied)[-1])
        # The one that grows least; of those, the one that was left last, since it is still in the cache.
        if growths := [max(needed - block.typical_bytes, 0) for block in reversed(vacant[-_MOST_CANDIDATES:])]:
            block = vacant.pop(-1 - growths.index(min(growths)))
        else:
            blocks.append(block := Block())
        block.buffers.append(buffer)
        block.typical_bytes = max(block.typical_bytes, needed)
        heapq.heappush(occupied, (last, number, block))
    return blocks
