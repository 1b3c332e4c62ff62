"""Reads inputs from files, and decides which input each one is for."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np

from jitort.ir.compiled.signature import Signature, ValueInfo
from jitort.ir.errors import InvalidArgument
from jitort.runtime.session.request import check_known
from jitort.runtime.values.feeds import split_type
from jitort.tools.feeds.fitting import fit, fits, is_of_kind


class _Stray(NamedTuple):
    """A value whose name fits no input."""

    origin: str
    value: Any
    is_spare: bool  # It is one of several in a file, and need not be meant for the model.


def read_inputs(signature: Signature, sources: Iterable[str], note: Callable[[str], object]) -> dict[str, Any]:
    """Each source is NAME=FILE, a file, or a folder of `input_*.pb`. `note` is told of every liberty that is taken."""
    reader = _Reader(signature, note)
    for source in sources:
        asked, file = _name_and_file(source)
        check_known("input", [asked] if asked else [], tuple(reader.infos.values()))
        for path in _files(Path(file)):
            reader.read(path, asked)
    reader.place_strays()
    return reader.feed


class _Reader:
    def __init__(self, signature: Signature, note: Callable[[str], object]) -> None:
        self.infos = {info.name: info for info in (*signature.inputs, *signature.overridable)}
        self.feed: dict[str, Any] = {}
        self._required, self._note = signature.inputs, note
        self._strays: list[_Stray] = []

    def read(self, path: Path, asked: str) -> None:
        # ONNX's test data numbers its files by the inputs' order.
        numbered = re.fullmatch(r"input_(\d+)\.pb", path.name)
        usual = [*self.infos][int(numbered[1])] if numbered and int(numbered[1]) < len(self.infos) else ""
        if path.suffix == ".npz":
            with _reading(path), open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
                return self._read_several(path, archive.files, archive.__getitem__, asked)
        likely = self.infos.get(asked or path.stem) or self.infos.get(usual) or next(iter(self._unfed()), None)
        with _reading(path):
            own_name, value = _read_value(path, likely.type if likely else "")
        if isinstance(value, np.ndarray) and value.dtype.names:
            with _reading(path):
                self._read_several(path, value.dtype.names, value.__getitem__, asked)
        elif name := next((name for name in (asked, own_name, path.stem, usual) if name in self.infos), ""):
            self._bind(name, value, str(path))
        else:
            self._strays.append(_Stray(str(path), value, is_spare=False))

    def place_strays(self) -> None:
        """Each goes to the only input that it can be for. One last file may take the first of several."""
        strays = self._strays
        while strays:
            choices = [self._candidates(stray.value) for stray in strays]
            claims = [infos[0].name for infos in choices if len(infos) == 1]
            sure = (n for n, infos in enumerate(choices) if len(infos) == 1 and claims.count(infos[0].name) == 1)
            hopeless = (n for n, infos in enumerate(choices) if not infos)
            number = next(sure, next(hopeless, 0 if len(strays) == 1 else None))
            if number is None:
                raise InvalidArgument(
                    f"Cannot tell which inputs {' and '.join(stray.origin for stray in strays)} are for: each fits "
                    f"one of {sorted({info.name for infos in choices for info in infos})}. Name them, as in NAME=FILE"
                )
            self._place(strays.pop(number), choices[number])

    def _place(self, stray: _Stray, candidates: list[ValueInfo]) -> None:
        if stray.is_spare and not candidates and (self.feed or self._strays):
            self._note(f"{stray.origin} is left out: the model has no input for it")
        elif infos := candidates or self._unfed():  # If it does not fit, that input's error says why.
            self._bind(infos[0].name, stray.value, stray.origin)
            if len(self._required) > 1 or stray.is_spare:
                self._note(f"{stray.origin} is taken for the input {infos[0].name!r}")
        else:
            raise InvalidArgument(f"The model has no input left for {stray.origin}. Its inputs are {list(self.infos)}")

    def _read_several(self, path: Path, names: Any, read: Callable[[str], np.ndarray], asked: str) -> None:
        if asked:
            if asked not in names and len(names) != 1:
                raise ValueError(f"none of its arrays is called {asked!r}. They are {list(names)}")
            return self._bind(asked, read(asked if asked in names else names[0]), str(path))
        has_any = any(name in self.infos for name in names)
        for name in names:
            if name in self.infos:
                self._bind(name, read(name), f"{name!r} in {path}")
                continue
            count = len(self._strays)
            if not has_any:
                with suppress(*[ValueError] * (len(names) > 1)):  # A pickled array cannot be an input.
                    self._strays.append(_Stray(f"{name!r} in {path}", read(name), is_spare=len(names) > 1))
            if len(self._strays) == count:
                self._note(f"{name!r} in {path} is left out: the model has no input of that name")

    def _bind(self, name: str, value: Any, origin: str) -> None:
        try:
            self.feed[name], changes = fit(self.infos[name], value)
        except (InvalidArgument, RuntimeError) as error:
            raise InvalidArgument(f"{origin}: {getattr(error, 'cause', error)}") from None
        if changes:
            self._note(f"{origin} is {' and '.join(changes)}")

    def _candidates(self, value: Any) -> list[ValueInfo]:
        fitting = [info for info in self._unfed() if fits(info, value)]
        return [info for info in fitting if is_of_kind(info, value)] or fitting

    def _unfed(self) -> list[ValueInfo]:
        """An input that has a default comes only after all the others."""
        unfed = [info for info in self.infos.values() if info.name not in self.feed]
        return [info for info in unfed if info in self._required] or unfed


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, EOFError, BadZipFile) as error:
        raise InvalidArgument(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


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


def _read_value(path: Path, type: str) -> tuple[str, Any]:
    """The name that the file gives its value, if any, and the value."""
    if path.suffix == ".npy":
        with open(path, "rb") as file:
            return "", np.lib.format.read_array(file)
    if path.suffix == ".pb":
        return _parse_proto(path.read_bytes(), split_type(type)[0])
    raise ValueError("inputs are in .npy, .npz or .pb files")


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
