"""Joins the runtime to the compiler, which is imported only when it is needed."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from jitort.graph.file.formats import require_name_for
from jitort.ir.compiled.stage import HostStep
from jitort.ir.errors import Fail, InvalidArgument, ModelLoadCanceled
from jitort.loader import Loader
from jitort.runtime.cache.configuration import may_compile
from jitort.runtime.custom import NativeKernels, NativeNode
from jitort.runtime.memory.prepacked import PrepackedWeightsContainer
from jitort.runtime.options import SessionOptions
from jitort.runtime.session import pickling
from jitort.runtime.session.base import Session
from jitort.runtime.session.config import NO_FALLBACK, number
from jitort.runtime.session.providers import CPU, ProviderOptions, Providers, warn_of_others
from jitort.runtime.system.libraries import ARCHITECTURE
from jitort.runtime.system.processor import CPU_ENTRY, choose_target

if TYPE_CHECKING:
    from jitort.graph.model import Model
    from jitort.runtime.session.hardware import OrtEpAssignedSubgraph

_RECORD_ASSIGNMENT = "session.record_ep_graph_assignment_info"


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
        if isinstance(sess_options, SessionOptions):
            providers = providers or sess_options._providers
            if sess_options._config.get(NO_FALLBACK) == "1" and CPU in providers:
                raise InvalidArgument(f"{CPU} is asked for, and {NO_FALLBACK} forbids it")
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
        _check_cancellation(sess_options)
        options._freeze_initializers()
        loader = Loader(source, options, choose_target(options._config.get(CPU_ENTRY)).name, container, pickled_digests)
        _check_cancellation(sess_options)
        self._files = loader.files
        if callable(options._policy):
            from jitort.runtime.session.hardware import consult

            consult(options._policy, loader.signature.metadata["custom_metadata_map"])
        if path := options.optimized_model_filepath:
            self._save(path, "session.optimized_model_external_initializers_file_name")
        if options._config.get("ep.context_enable") == "1":
            path = options._config.get("ep.context_file_path") or context_path(source)
            require_new(path)
            self._save(path, "ep.context_model_external_initializers_file_name")
        if self._custom.native and may_compile(options._config):
            _prepare_kernels(self._custom.native, loader._read_model().model)
        self._start(loader.signature, loader.compile, loader.store, loader.driver(ARCHITECTURE))

    def get_provider_graph_assignment_info(self) -> list[OrtEpAssignedSubgraph]:
        """Each node of the model's file, as a subgraph of its own on the CPU."""
        from jitort.graph.file.saving import listed_nodes
        from jitort.runtime.session.hardware import OrtEpAssignedNode, OrtEpAssignedSubgraph

        if self._options._config.get(_RECORD_ASSIGNMENT) != "1":
            raise Fail(f"The config entry {_RECORD_ASSIGNMENT} must be 1 for a session to tell where its nodes run")
        return [OrtEpAssignedSubgraph((OrtEpAssignedNode(*node),)) for node in listed_nodes(self._files)]

    def _save(self, path: str, location_entry: str) -> None:
        from jitort.graph.file.saving import in_one_file, save, self_contained

        config = self._options._config
        least = number(config, "session.optimized_model_external_initializers_min_size_in_bytes")
        placement = in_one_file(config[location_entry], least) if config.get(location_entry) else None
        save(self_contained(self._files, self._options._initializers), path, placement)

    def __getstate__(self) -> dict[str, Any]:
        return pickling.pack(self._files, self._options)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._open(*pickling.unpack(state))


def context_path(source: str | bytes) -> str:
    """Where onnxruntime puts a compiled model unless it is told."""
    if isinstance(source, bytes):
        raise InvalidArgument("The model came as bytes, so the compiled model needs a path of its own")
    return f"{os.path.splitext(source)[0]}_ctx.onnx"


def require_new(path: str) -> None:
    if os.path.exists(path):
        raise Fail(f"The compiled model cannot be written, since {path} exists already")


def _prepare_kernels(operators: Mapping[str, NativeKernels], model: Model) -> None:
    overridable = {info.name for info in model.signature.overridable}
    for node in [node for graph in model.graphs.values() for node in graph.nodes]:
        if node.operator in operators and not node.subgraphs:
            constants = {name: model.weights[name].load for name in model.weights.keys() & {*node.inputs} - overridable}
            step = HostStep(node.operator, node.inputs, node.outputs, node.attributes, node.place)
            operators[node.operator].prepare(NativeNode(step, node.name, node.version, constants))


def _check_cancellation(options: SessionOptions | None) -> None:
    """On the caller's own options, which another thread may have changed meanwhile."""
    if options and options._is_load_cancelled:
        raise ModelLoadCanceled("Loading the model was canceled by set_load_cancellation_flag")


def _require_onnx_output(options: SessionOptions) -> None:
    if options.optimized_model_filepath:
        require_name_for("ONNX", options.optimized_model_filepath, "optimized_model_filepath")
        if (asked := options._config.get("session.save_model_format") or "ONNX") != "ONNX":
            raise InvalidArgument(f"session.save_model_format is {asked!r}, and jitort writes only ONNX")
