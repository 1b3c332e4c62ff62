"""A model's files, identified by their contents and kept within reach for as long as a session may need to compile."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import xxhash

from jitort.ir.errors import Fail
from jitort.ir.model_files import ModelFiles
from jitort.runtime.cache.folder import Folder, read_chunks
from jitort.runtime.system.files import is_in_memory
from jitort.runtime.system.mapping import page_out

_SMALL = 1 << 20  # bytes; such a file just stays in memory
_NOTHING = np.zeros(0, np.uint8)

Chunks = Iterable[bytes | memoryview]


class CachedFiles(ModelFiles):
    """A large file is a mapping of the cache's copy, which takes no memory and survives the deletion of both.

    If the session will never compile, the files are only hashed. No copy is made of a model that came in memory, in
    whole or in part, unless `stores_any` allows it.
    """

    def __init__(
        self,
        source: str | bytes,
        data_folder: str | None,
        folder: Folder,
        *,
        may_compile: bool,
        stores_any: bool,
        has_replacements: bool,
        given: Mapping[str, bytes] = {},
    ) -> None:
        self._folder, self._may_compile, self._stores_any = folder, may_compile, stores_any
        self._has_part_in_memory = has_replacements or bool(given) or bool(data_folder and is_in_memory(data_folder))
        self._unverified: dict[str | None, Path] = {}  # the originals of the copies that nobody has read yet
        self._is_being_read = False
        super().__init__(source, data_folder, given)

    @property
    def may_be_stored(self) -> bool:
        """Whether the model's data may go to disk, as far as the files that have been read tell."""
        return self._stores_any or not (isinstance(self.source, bytes) or self._has_part_in_memory)

    def external(self, location: str) -> np.ndarray:
        super().external(location)
        if self._is_being_read:
            self.verify()
        return self.contents[location]

    def verify(self) -> None:
        self._is_being_read = True  # A warm start never gets here, and is spared the time.
        for location, original in list(self._unverified.items()):
            digest = self.digest(location)
            if _digest([self.contents[location].data]) != digest:
                content = b""
                with suppress(OSError):
                    content = original.read_bytes()
                if _digest([content]) != digest:
                    raise Fail(f"Cannot compile: {original} has changed or gone, and the cache's copy is damaged")
                self.contents[location] = self._copy(digest, [content], len(content), partial(bytes, content))
            del self._unverified[location]

    def page_out(self) -> None:
        for content in self.contents.values():
            page_out(content)

    def _read(self, location: str | None, path: Path) -> np.ndarray:
        def whole() -> bytes:
            file.seek(0)
            content = file.read()
            self._digests[location] = _digest([content])
            return content

        self._has_part_in_memory |= is_in_memory(path)
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size <= _SMALL:
                return np.frombuffer(whole(), np.uint8)
            is_new = self._may_compile and self.may_be_stored and not self._folder.has_size("sources", size)
            if is_new and (copy := self._copy_new(location, read_chunks(file, size), size)) is not None:
                return copy
            digest = self._digests[location] = _digest(read_chunks(file, size))
            if not self._may_compile:
                return _NOTHING
            copy = self._folder.map(f"sources/{digest}", verify=False)
            if copy is None or len(copy) != size:
                return self._copy(digest, read_chunks(file, size), size, whole)
            self._unverified[location] = path
            return copy

    def _copy_new(self, location: str | None, chunks: Chunks, size: int) -> np.ndarray | None:
        """Hashes and copies in one pass. The entry's checksum is then for another name, but a copy's is never read."""
        digest, unnamed = xxhash.xxh3_128(), f"sources/{os.urandom(16).hex()}"
        if not self._folder.write(unnamed, _hashed(chunks, digest), size):
            return None
        self._digests[location] = digest.hexdigest()
        name = f"sources/{digest.hexdigest()}"
        copy = self._folder.map(name, verify=False) if self._folder.rename(unnamed, name) else None
        return copy if copy is not None and len(copy) == size else None

    def _copy(self, digest: str, chunks: Chunks, size: int, otherwise: Callable[[], bytes]) -> np.ndarray:
        name = f"sources/{digest}"
        written = self.may_be_stored and self._folder.write(name, _checked(chunks, digest), size)
        copy = self._folder.map(name, verify=False) if written else None
        return np.frombuffer(otherwise(), np.uint8) if copy is None else copy


def _digest(chunks: Chunks) -> str:
    digest = xxhash.xxh3_128()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def _hashed(chunks: Chunks, digest: xxhash.xxh3_128) -> Iterator[bytes | memoryview]:
    for chunk in chunks:
        digest.update(chunk)
        yield chunk


def _checked(chunks: Chunks, expected: str) -> Iterator[bytes | memoryview]:
    digest = xxhash.xxh3_128()
    yield from _hashed(chunks, digest)
    if digest.hexdigest() != expected:
        raise OSError("the model changed while it was being copied")
