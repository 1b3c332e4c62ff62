"""A thread's floating-point mode. A caller may flush denormals or round another way, and must change no result."""

from __future__ import annotations

import ctypes

_libm = ctypes.PyDLL(None)
_DEFAULT = ctypes.c_void_p(-1)  # FE_DFL_ENV
_State = ctypes.c_uint64 * 8  # room for any system's fenv_t


class DefaultFloatMode:
    """Within it, the thread computes as IEEE 754 says. Threads that it starts inherit that."""

    def __enter__(self) -> None:
        self._own = _State()
        _libm.fegetenv(self._own)
        _libm.fesetenv(_DEFAULT)

    def __exit__(self, *_: object) -> None:
        _libm.fesetenv(self._own)
