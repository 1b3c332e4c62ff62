"""The table of operators.

A lowering is a function whose positional parameters are the node's inputs (None where one is left out) and whose
keyword parameters are its attributes, with their defaults. What later operator sets made an input can stay one
parameter. With a keyword parameter `site`, it is also told about the node. It returns a tensor, or a sequence of them.

A result that does not state its type takes that of the first input that is computed in the same type.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Protocol, TypeVar

from jitort.graph.model import Graph, Node
from jitort.ir.dataflow import LoopStep
from jitort.ir.guards import Guards
from jitort.ir.record import record
from jitort.ir.sizes import Size, Var
from jitort.ir.target import Target
from jitort.lower.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])


@record
class Opaque:
    """A sequence, a map or an empty optional: only host steps can look inside."""

    name: str
    type: str = ""  # as it is declared, if it is


class OnHost(Exception):
    """Raised by a lowering to have the node run after the stage's kernels.

    It runs in Python, by the host operator of the same name, or with a `loop` in the driver.
    """

    loop: LoopStep | None = None
    captured: tuple[str, ...] = ()  # the outer values that the step gets after the node's inputs

    def __init__(self, **attributes: Any) -> None:
        self.attributes = attributes


class Site(Protocol):
    """What a lowering may ask about its surroundings."""

    node: Node
    target: Target
    guards: Guards
    round_activations: bool  # whether the session lets a node's `accuracy_level` take effect
    precision: str  # that the session allows for the products of a network's layers
    counters: tuple[Var, ...]  # of the native loops around the node
    entropy: Tensor  # two uint64: a seed for the session, and a number that is new in each run

    def measure(self, tensor: Tensor) -> list[Size]:
        """The elements of an integer tensor that the node itself computes. The stage ends here if they need data."""

    def keep(self, tensor: Tensor) -> Tensor:
        """The same values, which are not computed again if a `measure` that follows ends the stage."""

    def strings(self, texts: Sequence[str]) -> Tensor:
        """A constant vector of strings."""

    def lower_graph(self, graph: Graph, inputs: Sequence[Tensor | Opaque], counter: Var | None = None) -> list[Tensor]:
        """A subgraph's outputs, within this stage. Raises OnHost or NeedsData if any of its nodes does."""

    def on_host_with(self, body: Graph, **attributes: Any) -> OnHost:
        """What to raise for a host step that calls the subgraph. It also gets the attributes `body` and `captured`."""

    def in_driver(self, body: Graph, carried: Sequence[str], **fields: Any) -> OnHost:
        """What to raise for a LoopStep with these fields."""


@record
class Lowering:
    function: Callable[..., Any]
    since: int
    opaque: bool = False  # may be given Opaque inputs
    host: bool = False  # always runs in Python
    random: bool = False  # may give other values for the same inputs

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)


LOWERINGS: dict[str, list[Lowering]] = {}


def lowering(*operators: str, since: int = 1, **traits: bool) -> Callable[[F], F]:
    """Register the function as the meaning of the operators from version `since`, until a later one replaces it."""

    def register(function: F) -> F:
        for operator in operators:
            LOWERINGS.setdefault(operator, []).append(Lowering(function, since, **traits))
        return function

    return register


def on_host(*operators: str, since: int = 1) -> None:
    """Register operators that only ever run in Python."""

    def always(*_: Any, **attributes: Any) -> None:
        raise OnHost(**attributes)

    lowering(*operators, since=since, opaque=True, host=True)(always)


def find(operator: str, version: int) -> Lowering | None:
    fitting = [entry for entry in LOWERINGS.get(operator, ()) if entry.since <= version]
    return max(fitting, key=lambda entry: entry.since, default=None)
