"""Puts into words why the driver has stopped a run."""

from __future__ import annotations

from jitort.ir.compiled.abi import ERROR_BITS, MOST_SHOWN, Run, Status, Value
from jitort.ir.compiled.script import HEADER, Op
from jitort.ir.compiled.stage import Call, Stage
from jitort.ir.dtypes import BY_CODE as TYPES
from jitort.ir.errors import BY_CODE, Error, Fail, InvalidArgument
from jitort.runtime.execution.probing import Sizes, line_of


def failure_of(run: Run, status: int, stage: Stage) -> Error:
    line, frame, op, at = line_of(run), run.frame, run.instruction[0], run.instruction[HEADER:]
    subject = stage.subjects.get(line, "")
    if op == Op.ALLOCATE:
        shape = Sizes(stage, frame).shape(at.first(run.instruction[1] - HEADER)[3:])
        if min(shape, default=0) < 0:
            return Fail(f"The shape {shape} of {subject!r} has a negative dimension")
        return Fail(f"Cannot allocate memory for {subject!r}: its shape {shape} is too large")
    if status == Status.OUT_OF_MEMORY:
        return Fail(f"{subject}: cannot allocate memory" if subject else "Cannot allocate memory")
    if op in (Op.ASSERT, Op.QUOTIENT):
        return Sizes(stage, frame).broken(line)
    if op == Op.KERNEL:
        return kernel_error(stage.calls[line], run.detail)
    given = _described(frame.values[at[1]])
    if op == Op.ITEM:
        return InvalidArgument(f"{subject}: a count of trips or a condition must have one element, and is {given}")
    if not (stack := frame.values[at[0]]):
        return Fail(f"{subject}: {given} cannot be stacked along the axis {at[2]}")
    first = _described(stack, without=at[2] % stack.rank)
    return Fail(f"{subject}: a scan output changes its shape from {first} to {given}")


def kernel_error(call: Call, status: int) -> Error:
    shown, number = divmod(status, 1 << ERROR_BITS)
    code, before, after = call.errors[number - 1]
    clamped = {MOST_SHOWN: " or more", -MOST_SHOWN: " or less"}.get(shown, "")
    return BY_CODE[code](before if after is None else f"{before}{shown}{clamped}{after}")


def _described(value: Value, without: int | None = None) -> str:
    if not value.type:
        return "a value that is not a tensor"
    shape = [size for axis, size in enumerate(value.shape.first(value.rank)) if axis != without]
    return f"{TYPES[abs(value.type)]}{shape}"
