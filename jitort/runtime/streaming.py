"""Runs in which some outputs become the next run's inputs: a recurrent state, or a key-value cache."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jitort.ir import dtypes
from jitort.ir.errors import InvalidArgument
from jitort.ir.program import ValueInfo
from jitort.runtime.executor import unshared
from jitort.runtime.feeds import admit, split_type
from jitort.runtime.options import RunOptions
from jitort.runtime.request import check_known

if TYPE_CHECKING:
    from jitort.runtime.session import Session


class Stream:
    """One sequence of runs, for one thread at a time. A session can have many."""

    def __init__(self, session: Session, carried: Mapping[str, str], initial: Mapping[str, Any]) -> None:
        signature = session._signature
        self._session, self._carried = session, dict(carried)
        self._inputs = {info.name: info for info in (*signature.inputs, *signature.overridable)}
        check_known("output", carried.keys(), signature.outputs)
        check_known("input", carried.values(), list(self._inputs.values()))
        check_known("carried input", initial.keys(), [self._inputs[name] for name in carried.values()])
        if len(set(carried.values())) < len(carried):
            raise InvalidArgument(f"Two outputs are carried into one input: {self._carried}")
        self._required = [info for info in signature.inputs if info.name in carried.values()]
        self._others = [info.name for info in signature.outputs if info.name not in carried]
        self._initial = {name: unshared(admit(self._inputs[name], value)) for name, value in initial.items()}
        self.reset()

    @property
    def state(self) -> dict[str, Any]:
        """A copy of what the next run will be fed, by input name."""
        return {name: unshared(value) for name, value in self._state.items()}

    def reset(self) -> None:
        self._state = dict(self._initial)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """Like a session's `run`. None asks for the outputs that are not carried. A failed run keeps the state."""
        if isinstance(output_names, str):
            raise TypeError(f"output_names must be a list of names or None, and is the str {output_names!r}")
        feed = {**self._state, **input_feed}
        feed |= {info.name: self._blank(info, feed) for info in self._required if info.name not in feed}
        asked = list(output_names or self._others)
        outputs = self._session.run([*asked, *self._carried], feed, run_options)
        self._state = dict(zip(self._carried.values(), outputs[len(asked) :]))
        return outputs[: len(asked)]

    def _blank(self, info: ValueInfo, feed: Mapping[str, Any]) -> Any:
        """Zeros. A named dimension is as large as in the feed, or else 0, which is how a cache starts."""
        kind, element = split_type(info.type)
        if kind in ("seq", "optional"):
            return [] if kind == "seq" else None
        if kind != "tensor" or info.shape is None or None in info.shape:
            raise InvalidArgument(f"The model does not say what shape {info.name!r} has: give it in `initial`")
        named = {
            dimension: size
            for name, value in feed.items()
            if name in self._inputs and self._inputs[name].shape
            for dimension, size in zip(self._inputs[name].shape or (), np.shape(value))
        }
        shape = [dimension if isinstance(dimension, int) else named.get(dimension, 0) for dimension in info.shape]
        return np.full(shape, "" if element == "string" else 0, dtypes.BY_NAME[element].numpy)
