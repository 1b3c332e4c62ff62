"""Gets a model ready for a session: from the cache as far as it goes, and else from the compiler."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from jitort.ir.errors import Fail, NeedsCopy
from jitort.ir.files import MODEL, ModelFiles
from jitort.ir.program import Entry, Routine, Settings, Signature, Stage, Store
from jitort.runtime.cache.configuration import cache_folder, may_compile
from jitort.runtime.cache.disk import DiskStore
from jitort.runtime.cache.keys import key_of
from jitort.runtime.cache.sources import CachedFiles
from jitort.runtime.locks import COMPILING
from jitort.runtime.options import GraphOptimizationLevel, SessionOptions
from jitort.runtime.pickling import DATA_FOLDER
from jitort.runtime.prepacked import PrepackedWeightsContainer
from jitort.runtime.store import MemoryStore

if TYPE_CHECKING:
    from jitort.compiler import Compiler


class Loader:
    """It imports the compiler, and has it read the model, only when the cache lacks something."""

    def __init__(
        self,
        source: str | bytes,
        options: SessionOptions,
        target: str,
        container: PrepackedWeightsContainer | None = None,
    ) -> None:
        fuse = options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL
        declarations = tuple(each.declaration for each in options._operators.values())
        self._settings = Settings(target, fuse, declarations, options.check_finite)
        self._replacements = {name: np.array(array, order="C") for name, array in options._initializers.items()}
        self._container = container
        self._compiler: Compiler | None = None
        self._folder, self._may_compile = cache_folder(options._config), may_compile(options._config)
        shared, data_folder = None if container is None else container._packed, options._config.get(DATA_FOLDER)
        self.store: MemoryStore
        self._files: ModelFiles
        if self._folder.limit and not os.environ.get("JITORT_DUMP"):  # A dump shows only what is compiled.
            self.store = DiskStore(self._folder, shared)
            self._files = CachedFiles(source, data_folder, self._folder, self._may_compile)
            with COMPILING:
                self.signature = self._recall(self._files, self.store)
        else:
            self.store, self._files = MemoryStore(shared), ModelFiles(source, data_folder)
            with COMPILING:
                self.signature = self._read_model().signature

    def driver(self) -> Routine:
        key = f"driver-{self._settings.target}"
        with COMPILING:
            if found := self.store.find_kernel(key):
                return found
            self._require_leave("the code that drives kernels")
            from jitort.compiler import build_driver

            return self.store.offer_kernel(key, lambda: build_driver(self._settings.target))

    def compile(self, entry: Entry, values: Mapping[str, Any], store: Store) -> Stage:
        """To be called under the compile lock."""
        if entry.rooms and not self._may_compile:
            raise NeedsCopy("the cache may have the stage that copies")
        shapes = {info.name: list(getattr(values[info.name], "shape", ())) for info in entry.available}
        self._require_leave(f"a stage that computes {list(entry.wanted)} from the shapes {shapes}")
        try:
            return self._read_model().stage(entry, values, store)
        finally:
            self._files.page_out()

    def _recall(self, files: CachedFiles, store: DiskStore) -> Signature:
        """Work out the model's key, and return its signature. Both depend on external data, which the model names."""
        replaced = sorted((name, _fingerprint(array)) for name, array in self._replacements.items())
        own = key_of(files.digests[MODEL], self._settings, replaced)
        locations = store.load(f"models/{own}.locations")
        if locations is None:
            self._read_model()
            locations = [location for location in files.contents if location is not MODEL]
            store.save(f"models/{own}.locations", locations)
        for location in locations:
            files.external(location)
        store.model = key_of(own, [files.digests[location] for location in locations])
        signature = store.load(f"models/{store.model}")
        if signature is None:
            signature = self._read_model().signature
            store.save(f"models/{store.model}", signature)
        return signature

    def _read_model(self) -> Compiler:
        if self._compiler is None:
            self._require_leave(self._files.name)
            from jitort.compiler import Compiler

            self._files.verify()
            self._compiler = Compiler(self._files, self._settings, self._replacements)
            self._replacements = {}  # The compiler has its own copies.
            if self._container is not None:
                self._container._adopt(self._compiler.model.weights)
            self._files.page_out()
        return self._compiler

    def _require_leave(self, missing: str) -> None:
        if not self._may_compile:
            raise Fail(
                f"Compiling is forbidden by jitort.cache_only or JITORT_CACHE_ONLY, and the cache in "
                f"{self._folder.path} lacks {missing} for the CPU {self._settings.target}. `jitort warmup` adds it"
            )


def _fingerprint(array: np.ndarray) -> tuple[str, tuple[int, ...], str]:
    content = ascii(array.tolist()).encode() if array.dtype == object else array.reshape(-1).view(np.uint8).data
    return repr(array.dtype), array.shape, xxhash.xxh3_128_hexdigest(content)
