"""The instructions for a loop whose body is a graph of stages. Values pass from trip to trip without a copy."""

from __future__ import annotations

from typing import TypeGuard

from jitort.codegen.driver.assembler import Assembler, Instruction
from jitort.ir.compiled.script import Op
from jitort.ir.compiled.stage import Operand
from jitort.ir.dataflow import LoopStep
from jitort.ir.dtypes import BOOL, INT64

_ENDLESS = 1 << 62  # trips


def write_loop(a: Assembler, step: LoopStep, body: Operand) -> None:
    """`body` is the address of its Dispatch. The step's outputs get their places among the values."""
    is_scan, count = step.ranks is None, len(step.body.wanted)
    results = list(range(first := a.new_values(count), first + count))
    carried, rows = results[not is_scan :][: len(step.carried)], results[(not is_scan) + len(step.carried) :]
    stacks = [a.new_values() for _ in rows]
    for position, name in zip(carried, step.carried):
        a.emit(Op.MOVE, position, a.values[name])
    if is_scan:
        name, (axis, _) = step.scanned[0]
        trips = a.compute(Op.DIMENSION, a.values[name], axis)
    else:
        trips = a.compute(Op.ITEM, a.values[step.limit]) if step.limit else a.constant(_ENDLESS)
    going = a.compute(Op.ITEM, a.values[step.condition]) if step.condition else a.compute(Op.SET, a.constant(1))

    with a.loop(trips, going) as counter:

        def along(way: int) -> Operand:
            return counter if way > 0 else a.compute(Op.SUM, 1, 1, trips, 1, -1, counter, 0, -1)

        leading, scanned = [a.new_values() for _ in step.ranks or ()], [a.new_values() for _ in step.scanned]
        for position, dtype, rank, number in zip(leading, (INT64, BOOL), step.ranks or (), (counter, a.constant(1))):
            a.emit(Op.SCALAR, position, dtype.code, rank, number)
        for position, (name, (axis, way)) in zip(scanned, step.scanned):
            a.emit(Op.TAKE, position, a.values[name], axis, along(way))
        a.emit(Op.CALL, body, first, *leading, *carried, *scanned, *[a.values[name] for name in step.captured])
        ways = step.output_ways or [(0, 1)] * len(rows)
        for name, stack, row, (axis, way) in zip(step.outputs[len(carried) :], stacks, rows, ways):
            if name:
                length = trips if is_scan else a.compute(Op.SUM, 1, 1, counter, 0, 1)
                a.emit(Op.PUT, stack, row, axis, along(way), length)
        if not is_scan:
            a.emit(Op.ITEM, going, first)
    a.values |= {name: position for name, position in zip(step.outputs, carried + stacks) if name}


def may_fail(instruction: object) -> TypeGuard[Instruction]:
    return isinstance(instruction, Instruction) and instruction.op in (Op.ITEM, Op.TAKE, Op.PUT)
