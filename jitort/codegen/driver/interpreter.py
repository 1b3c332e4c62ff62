"""The interpreter of a stage's script, written as loop IR. See `ir/compiled/abi.py`."""

from __future__ import annotations

from typing import Any

from jitort.codegen.driver.pool import CHUNKS_FOR_A_THREAD, run_tasks
from jitort.codegen.driver.words import Words
from jitort.ir.compiled import abi
from jitort.ir.compiled.abi import PlanWord, PoolWord, WorkspaceWord
from jitort.ir.compiled.stage import Instruction
from jitort.ir.expr import Expr, as_index, maximum, minimum, where
from jitort.ir.loops import Builder

_RUNNING = -2
_WORK_OF_A_CALL = 2048
_TUPLE_ITEMS = tuple.__basicsize__  # where a tuple keeps its items,
_ARRAY_DATA = object.__basicsize__  # and a numpy array the address of its data


def drive(b: Builder, plan_at: Expr, arrays: Expr, workspace_at: Expr, pool_at: Expr, given: Expr, fresh: Expr) -> Expr:
    plan, workspace, pool = Words(plan_at), Words(workspace_at), Words(pool_at)
    frame = Words(workspace.address(WorkspaceWord.FRAME))
    with b.branch(fresh.ne(0)):
        _fill_frame(b, frame, plan, arrays, workspace_at)
        b.store(workspace[WorkspaceWord.LINE], 0)
        b.store(workspace[WorkspaceWord.TASK], 0)
    script, arguments = Words(b.let(plan[PlanWord.SCRIPT])), Words(b.let(frame.address(plan[PlanWord.FRAME_WORDS])))
    line, task = b.register(workspace[WorkspaceWord.LINE]), b.register(workspace[WorkspaceWord.TASK])
    fuel, status = b.register(given), b.register(_RUNNING)

    def word(offset: Any) -> Expr:
        return script[line.value + offset]

    with b.repeat_while(status.value.eq(_RUNNING)):
        instruction = b.let(word(0))
        with b.branch(instruction.eq(Instruction.CALL)):
            for n in b.loop(as_index(b.let(word(4)))):
                b.store(arguments[n], frame[word(5 + n)])
            tasks, work = b.let(frame[word(2)]), b.register(frame[word(3)])
            end = b.register(tasks)
            with b.branch(work.value > abi.FUEL):  # A long kernel is run in parts, with pauses between them.
                part = _part(tasks, work.value / abi.FUEL, pool[PoolWord.THREADS])
                b.assign(end, minimum(tasks, task.value + part))
                b.assign(work, abi.FUEL)
            scratch = workspace_at + plan[PlanWord.SCRATCH], plan[PlanWord.SCRATCH_STRIDE]
            outcome = run_tasks(
                b, pool, b.let(frame[word(1)]), arguments.start, task.value, end.value, work.value, *scratch
            )
            b.assign(fuel, fuel.value - work.value - _WORK_OF_A_CALL)
            with b.branch(outcome.ne(0)):
                b.assign(status, outcome)
            with b.otherwise():
                b.assign(line, where(end.value < tasks, line.value, line.value + 5 + word(4)))
                b.assign(task, where(end.value < tasks, end.value, 0))
        with b.branch(instruction.eq(Instruction.TEST)):
            going = b.register(frame[word(1)] < frame[word(2)])
            with b.branch(word(3) >= 0):
                flag = b.let(frame[word(3)])
                b.assign(going, going.value & (Words(flag)[0] >> (flag & 7) * 8 & 0xFF).ne(0))
            b.store(frame[word(1)], where(going.value, frame[word(1)], 0))
            b.assign(line, where(going.value, line.value + 5, word(4)))
        with b.branch(instruction.eq(Instruction.NEXT)):
            b.store(frame[word(1)], frame[word(1)] + 1)
            b.assign(line, word(2))
            b.assign(fuel, fuel.value - 64)
        with b.branch(status.value.eq(_RUNNING)):
            paused = where(fuel.value < 0, abi.PAUSED, _RUNNING)
            b.assign(status, where(instruction.eq(Instruction.STOP), abi.DONE, paused))
    b.store(workspace[WorkspaceWord.LINE], line.value)
    b.store(workspace[WorkspaceWord.TASK], task.value)
    return status.value


def _part(tasks: Expr, pauses: Expr, threads: Expr) -> Expr:
    """How many tasks run between two pauses. Several for each thread balance the load, unless even one is long."""
    each = minimum(tasks * CHUNKS_FOR_A_THREAD / pauses + 1, CHUNKS_FOR_A_THREAD)
    return maximum(tasks / pauses, threads * each)


def _fill_frame(b: Builder, frame: Words, plan: Words, arrays: Expr, workspace_at: Expr) -> None:
    for n in b.loop(as_index(b.let(plan[PlanWord.FRAME_WORDS]))):
        b.store(frame[n], plan[n + int(PlanWord.FRAME)])
    count = b.let(plan[PlanWord.ARRAYS])
    for n in b.loop(as_index(count)):
        b.store(frame[n], Words(Words(arrays + _TUPLE_ITEMS)[n] + _ARRAY_DATA)[0])
    for n in b.loop(as_index(b.let(plan[PlanWord.BLOCKS]))):
        b.store(frame[count + n], frame[count + n] + workspace_at)
