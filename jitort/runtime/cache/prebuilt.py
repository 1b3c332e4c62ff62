"""The drivers that were compiled when the package was built: see `hatch_build.py`."""

from __future__ import annotations

import os
from functools import cache

from jitort.ir.compiled.image import Image
from jitort.runtime.cache.keys import PACKAGE, SOURCES
from jitort.runtime.cache.records import decode
from jitort.runtime.system.libraries import SYSTEM


def path_of_driver(architecture: str, system: str) -> str:
    """It names the sources, so an edited checkout finds none, and compiles its own."""
    return os.path.join(PACKAGE, "prebuilt", f"driver-{architecture}-{system}-{SOURCES}.bin")


@cache
def prebuilt_driver(architecture: str) -> Image | None:
    try:
        with open(path_of_driver(architecture, SYSTEM), "rb") as file:
            return decode(file.read())
    except OSError:
        return None
