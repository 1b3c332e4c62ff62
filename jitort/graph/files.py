"""Opens a model's file, and the files of its external data."""

from __future__ import annotations

import os
import stat
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from jitort.ir import errors


def parse_model(source: str | bytes) -> onnx.ModelProto:
    what = "the model" if isinstance(source, bytes) else source
    content = source if isinstance(source, bytes) else _read_file(source)
    if not content:
        raise errors.InvalidArgument(f"No graph was found: {what} is empty")
    try:
        model = onnx.ModelProto.FromString(content)
    except (DecodeError, UnicodeDecodeError):
        raise errors.InvalidProtobuf(f"Protobuf parsing failed: {what} {_diagnosis(content)}") from None
    if not model.HasField("graph"):
        raise errors.InvalidArgument(f"No graph was found: {what} {_diagnosis(content)}")
    if not model.opset_import:
        raise errors.Fail(f"No opset is imported: {what} {_diagnosis(content)}")
    if not 0 < model.ir_version <= onnx.IR_VERSION:
        raise errors.Fail(f"Unsupported model IR version {model.ir_version}: the newest known is {onnx.IR_VERSION}")
    return model


def _read_file(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except (OSError, ValueError) as error:
        raise errors.NoSuchFile(f"Cannot load the model from {path}: {_reason(error)}") from None


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


def _diagnosis(content: bytes) -> str:
    start = content[:256].lstrip().lower()
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not an ONNX model; `git lfs pull` fetches the real file"
    if start.startswith((b"<!doctype html", b"<html")):
        return "is an HTML page, not an ONNX model; the download went wrong"
    return "is truncated, corrupt or not an ONNX model"


class ExternalData:
    """Reads the files below a model's folder, and no others."""

    def __init__(self, source: str | bytes, folder: str | None) -> None:
        self._parts: dict[tuple[str, int, int], np.ndarray] = {}  # Tied weights name the same bytes.
        self._allowed: list[Path] = []  # Locations are relative to the first.
        if isinstance(source, str):
            # In Hugging Face's cache, the model and its data are both links into one folder of blobs.
            self._allowed = [_real(Path(source).parent), _real(Path(source)).parent]
        elif folder is not None:
            self._allowed = [_real(Path(folder))]

    def read(self, location: str, offset: int, size: int) -> np.ndarray:
        """A copy of the bytes, so that the file is free to change afterwards."""
        if (location, offset, size) not in self._parts:
            self._parts[location, offset, size] = self._copy(location, offset, size)
        return self._parts[location, offset, size]

    def _copy(self, location: str, offset: int, size: int) -> np.ndarray:
        try:
            path = self._locate(location)
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise errors.Fail(f"The external data {location!r} is not a regular file")
            if offset + size <= status.st_size:
                content = np.fromfile(path, np.uint8, size, offset=offset)
                if len(content) == size:
                    return content
        except (OSError, ValueError) as error:
            raise errors.Fail(f"Cannot read the external data {location!r}: {_reason(error)}") from None
        raise errors.Fail(
            f"The external data {location!r} is too short: it has {status.st_size} bytes, and needs {offset + size}"
        )

    def _locate(self, location: str) -> Path:
        if not self._allowed:
            raise errors.Fail(
                f"The model came as bytes, so its external data {location!r} cannot be found. Load it by its path, "
                "or set the config entry session.model_external_initializers_file_folder_path"
            )
        if os.path.isabs(location):
            raise errors.Fail(f"The location of external data must be relative, and {location!r} is absolute")
        path = _real(self._allowed[0] / location)
        climbs = Path(os.path.normpath(location)).parts[:1] == (os.pardir,)
        if climbs or not any(path.is_relative_to(folder) for folder in self._allowed):
            raise errors.Fail(f"The external data {location!r} lies outside the model's folder")
        return path


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Unlike Path.resolve, it leaves a loop of links to fail as an OSError later.
