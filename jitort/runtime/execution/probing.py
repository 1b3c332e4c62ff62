"""Asks the driver which stage would serve some samples, and with what sizes. It runs no kernel."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from typing import Any

from jitort.ir import dtypes
from jitort.ir.compiled.abi import OPAQUE, Dispatch, Frame, Pool, Run, Status, Value
from jitort.ir.compiled.stage import MOST_KNOWN, Operand, Sample, Stage
from jitort.ir.compiled.structs import WORD, Words
from jitort.ir.errors import BY_CODE, Error, Fail
from jitort.runtime.execution.driver import Driver

_ANY_SIZE = (1 << 63) - 1


class Sizes:
    """A stage, and what the head of its script has worked out in some frame."""

    def __init__(self, stage: Stage, frame: Frame) -> None:
        self.stage, self._words = stage, frame.words.first(stage.word_count)

    def __getitem__(self, operand: Operand) -> int:
        if operand >= 0:
            return self._words[operand]
        return struct.unpack_from("<q", self.stage.image.content, self.stage.start + operand * WORD)[0]

    def shape(self, operands: Sequence[Operand]) -> list[int]:
        return [self[operand] for operand in operands]

    def broken(self, line: int) -> Error:
        """The error for that line of the head."""
        if line not in self.stage.assertions:
            return Fail("A shape is too large for any memory: one of its sizes overflows 64 bits")
        assertion = self.stage.assertions[line]
        shown = [self.shape(each) if isinstance(each, tuple) else self[each] for each in assertion.details]
        message = assertion.message.format(*shown) if shown else assertion.message
        return BY_CODE[assertion.error](f"{assertion.place}: {message}" if assertion.place else message)


def probe(
    driver: Driver, stages: Sequence[Stage], samples: Sequence[Sample], threads: int = 1, wanted: int = 0
) -> Sizes | None:
    """For the first stage that accepts the samples as its arguments. It raises if they break a rule of the model.

    `wanted` is as in a Run.
    """
    if not stages:
        return None
    # A head needs no address, so it runs where the image's bytes lie.
    scripts = {_address_of(stage.image.content) + stage.start: stage for stage in stages}
    dispatch, values = Dispatch.new(scripts=Words.new([*scripts, 0])), [*map(_value, samples)]
    run = Run.new(pool=Pool.new(threads=threads), workspace_bytes=_ANY_SIZE, is_stepping=True, wanted=wanted)
    try:
        if not (frame := Frame(driver.begin(run.address, dispatch.address, len(values), 0))):
            raise MemoryError
        for position, value in enumerate(values):
            frame.values[position] = value
        status = driver.drive(run.address)
        if status == Status.NO_STAGE:
            return None
        if status == Status.OUT_OF_MEMORY:
            raise Fail("Cannot allocate memory for the sizes of a stage")
        sizes = Sizes(scripts[frame.script.address], frame)
        if status == Status.FAILED:
            raise sizes.broken(line_of(run))
        return sizes
    finally:
        driver.free_frames(run.address)


def line_of(run: Run) -> int:
    """Of the instruction at which it has stopped."""
    return (run.instruction.address - run.frame.script.address) // WORD


def _address_of(content: Any) -> int:
    return ctypes.cast(content, ctypes.c_void_p).value or 0


def _value(sample: Sample) -> Value:
    if not sample.dtype:
        return Value.new(type=OPAQUE)
    dtype = dtypes.BY_NAME[sample.dtype]
    data = sample.data.ljust(MOST_KNOWN * dtype.itemsize, b"\0")
    shape = Words.new(list(sample.shape))
    value = Value.new(type=dtype.code, rank=len(sample.shape), shape=shape, data=_address_of(data))
    value.__dict__["content"] = data
    return value
