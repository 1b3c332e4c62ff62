"""What follows from the names in a call, whatever its values are."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from jitort.ir.compiled.stage import Alias, Entry
from jitort.ir.errors import InvalidArgument
from jitort.ir.signature import Signature, ValueInfo
from jitort.runtime.execution.dispatch import Program, Values
from jitort.runtime.execution.executor import Executor, unshared
from jitort.runtime.system.float_mode import DefaultFloatMode
from jitort.runtime.values.feeds import admit, check_shape


class Request:
    def __init__(
        self,
        signature: Signature,
        program: Program,
        fed: Collection[str],
        asked: Sequence[str],
        aliases: tuple[Alias, ...],
    ) -> None:
        buffers = {alias.buffer for alias in aliases}
        _check_names(signature, [name for name in fed if name not in buffers], asked)
        self.inputs = (*signature.inputs, *(info for info in signature.overridable if info.name in fed))
        self.outputs = tuple(asked) or tuple(info.name for info in signature.outputs)
        taken = {info.name for info in self.inputs}
        aliases = tuple(alias._replace(output="") if alias.output in taken else alias for alias in aliases)
        self.dispatcher = program.dispatcher(Entry(self.inputs, tuple(dict.fromkeys(self.outputs)), aliases=aliases))
        # If so, a feed that finds a Plan is like one that has been admitted before, and needs no second look.
        self.is_plain = all(info.type.startswith("tensor") and info.type != "tensor(string)" for info in self.inputs)
        self._shared = [n for n, name in enumerate(self.outputs) if name in taken or name in self.outputs[:n]]

    def admit(self, feed: Values) -> dict[str, Any]:
        values = {
            name: feed[name] for name in self.dispatcher.growing_values
        }  # These were admitted before they began to grow.
        with DefaultFloatMode():  # Lists of numbers are rounded here.
            for info in self.inputs:
                if info.name in values:
                    check_shape(info, values[info.name].shape)
                else:
                    values[info.name] = admit(info, feed.get(info.name))
        return values

    def run(self, executor: Executor, feed: Values) -> list[Any]:
        dispatcher = self.dispatcher
        plan = dispatcher.plans.get(dispatcher.key(feed)) if self.is_plain else None
        if plan is None:
            values = self.admit(feed)
            plan = executor.program.plan(dispatcher, values)
        else:
            values = {**feed}
        values = executor.finish(dispatcher, plan, values)
        outputs = [values[name] for name in self.outputs]
        for position in self._shared:
            outputs[position] = unshared(outputs[position])
        return outputs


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
