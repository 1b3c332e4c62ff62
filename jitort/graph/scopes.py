"""Gives every value a name of its own, whichever subgraph or function call it is defined in."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import field, replace

from jitort.graph.standard import AttributeProto
from jitort.ir import errors
from jitort.ir.record import mutable_record


class Names:
    """The names that are taken, in the whole model."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = set(reserved)
        self._clashes: Counter[str] = Counter()

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._clashes[wanted] += 1
            name = f"{wanted}#{self._clashes[wanted]}"
        self._taken.add(name)
        return name


@mutable_record
class Scope:
    """What the names in one graph, or in one call of a function, stand for."""

    names: Names
    opsets: Mapping[str, int]
    outer: Scope | None = None  # whose values are visible here
    values: dict[str, str] = field(default_factory=dict)  # from the name in the file to the unique one
    promised: Mapping[str, str] = field(default_factory=dict)  # unique names that are settled before their definition
    arguments: Attributes | None = None  # the attributes of the call, within a function
    prefix: str = ""  # of the names of a function's values and nodes
    standard_operator: str = ""  # whose body this is, if it comes from the standard and not from the file

    def nested(self) -> Scope:
        return replace(self, outer=self, values={}, promised={})

    def bind(self, name: str, unique: str) -> None:
        if not name or not isinstance(name, str):
            raise errors.InvalidGraph(f"The name of a value must be UTF-8 text and not empty, unlike {name!r}")
        if name in self.values:
            raise errors.Fail(f"The value {name!r} is defined twice")
        self.values[name] = unique

    def define(self, name: str) -> str:
        unique = self.promised.get(name) or self.names.fresh(f"{self.prefix}{name}")
        self.bind(name, unique)
        return unique

    def look_up(self, name: str, user: str) -> str:
        scope: Scope | None = self
        while scope:
            if name in scope.values:
                return scope.values[name]
            scope = scope.outer
        raise errors.InvalidArgument(f"{user} uses {name!r}, which is no input, initializer or output of a node")


@mutable_record
class Attributes:
    """A node's attributes, with references to those of the enclosing function's call resolved."""

    protos: dict[str, AttributeProto] = field(default_factory=dict)
    homes: dict[str, Scope] = field(default_factory=dict)  # where each was written: a graph sees the values there

    def add(self, name: str, proto: AttributeProto, home: Scope) -> None:
        self.protos[name], self.homes[name] = proto, home
