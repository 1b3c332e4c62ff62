"""Joins the runtime to the compiler, which is imported only when it is needed."""

from __future__ import annotations

import os
from typing import Any

from jitort.ir.errors import InvalidArgument
from jitort.ir.formats import require_name_for
from jitort.loader import Loader
from jitort.runtime.machine import CPU_ENTRY, choose_target
from jitort.runtime.options import SessionOptions
from jitort.runtime.pickling import DATA_FOLDER, Origin
from jitort.runtime.prepacked import PrepackedWeightsContainer
from jitort.runtime.providers import ProviderOptions, Providers, warn_of_others
from jitort.runtime.session import Session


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
        _require_onnx_output(self._options)
        warn_of_others(providers)
        self._load(source, prepacked_weights_container)

    def _load(self, source: str | bytes, container: PrepackedWeightsContainer | None) -> None:
        options = self._options
        loader = Loader(source, options, choose_target(options._config.get(CPU_ENTRY)).name, container)
        if options.optimized_model_filepath:
            from jitort.graph.saving import save_copy

            save_copy(source, options.optimized_model_filepath, options._config.get(DATA_FOLDER), options._initializers)
        self._start(loader.signature, loader.compile, loader.store, loader.driver())

    def __getstate__(self) -> dict[str, Any]:
        return self._origin.pack(self._options)

    def __setstate__(self, state: dict[str, Any]) -> None:
        InferenceSession.__init__(self, *Origin.unpack(state))


def _require_onnx_output(options: SessionOptions) -> None:
    if options.optimized_model_filepath:
        require_name_for("ONNX", options.optimized_model_filepath, "optimized_model_filepath")
        if (asked := options._config.get("session.save_model_format") or "ONNX") != "ONNX":
            raise InvalidArgument(f"session.save_model_format is {asked!r}, and jitort writes only ONNX")
