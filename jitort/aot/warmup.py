"""Fills the cache ahead of time, and verifies that it is filled."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from tempfile import TemporaryDirectory
from typing import Any

from jitort.aot.probes import as_written
from jitort.aot.warmer import MOST_UNLISTED, ONLY_BY_RUNNING, Job, Verifier, Warmer, job_for, quiet
from jitort.ir.errors import Fail, InvalidArgument
from jitort.ir.target import Target
from jitort.loader import CacheMiss, Loader
from jitort.runtime.cache import catalog
from jitort.runtime.cache.configuration import CACHE_DIR, CACHE_ONLY, CACHE_WEIGHTS, NO_FOLDER, cache_folder
from jitort.runtime.cache.disk import DiskStore
from jitort.runtime.cache.folder import Folder
from jitort.runtime.cache.misses import trouble_in
from jitort.runtime.cache.pruning import make_room
from jitort.runtime.logs import Log
from jitort.runtime.options import SessionOptions
from jitort.runtime.system.processor import CPU_ENTRY, choose_target, named_target, runnable_targets


def warmup(
    model: str | bytes | os.PathLike[str],
    dims: Mapping[str, int | Iterable[int]] | None = None,
    *,
    inputs: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    carried: Mapping[str, str] | None = None,
    cpu: str | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    sess_options: SessionOptions | None = None,
    progress: bool = True,
) -> int:
    """Compile what sessions will need for these sizes, and return how many stages the cache lacked.

    In `dims`, a `range` gets general kernels that cover it, and each listed size gets its own as well. `inputs` is a
    sample feed. `outputs`, `carried` and `sess_options` are those that sessions and their streams will use. The weights
    are stored, even if they came in memory.
    """
    source, job = job_for(model, dims, inputs, outputs, carried, progress)
    options, target, folder = _setting(sess_options, cpu, cache_dir, may_compile=True)
    log = Log(options.logid, (sess_options or options).log_severity_level)
    folder.evicts = False  # Only at the end is it known what must stay.
    try:
        warmer = _warm(source, options, target, folder, job)
        about = warmer.loader.about()
        _drop_broken_stages(_store_of(warmer))
        if not catalog.is_described(folder, about.key):
            catalog.describe(folder, about)
    except BaseException:
        _keep_within_limit(folder, "")
        raise
    if not (needed := _keep_within_limit(folder, about.key)) and not folder.failure:
        catalog.add_warmup(folder, about.key, {name: as_written(sizes) for name, sizes in job.dims.items()})
    if failure := folder.failure:
        raise Fail(f"Cannot write to the cache in {folder.path}: {failure.strerror or failure}")
    if needed:
        raise Fail(
            f"{job.label} does not fit in the cache in {folder.path}. With the other models that were warmed up there "
            f"it takes {needed:,} bytes, and the limit is {folder.limit:,}. Raise JITORT_CACHE_SIZE, or drop a model "
            "with `jitort cache prune`"
        )
    if warmer.has_holes:
        log.write(
            logging.WARNING, f"{job.label} needs over {MOST_UNLISTED} stages, so sizes that are not listed may compile"
        )
    if not all(map(warmer.coverage.stored, (entry for entry in warmer.coverage.hidden if not entry.aliases))):
        log.write(logging.WARNING, f"{job.label} has stages that no sample reached. Warm it up with other inputs too")
    return warmer.compilations


def verify_warmup(
    model: str | bytes | os.PathLike[str],
    dims: Mapping[str, int | Iterable[int]] | None = None,
    *,
    inputs: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    carried: Mapping[str, str] | None = None,
    cpu: str | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    sess_options: SessionOptions | None = None,
    progress: bool = True,
) -> list[str]:
    """What this user would not find of such a warm-up, in words. It compiles and writes nothing."""
    source, job = job_for(model, dims, inputs, outputs, carried, progress)
    options, target, folder = _setting(sess_options, cpu, cache_dir, may_compile=False)
    folder.may_change = False
    try:
        loader = Loader(source, options, target.name, folder=folder)
        loader.driver(target.architecture)
        verifier = Verifier(loader, options, job)
    except Fail as error:
        if not isinstance(error.__cause__, CacheMiss):
            raise
        return [str(error.__cause__)]
    points = verifier.cover()
    if target in runnable_targets():
        verifier.run(points)
    elif verifier.coverage.hidden:
        raise Fail(f"{ONLY_BY_RUNNING.format(target.name)}. Verify it on one that can")
    missing, key = verifier.missing, _store_of(verifier).model
    if not missing:  # Other stages may stand in for one that has gone, for the shapes that were tried.
        missing += [f"the entry {name}" for name in _broken(_store_of(verifier), catalog.warmed_stages(folder, key))]
    if not (catalog.is_described(folder, key) and catalog.warmups_of(folder, key)):
        missing.append("the record of its warm-up")
    if missing and (trouble := trouble_in(folder)):
        missing[-1] += f". {trouble}"
    return missing


def _warm(source: str | bytes, options: SessionOptions, target: Target, folder: Folder, job: Job) -> Warmer:
    def guide_for(other: Target) -> Warmer:
        with TemporaryDirectory(prefix="jitort-warmup-", ignore_cleanup_errors=True) as path:
            return _warm(warmer.loader.files.source, options, other, Folder(path, folder.limit), job)

    warmer = Warmer(Loader(source, options, target.name, folder=folder), options, job)
    warmer.loader.driver(target.architecture)
    warmer.complete(target, guide_for, lambda: folder.failure)
    return warmer


def _store_of(warmer: Warmer) -> DiskStore:
    assert isinstance(warmer.store, DiskStore)
    return warmer.store


def _broken(store: DiskStore, names: list[str]) -> list[str]:
    return [name for name in names if not ((stage := store.load(name)) and store.is_whole(stage))]


def _drop_broken_stages(store: DiskStore) -> None:
    """Those that were needed have been compiled again."""
    if broken := set(_broken(store, catalog.stages_of(store.folder, store.model))):
        with suppress(OSError):
            store.folder.trim(0, lambda entry: entry.name in broken)


def _keep_within_limit(folder: Folder, key: str) -> int | None:
    """If the warmed models do not fit, it takes back what has been written, and gives their bytes."""
    if not folder.written or not (needed := make_room(folder, key)):
        return None
    written = set(folder.written)
    folder.trim(0, lambda entry: entry.name in written)
    return needed


def _setting(
    given: SessionOptions | None, cpu: str | None, cache_dir: str | os.PathLike[str] | None, may_compile: bool
) -> tuple[SessionOptions, Target, Folder]:
    options = quiet(given)
    target = named_target(cpu) if cpu else choose_target(options._config.get(CPU_ENTRY))
    options._config |= {CACHE_ONLY: str(int(not may_compile)), CACHE_WEIGHTS: "1"}
    if cache_dir is not None:
        options._config[CACHE_DIR] = os.fsdecode(cache_dir)
    if (folder := cache_folder(options._config)) is None:
        raise InvalidArgument(f"There is no cache to warm up: {NO_FOLDER}")
    if not folder.limit or os.environ.get("JITORT_DUMP"):
        raise InvalidArgument("There is no cache to warm up: its size is 0, or JITORT_DUMP is set")
    return options, target, folder
