"""The bytes of a model and of its external data."""

from __future__ import annotations

import os
import stat
from pathlib import Path

import numpy as np

from jitort.ir import errors

MODEL = None  # in place of a location, for the model's own file


class ModelFiles:
    """Reads the model and the files below its folder, and no others. They are free to change once they are read."""

    def __init__(self, source: str | bytes, data_folder: str | None = None) -> None:
        self.name = "the model" if isinstance(source, bytes) else source
        self.contents: dict[str | None, np.ndarray] = {}  # by location
        self._allowed: list[Path] = []  # Locations are relative to the first.
        if isinstance(source, bytes):
            self.contents[MODEL] = self._adopt(source)
            self._allowed = [] if data_folder is None else [_real(Path(data_folder))]
            return
        try:
            self.contents[MODEL] = self._read(MODEL, Path(source).absolute())
        except (OSError, ValueError) as error:
            raise errors.NoSuchFile(f"Cannot load the model from {source}: {_reason(error)}") from None
        # In Hugging Face's cache, the model and its data are both links into one folder of blobs.
        self._allowed = [_real(Path(source).parent), _real(Path(source)).parent]

    def external(self, location: str) -> np.ndarray:
        if location not in self.contents:
            try:
                path = self._locate(location)
                if not stat.S_ISREG(path.stat().st_mode):
                    raise errors.Fail(f"The external data {location!r} is not a regular file")
                self.contents[location] = self._read(location, path)
            except (OSError, ValueError) as error:
                raise errors.Fail(f"Cannot read the external data {location!r}: {_reason(error)}") from None
        return self.contents[location]

    def verify(self) -> None:
        """To be called before `contents` are first read, for a subclass that has put off checking them."""

    def page_out(self) -> None:
        """To be called when `contents` will not be read for a while."""

    def _adopt(self, content: bytes) -> np.ndarray:
        return np.frombuffer(content, np.uint8)

    def _read(self, location: str | None, path: Path) -> np.ndarray:
        return np.frombuffer(path.read_bytes(), np.uint8)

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


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Unlike Path.resolve, it leaves a loop of links to fail as an OSError later.
