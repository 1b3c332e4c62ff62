"""The memory plan: temporaries whose lives do not overlap share a block of the arena.

Blocks are chosen once, from typical sizes. For given shapes each is as large as its largest tenant, so binding a plan
takes a few formulas and no search.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from jitort.ir.loops import Buffer
from jitort.ir.sizes import Size

Life = tuple[int, int]  # the first and the last step that touch a buffer


@dataclass
class Block:
    tenants: list[Buffer] = field(default_factory=list)
    typical_bytes: int = 0
    free_after: int = -1


def byte_size(buffer: Buffer) -> Size:
    return buffer.length * buffer.dtype.itemsize


def plan_blocks(lives: Mapping[Buffer, Life], typical: Callable[[Size], int]) -> list[Block]:
    blocks: list[Block] = []
    for buffer, (first, last) in sorted(lives.items(), key=lambda item: item[1]):
        needed = typical(byte_size(buffer))
        vacant = [block for block in blocks if block.free_after < first]
        # The one that grows least; of those, the one that was left last, since it is still in the cache.
        block = min(vacant, key=lambda block: (max(needed - block.typical_bytes, 0), -block.free_after), default=None)
        if block is None:
            blocks.append(block := Block())
        block.tenants.append(buffer)
        block.typical_bytes, block.free_after = max(block.typical_bytes, needed), last
    return blocks
