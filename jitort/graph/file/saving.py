"""Makes copies of a model, for other programs to read."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import Message

from jitort.graph.file.parsing import parse_model
from jitort.graph.file.tensors import TensorReader
from jitort.ir.errors import Fail
from jitort.ir.model_files import ModelFiles

_MOST_INLINE_BYTES = 1 << 30  # Protobuf stops at twice this.


def save_copy(source: str | bytes, path: str, data_folder: str | None, replacements: Mapping[str, np.ndarray]) -> None:
    """The copy needs none of the original's files. If it is large, its weights lie beside it in `<path>.data`."""
    model, data = parse_model(ModelFiles(source, data_folder), whole=True)
    reader = TensorReader(data)
    for tensor in model.graph.initializer:
        if tensor.name in replacements:
            tensor.CopyFrom(onnx.numpy_helper.from_array(replacements[tensor.name], tensor.name))
    size = 0
    for tensor in _tensors(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            tensor.CopyFrom(onnx.numpy_helper.from_array(reader.read(tensor, tensor.name).load(), tensor.name))
        size += tensor.ByteSize()
    try:
        if size > _MOST_INLINE_BYTES:
            open(f"{path}.data", "wb").close()  # onnx appends to it.
        location = f"{os.path.basename(path)}.data"
        onnx.save_model(model, path, "protobuf", save_as_external_data=size > _MOST_INLINE_BYTES, location=location)
    except OSError as error:
        raise Fail(f"Cannot write the model to {path}: {error.strerror}") from None


def without_links(source: str | bytes) -> tuple[onnx.ModelProto, str]:
    """The model with its external data named by real paths, and the folder that they start from.

    Other engines refuse links such as those of Hugging Face's cache. The folder is empty if there is no external data.
    """
    files = ModelFiles(source)
    model, _ = parse_model(files, whole=True)
    entries = _locations(model)
    paths = [files.locate(entry.value) for entry in entries]
    folder = os.path.commonpath([path.parent for path in paths]) if paths else ""
    for entry, path in zip(entries, paths):
        entry.value = str(path.relative_to(folder))
    return model, folder


def copy_if_linked(path: str, folder: str) -> str:
    """A path for engines that refuse links: that of a copy in the folder if the external data is behind any."""
    files = ModelFiles(path)
    real = {entry.value: files.locate(entry.value) for entry in _locations(parse_model(files)[0])}
    if all(each == Path(path).parent.resolve() / location for location, each in real.items()):
        return path
    for location, each in real.items():
        Path(folder, location).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(each, Path(folder, location))
    return shutil.copy(path, folder)


def _locations(model: onnx.ModelProto) -> list[onnx.StringStringEntryProto]:
    external = (tensor for tensor in _tensors(model) if tensor.data_location == onnx.TensorProto.EXTERNAL)
    return [entry for tensor in external for entry in tensor.external_data if entry.key == "location"]


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    pending: list[Any] = [model]
    while pending:
        message = pending.pop()
        if isinstance(message, onnx.TensorProto):
            yield message
            continue
        for field, value in message.ListFields():
            if field.message_type:
                pending.extend([value] if isinstance(value, Message) else value)
