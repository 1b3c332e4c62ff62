"""Operators that run in Python: those on sequences, maps and strings, and loops that cannot be native.

A host operator is a function whose positional parameters are the node's inputs (None where one is left out) and
whose keyword parameters are the step's attributes. It may also ask for `context`, for the `step` itself, and for
a `memo` that lasts as long as the step. It returns a value, or a tuple of values. A tensor is an array, a sequence a
list, a map a dict, and an empty optional None. An operator never changes its inputs.
"""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from jitort.ir import dtypes, errors
from jitort.ir.compiled.stage import NOT_FINITE, HostStep
from jitort.runtime.host.registry import OPERATORS, Context

_EXTRAS = {"context", "step", "memo"}


def run_step(step: HostStep, inputs: list[Any], context: Context, memo: dict[str, Any]) -> list[Any]:
    """One value for each of the step's outputs."""
    function, extras = _find(step.operator)
    keywords = step.attributes
    if extras:
        keywords = keywords | {name: {"context": context, "step": step, "memo": memo}[name] for name in extras}
    try:
        results = function(*inputs, **keywords)
    except errors.Error as error:
        raise type(error)(f"{step.place}: {error.cause}") from None
    except (ArithmeticError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise errors.Fail(f"{step.place}: its inputs and attributes do not fit together ({error})") from error
    if not isinstance(results, tuple):
        if len(step.outputs) == 1:
            return [_own(results)]
        results = (results,)
    if any(step.outputs[len(results) :]):
        raise errors.InvalidGraph(f"{step.place}: {len(step.outputs)} outputs are asked for, of {len(results)}")
    results += (None,) * (len(step.outputs) - len(results))
    return [_own(result) for result in results[: len(step.outputs)]]


def check_finite(step: HostStep, outputs: list[Any]) -> None:
    for name, output in zip(step.outputs, outputs):
        dtype = dtypes.from_numpy(output.dtype) if name and isinstance(output, np.ndarray) else None
        if dtype and dtype.is_float and not np.isfinite(output).all():
            raise errors.Fail(f"{step.place}: {NOT_FINITE.format(name)}")


def _own(result: Any) -> Any:
    """A tensor as an array in row-major order that is no view of another."""
    if isinstance(result, np.generic) or (isinstance(result, np.ndarray) and result.base is not None):
        return np.array(result, order="C")
    return np.asarray(result, order="C") if isinstance(result, np.ndarray) else result


@cache
def _find(operator: str) -> tuple[Callable[..., Any], frozenset[str]]:
    """The function, and which of the extras it asks for."""
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    if operator not in OPERATORS:
        raise errors.NotImplemented(f"the operator {operator} cannot be applied to inputs of these types")
    return OPERATORS[operator], frozenset(inspect.signature(OPERATORS[operator]).parameters) & _EXTRAS
