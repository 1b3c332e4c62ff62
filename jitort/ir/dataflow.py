"""A lowered stage: its kernels in order, and its interface, which is all that happens before and after them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TypeAlias

import numpy as np

from jitort.ir.calling.offsets import find_offsets, without_offsets
from jitort.ir.compiled.stage import Alias, Entry, HostStep, Source
from jitort.ir.dtypes import DType
from jitort.ir.expr import Expr, KernelError
from jitort.ir.fused import Fused, written
from jitort.ir.guards import Fact
from jitort.ir.loops import Buffer
from jitort.ir.printer import Printer
from jitort.ir.record import record
from jitort.ir.sizes import Shape, Size, Symbol, Var

ENTROPY = "\0entropy"  # An input that the driver supplies to kernels that draw random numbers.
FUNCTIONS = "\0functions"  # Another: the address in this process of each of `Settings.custom`.

Way: TypeAlias = tuple[int, int]  # an axis, and the step along it


@record
class Launch:
    kernel: Fused
    nodes: tuple[str, ...]  # the graph's nodes that it computes
    overwrites: Buffer | None = None  # all of it, and without reading it
    copies: Buffer | None = None  # into that one, if this is all that it does

    @cached_property
    def offsets(self) -> dict[Buffer, Size]:
        return find_offsets(self.kernel)

    @cached_property
    def shared(self) -> Fused:
        """The kernel as it is compiled. Its caller adds the offsets to the buffers' addresses."""
        return without_offsets(self.kernel, self.offsets)

    @cached_property
    def printed(self) -> Printer:
        return Printer(self.shared)

    @property
    def buffers(self) -> list[Buffer]:
        return self.printed.buffers

    @cached_property
    def written(self) -> list[Buffer]:
        return written(self.kernel)


@record
class Swap:
    """Two temporaries trade their memory."""

    buffers: tuple[Buffer, Buffer]

    @property
    def written(self) -> tuple[Buffer, Buffer]:
        return self.buffers


@record
class Repetition:
    """`body` for each value of `counter`, for as long as the bool that `condition` loads is true."""

    counter: Var
    condition: Expr | None
    body: list[Step]

    @cached_property
    def buffers(self) -> list[Buffer]:
        flags = [] if self.condition is None else [self.condition.subject]
        return list(dict.fromkeys([*flags, *(buffer for step in self.body for buffer in step.buffers)]))


Step: TypeAlias = Launch | Swap | Repetition


def launches_in(steps: list[Step]) -> Iterator[Launch]:
    for step in steps:
        if not isinstance(step, Swap):
            yield from [step] if isinstance(step, Launch) else launches_in(step.body)


@record
class Dataflow:
    """A stage's kernels in order, and the buffers that are not temporaries."""

    steps: list[Step]
    inputs: dict[Buffer, str]
    results: dict[Buffer, tuple[str, DType, Shape]]
    weights: dict[Buffer, tuple[Callable[[], str], Callable[[], np.ndarray]]]  # how to make its key and contents
    node_of: Callable[[KernelError], str]  # the node that a failure comes from


@record
class LoopStep:
    """A Loop or a Scan whose body is a graph of stages, which the driver calls for each trip.

    The body's arguments are its own inputs, and then the values that it captures.
    """

    place: str
    body: Entry
    carried: tuple[str, ...]
    captured: tuple[str, ...]
    outputs: tuple[str, ...]  # the carried values, and then the stacks; "" for one that is not wanted
    limit: str = ""
    condition: str = ""
    ranks: tuple[int, int] | None = None  # of a Loop's counter and condition, as its body takes them
    scanned: tuple[tuple[str, Way], ...] = ()
    output_ways: tuple[Way, ...] = ()  # of a Scan

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.limit, self.condition, *self.carried, *(name for name, _ in self.scanned), *self.captured


@record
class Interface:
    entry: Entry
    expected: dict[str, tuple[DType, tuple[int | None, ...]] | None]  # the type and shape of each that is a tensor
    sources: dict[Symbol, Source]
    facts: list[Fact]
    strings: tuple[str, ...]
    aliases: tuple[Alias, ...]  # those of the entry that results are written into
    steps: tuple[HostStep | LoopStep, ...]
    next: Entry | None
    elements: dict[str, Shape]  # of the results that the next entry knows to be sizes
    other_ways: tuple[tuple[Source, int], ...]  # as in a Stage
