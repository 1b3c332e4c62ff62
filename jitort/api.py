"""Joins the runtime to the compiler, which is imported only when it is needed."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from jitort.graph.file.formats import require_name_for
from jitort.ir.errors import InvalidArgument
from jitort.loader import Loader
from jitort.runtime.memory.prepacked import PrepackedWeightsContainer
from jitort.runtime.options import SessionOptions
from jitort.runtime.session import pickling
from jitort.runtime.session.base import Session
from jitort.runtime.session.providers import ProviderOptions, Providers, warn_of_others
from jitort.runtime.system.libraries import ARCHITECTURE
from jitort.runtime.system.processor import CPU_ENTRY, choose_target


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
        warn_of_others(providers)
        self._open(source, sess_options, {}, prepacked_weights_container)

    def _open(
        self,
        source: str | bytes,
        sess_options: SessionOptions | None,
        pickled_digests: Mapping[str | None, str],
        container: PrepackedWeightsContainer | None = None,
    ) -> None:
        # Libraries read these two of onnxruntime's private attributes.
        self._model_path = source if isinstance(source, str) else None
        self._model_bytes = source if isinstance(source, bytes) else None
        super().__init__(sess_options)
        options = self._options
        _require_onnx_output(options)
        options._freeze_initializers()
        loader = Loader(source, options, choose_target(options._config.get(CPU_ENTRY)).name, container, pickled_digests)
        self._files = files = loader.files
        if options.optimized_model_filepath:
            from jitort.graph.file.saving import save_copy

            save_copy(files.source, options.optimized_model_filepath, files.data_folder, options._initializers)
        self._start(loader.signature, loader.compile, loader.store, loader.driver(ARCHITECTURE))

    def __getstate__(self) -> dict[str, Any]:
        return pickling.pack(self._files, self._options)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._open(*pickling.unpack(state))


def _require_onnx_output(options: SessionOptions) -> None:
    if options.optimized_model_filepath:
        require_name_for("ONNX", options.optimized_model_filepath, "optimized_model_filepath")
        if (asked := options._config.get("session.save_model_format") or "ONNX") != "ONNX":
            raise InvalidArgument(f"session.save_model_format is {asked!r}, and jitort writes only ONNX")
