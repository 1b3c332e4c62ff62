"""Makes copies of a model, for other programs to read."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from google.protobuf.message import Message

from jitort.graph.file.parsing import parse_model
from jitort.graph.file.tensors import TensorReader
from jitort.ir.errors import Fail
from jitort.ir.model_files import ModelFiles

_MOST_INLINE_BYTES = 1 << 30  # Protobuf stops at twice this.
_LEAST_EXTERNAL_BYTES = 1024

# Given an initializer and its size in bytes, the file for it, from the model's folder. With None it stays in the model.
Placement = Callable[[onnx.TensorProto, int], str | None]


def self_contained(files: ModelFiles, replacements: Mapping[str, np.ndarray]) -> onnx.ModelProto:
    """A copy that needs none of the original's files."""
    model, data = parse_model(files.again(), whole=True)
    reader = TensorReader(data)
    for tensor in model.graph.initializer:
        if tensor.name in replacements:
            tensor.CopyFrom(onnx.numpy_helper.from_array(replacements[tensor.name], tensor.name))
    for tensor in _tensors(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            tensor.CopyFrom(onnx.numpy_helper.from_array(reader.read(tensor, tensor.name).load(), tensor.name))
    return model


def in_one_file(location: str, least_bytes: int | None = None) -> Placement:
    least = _LEAST_EXTERNAL_BYTES if least_bytes is None else least_bytes
    return lambda tensor, size: location if size >= least else None


def move_out(model: onnx.ModelProto, folder: str, placement: Placement) -> None:
    """Writes initializers to files of external data."""
    with ExitStack() as stack:
        files: dict[str, BinaryIO] = {}
        for graph in _within(model, onnx.GraphProto):
            for tensor in graph.initializer:
                if tensor.data_type == onnx.TensorProto.STRING:
                    continue
                content = tensor.raw_data or onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor)).raw_data
                if not content or not (location := placement(tensor, len(content))):
                    continue
                path = os.path.normpath(os.path.join(folder, location))
                try:
                    file = files[path] = files.get(path) or stack.enter_context(open(path, "wb"))
                    offset = file.tell()
                    file.write(content)
                    file.flush()
                except OSError as error:
                    raise Fail(f"Cannot write external data to {path}: {error.strerror}") from None
                point_to(tensor, location, offset, len(content))


def point_to(tensor: onnx.TensorProto, location: str, offset: int, length: int) -> None:
    """Drops the tensor's data, which now lies there."""
    tensor.CopyFrom(onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims))
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in dict(location=location, offset=offset, length=length).items():
        tensor.external_data.add(key=key, value=str(value))


def save(model: onnx.ModelProto, path: str, placement: Placement | None = None) -> None:
    """Without a placement, the weights of a large model lie beside it in `<path>.data`."""
    if placement is None and sum(tensor.ByteSize() for tensor in _tensors(model)) > _MOST_INLINE_BYTES:
        placement = in_one_file(f"{os.path.basename(path)}.data")
    if placement:
        move_out(model, os.path.dirname(path), placement)
    try:
        Path(path).write_bytes(model.SerializeToString())
    except OSError as error:
        raise Fail(f"Cannot write the model to {path}: {error.strerror}") from None


def listed_nodes(files: ModelFiles) -> list[tuple[str, str, str]]:
    """The name, domain and operator of each node, in subgraphs too."""
    graphs = _within(parse_model(files.again())[0], onnx.GraphProto)
    return [(node.name, node.domain, node.op_type) for graph in graphs for node in graph.node]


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
    return _within(model, onnx.TensorProto)


def _within(model: onnx.ModelProto, kind: type) -> Iterator[Any]:
    pending: list[Any] = [model]
    while pending:
        message = pending.pop()
        if isinstance(message, kind):
            yield message
        if not isinstance(message, onnx.TensorProto):
            for field, value in message.ListFields():
                if field.message_type:
                    pending.extend([value] if isinstance(value, Message) else value)
