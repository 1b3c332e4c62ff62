"""Who may have written a file, whether it may be removed, and whether it is on a disk at all."""

from __future__ import annotations

import os
import stat
import sys
from io import FileIO
from typing import Literal

_IN_USE = 5, 32, 1224  # ERROR_ACCESS_DENIED, ERROR_SHARING_VIOLATION, ERROR_USER_MAPPED_FILE


def open_without_waiting(path: str) -> FileIO:
    """For reading. An ordinary open of a named pipe would wait for a writer."""
    if sys.platform == "win32":
        return FileIO(path)
    return FileIO(path, opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK))


def other_writer(status: os.stat_result) -> Literal["owner", "others"] | None:
    """Anyone but the user and root. A status does not tell on Windows, where the folder's access list is trusted."""
    if sys.platform == "win32":
        return None
    if status.st_uid not in (0, os.geteuid()):
        return "owner"
    return "others" if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) else None


def is_in_use(error: OSError) -> bool:
    """Whether deleting or replacing failed as it does on Windows while any process has the file open or mapped."""
    return getattr(error, "winerror", None) in _IN_USE


def is_in_memory(path: str | os.PathLike[str]) -> bool:
    return sys.platform == "linux" and f"{os.path.realpath(path)}/".startswith("/dev/shm/")
