"""Raw memory and indirect calls, for the parts of the driver."""

from __future__ import annotations

from typing import Any

from jitort.ir.dtypes import INT64
from jitort.ir.expr import Expr, Scalar, as_expr, as_index, node
from jitort.ir.loops import Buffer


class Words:
    """Words at an address that is known only at run time."""

    buffer = Buffer(INT64, 0)

    def __init__(self, address: Expr) -> None:
        self.start = address

    def __getitem__(self, position: Any) -> Expr:
        return self.buffer[as_index(self.address(position) >> 3)]

    def address(self, position: Any) -> Expr:
        return self.start + as_expr(int(position) if isinstance(position, int) else position) * 8

    def atomic(self, op: str, position: Any, *operand: Scalar) -> Expr:
        """The word as it was before `op`: "load", "add" or "xchg"."""
        return node("atomic", INT64, (self.address(position), *map(as_expr, operand)), subject=op)


def call(function: Expr, *arguments: Scalar) -> Expr:
    return node("call", INT64, (function, *map(as_expr, arguments)))
