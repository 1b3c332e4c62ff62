"""Runs in which some outputs become the next run's inputs: a recurrent state, or a key-value cache."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

import numpy as np

from jitort.ir import dtypes
from jitort.ir.compiled.signature import ValueInfo
from jitort.ir.compiled.stage import Alias
from jitort.ir.errors import InvalidArgument, NeedsCopy
from jitort.runtime.execution.executor import unshared
from jitort.runtime.memory.growing import GrowingBuffer
from jitort.runtime.options import RunOptions
from jitort.runtime.session.request import check_known
from jitort.runtime.session.runner import Runner
from jitort.runtime.values.feeds import admit, split_type


class Stream:
    """One sequence of runs, for one thread at a time. A session can have many."""

    def __init__(self, runner: Runner, carried: Mapping[str, str], initial: Mapping[str, Any]) -> None:
        signature = runner.signature
        self._runner, self._carried = runner, dict(carried)
        self._inputs = {info.name: info for info in (*signature.inputs, *signature.overridable)}
        check_known("output", carried.keys(), signature.outputs)
        check_known("input", carried.values(), list(self._inputs.values()))
        check_known("carried input", initial.keys(), [self._inputs[name] for name in carried.values()])
        if len(set(carried.values())) < len(carried):
            raise InvalidArgument(f"Two outputs are carried into one input: {self._carried}")
        self._required = [info for info in signature.inputs if info.name in carried.values()]
        self._others = [info.name for info in signature.outputs if info.name not in carried]
        self._initial = {name: unshared(admit(self._inputs[name], value)) for name, value in initial.items()}
        self._aliases: dict[str, Alias] = {}  # for the inputs that start empty, or have been seen to grow
        self.reset()

    @property
    def state(self) -> dict[str, Any]:
        """A copy of what the next run will be fed, by input name."""
        return {name: unshared(value) for name, value in self._state.items()}

    def reset(self) -> None:
        self._state = dict(self._initial)
        self._buffers: dict[str, GrowingBuffer] = {}
        self._must_copy = False

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """Like a session's `run`. None asks for the outputs that are not carried. A failed run keeps the state."""
        if isinstance(output_names, str):
            raise TypeError(f"output_names must be a list of names or None, and is the str {output_names!r}")
        feed = {**self._state, **input_feed}
        feed |= {info.name: self._blank(info, feed) for info in self._required if info.name not in feed}
        asked = list(output_names or self._others)
        names = list(dict.fromkeys([*asked, *self._carried]))
        results = dict(zip(names, self._step(names, feed, run_options)))
        outputs = [
            unshared(results[name]) if name in self._carried or name in asked[:position] else results[name]
            for position, name in enumerate(asked)
        ]
        self._state = {input: results[output] for output, input in self._carried.items()}
        for output, input in self._carried.items():
            if input not in self._buffers and (axis := _grown_axis(feed.get(input), results[output])) is not None:
                self._aliases[input] = Alias(input, output, axis)
        return outputs

    def _step(self, names: list[str], feed: dict[str, Any], options: RunOptions | None) -> list[Any]:
        runner = self._runner
        if not self._must_copy and (aliases := self._prepare_buffers(feed)):
            buffers = {alias.buffer: self._buffers[alias.input] for alias in aliases}
            fronts = {alias.input: self._buffers[alias.input].value for alias in aliases}
            memories = {name: buffer.memory for name, buffer in buffers.items()}
            executor = runner.executor.under(options, buffers=buffers)
            try:
                results = dict(zip(names, runner.run(executor, names, feed | fronts | memories, aliases)))
            except NeedsCopy:
                self._must_copy, self._buffers = True, {}
            else:
                for alias in aliases:
                    if isinstance(result := results[alias.output], np.ndarray):
                        buffers[alias.buffer].follow(result)
                return list(results.values())
        return runner.run(runner.executor.under(options), names, feed)

    def _prepare_buffers(self, feed: dict[str, Any]) -> tuple[Alias, ...]:
        """Give each growing input a buffer. A value that is fed, or moved by a failed run, starts a new one."""
        aliases = []
        for output, input in self._carried.items():
            value, buffer = feed.get(input), self._buffers.get(input)
            if buffer is None or buffer.value is not value:
                self._buffers.pop(input, None)
                if not _is_numeric(value):
                    continue
                if 0 in value.shape:
                    self._aliases.setdefault(input, Alias(input, output, value.shape.index(0)))
                axis = self._aliases[input].axis if input in self._aliases else None
                if axis is None or axis >= value.ndim:
                    continue
                self._buffers[input] = GrowingBuffer(admit(self._inputs[input], value), axis)
            aliases.append(self._aliases[input])
        return tuple(aliases)

    def _blank(self, info: ValueInfo, feed: Mapping[str, Any]) -> Any:
        """Zeros. A named dimension is as large as in the feed, or else 0, which is how a cache starts."""
        kind, element = split_type(info.type)
        if kind in ("seq", "optional"):
            return [] if kind == "seq" else None
        if kind != "tensor" or info.shape is None or None in info.shape:
            raise InvalidArgument(f"The model does not say what shape {info.name!r} has: give it in `initial`")
        named = {
            dimension: size
            for name, other in self._inputs.items()
            if name in feed and isinstance(value := admit(other, feed[name]), np.ndarray)
            for dimension, size in zip(other.shape or (), value.shape)
        }
        shape = [dimension if isinstance(dimension, int) else named.get(dimension, 0) for dimension in info.shape]
        return np.full(shape, "" if element == "string" else 0, dtypes.BY_NAME[element].numpy)


def _is_numeric(value: Any) -> TypeGuard[np.ndarray]:
    return isinstance(value, np.ndarray) and value.dtype.kind not in "OUST"


def _grown_axis(old: Any, new: Any) -> int | None:
    if not (_is_numeric(old) and _is_numeric(new)) or new.size <= old.size or new.ndim != old.ndim:
        return None
    changed = [axis for axis in range(old.ndim) if old.shape[axis] != new.shape[axis]]
    return changed[0] if len(changed) == 1 else None
