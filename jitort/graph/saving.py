"""Writes a copy of a model."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import Message

from jitort.graph.files import parse_model
from jitort.graph.tensors import TensorReader
from jitort.ir.errors import Fail
from jitort.ir.files import ModelFiles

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
