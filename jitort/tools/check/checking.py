"""Checks a model against another engine, or against another model."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

from jitort.ir.errors import InvalidArgument
from jitort.runtime.session.config import choose_precision
from jitort.tools.check.bisection import Verdict, check_nodes
from jitort.tools.check.drift import Drift, measure_drift
from jitort.tools.check.narrowing import measure_narrowing
from jitort.tools.differences import usual_tolerance
from jitort.tools.engines import is_installed, require_peer
from jitort.tools.feeds.inputs import Feeder
from jitort.tools.models import ModelLike, model_source

_PEERS = "onnxruntime", "reference"


def check(
    model: ModelLike,
    dims: Mapping[str, int] | None = None,
    *,
    inputs: Mapping[str, Any] | None = None,
    against: ModelLike | None = None,
    tolerance: float | None = None,
    threads: int = 0,
    precision: str | None = None,
) -> Verdict | Drift:
    """`against` is "onnxruntime", "reference" or a model. Both results have `agrees`.

    A `precision` narrower than float32 is compared with float32, unless `against` is a model. What `inputs` lacks is
    made up.
    """
    return check_feed(
        model, lambda feeder: feeder.feed(dims or {}, inputs or {}), against, tolerance, threads, precision
    )


def check_feed(
    model: ModelLike,
    make_feed: Callable[[Feeder], dict[str, Any]],
    against: ModelLike | None,
    tolerance: float | None,
    threads: int,
    precision: str | None,
) -> Verdict | Drift:
    precision = choose_precision(precision)
    tolerance = usual_tolerance(precision) if tolerance is None else tolerance
    if precision != "float32" and against is None:
        return measure_narrowing(model_source(model), precision, make_feed, tolerance, threads)
    against = next(filter(is_installed, _PEERS)) if against is None else against
    if isinstance(against, str) and against in _PEERS:
        if precision != "float32":
            raise InvalidArgument(
                f"Nodes are compared with {against}'s in float32 only, and the precision is {precision}"
            )
        require_peer(against, _PEERS)
        return check_nodes(model_source(model), make_feed, against, tolerance, threads)
    if isinstance(against, str) and against.isidentifier() and not os.path.exists(against):
        raise InvalidArgument(f"Cannot compare with {against!r}, which is no file. The engines are {', '.join(_PEERS)}")
    return measure_drift(model, against, make_feed, tolerance, threads, precision)
