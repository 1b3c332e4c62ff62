"""Spares a native loop the copies of its carried values: where the source is not needed again, buffers swap memory.

A value is copied at the end of a trip, and a scatter copies its operand before it updates a few elements. With both
copies gone, a trip costs only those elements.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from jitort.ir.dataflow import Dataflow, Launch, Repetition, Step, Swap
from jitort.ir.loops import Buffer


def swap_copies(flow: Dataflow) -> Dataflow:
    if not any(isinstance(step, Repetition) for step in flow.steps):
        return flow
    return replace(flow, steps=_within(flow.steps, {*flow.inputs, *flow.results, *flow.weights}, ()))


def _within(steps: list[Step], fixed: Collection[Buffer], outside: Collection[Buffer]) -> list[Step]:
    """`fixed` buffers are not temporaries, and `outside` ones are also used around these steps."""
    users = Counter(buffer for step in steps for buffer in step.buffers)

    def visit(step: Step) -> Step:
        if not isinstance(step, Repetition):
            return step
        shared = {buffer for buffer in step.buffers if users[buffer] > 1 or buffer in outside}
        body = _within(step.body, fixed, shared)
        return replace(step, body=[_as_swap(body, n, fixed, shared) or each for n, each in enumerate(body)])

    return [*map(visit, steps)]


def _as_swap(body: list[Step], position: int, fixed: Collection[Buffer], shared: Collection[Buffer]) -> Swap | None:
    step = body[position]
    if not isinstance(step, Launch) or step.copies is None or step.overwrites is None:
        return None
    source, target = step.copies, step.overwrites
    if source in fixed or target in fixed or source is target:
        return None
    later = body[position + 1 :] + (body[:position] if source not in shared else [])
    user = next((each for each in later if source in each.buffers), None)
    is_dead = isinstance(user, Launch) and user.overwrites is source
    return Swap((source, target)) if is_dead else None
