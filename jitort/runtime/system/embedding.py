"""What a native program needs in order to start this Python, and what this Python may find of such a program."""

from __future__ import annotations

import ctypes
import os
import sys
import sysconfig

from jitort.ir.errors import Fail
from jitort.runtime.system.libraries import SYSTEM_LIBRARY


def python_library() -> tuple[str, bool]:
    """The path of this Python's shared library, and whether it exists. If not, the name that a package would give it.

    Debian's and conda's programs are linked statically, and yet come with one.
    """
    stem = f"libpython{sysconfig.get_config_var('LDVERSION')}.so"
    configured = [sysconfig.get_config_var(name) or "" for name in ("LIBDIR", "MULTIARCH")]
    folders = [os.path.join(sys.base_prefix, "lib"), configured[0], os.path.join(*configured)]
    paths = [os.path.join(folder, name) for name in (f"{stem}.1.0", stem) for folder in folders if folder]
    return next(((path, True) for path in paths if os.path.isfile(path)), (f"{stem}.1.0", False))


def global_function(name: str) -> int:
    """Of the program, or of a library that has made its symbols global."""
    try:
        return ctypes.cast(SYSTEM_LIBRARY[name], ctypes.c_void_p).value or 0
    except AttributeError:
        raise Fail(f"The process has no global function {name!r}") from None
