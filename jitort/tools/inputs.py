"""A model's inputs: read from files, and made up where there are none."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from jitort.ir.compiled.signature import Signature, ValueInfo
from jitort.ir.errors import Error, InvalidArgument
from jitort.loader import Loader
from jitort.runtime.cache.configuration import CACHE_ONLY, CACHE_SIZE, may_compile
from jitort.runtime.options import SessionOptions
from jitort.runtime.session.request import check_known
from jitort.runtime.system.processor import choose_target
from jitort.runtime.values.feeds import admit, split_type
from jitort.tools.samples import choose_sizes, make_up, sizes_in


def signature_of(model: str | bytes, cached: bool = True) -> Signature:
    """The model's inputs and outputs, with nothing compiled. A session has its own, as `_signature`."""
    options = SessionOptions()
    if not (cached and may_compile({})):  # Under JITORT_CACHE_ONLY, the cache would refuse a model that it lacks.
        options._config |= {CACHE_SIZE: "0", CACHE_ONLY: "0"}
    return Loader(model, options, choose_target().name).signature


def complete_feed(signature: Signature, dims: Mapping[str, int], given: Mapping[str, Any]) -> dict[str, Any]:
    """The given inputs, and the same plausible values every time for the rest."""
    known = (*signature.inputs, *signature.overridable)
    check_known("input", list(given), known)
    feed = {info.name: admit(info, given[info.name]) for info in known if info.name in given}
    sizes = choose_sizes(signature.inputs, dims, feed)
    feed |= {info.name: make_up(info, sizes) for info in signature.inputs if info.name not in feed}
    return {info.name: feed[info.name] for info in known if info.name in feed}


def with_sizes(error: Error, signature: Signature, feed: Mapping[str, Any]) -> Error:
    """A run's error, with the open sizes: a made-up one may be the cause."""
    sizes = ", ".join(f"{name}={size}" for name, size in sizes_in(signature.inputs, feed).items())
    return type(error)(f"{error.cause} (with {sizes})") if sizes else error


def read_inputs(signature: Signature, sources: Iterable[str]) -> dict[str, Any]:
    """Each source is NAME=FILE, a file, or a folder of `input_*.pb`.

    A lone value is for the input that it or its file is named after, or else for the first input that has none yet.
    """
    infos = {info.name: info for info in (*signature.inputs, *signature.overridable)}
    feed: dict[str, Any] = {}
    for source in sources:
        asked, file = _name_and_file(source)
        check_known("input", [asked] if asked else [], tuple(infos.values()))
        for path in _files(Path(file)):
            following = next((info for name, info in infos.items() if name not in feed), ValueInfo(""))
            try:
                if path.suffix == ".npz" and not asked:
                    feed |= _read_archive(path)
                    continue
                own_name, value = _read_value(path, infos.get(asked or path.stem, following))
            except (OSError, ValueError, EOFError, BadZipFile) as error:
                raise InvalidArgument(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
            if not (name := next((name for name in (asked, own_name, path.stem) if name in infos), following.name)):
                raise InvalidArgument(f"The model has no input left for {path}. Its inputs are {list(infos)}")
            feed[name] = value
    return feed


def _name_and_file(source: str) -> tuple[str, str]:
    """Either may hold an equals sign, as in `x=runs/lr=0.1/x.npy`."""
    if os.path.exists(source):
        return "", source
    for sign in re.finditer("=", source):
        if os.path.exists(file := source[sign.end() :]):
            return source[: sign.start()], file
    raise InvalidArgument(f"Cannot read the input {source!r}: there is no such file or folder")


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    numbered = {int(match[1]): file for file in path.iterdir() if (match := re.fullmatch(r"input_(\d+).pb", file.name))}
    if not numbered:
        raise InvalidArgument(f"The folder {path} has no files named like input_0.pb")
    return [numbered[number] for number in sorted(numbered)]


def _read_archive(path: Path) -> dict[str, np.ndarray]:
    with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
        return dict(archive)


def _read_value(path: Path, info: ValueInfo) -> tuple[str, Any]:
    """The name that the file gives its value, if any, and the value."""
    if path.suffix == ".npy":
        with open(path, "rb") as file:
            return "", np.lib.format.read_array(file)
    if path.suffix == ".pb":
        return _parse_proto(path.read_bytes(), split_type(info.type)[0])
    raise ValueError("an input is a .npy or .pb file, or several are in a .npz file given without NAME=")


def _parse_proto(content: bytes, kind: str) -> tuple[str, Any]:
    import onnx
    from google.protobuf.message import DecodeError
    from onnx import numpy_helper

    messages: dict[str, Any] = {
        "seq": (onnx.SequenceProto, numpy_helper.to_list),
        "map": (onnx.MapProto, numpy_helper.to_dict),
        "optional": (onnx.OptionalProto, numpy_helper.to_optional),
    }
    message, convert = messages.get(kind, (onnx.TensorProto, numpy_helper.to_array))
    try:
        proto = message.FromString(content)
        return proto.name, convert(proto)
    except (DecodeError, TypeError, KeyError, onnx.checker.ValidationError):
        raise ValueError(f"it is no valid {message.__name__}") from None
