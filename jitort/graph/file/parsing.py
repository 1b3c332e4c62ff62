"""Parses a model's file."""

from __future__ import annotations

import numpy as np
from google.protobuf.message import DecodeError

from jitort.graph.file.wire import merge_in_pieces, set_aside_tensors
from jitort.graph.standard import IR_VERSION, ModelProto
from jitort.ir import errors
from jitort.ir.model_files import MODEL, ModelFiles


class TensorData:
    """The bytes of a model's tensors, as views of its files."""

    def __init__(self, files: ModelFiles, set_aside: dict[bytes, memoryview]) -> None:
        self._files, self._set_aside = files, set_aside

    def raw(self, raw_data: bytes) -> np.ndarray:
        return np.frombuffer(self._set_aside.get(raw_data, raw_data), np.uint8)

    def external(self, location: str, offset: int, size: int) -> np.ndarray:
        content = self._files.external(location)
        if offset + size > len(content):
            raise errors.Fail(
                f"The external data {location!r} is too short: it has {len(content)} bytes, and needs {offset + size}"
            )
        return content[offset : offset + size]


def parse_model(files: ModelFiles, whole: bool = False) -> tuple[ModelProto, TensorData]:
    """Unless the proto is to be `whole`, its large tensors can be read only through the TensorData."""
    what, content = files.name, files.contents[MODEL].data
    if not content:
        raise errors.InvalidArgument(f"No graph was found: {what} is empty")
    if _is_ort_format(content):
        from jitort.graph.file.ort_format import parse_ort_format

        model, set_aside = parse_ort_format(content, what, whole)
    else:
        encoded, set_aside = (bytes(content), {}) if whole else set_aside_tensors(content)
        try:
            model = _decoded(encoded)
        except (DecodeError, UnicodeDecodeError, LookupError):
            raise errors.InvalidProtobuf(f"Protobuf parsing failed: {what} {_diagnosis(content)}") from None
    if not model.HasField("graph"):
        raise errors.InvalidArgument(f"No graph was found: {what} {_diagnosis(content)}")
    if not model.opset_import:
        raise errors.Fail(f"No opset is imported: {what} {_diagnosis(content)}")
    if not 0 < model.ir_version <= IR_VERSION:
        raise errors.Fail(f"Unsupported model IR version {model.ir_version}: the newest known is {IR_VERSION}")
    return model, TensorData(files, set_aside)


def _is_ort_format(content: memoryview) -> bool:
    """An ONNX file has its producer's name in the same place, after the tags of its first two fields."""
    return content[4:8] == b"ORTM" and bytes(content[0:4:2]) != b"\x08\x12"


def _decoded(encoded: bytes) -> ModelProto:
    try:
        return ModelProto.FromString(encoded)
    except DecodeError:  # It may only be nested too deeply for protobuf.
        model = ModelProto()
        merge_in_pieces(model, memoryview(encoded))
        return model


def _diagnosis(content: memoryview) -> str:
    start = bytes(content[:256]).lstrip().lower()
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not an ONNX model; `git lfs pull` fetches the real file"
    if start.startswith((b"<!doctype html", b"<html")):
        return "is an HTML page, not an ONNX model; the download went wrong"
    return "is truncated, corrupt or not an ONNX model"
