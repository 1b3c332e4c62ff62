"""onnxruntime's ModelCompiler. As on its CPU provider, the result is an ONNX model that has been checked."""

from __future__ import annotations

import os
from collections.abc import Callable
from copy import copy
from enum import IntFlag
from typing import NamedTuple

import onnx

from jitort.api import InferenceSession, context_path, require_new
from jitort.graph.file.saving import Placement, in_one_file, move_out, point_to, save, self_contained
from jitort.ir.errors import Fail, InvalidArgument
from jitort.runtime.options import GraphOptimizationLevel, SessionOptions
from jitort.runtime.values.ort_value import OrtValue


class OrtCompileApiFlags(IntFlag):
    NONE = 0
    ERROR_IF_NO_NODES_COMPILED = 1
    ERROR_IF_OUTPUT_FILE_EXISTS = 2


class OrtExternalInitializerInfo(NamedTuple):
    filepath: str
    file_offset: int
    byte_size: int


Locate = Callable[[str, OrtValue, OrtExternalInitializerInfo | None], OrtExternalInitializerInfo | None]


class ModelCompiler:
    def __init__(
        self,
        sess_options: SessionOptions,
        input_model_path_or_bytes: str | os.PathLike[str] | bytes,
        embed_compiled_data_into_model: bool = False,
        external_initializers_file_path: str | os.PathLike[str] | None = None,
        external_initializers_size_threshold: int = 1024,
        flags: int = OrtCompileApiFlags.NONE,
        graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_DISABLE_ALL,
        get_initializer_location_func: Locate | None = None,
    ) -> None:
        """`get_initializer_location_func(name, value, None)` stores an initializer and says where, or gives None."""
        source = input_model_path_or_bytes
        self._source = source if isinstance(source, bytes) else os.fspath(source)
        if not self._source:
            raise ValueError("The model's path or bytes are empty")
        self._options, self._flags, self._locate = copy(sess_options), flags, get_initializer_location_func
        self._options._config.pop("ep.context_enable", None)
        self._placement: Placement | None = None
        if external_initializers_file_path:
            location = os.fspath(external_initializers_file_path)
            self._placement = in_one_file(location, external_initializers_size_threshold)

    def compile_to_file(self, output_model_path: str | os.PathLike[str] | None = None) -> None:
        path = os.fspath(output_model_path or context_path(self._source))
        if self._flags & OrtCompileApiFlags.ERROR_IF_OUTPUT_FILE_EXISTS:
            require_new(path)
        save(self._model(), path, self._placement)

    def compile_to_bytes(self) -> bytes:
        model = self._model()
        if self._placement:
            move_out(model, "", self._placement)
        return model.SerializeToString()

    def compile_to_stream(self, write_function: Callable[[bytes], object]) -> None:
        content = self.compile_to_bytes()
        try:
            write_function(content)
        except Exception as error:
            raise Fail(f"The function that writes the model failed: {error}") from error

    def _model(self) -> onnx.ModelProto:
        session = InferenceSession(self._source, self._options)
        if self._flags & OrtCompileApiFlags.ERROR_IF_NO_NODES_COMPILED:
            raise Fail("Unable to compile any nodes into the model: jitort keeps code in its cache. See jitort.warmup")
        model = self_contained(session._files, session._options._initializers)
        if self._locate:
            for tensor in model.graph.initializer:
                _relocate(tensor, self._locate)
        return model


def _relocate(tensor: onnx.TensorProto, locate: Locate) -> None:
    value = OrtValue(onnx.numpy_helper.to_array(tensor))
    if (place := locate(tensor.name, value, None)) is None:
        return
    if place.file_offset < 0 or place.byte_size != value.tensor_size_in_bytes():
        raise InvalidArgument(f"{tensor.name!r} has {value.tensor_size_in_bytes()} bytes, and cannot lie at {place}")
    point_to(tensor, *place)
