"""What follows from the names in a call, whatever its values are."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

from jitort.ir.compiled.signature import Signature, ValueInfo
from jitort.ir.compiled.stage import Alias, Entry
from jitort.ir.errors import InvalidArgument
from jitort.runtime.execution.dispatch import Program, Values
from jitort.runtime.execution.executor import Executor, unshared
from jitort.runtime.execution.hosting import Invocation, NeedsFewerOutputs
from jitort.runtime.system.float_mode import DefaultFloatMode
from jitort.runtime.values.feeds import admit, check_shape
from jitort.runtime.values.sparse import SparseTensor


class Request:
    """All requests with the same inputs share their stages, and skip the kernels that their outputs do not need."""

    def __init__(
        self,
        signature: Signature,
        program: Program,
        fed: Collection[str],
        asked: Sequence[str],
        aliases: tuple[Alias, ...],
    ) -> None:
        buffers = {alias.buffer for alias in aliases}
        self.entry = first_entry(signature, [name for name in fed if name not in buffers], asked)
        self._asked, self._program = tuple(asked) or tuple(info.name for info in signature.outputs), program
        self.overrides_defaults = len(self.entry.available) > len(signature.inputs)
        self._outputs = signature.outputs
        self.entry = with_aliases(self.entry, aliases, self._asked)
        self._names, self._growing = self.entry.arguments, self.entry.strided | buffers
        self.invocation = self._invocation(self.entry)
        # If so, a feed that a stage accepts is like one that has been admitted before, and needs no second look.
        self.is_plain = all(
            info.type.startswith("tensor") and info.type != "tensor(string)" for info in self.entry.available
        )

    def admit(self, feed: Values) -> tuple[Any, ...]:
        """The arguments of the first stage."""
        values = {name: feed[name] for name in self._names if name in self._growing}  # They were admitted before.
        with DefaultFloatMode():  # Lists of numbers are rounded here.
            for info in self.entry.available:
                if info.name in values:
                    check_shape(info, values[info.name].shape)
                else:
                    values[info.name] = admit(info, feed.get(info.name))
        return tuple([values[name] for name in self._names])

    def run(self, executor: Executor, feed: Values) -> list[Any]:
        try:
            if self.is_plain:
                outputs = executor.run(self.invocation, tuple([feed[name] for name in self._names]), False)
                if outputs is not None:
                    return outputs
            outputs = executor.run(self.invocation, self.admit(feed)) or []
        except NeedsFewerOutputs:
            outputs = None
        if outputs is None:
            outputs = executor.run(self.alone, self.admit(feed)) or []
        self._program.has_answered = True  # A first run always comes this way.
        return outputs

    @cached_property
    def alone(self) -> Invocation:
        """With stages for these outputs alone. Only they can tell whether a failure concerns these outputs."""
        return self._invocation(only(self.entry, self._asked))

    def _invocation(self, entry: Entry) -> Invocation:
        numbers = {name: number for number, name in enumerate(entry.wanted)}
        return Invocation(self._program.dispatcher(entry), [numbers[name] for name in self._asked], unshared)


class SparseRequest(Request):
    """For a model that declares sparse outputs."""

    def run(self, executor: Executor, feed: Values) -> list[Any]:
        sparse = {info.name for info in self._outputs if info.is_sparse}
        results = zip(self._asked, super().run(executor, feed))
        return [SparseTensor.from_dense(result) if name in sparse else result for name, result in results]


def with_aliases(entry: Entry, aliases: Collection[Alias], asked: Collection[str]) -> Entry:
    """The order in which a caller names them makes no difference to the entry."""
    overwritten = {alias.output for alias in aliases if alias.axis is None and alias.input in asked}
    closed = overwritten | {info.name for info in entry.available}
    ordered = sorted(aliases, key=lambda alias: alias.input)
    return entry._replace(aliases=tuple(a._replace(output="") if a.output in closed else a for a in ordered))


def only(entry: Entry, outputs: Collection[str]) -> Entry:
    return entry._replace(wanted=tuple(name for name in entry.wanted if name in outputs))


def first_entry(signature: Signature, fed: Collection[str], asked: Sequence[str] = ()) -> Entry:
    _check_names(signature, fed, asked)
    inputs = *signature.inputs, *(info for info in signature.overridable if info.name in fed)
    return Entry(inputs, tuple(dict.fromkeys(info.name for info in signature.outputs)))


def _check_names(signature: Signature, fed: Collection[str], asked: Sequence[str]) -> None:
    if missing := [i.name for i in signature.inputs if i.name not in fed and not i.type.startswith("optional")]:
        raise ValueError(f"Required inputs ({missing}) are missing from input feed ({list(fed)}).")
    check_known("input", fed, (*signature.inputs, *signature.overridable))
    check_known("output", asked, signature.outputs)


def check_known(role: str, names: Collection[str], infos: Sequence[ValueInfo]) -> None:
    known = dict.fromkeys(info.name for info in infos)
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"The name of an {role} must be a str, and {name!r} is a {type(name).__name__}")
        if name not in known:
            raise InvalidArgument(f"Invalid {role} name: {name}. The model's {role}s are {list(known)}")
