"""The names of entries. Each covers the versions of all that had a hand in making the entry."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from functools import cache
from io import FileIO
from operator import attrgetter

import numpy as np
import xxhash

from jitort.runtime.system.libraries import SYSTEM
from jitort.runtime.version import __version__

PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_UNINVOLVED = "__pycache__", "cli", "compat", "tools"
_PREFIX = 8  # digits
_IMPORTED_LATE = "onnx", "onnx_weekly", "ml_dtypes", "llvmlite"  # They define operators, convert weights and compile.


def _hash_sources() -> str:
    """By content, since copying an installation changes its files' times."""
    digest = xxhash.xxh3_128()
    pending = [PACKAGE]
    while pending:
        for entry in sorted(os.scandir(pending.pop()), key=attrgetter("name")):
            if entry.name.endswith((".py", ".pyc")):
                with FileIO(entry.path) as file:
                    digest.update(entry.name.encode() + file.readall())
            elif entry.is_dir() and entry.name not in _UNINVOLVED:
                pending.append(entry.path)
    return digest.hexdigest()


def _installed() -> dict[str, str]:
    """The versions of what a warm start does not import. `importlib.metadata` would add tens of milliseconds to it."""
    found: dict[str, str] = {}
    for folder in sys.path:
        with suppress(OSError):
            for name in sorted(os.listdir(folder or os.curdir)):
                package, _, rest = name.partition("-")
                if package in _IMPORTED_LATE and rest.endswith((".dist-info", ".egg-info")):
                    found.setdefault(package, rest.rpartition(".")[0])
    return dict(sorted(found.items()))


SOURCES, _INSTALLED = _hash_sources(), _installed()


@cache
def sources_are_unchanged() -> bool:
    """To be asked once the compiler is imported, which may be long after the runtime was, and after an upgrade."""
    return _hash_sources() == SOURCES and _installed() == _INSTALLED


def versions() -> dict[str, str]:
    """The architecture is left to the target's name, since a warm-up may be for another."""
    # Python's settles the Unicode tables by which names are quoted.
    python = f"{sys.implementation.name} {sys.version_info[0]}.{sys.version_info[1]}"
    own = {"jitort": f"{__version__}+{SOURCES[:12]}", "python": python, "system": SYSTEM, "numpy": np.__version__}
    return own | _INSTALLED


@cache
def _versions() -> str:
    return hash_of(SOURCES, versions())


def key_of(*parts: object) -> str:
    """It starts alike for all that the same versions make."""
    return _versions()[:_PREFIX] + hash_of(_versions(), *parts)[_PREFIX:]


def is_current(key: str) -> bool:
    return key[:_PREFIX] == _versions()[:_PREFIX]


def hash_of(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(parts).encode())
