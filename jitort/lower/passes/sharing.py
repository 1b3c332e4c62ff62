"""Lets layers that differ only in a few numbers, such as their quantisation scales, share one kernel.

Those numbers become arguments. Numbers that all such layers agree on stay in the code.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jitort.ir.dataflow import Dataflow, Launch, Repetition, Step, launches_in
from jitort.ir.dtypes import FLOAT32, INT32
from jitort.ir.expr import Expr, Rewriter, as_expr, walk
from jitort.ir.fused import Attention, Contraction, Fused, RowPasses, Winograd
from jitort.ir.sizes import Symbol


def share_kernels(flow: Dataflow) -> Dataflow:
    alike: dict[tuple, dict[Launch, list[Expr]]] = defaultdict(dict)
    for launch in launches_in(flow.steps):
        parts = list(walk(*_values(launch.kernel)))
        alike[tuple((part.op, part.dtype) for part in parts)][launch] = parts
    arguments: dict[Launch, dict[Expr, Expr]] = defaultdict(dict)
    for launches in alike.values():
        for numbers in zip(*launches.values()):
            if numbers[0].op == "const" and numbers[0].dtype in (FLOAT32, INT32) and len(set(numbers)) > 1:
                for launch, number in zip(launches, numbers):
                    arguments[launch][number] = _argument(number)

    def shared(step: Step) -> Step:
        if isinstance(step, Repetition):
            return replace(step, body=[*map(shared, step.body)])
        if not isinstance(step, Launch) or step not in arguments:
            return step
        return replace(step, kernel=_with_values(step.kernel, Rewriter({}, arguments[step].get)))

    return replace(flow, steps=[*map(shared, flow.steps)])


def _values(kernel: Fused) -> list[Expr]:
    if isinstance(kernel, Contraction | Winograd | Attention) and kernel.epilogue:
        return [kernel.epilogue.value]
    return [nest.value for nest in kernel.nests] if isinstance(kernel, RowPasses) else []


def _with_values(kernel: Fused, rewrite: Callable[[Expr], Expr]) -> Fused:
    if isinstance(kernel, RowPasses):
        return replace(kernel, nests=tuple(replace(nest, value=rewrite(nest.value)) for nest in kernel.nests))
    assert isinstance(kernel, Contraction | Winograd | Attention) and kernel.epilogue
    return replace(kernel, epilogue=replace(kernel.epilogue, value=rewrite(kernel.epilogue.value)))


def _argument(number: Expr) -> Expr:
    bits = int(np.array(number.subject, number.dtype.numpy).view(np.uint32))
    return as_expr(Symbol("bits", definition=bits)).cast(INT32).bitcast(number.dtype)
