"""The memory plan: temporaries whose lives do not overlap share a block of the workspace.

Blocks are chosen once, from typical sizes. In a run each is as large as its largest buffer, which takes a few
instructions of the script and no search.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Mapping
from dataclasses import field

from jitort.ir.dataflow import Dataflow, Launch, Repetition, Step
from jitort.ir.loops import Buffer
from jitort.ir.record import mutable_record, record
from jitort.ir.sizes import Size

Life = tuple[int, int]  # the first and the last launch during which a buffer must be kept

_MOST_CANDIDATES = 64  # Looking at every vacant block would take quadratic time in a wide graph.


@mutable_record
class Block:
    buffers: list[Buffer] = field(default_factory=list)
    typical_bytes: int = 0


@record
class MemoryPlan:
    blocks: list[Block]
    lives: dict[Buffer, Life]
    swapped: frozenset[Buffer]


def byte_size(buffer: Buffer) -> Size:
    return buffer.length * buffer.dtype.itemsize


def plan_memory(flow: Dataflow, typical: Callable[[Size], int]) -> MemoryPlan:
    liveness = _Liveness(flow)
    liveness.visit(flow.steps)
    lives = liveness.lives
    for group in {id(group): group for group in liveness.swapped.values()}.values():  # Any may hold any one's memory.
        firsts, lasts = zip(*[lives[buffer] for buffer in group])
        lives |= dict.fromkeys(group, (min(firsts), max(lasts)))
    return MemoryPlan(plan_blocks(lives, typical), lives, frozenset(liveness.swapped))


class _Liveness:
    def __init__(self, flow: Dataflow) -> None:
        self.fixed, self.launches = {*flow.inputs, *flow.results, *flow.weights}, 0
        self.lives: dict[Buffer, Life] = {}
        self.born_in: dict[Buffer, int] = {}  # the start of the outermost ended loop in which each was first used
        self.swapped: dict[Buffer, list[Buffer]] = {}  # each with all that it may trade memory with

    def visit(self, steps: list[Step]) -> None:
        for step in steps:
            if isinstance(step, Repetition):
                self.visit_loop(step)
                continue
            for buffer in step.buffers:
                self.touch(buffer)
            if isinstance(step, Launch):
                self.launches += 1
            else:
                group = list(dict.fromkeys(each for own in step.buffers for each in self.swapped.get(own, [own])))
                self.swapped |= dict.fromkeys(group, group)

    def touch(self, buffer: Buffer) -> None:
        if buffer not in self.fixed:
            first, _ = self.lives.get(buffer, (self.launches, 0))
            # What is read after the loop that wrote it must survive the beginning of every later trip.
            self.lives[buffer] = self.born_in.get(buffer, first), self.launches

    def visit_loop(self, loop: Repetition) -> None:
        start = self.launches
        self.visit(loop.body)
        for buffer in loop.buffers:
            if buffer in self.lives:
                first, last = self.lives[buffer]
                if first < start or buffer in self.swapped:  # The next trip needs it too.
                    self.lives[buffer] = min(first, start), max(last, self.launches - 1)
                else:
                    self.born_in[buffer] = start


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
