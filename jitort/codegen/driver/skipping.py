"""Works out which outputs each part of a stage serves, so that a run can skip what nobody has asked for.

A mask has a bit for each output. A later stage tests the shapes of all its arguments, so each of those counts as
serving all the outputs that are still to come.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from jitort.ir.dataflow import Dataflow, Interface, Launch, Repetition, Step, Swap


def output_masks(interface: Interface, flow: Dataflow) -> dict[Hashable, int]:
    """By the name of a value, by buffer, by step of the flow, by position among the interface's steps, and by entry."""
    masks: dict[Hashable, int] = defaultdict(int)
    for number, name in enumerate(interface.entry.wanted):
        masks[name] |= bool(name) << number
    if following := interface.next:
        masks[following] = sum(bool(name) << number for number, name in enumerate(following.wanted))
        for name in following.arguments:
            masks[name] |= masks[following]
    for position, step in reversed(list(enumerate(interface.steps))):
        for name in filter(None, step.outputs):
            masks[position] |= masks[name]
        for name in filter(None, step.inputs):
            masks[name] |= masks[position]
    for buffer, (name, _, _) in flow.results.items():
        masks[buffer] = masks[name]
    _propagate(flow.steps, masks)
    return masks


def _propagate(steps: list[Step], masks: dict[Hashable, int]) -> None:
    for step in reversed(steps):
        if isinstance(step, Repetition):
            _propagate_around(step, masks)
            continue
        assert isinstance(step, Launch | Swap)
        for buffer in step.written:
            masks[step] |= masks[buffer]
        for buffer in step.buffers:
            masks[buffer] |= masks[step]


def _propagate_around(loop: Repetition, masks: dict[Hashable, int]) -> None:
    """A trip reads what the one before has written, so it takes several passes."""
    before = None
    while before != (before := [masks[buffer] for buffer in loop.buffers]):
        _propagate(loop.body, masks)
        for step in loop.body:
            masks[loop] |= masks[step]
        if loop.condition is not None:
            masks[loop.condition.subject] |= masks[loop]
