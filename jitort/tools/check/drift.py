"""How far one model's outputs are from another's, as after quantising or exporting again."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitort.ir import dtypes
from jitort.ir.compiled.signature import ValueInfo
from jitort.ir.errors import Error, InvalidArgument
from jitort.runtime.session.config import PRECISION
from jitort.tools.differences import contrast, overall_difference, worst_difference
from jitort.tools.engines import IN_FLOAT32, Setup, open_model
from jitort.tools.feeds.fitting import fit
from jitort.tools.feeds.inputs import Feeder
from jitort.tools.models import ModelLike, label_of, model_source
from jitort.tools.terminal import working


@dataclass
class Difference:
    rms: float  # relative to the other model's
    worst: float  # of any one element
    detail: str


@dataclass
class Drift:
    against: str
    tolerance: float
    outputs: dict[str, Difference]
    skipped: list[str]  # outputs that only one model has

    @property
    def agrees(self) -> bool:
        return all(each.worst <= self.tolerance for each in self.outputs.values())


def measure_drift(
    model: ModelLike,
    other: ModelLike,
    make_feed: Callable[[Feeder], dict[str, Any]],
    tolerance: float,
    threads: int,
    precision: str,
) -> Drift:
    """The other model runs in float32."""
    ours, theirs = Feeder(model_source(model)), Feeder(model_source(other))
    if not (outputs := _partners(ours.signature.outputs, theirs.signature.outputs)):
        raise InvalidArgument(f"The two models have no output in common: {_names(ours, theirs, 'outputs')}")
    feed = make_feed(ours)
    inputs = _partners(theirs.signature.inputs, ours.signature.inputs)
    if any(info.name not in inputs for info in theirs.signature.inputs):
        raise InvalidArgument(
            f"{label_of(other)} needs an input that the first lacks: {_names(ours, theirs, 'inputs')}"
        )
    inputs |= {info.name: info.name for info in theirs.signature.overridable if info.name in feed}
    infos = *theirs.signature.inputs, *theirs.signature.overridable
    their_feed = {info.name: fit(info, feed[inputs[info.name]]).value for info in infos if info.name in inputs}
    setup = Setup(threads, config={PRECISION: precision})
    got, want = _run("jitort", ours, feed, model, setup), _run(IN_FLOAT32, theirs, their_feed, other, setup)
    differences = {name: difference(got[name], want[partner]) for name, partner in outputs.items()}
    skipped = [name for name in got if name not in outputs] + [name for name in want if name not in outputs.values()]
    return Drift(label_of(other), tolerance, differences, skipped)


def _partners(own: Sequence[ValueInfo], others: Sequence[ValueInfo]) -> dict[str, str]:
    """By name. One that is left over on each side can only be the same."""
    own_names, other_names = {info.name for info in own}, {info.name for info in others}
    pairs = {info.name: info.name for info in own if info.name in other_names}
    left, right = own_names - other_names, other_names - own_names
    return pairs | dict(zip(left, right)) if len(left) == len(right) == 1 else pairs


def _names(ours: Feeder, theirs: Feeder, side: str) -> str:
    return " and ".join(str([info.name for info in getattr(each.signature, side)]) for each in (ours, theirs))


def _run(engine: str, feeder: Feeder, feed: Mapping[str, Any], model: ModelLike, setup: Setup) -> dict[str, Any]:
    try:
        with working("compiling and running"):
            outputs = open_model(engine, feeder.source, setup)(feed)
    except Error as error:
        raise type(error)(f"{label_of(model)}: {feeder.with_sizes(error, feed).cause}") from None
    return dict(zip([info.name for info in feeder.signature.outputs], outputs))


def difference(got: Any, want: Any) -> Difference:
    got, want = _widened(got), _widened(want)
    worst = worst_difference(got, want)
    return Difference(overall_difference(got, want), worst, contrast(got, want) if worst else "equal")


def _widened(value: Any) -> Any:
    """The models may differ in their types, and a narrow type's rounding is then part of the drift."""
    dtype = dtypes.from_numpy(value.dtype) if isinstance(value, np.ndarray) else None
    if dtype is None or dtype is dtypes.STRING:
        return value
    return value.astype(np.float64 if dtype.is_float or dtype.bits <= 8 else np.int64)
