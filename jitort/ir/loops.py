"""The loop IR: buffers, registers, statements and kernels, and a builder that writes them as ordinary Python loops.

There are no vector types. An expression that depends on a `Lane` is a vector, and a branch on such an expression
runs its body with the other lanes masked off.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import field
from typing import TypeAlias

from jitort.ir import sizes
from jitort.ir.dtypes import INT64, DType
from jitort.ir.expr import Expr, Rewriter, Scalar, as_expr, node, walk
from jitort.ir.record import mutable_record, record
from jitort.ir.sizes import Shape, Size, Symbol, Var


@mutable_record
class Buffer:
    """Flat memory. A scratch buffer belongs to one thread, and keeps nothing from one task to the next."""

    dtype: DType
    length: Size
    scratch: bool = False

    def __getitem__(self, position: Size) -> Expr:
        return node("load", self.dtype, indices=(position,), subject=self)

    def address(self, position: Size) -> Expr:
        return node("address", INT64, indices=(position,), subject=self)


def loaded_as(dtype: DType, load: Expr) -> Expr:
    """The element of another type that starts at the same address. A wider one takes in its neighbours."""
    return node("load", dtype, indices=load.indices, subject=load.subject)


@mutable_record
class Register:
    dtype: DType
    lanes: int = 1

    @property
    def value(self) -> Expr:
        return node("local", self.dtype, indices=(sizes.lane(self.lanes),), subject=self)


@record
class Store:
    target: Expr  # the load that would read the value back
    value: Expr


@record
class Assign:
    register: Register
    value: Expr


@record
class Prefetch:
    address: Expr  # may be anywhere: nothing is read


@record
class Call:
    routine: str
    arguments: tuple[Expr, ...]  # int64: numbers and addresses
    written: Buffer


@record
class For:
    var: Var
    count: Size  # at most `var.extent`
    body: Block


@record
class While:
    condition: Expr
    body: Block


@record
class If:
    condition: Expr
    body: Block
    otherwise: Block = field(default_factory=list)


Statement: TypeAlias = Store | Assign | Prefetch | Call | For | While | If
Block: TypeAlias = list[Statement]


@record
class Kernel:
    """`body` for each value of `task`. Tasks are independent, and may run on any thread in any order."""

    task: Var
    body: Block
    work: Size  # about how many scalar operations all tasks take together


@record
class Routine:
    """Code that kernels share."""

    parameters: tuple[Buffer | Symbol, ...]
    body: Block


def statements(block: Block) -> list[Statement]:
    found = []
    for statement in block:
        found.append(statement)
        if isinstance(statement, If):
            found += statements(statement.body + statement.otherwise)
        elif isinstance(statement, (For, While)):
            found += statements(statement.body)
    return found


def operands(statement: Statement) -> tuple[Expr, ...]:
    match statement:
        case Store():
            return statement.target, statement.value
        case Assign():
            return (statement.value,)
        case Prefetch():
            return (statement.address,)
        case Call():
            return statement.arguments
        case For():
            return (as_expr(statement.count),)
    return (statement.condition,)


def expressions(block: Block) -> list[Expr]:
    return walk(*[expr for statement in statements(block) for expr in operands(statement)])


def rewrite_block(block: Block, rewrite: Rewriter) -> Block:
    def one(statement: Statement) -> Statement:
        match statement:
            case Store():
                return Store(rewrite(statement.target), rewrite(statement.value))
            case Assign():
                return Assign(statement.register, rewrite(statement.value))
            case Prefetch():
                return Prefetch(rewrite(statement.address))
            case Call():
                return Call(statement.routine, tuple(map(rewrite, statement.arguments)), statement.written)
            case For():
                return For(statement.var, rewrite.size(statement.count), rewrite_block(statement.body, rewrite))
            case While():
                return While(rewrite(statement.condition), rewrite_block(statement.body, rewrite))
        body, otherwise = rewrite_block(statement.body, rewrite), rewrite_block(statement.otherwise, rewrite)
        return If(rewrite(statement.condition), body, otherwise)

    return [one(statement) for statement in block]


class Builder:
    """Collects statements. An expression is evaluated where it is used, so `let` a value that a store will change.

    total = b.register(0.0)
    for i in b.loop(n):
        with b.branch(x[i] > 0):
            b.assign(total, total.value + x[i])
    """

    def __init__(self) -> None:
        self.block: Block = []

    @contextmanager
    def _inside(self, block: Block) -> Iterator[None]:
        outer, self.block = self.block, block
        try:
            yield
        finally:
            self.block = outer

    def loop(self, count: Size, name: str = "i") -> Iterator[Size]:
        if count == 1:
            yield 0
        elif count != 0:
            self.block.append(loop := For(Var(count, name), count, []))
            with self._inside(loop.body):
                yield loop.var

    def loops(self, shape: Shape) -> Iterator[Shape]:
        if not shape:
            yield ()
            return
        for first in self.loop(shape[0]):
            for rest in self.loops(shape[1:]):
                yield first, *rest

    def vectors(self, count: Size, wide: int, narrow: int) -> Iterator[tuple[Size, int]]:
        """Loops over `count` positions: `wide` at a time, then `narrow` at a time, and the last few under a mask.

        It yields the position, which has a lane, and the width.
        """
        start: Size = 0
        for width in dict.fromkeys((wide, narrow)):
            steps = (count - start) // width
            for step in self.loop(steps):
                yield start + step * width + sizes.lane(width), width
            start += steps * width
        if count - start != 0:
            with self.branch(count > start), self.branch(start + sizes.lane(narrow) < count):
                yield start + sizes.lane(narrow), narrow

    @contextmanager
    def repeat_while(self, condition: Expr) -> Iterator[None]:
        self.block.append(loop := While(condition, []))
        with self._inside(loop.body):
            yield

    @contextmanager
    def branch(self, condition: Scalar) -> Iterator[None]:
        self.block.append(branch := If(as_expr(condition), []))
        with self._inside(branch.body):
            yield

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """The other side of the branch that has just ended."""
        branch = self.block[-1]
        assert isinstance(branch, If)
        with self._inside(branch.otherwise):
            yield

    def register(self, initial: Scalar, lanes: int = 1) -> Register:
        register = Register(as_expr(initial).dtype, lanes)
        self.assign(register, initial)
        return register

    def let(self, value: Expr, lanes: int = 1) -> Expr:
        return self.register(value, lanes).value

    def assign(self, register: Register, value: Scalar) -> None:
        self.block.append(Assign(register, as_expr(value, register.dtype)))

    def store(self, target: Expr, value: Scalar) -> None:
        self.block.append(Store(target, as_expr(value, target.dtype)))

    def prefetch(self, address: Expr) -> None:
        self.block.append(Prefetch(address))

    def call(self, routine: str, arguments: Iterable[Expr], written: Buffer) -> None:
        self.block.append(Call(routine, tuple(arguments), written))
