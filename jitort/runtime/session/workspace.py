"""How much memory a run needs for its intermediate values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from jitort.ir import dtypes
from jitort.ir.compiled.signature import ValueInfo
from jitort.ir.compiled.stage import Sample
from jitort.ir.errors import Error, InvalidArgument
from jitort.runtime.execution.executor import Executor
from jitort.runtime.memory.allocators import Arenas
from jitort.runtime.session.request import Request
from jitort.runtime.values.feeds import split_type


def measure_workspace(executor: Executor, request: Request, inputs: Mapping[str, Any]) -> int:
    """`inputs` gives a value, or a tuple for just its shape."""
    infos = request.entry.available
    blanks = {info.name: _zeros(info, inputs[info.name]) for info in infos if _is_shape(inputs.get(info.name))}
    arguments = request.admit({**inputs, **blanks})
    samples, invocation = [*map(Sample.of, arguments)], request.invocation
    try:
        sizes = executor.program.provide(invocation.dispatcher, samples, invocation.native.wanted.address)
    except Error:
        if not invocation.is_partial:
            raise
        sizes = executor.program.provide(request.alone.dispatcher, samples)
    stage = sizes.stage
    read = dict.fromkeys(source.value for source, _ in stage.symbols.values() if source.element)
    if needed := [name for name in read if name in blanks]:
        raise InvalidArgument(f"The workspace depends on the contents of {needed}: give arrays in place of shapes")
    if not stage.entries and not stage.host_steps:
        return sizes[stage.workspace]
    if blanks:
        raise InvalidArgument("The workspace depends on values that the model computes: give arrays in place of shapes")
    arenas = Arenas(keep=False)
    request.run(executor.under(None, arenas=arenas), inputs)
    return arenas.statistics()["MaxAllocSize"]


def _is_shape(value: Any) -> bool:
    return isinstance(value, tuple)


def _zeros(info: ValueInfo, shape: tuple[int, ...]) -> np.ndarray:
    """Nothing touches them, so they take no memory."""
    try:
        return np.zeros(shape, dtypes.BY_NAME[split_type(info.type)[1]].numpy)
    except (KeyError, MemoryError, ValueError):
        raise InvalidArgument(f"The input {info.name!r}, a {info.type}, cannot have the shape {list(shape)}") from None
