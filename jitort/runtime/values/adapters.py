"""LoRA adapters: named tensors in an .onnx_adapter file, which a run is fed beside its inputs."""

from __future__ import annotations

import os
import struct
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from flatbuffers.number_types import Int32Flags, Int64Flags, Uint8Flags
from flatbuffers.table import Table

from jitort.ir.dtypes import STRING
from jitort.ir.layouts.packing import is_packed
from jitort.runtime.values.ort_value import OrtValue, element_type_of

_IDENTIFIER, _VERSION = b"TORT", 1
_FORMAT_VERSION, _ADAPTER_VERSION, _MODEL_VERSION, _PARAMETERS = range(4)  # the fields of the root table
_NAME, _DIMS, _DATA_TYPE, _RAW_DATA = range(4)  # and of a parameter


class AdapterFormat:
    """The contents of an adapter's file."""

    def __init__(self) -> None:
        self._adapter_version = self._model_version = 0
        self._values: dict[str, OrtValue] = {}

    @staticmethod
    def read_adapter(file_path: str | os.PathLike[str]) -> AdapterFormat:
        return AdapterFormat._read(Path(file_path).read_bytes, os.fspath(file_path))

    @staticmethod
    def _read(content: Callable[[], bytes], name: str) -> AdapterFormat:
        adapter = AdapterFormat()
        try:
            adapter._parse(content())
        except (OSError, ValueError, TypeError, IndexError, struct.error) as error:
            raise RuntimeError(f"Cannot read the adapter {name}: {error}") from None
        return adapter

    def export_adapter(self, file_path: str | os.PathLike[str]) -> None:
        builder = flatbuffers.Builder()
        parameters = [_write_parameter(builder, name, value) for name, value in self._values.items()]
        builder.StartVector(4, len(parameters), 4)
        for parameter in reversed(parameters):
            builder.PrependUOffsetTRelative(parameter)
        vector = builder.EndVector()
        builder.StartObject(4)
        builder.PrependInt32Slot(_FORMAT_VERSION, _VERSION, 0)
        builder.PrependInt32Slot(_ADAPTER_VERSION, self._adapter_version, 0)
        builder.PrependInt32Slot(_MODEL_VERSION, self._model_version, 0)
        builder.PrependUOffsetTRelativeSlot(_PARAMETERS, vector, 0)
        builder.Finish(builder.EndObject(), _IDENTIFIER)
        try:
            Path(file_path).write_bytes(builder.Output())
        except OSError as error:
            raise RuntimeError(f"Cannot write the adapter {os.fspath(file_path)}: {error.strerror}") from None

    def get_format_version(self) -> int:
        return _VERSION

    def get_adapter_version(self) -> int:
        return self._adapter_version

    def set_adapter_version(self, adapter_version: int) -> None:
        self._adapter_version = adapter_version

    def get_model_version(self) -> int:
        return self._model_version

    def set_model_version(self, model_version: int) -> None:
        self._model_version = model_version

    def get_parameters(self) -> dict[str, OrtValue]:
        return dict(self._values)

    def set_parameters(self, params: Mapping[str, OrtValue]) -> None:
        self._values = {name: OrtValue(value) for name, value in params.items()}

    def _parse(self, content: bytes) -> None:
        if content[4:8] != _IDENTIFIER:
            raise ValueError("it is not in the format of adapters")
        root = Table(content, int.from_bytes(content[:4], "little"))
        if (version := _integer(root, _FORMAT_VERSION)) != _VERSION:
            raise ValueError(f"its format has the version {version}, and only {_VERSION} is known")
        self._adapter_version, self._model_version = _integer(root, _ADAPTER_VERSION), _integer(root, _MODEL_VERSION)
        if vector := _place(root, _PARAMETERS):
            starts = range(root.Vector(vector), root.Vector(vector) + 4 * root.VectorLen(vector), 4)
            self._values = dict(_read_parameter(Table(content, root.Indirect(start))) for start in starts)


class LoraAdapter:
    """What `RunOptions.add_active_adapter` takes."""

    def __init__(self) -> None:
        self._parameters: dict[str, np.ndarray] = {}

    def Load(self, file_path: str | os.PathLike[str]) -> None:
        self._take(AdapterFormat.read_adapter(file_path))

    def _take(self, adapter: AdapterFormat) -> None:
        self._parameters = {name: value.numpy() for name, value in adapter.get_parameters().items()}


def _place(table: Table, field: int) -> int:
    return table.Offset(4 + 2 * field)


def _integer(table: Table, field: int) -> int:
    return table.GetSlot(4 + 2 * field, 0, Int32Flags)


def _vector(table: Table, field: int, flags: Any) -> np.ndarray:
    if not (place := _place(table, field)):
        raise ValueError("a parameter is incomplete")
    return table.GetVectorAsNumpy(flags, place)


def _read_parameter(table: Table) -> tuple[str, OrtValue]:
    name, shape = _vector(table, _NAME, Uint8Flags).tobytes().decode(), _vector(table, _DIMS, Int64Flags).tolist()
    if min(shape, default=0) < 0:
        raise ValueError(f"{name!r} has the shape {shape}")
    dtype = _stored_type(name, _integer(table, _DATA_TYPE))
    return name, OrtValue(_vector(table, _RAW_DATA, Uint8Flags).copy().view(dtype).reshape(shape))


def _write_parameter(builder: flatbuffers.Builder, name: str, value: OrtValue) -> int:
    _stored_type(name, value.element_type())
    content = value.numpy().tobytes()
    builder.Prep(8, len(content))  # onnxruntime reads the elements where they lie.
    offsets = {
        _RAW_DATA: builder.CreateByteVector(content),
        _DIMS: builder.CreateNumpyVector(np.array(value.shape(), np.int64)),
        _NAME: builder.CreateString(name),
    }
    builder.StartObject(4)
    for field, offset in offsets.items():
        builder.PrependUOffsetTRelativeSlot(field, offset, 0)
    builder.PrependInt32Slot(_DATA_TYPE, value.element_type(), 0)
    return builder.EndObject()


def _stored_type(name: str, code: int) -> np.dtype:
    dtype = element_type_of(code)
    if dtype is STRING or is_packed(dtype):
        raise RuntimeError(f"The parameter {name!r} is a tensor({dtype}), which an adapter cannot hold")
    return dtype.numpy
