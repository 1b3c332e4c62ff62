"""Removes and replaces files that other processes may have mapped.

Windows will not replace such a file. It refuses to delete it, or leaves it under its name until the last mapping has
gone. But it does rename it. So the file first moves to a folder `aside`, which frees its name, and is deleted there
now or by a later `sweep`. Other systems do all that by themselves, and get no such folder.
"""

from __future__ import annotations

import os
import re
import sys
import time
from contextlib import suppress

from jitort.runtime.system.files import is_in_use

_NAMES = re.compile("[0-9a-f]{32}")
_WAITS = 0, 0.001, 0.01, 0.1, 0.5  # seconds, for another writer or a virus scanner to let go


def remove(path: str, aside: str) -> None:
    if sys.platform != "win32":
        return os.unlink(path)
    os.makedirs(aside, 0o700, exist_ok=True)
    os.rename(path, moved := os.path.join(aside, os.urandom(16).hex()))
    with suppress(OSError):
        os.unlink(moved)


def replace(source: str, path: str, aside: str) -> None:
    """On Windows a reader may find no file for a moment."""
    for seconds in _WAITS:
        try:
            return os.replace(source, path)
        except OSError as error:
            if not is_in_use(error) or os.path.isdir(path):
                raise
        time.sleep(seconds)
        with suppress(OSError):
            remove(path, aside)
    os.replace(source, path)


def sweep(aside: str) -> int:
    """Deletes what is no longer mapped, and gives the bytes of the rest."""
    left = 0
    with suppress(OSError):
        for name in filter(_NAMES.fullmatch, os.listdir(aside)):
            with suppress(OSError):
                os.unlink(os.path.join(aside, name))
            with suppress(OSError):
                left += os.stat(os.path.join(aside, name)).st_size
    return left
