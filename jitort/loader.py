"""Gets a model ready for a session: from the cache as far as it goes, and else from the compiler."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import xxhash

from jitort.ir.compiled.image import Image
from jitort.ir.compiled.signature import Signature
from jitort.ir.compiled.stage import Entry, Sample, Stage, Store
from jitort.ir.errors import Fail, NeedsCopy
from jitort.ir.model_files import DATA_FOLDER, MODEL, ModelFiles
from jitort.ir.program import Settings
from jitort.runtime.cache.catalog import About, describe
from jitort.runtime.cache.configuration import NO_FOLDER, cache_folder, may_compile, stores_any_weights
from jitort.runtime.cache.disk import DiskStore
from jitort.runtime.cache.folder import Folder
from jitort.runtime.cache.keys import hash_of, key_of, sources_are_unchanged, versions
from jitort.runtime.cache.misses import WARM_AGAIN, why_model_is_missing
from jitort.runtime.cache.prebuilt import prebuilt_driver, prebuilt_routines
from jitort.runtime.cache.sources import CachedFiles
from jitort.runtime.execution.dispatch import describe_stage
from jitort.runtime.execution.store import MemoryStore
from jitort.runtime.logs import Log
from jitort.runtime.memory.prepacked import PrepackedWeightsContainer
from jitort.runtime.options import GraphOptimizationLevel, SessionOptions
from jitort.runtime.session.config import PRECISION, choose_precision, refuse_unsupported, requirements
from jitort.runtime.system.float_mode import DefaultFloatMode
from jitort.runtime.system.locks import COMPILING
from jitort.runtime.system.processor import default_threads
from jitort.runtime.system.side_threads import on_deep_stack

if TYPE_CHECKING:
    from jitort.compiler import Compiler

T = TypeVar("T")

_MOST_LLVM_THREADS = 4  # Python cannot feed more.
_COPYING = (
    "A stream copies its state on every run, since the warm-up did not cover writing it in place. "
    "Give `jitort warmup` its sizes, and each carried pair as --carry OUTPUT=INPUT"
)


class CacheMiss(Exception):
    """The cause of the failure, where compiling is forbidden."""


class Loader:
    """It imports the compiler, and has it read the model, only when the cache lacks something."""

    def __init__(
        self,
        source: str | bytes,
        options: SessionOptions,
        target: str,
        container: PrepackedWeightsContainer | None = None,
        pickled_digests: Mapping[str | None, str] = {},
        folder: Folder | None = None,
    ) -> None:
        """The options' initializers must not change. `pickled_digests` say what files must hold, by location."""
        config = options._config
        self.settings, self._replacements = _settings(options, target), options._initializers
        self._container = container
        self._compiler: Compiler | None = None
        self._folder, self._may_compile = folder or cache_folder(config), may_compile(config)
        self._log, self._has_warned = options._log(), False
        self._options_hash = self._locations = ""
        shared, stores_any = None if container is None else container._packed, stores_any_weights(config)
        self.store: MemoryStore
        self.files: ModelFiles
        # A dump shows only what is compiled.
        if self._folder and self._folder.limit and not os.environ.get("JITORT_DUMP"):
            self.store = DiskStore(self._folder, shared)
            self._folder.on_ignored = partial(_warn_of_ignored, self._log, self._folder.path)
            self.files = CachedFiles(
                source,
                config.get(DATA_FOLDER),
                self._folder,
                may_compile=self._may_compile,
                stores_any=stores_any,
                has_replacements=bool(self._replacements),
                given=options._files,
            )
            _require_unchanged(self.files, pickled_digests)
            with DefaultFloatMode():
                self.signature = self._recall(self.files, self.store)
        else:
            self.store, self.files = MemoryStore(shared), ModelFiles(source, config.get(DATA_FOLDER), options._files)
            _require_unchanged(self.files, pickled_digests)
            self.signature = self._read_model().signature

    def driver(self, architecture: str) -> Image:
        key = f"driver-{architecture}"
        if found := prebuilt_driver(architecture):
            return found
        if found := self.store.find_code(key):
            return self.store.ensure_code(key, lambda: found)
        self._check_may_compile("the code that drives kernels", lambda: WARM_AGAIN)
        return self.store.ensure_code(key, lambda: compiling(lambda: _build_driver(architecture)))

    def compile(self, entry: Entry, samples: Mapping[str, Sample], store: Store) -> Stage:
        """For a run. Where compiling is forbidden or unexpected, a stream or binding makes do with copying."""
        if entry.aliases and (not self._may_compile or (isinstance(store, DiskStore) and store.lacks_form(entry))):
            if entry.strided and not self._has_warned:
                self._has_warned = True
                self._log.write(logging.WARNING, _COPYING)
            raise NeedsCopy("the cache may have the stage that copies")
        self._check_may_compile(describe_stage(entry, samples.values()), self.store.why_missing)
        return self.compile_ahead(entry, samples, store)

    def compile_ahead(self, entry: Entry, samples: Mapping[str, Sample], store: Store) -> Stage:
        try:
            compiler = self._read_model()
            return compiling(lambda: compiler.stage(entry, samples, store))
        finally:
            self.files.page_out()

    def about(self) -> About:
        """As far as the model's files have been read."""
        files, key = self.files, self.store.model if isinstance(self.store, DiskStore) else ""
        name = os.path.basename(files.source) if isinstance(files.source, str) else "model in memory"
        digests = [files.digest(location) for location in sorted(files.contents, key=lambda each: each or "")]
        return About(key, self._locations, name, digests, self.settings.target, self._options_hash, versions())

    def _recall(self, files: CachedFiles, store: DiskStore) -> Signature:
        """Work out the model's key, and return its signature. Both depend on external data, which the model names."""
        replaced = sorted((name, _fingerprint(array)) for name, array in self._replacements.items())
        own = key_of(files.digest(MODEL), self.settings, replaced)
        self._locations = f"models/{own}.locations"
        self._options_hash = hash_of(self.settings._replace(target=""), replaced)
        known = locations = store.load(self._locations)
        if known is None:
            self._read_model()
            locations = [location for location in files.contents if location is not MODEL]
        for location in locations:
            files.external(location)
        store.model = key_of(own, [files.digest(location) for location in locations])
        store.stores_model = files.may_be_stored
        if known is None:
            store.save(self._locations, locations)
        signature = store.load(f"models/{store.model}")
        if signature is None:
            signature = self._read_model().signature
            store.save(f"models/{store.model}", signature)
            if store.stores_model and sources_are_unchanged():
                describe(store.folder, self.about())
        return signature

    def _read_model(self) -> Compiler:
        if self._compiler is None:
            self._check_may_compile(self.files.name, self._why_model_is_missing)
            self.files.verify()
            self._compiler = compiling(self._new_compiler)
            if self._container is not None:
                self._container._adopt(self._compiler.model.weights)
            self.files.page_out()
        return self._compiler

    def _new_compiler(self) -> Compiler:
        from jitort.codegen.llvm.backend import Workers
        from jitort.runtime.system.processes import start_helper

        workers = Workers(start_helper, min(default_threads(), _MOST_LLVM_THREADS))
        with workers.starting():
            from jitort.compiler import Compiler

            routines = prebuilt_routines(self.settings.target)
            return Compiler(self.files, self.settings, self._replacements, workers=workers, routines=routines)

    def _check_may_compile(self, missing: str, why: Callable[[], str]) -> None:
        if self._may_compile:
            return
        forbidden = "Compiling is forbidden by jitort.cache_only or JITORT_CACHE_ONLY"
        if self._folder is None:
            raise Fail(f"{forbidden}, and there is no cache: {NO_FOLDER}")
        if not isinstance(self.store, DiskStore):
            switch = "JITORT_DUMP is set" if self._folder.limit else "its size is 0"
            raise Fail(f"{forbidden}, and the cache is off, since {switch}")
        lack = f"the cache in {self._folder.path} lacks {missing} for the CPU {self.settings.target}. {why()}"
        raise Fail(f"{forbidden}, and {lack}") from CacheMiss(lack)

    def _why_model_is_missing(self) -> str:
        assert self._folder and isinstance(self.files, CachedFiles)
        return why_model_is_missing(self._folder, self.about(), self.files.may_be_stored)


def _warn_of_ignored(log: Log, path: str, reason: str) -> None:
    log.write(logging.WARNING, f"The cache in {path} cannot be used in full. {reason}")


def _build_driver(architecture: str) -> Image:
    from jitort.compiler import build_driver

    return build_driver(architecture)


def compiling(work: Callable[[], T]) -> T:
    """The compiler is imported and used by one thread at a time, on a stack that is deep enough."""

    def locked() -> T:
        with COMPILING:
            return work()

    try:
        return on_deep_stack(locked)
    except MemoryError:
        raise Fail("Cannot allocate the memory to compile the model") from None


def _settings(options: SessionOptions, target: str) -> Settings:
    refuse_unsupported(options._config)
    return Settings(
        target,
        fuse=options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL,
        custom=tuple(each.declaration for each in options._operators.values()),
        check_finite=options.check_finite,
        round_activations=options._config.get("mlas.qnbit.force_fp32") != "1",
        requirements=(required := requirements(options._config)),
        required_sizes=tuple(sorted(options._sizes_by_name.items())) if required else (),
        precision=choose_precision(options._config.get(PRECISION)),
    )


def _require_unchanged(files: ModelFiles, digests: Mapping[str | None, str]) -> None:
    for location, digest in digests.items():
        if location is not MODEL:
            files.external(location)
        if files.digest(location) != digest:
            what = files.name if location is MODEL else f"the external data {location!r} in {files.data_folder}"
            raise Fail(f"The pickled session cannot be restored: {what} has changed since the session was opened")


def _fingerprint(array: np.ndarray) -> tuple[str, tuple[int, ...], str]:
    content = ascii(array.tolist()).encode() if array.dtype == object else array.reshape(-1).view(np.uint8).data
    return repr(array.dtype), array.shape, xxhash.xxh3_128_hexdigest(content)
