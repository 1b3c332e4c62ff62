"""A stage as it lies in the process, and a Plan: that stage bound to one set of shapes."""

from __future__ import annotations

import math
from itertools import accumulate

import numpy as np

from jitort.ir import dtypes
from jitort.ir.compiled.abi import PlanWord, WorkspaceWord
from jitort.ir.compiled.stage import ENTROPY, FUNCTIONS, Instruction, Stage
from jitort.ir.errors import BY_CODE, Error, Fail
from jitort.runtime.execution.formulas import Formulas, Sizes
from jitort.runtime.execution.library import Library
from jitort.runtime.execution.store import MemoryStore
from jitort.runtime.memory.addresses import address_of, aligned, round_up
from jitort.runtime.values.string_table import ConstantStrings

_MOST_BYTES = 1 << 47  # more than a process can address


class LinkedStage:
    def __init__(self, stage: Stage, store: MemoryStore) -> None:
        self.stage = stage
        self.formulas = Formulas(stage)
        self.inputs = stage.inputs
        self.results = tuple(result.name for result in stage.results)
        self.aliases = {alias: self.results.index(alias.output) for alias in stage.aliases}  # which result each takes
        self.types = tuple(dtypes.BY_NAME[result.dtype] for result in stage.results)
        read = [source.value for source in stage.sources if source.element] + [name for name, _ in stage.pinned]
        self.watched = tuple(dict.fromkeys(read))  # values whose contents decide a size or a branch
        self.is_random = ENTROPY in stage.inputs
        self.calls_custom = FUNCTIONS in stage.inputs
        self.calls = {call.line: call for call in stage.calls}
        self.is_native = any(word != Instruction.STOP for word in stage.script)
        self.strings = ConstantStrings(stage.strings)
        self.has_strings = dtypes.STRING in self.types or any(
            kind.startswith("object") for name, kind in stage.kinds if name in stage.inputs
        )
        self.script = aligned(np.array(stage.script, np.int64))
        self._weights = [store.weight(key) for key in stage.weights]
        self.addresses = [address_of(weight) for weight in self._weights]
        if keys := dict.fromkeys(stage.kernels):
            self._library = Library([store.kernel(key).code for key in keys], [f"k{key}" for key in keys])
            self.addresses += [self._library.address(f"k{key}") for key in stage.kernels]

    def failure(self, line: int, status: int) -> Error:
        code, message = self.calls[line].errors[status - 1]
        return BY_CODE[code](message)


class Plan:
    __slots__ = "_words", "address", "linked", "results", "workspace"

    def __init__(self, linked: LinkedStage, sizes: Sizes, threads: int) -> None:
        self.linked = linked
        stored = [np.dtype(np.int64) if dtype is dtypes.STRING else dtype.numpy for dtype in linked.types]
        self.results = tuple(zip(sizes.results, stored))
        for name, (shape, dtype) in zip(linked.results, self.results):
            _check_shape(name, shape, dtype)

        arrays = len(linked.inputs) + len(linked.results)
        frame_words = arrays + len(sizes.blocks) + len(linked.addresses) + len(sizes.sizes)
        header_bytes = round_up(8 * (WorkspaceWord.FRAME + frame_words + len(linked.script)))
        *offsets, scratch = accumulate(map(round_up, sizes.blocks), initial=header_bytes)
        self.workspace: int = scratch + threads * round_up(sizes.scratch)
        if min(sizes.blocks, default=0) < 0 or sizes.scratch < 0:
            raise Fail("Cannot allocate an intermediate value: its shape has a negative dimension")
        if self.workspace > _MOST_BYTES:
            raise Fail(f"Cannot allocate {self.workspace} bytes of memory for intermediate values")

        header = [0] * PlanWord.FRAME
        header[PlanWord.SCRIPT], header[PlanWord.FRAME_WORDS] = address_of(linked.script), frame_words
        header[PlanWord.ARRAYS], header[PlanWord.BLOCKS] = arrays, len(offsets)
        header[PlanWord.SCRATCH], header[PlanWord.SCRATCH_STRIDE] = scratch, round_up(sizes.scratch)
        try:
            words = np.array([*header, *[0] * arrays, *offsets, *linked.addresses, *sizes.sizes], np.int64)
        except OverflowError:
            raise Fail("A shape is too large: one of its sizes overflows 64 bits") from None
        self._words = aligned(words)
        self.address = address_of(self._words)

    def cannot_allocate(self) -> Fail:
        shapes = ", ".join(f"{name!r} {list(shape)}" for name, (shape, _) in zip(self.linked.results, self.results))
        return Fail(f"Cannot allocate memory for {shapes}")


def _check_shape(name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if min(shape, default=0) < 0:
        raise Fail(f"The shape {list(shape)} of {name!r} has a negative dimension")
    if math.prod(shape) * dtype.itemsize > _MOST_BYTES:
        raise Fail(f"Cannot allocate memory for {name!r}: its shape {list(shape)} is too large")
