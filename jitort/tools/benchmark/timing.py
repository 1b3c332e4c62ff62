"""Times models over sizes and thread counts."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from importlib.metadata import packages_distributions, version
from itertools import product
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, NamedTuple

from tqdm import tqdm

from jitort.ir.errors import InvalidArgument
from jitort.runtime.cache.configuration import CACHE_DIR, CACHE_ONLY
from jitort.runtime.cache.keys import versions
from jitort.runtime.session.config import PRECISION, choose_precision
from jitort.runtime.system.processor import choose_target, default_threads, processor_name
from jitort.tools.benchmark.baseline import Baseline, Limit, Speed, is_settled, pooled
from jitort.tools.benchmark.race import Entrant, race
from jitort.tools.engines import IN_FLOAT32, TIMED_PEERS, Setup, require_peer
from jitort.tools.feeds.inputs import Feeder
from jitort.tools.models import ModelLike, label_of, model_source

_ROUNDS = 7
_MOST_RACES = 5  # at one point


class Timing(NamedTuple):
    """One engine with one model at one point of a sweep. If it has a `failure`, it has no figures."""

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
    fastest_ms: Sequence[float] = ()  # the best run of each burst
    probe_ms: float | None = None  # of a fixed piece of work, which follows the processor's clock
    model: str = ""
    model_hash: str = ""  # of its file and its external data
    processor: str = ""
    target: str = ""
    precision: str = "float32"
    versions: Mapping[str, str] = {}
    slowdown: float | None = None  # against the baseline
    noise: float | None = None  # of that ratio
    is_too_slow: bool | None = None


def benchmark(
    model: ModelLike | Sequence[ModelLike],
    dims: Mapping[str, int | Iterable[int]] | None = None,
    *,
    inputs: Mapping[str, Any] | Callable[[Feeder], Mapping[str, Any]] | None = None,
    threads: int | Iterable[int] | None = None,
    precision: str | None = None,
    against: str | Iterable[str] = (),
    seconds: float = 1.0,
    warmup: int = 3,
    baseline: Iterable[Timing | Mapping[str, Any]] | None = None,
    max_slowdown: float = 1.1,
    confirm: bool = False,
    progress: bool = True,
) -> list[Timing]:
    """Time a model, such as a path or `"Relu(MatMul(float[n,512], const float[512,512]))"`, or a list of them in turns.

    Every combination of `dims` and `threads` is timed for `seconds`, after `warmup` runs, in jitort and then in each
    engine in `against`. What `inputs` lacks is made up. A peer's failure is recorded, and jitort's is raised.
    With a `precision` narrower than float32, the last engine is "jitort-float32", which shows the gain and the error.
    `baseline` is an earlier result, best made with `confirm`, which repeats jitort's fastest runs in more processes.
    """
    peers, precision = [*dict.fromkeys([against] if isinstance(against, str) else against)], choose_precision(precision)
    for peer in peers:
        require_peer(peer, TIMED_PEERS)
    engines = ["jitort", *peers, *[IN_FLOAT32] * (precision != "float32")]
    if not 0 <= seconds < math.inf or warmup < 0:
        raise InvalidArgument(f"The seconds and the warm-up must be finite and 0 or more, not {seconds} and {warmup}")
    swept = {name: _listed(f"The dimension {name!r}", sizes, 0) for name, sizes in (dims or {}).items()}
    counts = _listed("The number of threads", default_threads() if threads is None else threads, 1)
    used = versions() | {peer: version(_distribution(peer)) for peer in peers}
    blank = Timing(
        "", {}, 0, processor=processor_name(), target=choose_target().name, precision=precision, versions=used
    )
    gate = None if baseline is None else Baseline(baseline, blank.processor, blank.target, max_slowdown)

    with TemporaryDirectory(prefix="jitort-bench-") as folder:
        models: Any = model if isinstance(model, list | tuple) else [model]
        subjects = [_Subject(each, inputs or {}, folder if peers else None) for each in models]
        points = list(product(_sweep(subjects, swept), counts))
        turns = len(points) * len(subjects) * len(engines) * (1 + _ROUNDS)
        config = {CACHE_DIR: mkdtemp(dir=folder), CACHE_ONLY: "0", PRECISION: precision}

        timings = []
        with tqdm(total=turns, desc="timing", unit="turn", leave=False, disable=None if progress else True) as bar:
            pace: dict[str, Any] = {"burst_seconds": seconds / _ROUNDS, "warmup": warmup, "on_turn": bar.update}
            for sizes, count in points:
                run = partial(race, setup=Setup(count, config=config), rounds=_ROUNDS, **pace)
                timings += _time_point(subjects, engines, sizes, blank._replace(threads=count), run, gate, confirm)
    return timings


def _time_point(
    subjects: Sequence[_Subject],
    engines: Sequence[str],
    sizes: Mapping[str, int],
    blank: Timing,
    run: Callable[[list[Entrant]], None],
    gate: Baseline | None,
    confirm: bool,
) -> list[Timing]:
    feeds = [subject.feed(sizes) for subject in subjects]
    heads = [subject.head(blank, sizes, feed) for subject, feed in zip(subjects, feeds)]
    limits = [gate.limit(head.dims, head.threads, n) if gate else None for n, head in enumerate(heads)]
    teams = [[Entrant(engine, subject.source, feed) for engine in engines] for subject, feed in zip(subjects, feeds)]
    run([entrant for team in teams for entrant in team])
    timings = []
    for subject, (ours, *peers), head, limit in zip(subjects, teams, heads, limits):
        if ours.failure:
            raise subject.feeder.with_sizes(ours.failure, ours.feed)
        timing = _summarize(head, ours, ours)
        timings.append(_confirmed(timing, ours, limit, run) if confirm or limit else timing)
        timings += [_summarize(head._replace(precision="float32"), peer, ours) for peer in peers]
    return timings


def _confirmed(timing: Timing, ours: Entrant, limit: Limit | None, run: Callable[[list[Entrant]], None]) -> Timing:
    """A slow spell can outlast a race. So there are more, until two agree on the fastest run and it keeps the limit."""
    speeds = [_speed(ours)]
    while len(speeds) < _MOST_RACES:
        if is_settled(speeds) and not (limit and limit.slowdown(pooled(speeds)) > limit.max_slowdown):
            break
        run([again := Entrant(ours.engine, ours.model, ours.feed)])
        if again.failure:
            raise again.failure
        speeds.append(_speed(again))
    timing = timing._replace(**(speed := pooled(speeds))._asdict())
    if not limit:
        return timing
    slowdown, noise = limit.slowdown(speed), limit.noise(speed)
    return timing._replace(slowdown=slowdown, noise=noise, is_too_slow=slowdown > max(limit.max_slowdown, 1 + noise))


class _Subject:
    """One of the models."""

    def __init__(self, model: ModelLike, inputs: Any, copies: str | None) -> None:
        """`copies` is a folder, if peers will read the model."""
        from jitort.graph.file.saving import copy_if_linked

        self.label, self.feeder = label_of(model), Feeder(source := model_source(model))
        self.source = copy_if_linked(source, mkdtemp(dir=copies)) if copies and isinstance(source, str) else source
        self.given = inputs(self.feeder) if callable(inputs) else inputs
        self.foreign: set[str] = set()  # dimensions that only other models have

    def own(self, dims: Mapping[str, Any]) -> dict[str, Any]:
        return {name: sizes for name, sizes in dims.items() if name not in self.foreign}

    def feed(self, sizes: Mapping[str, int]) -> dict[str, Any]:
        return self.feeder.feed(self.own(sizes), self.given)

    def head(self, blank: Timing, sizes: Mapping[str, int], feed: Mapping[str, Any]) -> Timing:
        dims = self.feeder.sizes(self.own(sizes), self.given, feed)
        return blank._replace(dims=dims, model=self.label, model_hash=self.feeder.digest)


def _sweep(subjects: Sequence[_Subject], swept: Mapping[str, list[int]]) -> list[dict[str, int]]:
    """Every combination of sizes. Names that stand for one dimension go in step."""
    if not subjects:
        raise InvalidArgument("There is no model to time")
    for name in swept:
        if any(subject.feeder.has_dimension(name) for subject in subjects):
            for subject in subjects:
                subject.foreign |= set() if subject.feeder.has_dimension(name) else {name}
    common = subjects[0].feeder.dimensions(subjects[0].own(swept), subjects[0].given).common
    leads = {name: common.get(name, name) for name in swept}
    free = list(dict.fromkeys(leads.values()))
    points = (dict(zip(free, sizes)) for sizes in product(*(swept[name] for name in free)))
    return [{name: point[lead] for name, lead in leads.items()} for point in points]


def _distribution(peer: str) -> str:
    """onnxruntime has several, such as onnxruntime-gpu."""
    return packages_distributions().get(peer, [peer])[0]


def _listed(what: str, numbers: int | Iterable[int], least: int) -> list[int]:
    listed = [operator.index(number) for number in (numbers if isinstance(numbers, Iterable) else [numbers])]
    if not listed or min(listed) < least:
        raise InvalidArgument(f"{what} needs at least one value, and none below {least}")
    return list(dict.fromkeys(listed))


def _speed(entrant: Entrant) -> Speed:
    return Speed([1e3 * min(burst) for burst in entrant.bursts], 1e3 * entrant.probe_seconds)


def _summarize(timing: Timing, entrant: Entrant, ours: Entrant) -> Timing:
    if entrant.failure:
        return timing._replace(engine=entrant.engine, failure=entrant.failure.cause)
    return timing._replace(
        engine=entrant.engine,
        runs=sum(map(len, entrant.bursts)),
        median_ms=1e3 * entrant.median(),
        p10_ms=1e3 * entrant.percentile(10),
        p90_ms=1e3 * entrant.percentile(90),
        compile_ms=1e3 * entrant.start_seconds,
        peak_bytes=entrant.peak_bytes,
        difference=None if entrant is ours else entrant.difference(ours),
        **_speed(entrant)._asdict(),
    )
