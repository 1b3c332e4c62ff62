"""Lowers the operators that a user has registered."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from jitort.graph.model import Graph
from jitort.ir import dtypes, errors
from jitort.ir.dataflow import FUNCTIONS
from jitort.ir.dtypes import BOOL, INT64, UINT8
from jitort.ir.expr import Expr, KernelError, check, const, lift, node
from jitort.ir.program import CustomDeclaration, ScalarSignature
from jitort.lower.registry import Lowering, OnHost
from jitort.lower.tensor import Input, Tensor
from jitort.lower.tensor.known import unknowable


def custom_lowerings(declarations: Sequence[CustomDeclaration]) -> dict[str, Lowering]:
    addresses = Input(FUNCTIONS, (len(declarations),), INT64, unknowable)
    return {
        each.operator: Lowering(partial(_call, each.scalar, addresses[position]), since=1)
        if each.scalar
        else Lowering(_on_host, since=1, opaque=True, host=True)
        for position, each in enumerate(declarations)
    }


def _on_host(*_: Any, **attributes: Any) -> None:
    if any(isinstance(value, Graph) for value in attributes.values()):
        raise errors.NotImplemented("an attribute of a custom operator cannot be a graph")
    raise OnHost(**attributes)


def _call(signature: ScalarSignature, address: Expr, /, *inputs: Tensor | None, **attributes: Any) -> Tensor:
    found = [x.type.name if x is not None else "nothing" for x in inputs]
    if found != list(signature.inputs):
        raise errors.InvalidGraph(f"it is registered for inputs of the types {list(signature.inputs)}, and has {found}")
    output, constants = dtypes.BY_NAME[signature.output], _attribute_values(signature, attributes)
    failure = KernelError("its function raised an exception", errors.Fail)
    returned = (UINT8 if output is BOOL else output, BOOL)  # the result, and whether the function raised

    def element(*elements: Expr) -> Expr:
        # In C's calling convention a bool is a byte.
        arguments = address, *[x.cast(UINT8) if x.dtype is BOOL else x for x in elements], *constants
        result, raised = (node("call", dtype, arguments, subject=returned) for dtype in returned)
        return check(~raised, result, failure).cast(output)

    return lift(element, *inputs).as_type(output)


def _attribute_values(signature: ScalarSignature, attributes: dict[str, Any]) -> list[Expr]:
    if unknown := attributes.keys() - {name for name, _, _ in signature.attributes}:
        raise errors.InvalidGraph(f"its function has no parameter for the attribute {min(unknown)!r}")
    values = []
    for name, type_name, default in signature.attributes:
        value, dtype = attributes.get(name, default), dtypes.BY_NAME[type_name]
        if not isinstance(value, int | float if dtype.is_float else int):
            raise errors.InvalidGraph(f"the attribute {name!r} must be a number of type {dtype}, and is {value!r}")
        values.append(const(value, dtype))
    return values
