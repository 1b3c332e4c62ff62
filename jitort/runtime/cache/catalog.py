"""Which models a folder holds, for people. These records are plain JSON, which every version of jitort can read."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from jitort.runtime.cache.folder import Folder


class About(NamedTuple):
    """A model, as compiled with some options for some processor."""

    key: str
    locations: str  # the entry that names its external data
    name: str  # of its file
    digests: list[str]  # of its file, and then of its external data
    target: str
    options: str  # a hash of those that shape code
    versions: dict[str, str]


def describe(folder: Folder, about: About) -> None:
    _write(folder, f"models/{about.key}.about", about._asdict())


def is_described(folder: Folder, key: str) -> bool:
    return _read(folder, f"models/{key}.about") is not None


def models_in(folder: Folder) -> Iterator[About]:
    for name in folder.names("models"):
        if name.endswith(".about") and (record := _read(folder, name)):
            with suppress(KeyError):
                yield About(*[record[field] for field in About._fields])


def warmups_of(folder: Folder, key: str) -> list[dict[str, str]]:
    """The sizes that each warm-up was asked for, as the command takes them."""
    return _warmed(folder, key)["dims"]


def warmed_stages(folder: Folder, key: str) -> list[str]:
    """The entries that the last warm-up left."""
    return _warmed(folder, key)["stages"]


def stages_of(folder: Folder, key: str) -> list[str]:
    return [name for group in folder.names(f"stages/{key}") for name in folder.names(group)]


def add_warmup(folder: Folder, key: str, dims: dict[str, str]) -> None:
    old = _warmed(folder, key)
    new = {"dims": old["dims"] + [dims] * (dims not in old["dims"]), "stages": stages_of(folder, key)}
    if new != old:
        _write(folder, f"models/{key}.warmups", new)


def in_words(warmups: list[dict[str, str]]) -> str:
    each = (" ".join(f"{name}={sizes}" for name, sizes in dims.items()) or "its usual sizes" for dims in warmups)
    return "; ".join(each)


def _warmed(folder: Folder, key: str) -> dict[str, Any]:
    return _read(folder, f"models/{key}.warmups") or {"dims": [], "stages": []}


def _read(folder: Folder, name: str) -> Any:
    content = folder.read(name)
    return None if content is None else json.loads(content)


def _write(folder: Folder, name: str, record: Any) -> None:
    content = json.dumps(record).encode()
    folder.write(name, [content], len(content))
