"""The bytes of a model and of its external data."""

from __future__ import annotations

import os
import stat
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import xxhash

from jitort.ir import errors

MODEL = None  # in place of a location, for the model's own file
DATA_FOLDER = "session.model_external_initializers_file_folder_path"  # a config entry

_SHARED_BLOBS_MARKER = ".huggingface-shared-blobs"


class ModelFiles:
    """Reads the model and the files below its folder, and no others. They are free to change once they are read.

    `given` holds files of external data that came in memory, by location.
    """

    def __init__(self, source: str | bytes, data_folder: str | None = None, given: Mapping[str, bytes] = {}) -> None:
        self._given = {os.path.normpath(location): content for location, content in given.items()}
        self.name = "the model" if isinstance(source, bytes) else source
        self.contents: dict[str | None, np.ndarray] = {}  # by location
        self.source = source
        self.data_folder = None if data_folder is None else str(Path(data_folder).absolute())
        self._digests: dict[str | None, str] = {}
        if isinstance(source, str):
            try:
                self._open(Path(source).absolute(), has_data_folder=bool(data_folder))
            except (OSError, ValueError) as error:
                raise errors.NoSuchFile(f"Cannot load the model from {source}: {_reason(error)}") from None
        if isinstance(self.source, bytes):
            self.contents[MODEL] = np.frombuffer(self.source, np.uint8)

    def again(self) -> ModelFiles:
        """The same files, read anew and whole, from any working directory."""
        return ModelFiles(self.source, self.data_folder, self._given)

    def external(self, location: str) -> np.ndarray:
        if location not in self.contents and (content := self._given.get(os.path.normpath(location))) is not None:
            self.contents[location] = np.frombuffer(content, np.uint8)
        if location not in self.contents:
            try:
                path = self.locate(location)
                if not stat.S_ISREG(path.stat().st_mode):
                    raise errors.Fail(f"The external data {location!r} is not a regular file")
                self.contents[location] = self._read(location, path)
            except (OSError, ValueError) as error:
                raise errors.Fail(f"Cannot read the external data {location!r}: {_reason(error)}") from None
        return self.contents[location]

    def digest(self, location: str | None) -> str:
        """Of a file that has been read, as it was then."""
        if location not in self._digests:
            self._digests[location] = xxhash.xxh3_128_hexdigest(self.contents[location].data)
        return self._digests[location]

    def locate(self, location: str) -> Path:
        """The real path of external data."""
        if self.data_folder is None:
            raise errors.Fail(
                f"The model came as bytes, so its external data {location!r} cannot be found. Load it by its path, "
                f"or set the config entry {DATA_FOLDER}"
            )
        if os.path.isabs(location):
            raise errors.Fail(f"The location of external data must be relative, and {location!r} is absolute")
        folder = _real(Path(self.data_folder))
        path = _real(folder / location)
        climbs = Path(os.path.normpath(location)).parts[:1] == (os.pardir,)
        is_inside = path.is_relative_to(folder) or _is_own_blob(folder, location)
        if climbs or not (is_inside or self._is_beside_model(path, location)):
            raise errors.Fail(f"The external data {location!r} lies outside the model's folder")
        return path

    def verify(self) -> None:
        """To be called before `contents` are first read, for a subclass that has put off checking them."""

    def page_out(self) -> None:
        """To be called when `contents` will not be read for a while."""

    def _open(self, path: Path, has_data_folder: bool) -> None:
        if not has_data_folder:
            self.data_folder = str(path.parent)
        self.source = path_or_content(str(path))
        if isinstance(self.source, str):
            self.contents[MODEL] = self._read(MODEL, path)

    def _read(self, location: str | None, path: Path) -> np.ndarray:
        return np.frombuffer(path.read_bytes(), np.uint8)

    def _is_beside_model(self, path: Path, location: str) -> bool:
        """The model and its data may both be links into one snapshot, or into one folder that is not everybody's."""
        if isinstance(self.source, bytes) or not os.path.islink(self.source):
            return False
        link = Path(self.source)
        snapshot, folder = _real((link.parent / link.readlink()).parent), _real(link).parent
        if _is_own_blob(snapshot, location) and _real(snapshot / location) == path:
            return True
        return path.is_relative_to(folder) and not (folder.parent / _SHARED_BLOBS_MARKER).exists()


def path_or_content(path: str) -> str | bytes:
    """A pipe, a memfd or an unlinked file is read at once: it is a model in memory, and may not be there again."""
    is_nameless = os.path.exists(path) and not os.path.isfile(os.path.realpath(path))
    return Path(path).read_bytes() if is_nameless and not os.path.isdir(path) else path


def _is_own_blob(folder: Path, location: str) -> bool:
    """In Hugging Face's cache, a file of `<repository>/snapshots` is a link into `<repository>/blobs`.

    That blob may be a link in turn, to `blobs/<two digits>/<hash>` beside the repositories.
    """
    link = _real((folder / location).parent) / Path(location).name
    if not link.is_relative_to(folder) or not link.is_symlink():
        return False
    blob = link.parent / link.readlink()
    blobs, path = _real(blob.parent), _real(blob)
    repository = blobs.parent
    if blobs.name != "blobs" or repository / "snapshots" not in folder.parents:
        return False
    shared = _real(repository.parent / "blobs")
    return path.parent == blobs or (path.parent.parent == shared and (shared / _SHARED_BLOBS_MARKER).is_file())


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Unlike Path.resolve, it leaves a loop of links to fail as an OSError later.
