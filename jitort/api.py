"""Joins the runtime to the compiler, which is imported only when it is needed."""

from __future__ import annotations

import os
from typing import Any

from jitort.ir.program import Settings
from jitort.runtime.locks import COMPILING
from jitort.runtime.machine import choose_target
from jitort.runtime.options import GraphOptimizationLevel, SessionOptions
from jitort.runtime.pickling import DATA_FOLDER, Origin
from jitort.runtime.prepacked import PrepackedWeightsContainer
from jitort.runtime.providers import ProviderOptions, Providers, warn_of_others
from jitort.runtime.session import Session
from jitort.runtime.store import MemoryStore


class InferenceSession(Session):
    """Runs the ONNX model at a path, or in bytes."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        *,
        prepacked_weights_container: PrepackedWeightsContainer | None = None,
        **ignored: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"A model must be a path or bytes, and this is a {type(path_or_bytes).__name__}")
        source = path_or_bytes if isinstance(path_or_bytes, bytes) else os.fsdecode(path_or_bytes)
        # Libraries read these two of onnxruntime's private attributes.
        self._model_path = source if isinstance(source, str) else None
        self._model_bytes = source if isinstance(source, bytes) else None
        self._origin = Origin(source)
        super().__init__(sess_options)
        warn_of_others(providers)
        self._load(source, prepacked_weights_container)

    def _load(self, source: str | bytes, container: PrepackedWeightsContainer | None) -> None:
        options = self._options
        fuse = options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL
        settings = Settings(choose_target().name, fuse)
        data_folder = options._config.get(DATA_FOLDER)
        store = MemoryStore(None if container is None else container._packed)
        with COMPILING:
            from jitort.compiler import Compiler, build_driver

            compiler = Compiler(source, settings, data_folder=data_folder, replacements=options._initializers)
            if container is not None:
                container._adopt(compiler.model.weights)
            driver = store.offer_kernel(f"driver-{settings.target}", lambda: build_driver(settings.target))
        if options.optimized_model_filepath:
            from jitort.graph.saving import save_copy

            save_copy(source, options.optimized_model_filepath, data_folder, options._initializers)
        self._start(compiler.signature, compiler.stage, store, driver)

    def __getstate__(self) -> dict[str, Any]:
        return self._origin.pack(self._options)

    def __setstate__(self, state: dict[str, Any]) -> None:
        InferenceSession.__init__(self, *Origin.unpack(state))
