"""Checks that a kernel is well formed, so that a slip in a schedule is an exception and never reaches LLVM."""

from __future__ import annotations

from collections.abc import Iterable

from jitort.ir import loops
from jitort.ir.dtypes import BOOL
from jitort.ir.expr import walk
from jitort.ir.loops import Assign, Block, For, If, Kernel, Register, Store, While
from jitort.ir.sizes import Atom, Var


class MalformedKernel(Exception):
    """A fault in the compiler, never in the model."""


def verify(kernel: Kernel, parameters: Iterable[Atom]) -> None:
    _block(kernel.body, {kernel.task, *parameters})


def _expect(condition: bool, problem: str) -> None:
    if not condition:
        raise MalformedKernel(problem)


def _block(block: Block, outer: set[Atom | Register]) -> None:
    defined = set(outer)
    for statement in block:
        for expr in walk(*loops.operands(statement)):
            _expect(expr.op != "read", "a tensor is read that was neither inlined nor stored")
            _expect(expr.op != "local" or expr.subject in defined, "a register is read before it is assigned")
            _expect(expr.dtype is expr.dtype.wide, f"there is no arithmetic in {expr.dtype}")
        for expr in loops.operands(statement):
            _expect({atom for atom in expr.free if isinstance(atom, Var)} <= defined, "a variable is outside its loop")
        match statement:
            case Store():
                _expect(statement.target.op == "load", "a store needs an element of a buffer")
                _expect(statement.target.dtype is statement.value.dtype, "a store changes the type")
            case Assign():
                _expect(statement.register.dtype is statement.value.dtype, "an assignment changes the type")
                defined.add(statement.register)
            case For():
                _expect(statement.var not in defined, "a loop variable is bound twice")
                _block(statement.body, defined | {statement.var})
            case While() | If():
                _expect(statement.condition.dtype is BOOL, "a condition is not a bool")
                _block(statement.body, defined)
                _block(statement.otherwise if isinstance(statement, If) else [], defined)
