"""Opening and naming files, who may have written one, and whether it is on a disk at all."""

from __future__ import annotations

import errno
import os
import stat
import sys
from ctypes import c_uint32, c_void_p, c_wchar_p
from io import FileIO
from typing import Literal

from jitort.runtime.system.libraries import declare, last_error

_IN_USE = 5, 32, 1224  # ERROR_ACCESS_DENIED, ERROR_SHARING_VIOLATION, ERROR_USER_MAPPED_FILE


if sys.platform == "win32":
    import msvcrt

    _READ, _SHARE_ALL, _EXISTING, _INVALID = 0x80000000, 7, 3, c_void_p(-1).value
    _create_file = declare("CreateFileW", c_void_p, c_wchar_p, *[c_uint32] * 2, c_void_p, *[c_uint32] * 2, c_void_p)

    def _open_shared(path: str, flags: int) -> int:
        if (handle := _create_file(path, _READ, _SHARE_ALL, None, _EXISTING, 0, None)) == _INVALID:
            raise last_error()
        return msvcrt.open_osfhandle(handle, flags)

else:

    def _open_shared(path: str, flags: int) -> int:
        return os.open(path, flags | os.O_NONBLOCK)


def open_shared(path: str) -> FileIO:
    """For reading. It waits for no writer of a named pipe, and keeps nobody from renaming the file."""
    return FileIO(path, opener=_open_shared)


def long_form(path: str) -> str:
    """Of an absolute path, to which names may then be joined past Windows' limit of 260 characters."""
    if sys.platform != "win32" or path.startswith(("\\\\?\\", "\\\\.\\")):
        return path
    return rf"\\?\UNC{path[1:]}" if path.startswith(r"\\") else rf"\\?\{path}"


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


def is_unread(error: OSError) -> bool:
    """Whether a write may have failed because the pipe's reader has gone, which Windows calls an invalid argument."""
    is_on_a_stream = sys.platform == "win32" and (error.errno, error.winerror, error.filename) == (
        errno.EINVAL,
        None,
        None,
    )
    return isinstance(error, BrokenPipeError) or is_on_a_stream


def is_in_memory(path: str | os.PathLike[str]) -> bool:
    return sys.platform == "linux" and f"{os.path.realpath(path)}/".startswith("/dev/shm/")
