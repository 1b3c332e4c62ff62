"""Puts some files in a folder, all or none."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from jitort.ir.errors import InvalidArgument


@contextmanager
def published(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """Gives the folder in which to write them. Older files are replaced, never changed, so they may be in use."""
    if taken := [name for name in names if (folder / name).is_dir()]:
        raise InvalidArgument(f"Cannot write {folder / taken[0]}: it is a folder")
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".jitort-export-", dir=folder) as path:
        yield (new := Path(path))
        for name in names:
            with (new / name).open("rb") as file:
                os.fsync(file.fileno())
        _swap(new, folder, names)


def _swap(new: Path, folder: Path, names: Sequence[str]) -> None:
    (old := new / "old").mkdir()
    moves = [(folder / name, old / name) for name in names if os.path.lexists(folder / name)]
    moves += [(new / name, folder / name) for name in names]
    try:
        for source, destination in moves:
            source.replace(destination)
    except BaseException:
        for source, destination in reversed(moves):
            if not os.path.lexists(source):
                destination.replace(source)
        raise
