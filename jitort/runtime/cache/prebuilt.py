"""The drivers and routines that were compiled when the package was built: see `hatch_build.py`."""

from __future__ import annotations

import os
from functools import cache
from typing import Any

from jitort.ir.compiled.image import Image
from jitort.runtime.cache.keys import PACKAGE, SOURCES
from jitort.runtime.cache.records import decode
from jitort.runtime.system.libraries import SYSTEM

FOLDER = os.path.join(PACKAGE, "prebuilt")


def path_of(name: str) -> str:
    """It names the sources, so an edited checkout finds nothing, and compiles its own."""
    return os.path.join(FOLDER, f"{name}-{SOURCES}.bin")


def prebuilt_driver(architecture: str) -> Image | None:
    return _load(f"driver-{architecture}-{SYSTEM}")


def prebuilt_c_api(architecture: str) -> Image | None:
    return _load(f"capi-{architecture}-{SYSTEM}")


def prebuilt_routines(target: str) -> dict[str, bytes]:
    return _load(f"routines-{target}") or {}


@cache
def _load(name: str) -> Any:
    try:
        with open(path_of(name), "rb") as file:
            return decode(file.read())
    except OSError:
        return None
