"""Times a model over sizes and thread counts."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Iterable, Mapping
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

from jitort.ir.errors import InvalidArgument
from jitort.runtime.cache.configuration import CACHE_DIR, CACHE_ONLY
from jitort.runtime.system.processor import default_threads

if TYPE_CHECKING:
    from jitort.tools.benchmark.race import Entrant

PEERS = "onnxruntime", "openvino"
_ROUNDS = 7


class Timing(NamedTuple):
    """One engine at one point of a sweep. If it has a `failure`, it has no figures."""

    engine: str
    dims: dict[str, int]  # the sizes of all the open dimensions
    threads: int
    runs: int = 0
    median_ms: float | None = None
    p10_ms: float | None = None
    p90_ms: float | None = None
    compile_ms: float | None = None  # from opening the model to its first result
    peak_bytes: int | None = None  # of the engine's whole process
    difference: float | None = None  # of a peer's outputs from jitort's, as a relative RMS
    failure: str | None = None


def benchmark(
    model: str | bytes | os.PathLike[str],
    dims: Mapping[str, int | Iterable[int]] | None = None,
    *,
    inputs: Mapping[str, Any] | None = None,
    threads: int | Iterable[int] | None = None,
    against: str | Iterable[str] = (),
    seconds: float = 1.0,
    warmup: int = 3,
    progress: bool = True,
) -> list[Timing]:
    """Time a model, or one operator such as `"MatMul(float[n,512], const float[512,512])"`.

    Every combination of `dims` and `threads` is timed for `seconds`, after `warmup` runs, in jitort and then in each
    engine in `against`. What `inputs` lacks is made up. A peer's failure is recorded, and jitort's is raised.
    """
    from tempfile import TemporaryDirectory

    from tqdm import tqdm

    from jitort.graph.file.saving import copy_if_linked
    from jitort.tools.benchmark.operators import model_source
    from jitort.tools.benchmark.race import race
    from jitort.tools.engines import Setup, require_peer
    from jitort.tools.inputs import complete_feed, signature_of, with_sizes
    from jitort.tools.samples import sizes_in

    peers = list(dict.fromkeys([against] if isinstance(against, str) else against))
    for peer in peers:
        require_peer(peer, PEERS)
    if not 0 <= seconds < math.inf or warmup < 0:
        raise InvalidArgument(f"The seconds and the warm-up must be finite and 0 or more, not {seconds} and {warmup}")
    swept = {name: _listed(f"The dimension {name!r}", sizes, 0) for name, sizes in (dims or {}).items()}
    counts = _listed("The number of threads", default_threads() if threads is None else threads, 1)
    points = list(product(product(*swept.values()), counts))
    source, engines = model_source(model), ["jitort", *peers]
    signature = signature_of(source)

    timings = []
    turns = len(points) * len(engines) * (1 + _ROUNDS)
    with (
        TemporaryDirectory(prefix="jitort-bench-") as empty_cache,
        TemporaryDirectory(prefix="jitort-bench-") as copies,
        tqdm(total=turns, desc="timing", unit="turn", leave=False, disable=None if progress else True) as bar,
    ):
        source = copy_if_linked(source, copies) if peers and isinstance(source, str) else source
        for sizes, count in points:
            feed = complete_feed(signature, dict(zip(swept, sizes)), inputs or {})
            setup = Setup(count, config={CACHE_DIR: empty_cache, CACHE_ONLY: "0"})
            entrants = race(
                engines, source, feed, setup, rounds=_ROUNDS, burst_seconds=seconds / _ROUNDS, warmup=warmup,
                on_turn=bar.update,
            )  # fmt: skip
            if failure := entrants["jitort"].failure:
                raise with_sizes(failure, signature, feed)
            point = sizes_in(signature.inputs, feed)
            timings += [_summarize(Timing(engine, point, count), entrant) for engine, entrant in entrants.items()]
    return timings


def _listed(what: str, numbers: int | Iterable[int], least: int) -> list[int]:
    listed = [operator.index(number) for number in (numbers if isinstance(numbers, Iterable) else [numbers])]
    if not listed or min(listed) < least:
        raise InvalidArgument(f"{what} needs at least one value, and none below {least}")
    return list(dict.fromkeys(listed))


def _summarize(timing: Timing, entrant: Entrant) -> Timing:
    if entrant.failure:
        return timing._replace(failure=entrant.failure.cause)
    return timing._replace(
        runs=sum(map(len, entrant.bursts)),
        median_ms=1e3 * entrant.median(),
        p10_ms=1e3 * entrant.percentile(10),
        p90_ms=1e3 * entrant.percentile(90),
        compile_ms=1e3 * entrant.start_seconds,
        peak_bytes=entrant.peak_bytes,
        difference=None if timing.engine == "jitort" else entrant.difference,
    )
