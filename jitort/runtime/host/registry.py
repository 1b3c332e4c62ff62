"""The table of host operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from jitort.ir.compiled.stage import Entry

F = TypeVar("F", bound=Callable[..., Any])

OPERATORS: dict[str, Callable[..., Any]] = {}
MAKING_NEW: set[str] = set()  # Their results share nothing with their inputs or attributes, and need no copy.


class Context(Protocol):
    """What a host operator may ask of the run that it is part of."""

    def evaluate(self, entry: Entry, values: dict[str, Any]) -> dict[str, Any]:
        """The values that the entry wants, given those that it lists as available."""

    def check(self) -> None:
        """Raise if the run has been told to stop."""


def host_operator(*operators: str, makes_new: bool = False) -> Callable[[F], F]:
    """Register the function as the way to run the operators. Every file of this package is searched for them."""

    def register(function: F) -> F:
        MAKING_NEW.update(operators if makes_new else ())
        OPERATORS.update(dict.fromkeys(operators, function))
        return function

    return register
