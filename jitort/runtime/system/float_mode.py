"""A thread's floating-point mode. A caller may flush denormals or round another way, and must change no result."""

from __future__ import annotations

import ctypes
import sys
from typing import Any


class DefaultFloatMode:
    """Within it, the thread computes as IEEE 754 says, and so do the threads that it starts."""

    def __enter__(self) -> None:
        self._own = _get_mode()
        _set_mode(_DEFAULT)

    def __exit__(self, *_: object) -> None:
        _set_mode(self._own)


# These calls are too short to release the GIL for.
if sys.platform == "win32":
    _control = ctypes.PyDLL("ucrtbase")._controlfp
    _EXCEPTIONS, _ROUNDING, _DENORMALS = 0x8001F, 0x300, 0x3000000
    _DEFAULT = _EXCEPTIONS  # all masked

    def _get_mode() -> Any:
        return _control(0, 0)

    def _set_mode(mode: Any) -> None:
        _control(mode, _EXCEPTIONS | _ROUNDING | _DENORMALS)

else:
    _libm = ctypes.PyDLL(None)
    _State = ctypes.c_uint64 * 8  # room for any system's fenv_t
    _DEFAULT = _State.in_dll(_libm, "_FE_DFL_ENV") if sys.platform == "darwin" else ctypes.c_void_p(-1)
    _set_mode = _libm.fesetenv

    def _get_mode() -> Any:
        _libm.fegetenv(mode := _State())
        return mode
