"""Emits a task that can stop between the trips of its outermost counted loops, and go on in a later call.

The task is a row of *phases*: those loops, and the statements between them. Its phase, its trip and its registers are
kept at the start of its scratch memory. The trips run in the same order however they are sliced, so no bit changes.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable

from jitort.codegen.llvm.emitter import Emitter
from jitort.codegen.llvm.ssa import Bindings
from jitort.ir import sizes
from jitort.ir.dtypes import INT64
from jitort.ir.expr import Expr, as_expr, as_index, maximum, minimum, when, where
from jitort.ir.loops import Assign, Block, Buffer, Builder, For, Register, Statement
from jitort.ir.record import record
from jitort.ir.sizes import Size, Symbol, Var

_FINISHED = -1  # The driver starts a task in the phase 0, and calls it until the phase is negative.


@record
class _Trips(For):
    """Only those from `start` on."""

    start: Expr


class ResumingEmitter(Emitter):
    task: Var
    scratch: Collection[Buffer] = ()  # It lies further on by `stride` bytes for each task, as any thread may go on.
    stride: Size = 0

    def scoped(self, block: Block, entering: Bindings, leaving: Collection[Hashable]) -> Bindings:
        if self.scratch and self.task in entering:
            offset, entering = self.f.binary("mul", entering[self.task], self.size(self.stride)), dict(entering)
            for buffer in self.scratch:
                operands = self.bound[buffer], offset
                entering[buffer] = self.f.pure("getelementptr i8, {}, {}".format(*operands), "ptr", 1, operands)
        return super().scoped(block, entering, leaving)

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, _Trips):
            self.count(statement.var, self.expr(statement.start), self.size(statement.count), statement.body)
        else:
            super().statement(statement)


def resumable(body: Block, slices: Symbol) -> tuple[Block, list[Buffer]]:
    """A body that runs one of `slices` of a loop in each call, or with 0 everything. And its state, the phase first."""
    b, is_sliced = Builder(), as_expr(slices > 0)
    phase, trip, count = Register(INT64), Register(INT64), Register(INT64)
    registers = dict.fromkeys([phase, trip, count, *[each.register for each in body if isinstance(each, Assign)]])
    state = {register: Buffer(register.dtype, register.lanes, scratch=True) for register in registers}
    saved = {register: buffer[sizes.lane(register.lanes)] for register, buffer in state.items()}
    for register, value in saved.items():  # In the first phase, the others are assigned before they are read.
        b.assign(register, when(is_sliced, value, 0) if register is phase else value)
    number = 0
    before: Block = []
    for statement in body:
        if not isinstance(statement, For):
            before.append(statement)
            continue
        with b.branch(phase.value.eq(number)):
            b.block += before
            b.assign(count, statement.count)
            b.assign(trip, 0)
            b.assign(phase, number + 1)
        with b.branch(phase.value.eq(number + 1)):
            end = b.register(count.value)
            with b.branch(is_sliced):
                b.assign(end, minimum(trip.value + maximum(count.value / slices, 1), count.value))
            b.block.append(_Trips(statement.var, as_index(end.value), statement.body, trip.value))
            b.assign(trip, end.value)
            b.assign(phase, where(end.value < count.value, number + 1, number + 2))
        number, before = number + 2, []
    with b.branch(phase.value.eq(number)):
        b.block += before
        b.assign(phase, _FINISHED)
    with b.branch(is_sliced):
        for register, value in saved.items():
            b.store(value, register.value)
    return b.block, list(state.values())
