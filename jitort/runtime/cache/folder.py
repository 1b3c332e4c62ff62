"""A folder of entries, each a file that ends in a checksum. No trouble with one is an error: the entry is not there."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedIOBase, FileIO
from typing import NamedTuple

import numpy as np
import xxhash

from jitort.runtime.system import removal
from jitort.runtime.system.files import is_in_use, long_form, open_shared, other_writer
from jitort.runtime.system.mapping import map_file

KINDS = "models", "stages", "kernels", "weights", "sources"

_CHECKSUM_BYTES = 16
_CHUNK_BYTES = 1 << 18  # It stays in L2 from being read to being hashed.
_BLOCK_BYTES = 1 << 12
_LEDGER = "jitort-usage"  # It has a byte for each block in use. Processes can append to it without a lock.
_OUR_NAMES = re.compile(r"[0-9a-f]{32}(\.[a-z]+)?(\.[0-9a-f]{16}\.tmp)?")


class Listed(NamedTuple):
    last_used: int
    size: int
    name: str

    @property
    def kind(self) -> str:
        return self.name.partition("/")[0]


def read_chunks(file: FileIO | BufferedIOBase, size: int) -> Iterator[memoryview]:
    """Up to `size` bytes from the start. Each chunk overwrites the one before."""
    buffer = memoryview(bytearray(min(size, _CHUNK_BYTES)))
    position = file.seek(0)
    while position < size and (count := file.readinto(buffer[: size - position])):
        yield buffer[:count]
        position += count


class Folder:
    def __init__(self, path: str, limit: int) -> None:
        self.path, self.limit = os.path.abspath(path), limit
        self._top = long_form(self.path)
        self._aside, self._is_swept = self._at("removed"), False
        self.failure: OSError | None = None  # of the last write that failed
        self.damaged = ""  # the last entry that failed its checksum
        self.ignored = ""  # why an entry may not be used, and the cure
        self.on_ignored: Callable[[str], object] = lambda _: None  # It is called once at most.
        self.evicts = self.may_change = True
        self.written: list[str] = []  # while it does not evict

    def read(self, name: str) -> bytes | None:
        with suppress(OSError), self._opened(name) as (file, size):
            content = file.read(size)
            if _is_sound(name, [content], file):
                return content
            self.damaged = name
        return None

    def map(self, name: str, verify: bool = True) -> np.ndarray | None:
        with suppress(OSError), self._opened(name) as (file, size):
            if not verify or _is_sound(name, read_chunks(file, size), file):
                return map_file(file.fileno(), size + _CHECKSUM_BYTES)[:size]
            self.damaged = name
        return None

    def names(self, group: str) -> list[str]:
        try:
            found = os.listdir(self._at(group))
        except OSError as error:
            self._note(group, error)
            return []
        return [f"{group}/{name}" for name in sorted(found) if not name.endswith(".tmp")]

    def has_size(self, group: str, size: int) -> bool:
        """Whether any entry of the group holds that many bytes."""
        for name in self.names(group):
            with suppress(OSError):
                if os.stat(self._at(name)).st_size == size + _CHECKSUM_BYTES:
                    return True
        return False

    def rename(self, old: str, new: str) -> bool:
        with suppress(OSError):
            removal.replace(self._at(old), self._at(new), self._aside)
            self.written += [new] * (not self.evicts)
            return True
        return False

    def write(self, name: str, chunks: Iterable[bytes | memoryview], size: int) -> bool:
        """Whether it worked. Readers see the old entry or the new one, and never a part."""
        if not self.may_change:
            return False
        if size > self.limit // 2:  # It would drive out all else.
            self.failure = OSError(f"an entry of {size:,} bytes takes over half of the limit of {self.limit:,}")
            return False
        if not self._is_swept:
            self.sweep()
        temporary = self._at(f"{name}.{os.urandom(8).hex()}.tmp")
        try:
            self._make_parents(name)
            with open(temporary, "xb", opener=_open_private) as file:
                checksum = xxhash.xxh3_128(name.encode())
                for chunk in chunks:
                    checksum.update(chunk)
                    file.write(chunk)
                file.write(checksum.digest())
            removal.replace(temporary, self._at(name), self._aside)
            usage = self._charge(_blocks(size + _CHECKSUM_BYTES))
            if not self.evicts:
                self.written.append(name)
            elif usage > self.limit:
                self.evict()
        except OSError as error:
            self.failure = error
            return False
        finally:
            with suppress(OSError):
                os.unlink(temporary)
        return True

    def entries(self) -> list[Listed]:
        """The least recently used first. Files that jitort did not make are left out."""
        found = []
        for kind in KINDS:
            for parent, _, names in os.walk(self._at(kind)):
                for name in filter(_OUR_NAMES.fullmatch, names):
                    with suppress(OSError):  # Another process has just removed it.
                        status = os.lstat(os.path.join(parent, name))
                        group = parent.removeprefix(self._at("")).replace(os.sep, "/")
                        found.append(Listed(status.st_mtime_ns, status.st_size, f"{group}/{name}"))
        return sorted(found)

    def usage(self, counts: Callable[[Listed], bool] | None = None) -> int:
        """The bytes that entries take, in whole blocks."""
        return sum(_blocks(entry.size) for entry in filter(counts, self.entries())) * _BLOCK_BYTES

    def evict(self, may_go: Callable[[Listed], bool] | None = None) -> None:
        """To below the limit, with a margin, as it takes a look at every entry."""
        self.trim(self.limit - self.limit // 8, may_go)

    def trim(self, most_bytes: int, may_go: Callable[[Listed], bool] | None = None) -> list[Listed]:
        """Gives the entries that it removed. On Windows, one stays while it is being written."""
        self.sweep()
        entries, removed = self.entries(), []
        blocks = sum(_blocks(entry.size) for entry in entries)
        for entry in filter(may_go, entries):
            if blocks * _BLOCK_BYTES <= most_bytes:
                break
            if not self._remove(entry.name):
                continue
            blocks -= _blocks(entry.size)
            removed.append(entry)
            group = entry.name
            with suppress(OSError):  # Only an empty group goes.
                while "/" in (group := group.rpartition("/")[0]):
                    os.rmdir(self._at(group))
        with suppress(FileNotFoundError):
            os.truncate(self._at(_LEDGER), blocks)
        return removed

    def sweep(self) -> int:
        """Gives the bytes of removed entries that Windows keeps on disk, as processes still have them mapped."""
        self._is_swept = True
        return removal.sweep(self._aside)

    def _at(self, name: str) -> str:
        return os.path.join(self._top, name.replace("/", os.sep))

    def _remove(self, name: str) -> bool:
        try:
            removal.remove(self._at(name), self._aside)
        except FileNotFoundError:  # Another process has just done it.
            pass
        except OSError as error:
            if is_in_use(error):
                return False
            raise
        return True

    def _charge(self, blocks: int) -> int:
        """Add to the ledger, and return the bytes in use."""
        with open(self._at(_LEDGER), "ab", 0, opener=_open_private) as ledger:
            ledger.write(bytes(blocks))
            return ledger.tell() * _BLOCK_BYTES

    def _make_parents(self, name: str) -> None:
        parts = name.split("/")[:-1]
        if not os.path.isdir(os.path.join(self._top, *parts)):
            for depth in range(len(parts) + 1):  # One by one, as `makedirs` gives its mode to the last alone.
                os.makedirs(os.path.join(self._top, *parts[:depth]), 0o700, exist_ok=True)

    @contextmanager
    def _opened(self, name: str) -> Iterator[tuple[FileIO, int]]:
        """The entry's file, and the size of its content."""
        try:
            file = open_shared(path := self._at(name))
        except OSError as error:
            self._note(name, error)
            raise
        with file:
            status = os.fstat(file.fileno())
            if writer := other_writer(status):
                cure = f"`chown -R root` on {self.path}" if writer == "owner" else f"`chmod -R go-w {self.path}`"
                who = "another user owns it" if writer == "owner" else "a group or others may write to it"
                self._ignore(f"The entry {name} is ignored, since it may hold code and {who}. Run {cure}")
                raise PermissionError
            if status.st_size < _CHECKSUM_BYTES:
                self.damaged = name
                raise OSError("The entry is cut short")
            if self.may_change:
                with suppress(OSError):  # The folder is read-only.
                    os.utime(path)
            yield file, status.st_size - _CHECKSUM_BYTES

    def _note(self, name: str, error: OSError) -> None:
        if isinstance(error, PermissionError) and not is_in_use(error):
            self._ignore(f"This user may not read {name}. As the folder's owner, run `chmod -R go+rX {self.path}`")

    def _ignore(self, reason: str) -> None:
        if not self.ignored:
            self.ignored = reason
            self.on_ignored(reason)


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _is_sound(name: str, chunks: Iterable[bytes | memoryview], file: FileIO) -> bool:
    """The checksum is what follows the chunks in the file."""
    checksum = xxhash.xxh3_128(name.encode())
    for chunk in chunks:
        checksum.update(chunk)
    return checksum.digest() == file.read(_CHECKSUM_BYTES)


def _blocks(size: int) -> int:
    return -(-size // _BLOCK_BYTES) or 1
