"""Joins the runtime to the compiler, which is imported only when it is needed."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

from jitort.ir.program import Settings
from jitort.runtime.locks import COMPILING
from jitort.runtime.machine import choose_target
from jitort.runtime.options import GraphOptimizationLevel, SessionOptions
from jitort.runtime.session import Session
from jitort.runtime.store import MemoryStore


class InferenceSession(Session):
    """Runs the ONNX model at a path, or in bytes."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"A model must be a path or bytes, and this is a {type(path_or_bytes).__name__}")
        source = path_or_bytes if isinstance(path_or_bytes, bytes) else os.fsdecode(path_or_bytes)
        options = deepcopy(sess_options or SessionOptions())
        fuse = options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL
        settings = Settings(choose_target().name, fuse)
        data_folder = options._config.get("session.model_external_initializers_file_folder_path")
        store = MemoryStore()
        with COMPILING:
            from jitort.compiler import Compiler, build_driver

            compiler = Compiler(source, settings, data_folder=data_folder)
            driver = store.offer_kernel(f"driver-{settings.target}", lambda: build_driver(settings.target))
        super().__init__(compiler.signature, compiler.stage, store, driver, options)
