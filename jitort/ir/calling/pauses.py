"""Chooses the kernels that can pause within a task: those whose serial work has no small bound."""

from __future__ import annotations

from jitort.ir import sizes
from jitort.ir.compiled.abi import FUEL
from jitort.ir.expr import cost
from jitort.ir.fused import Epilogue, Fused, RowPasses, extents
from jitort.ir.loops import For, Kernel

_OF_A_REDUCTION = FUEL >> 4
_OF_A_PROCEDURE = FUEL >> 10  # Its work counts scalar steps, which may each wait for memory.


def work_between_pauses(fused: Fused | Epilogue) -> int:
    """Tens of milliseconds' worth, or 0 if the kernel pauses only between its tasks."""
    if isinstance(fused, Kernel) and any(isinstance(statement, For) for statement in fused.body):
        most, tasks, work = _OF_A_PROCEDURE, fused.task.extent, fused.work
    elif isinstance(fused, RowPasses) and not fused.rows:
        steps = sum(sizes.product(extents(nest.axes + nest.over)) * (cost(nest.value) + 1) for nest in fused.nests)
        most, tasks, work = _OF_A_REDUCTION, 1, steps
    else:
        return 0
    return 0 if sizes.provably_natural(4 * most * tasks - work) else most
