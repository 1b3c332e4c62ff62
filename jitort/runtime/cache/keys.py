"""The names of entries. Each covers the versions of all that had a hand in making the entry."""

from __future__ import annotations

import os
import sys
from functools import cache

import xxhash

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_UNINVOLVED = "__pycache__", "cli", "compat"


def _hash_sources() -> str:
    """By content, since copying an installation changes its files' times."""
    digest = xxhash.xxh3_128()
    for parent, folders, names in os.walk(_PACKAGE):
        folders[:] = sorted(name for name in folders if name not in _UNINVOLVED)
        for name in sorted(names):
            if name.endswith((".py", ".pyc")):
                with open(f"{parent}/{name}", "rb", buffering=0) as file:
                    digest.update(name.encode() + file.readall())
    return digest.hexdigest()


_SOURCES = _hash_sources()


@cache
def sources_are_unchanged() -> bool:
    """To be asked once the compiler is imported, which may be long after the runtime was, and after an upgrade."""
    return _hash_sources() == _SOURCES


@cache
def _versions() -> tuple[object, ...]:
    import llvmlite.binding

    return _SOURCES, llvmlite.__version__, llvmlite.binding.llvm_version_info, sys.platform


def key_of(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii((_versions(), parts)).encode())
