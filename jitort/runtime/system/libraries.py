"""The system's own libraries, the architecture that they are for, and how to call them."""

from __future__ import annotations

import ctypes
import os
import sys
from typing import Any

from jitort.ir import errors

SYSTEM = sys.platform

if sys.platform == "win32":
    C_LIBRARY = ctypes.CDLL("ucrtbase")  # The older msvcrt has less accurate maths.
    SYSTEM_LIBRARY = ctypes.CDLL("kernel32", use_last_error=True)
    ARCHITECTURE = "aarch64" if "ARM64" in sys.version else "x86_64" if "AMD64" in sys.version else "x86"
else:
    C_LIBRARY = SYSTEM_LIBRARY = ctypes.CDLL(None, use_errno=True)
    ARCHITECTURE = os.uname().machine.replace("arm64", "aarch64")


def declare(name: str, result: Any, *parameters: Any, library: ctypes.CDLL = SYSTEM_LIBRARY) -> Any:
    """A C function. Calling it releases the GIL."""
    function = library[name]
    function.restype, function.argtypes = result, parameters
    return function


def last_error() -> OSError:
    """Of this thread's last call to `SYSTEM_LIBRARY`."""
    if sys.platform == "win32":
        return ctypes.WinError(ctypes.get_last_error())
    return OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def require_elf(what: str) -> None:
    """Refuses `what`, such as a command, where the system does not load the shared libraries that it writes."""
    if SYSTEM != "linux":
        name = {"win32": "Windows", "darwin": "macOS"}.get(SYSTEM, SYSTEM)
        raise errors.NotImplemented(
            f"{what} writes Linux's shared libraries (ELF), and cannot write those of {name}. Run it on Linux"
        )


def system_text(name: str) -> str:
    """What macOS's `sysctl` prints for that name, or nothing if it does not know it."""
    return _system_value(name).rstrip(b"\0").decode(errors="replace")


def system_number(name: str) -> int:
    """Likewise, or 0."""
    return int.from_bytes(_system_value(name), "little")


def _system_value(name: str) -> bytes:
    ask = declare("sysctlbyname", ctypes.c_int, ctypes.c_char_p, *[ctypes.c_void_p] * 3, ctypes.c_size_t)
    value, size = ctypes.create_string_buffer(256), ctypes.c_size_t(256)
    return b"" if ask(name.encode(), value, ctypes.byref(size), None, 0) else value.raw[: size.value]
