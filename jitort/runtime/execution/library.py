"""Loads object code into the process."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable
from functools import cache

from jitort.codegen.linker import link
from jitort.ir.compiled import abi
from jitort.runtime.system.libraries import ARCHITECTURE
from jitort.runtime.system.loading import LoadedImage

_WORD, _ADDRESS = ctypes.c_int64, ctypes.c_void_p
_DRIVE = ctypes.CFUNCTYPE(_WORD, _ADDRESS, ctypes.py_object, _ADDRESS, _ADDRESS, _WORD, _WORD)
_SERVE = ctypes.CFUNCTYPE(None, _ADDRESS, _WORD)


class Library(LoadedImage):
    """Object files, linked with each other and with the C library. The code lives as long as this object."""

    def __init__(self, objects: Iterable[bytes], functions: Iterable[str]) -> None:
        super().__init__(link(objects, list(functions), ARCHITECTURE))


class Driver:
    """The entry points of `abi`. Calling one releases the GIL."""

    def __init__(self, code: bytes) -> None:
        self._library = Library([code], [abi.DRIVE, abi.SERVE])
        self.drive: Callable[..., int] = _DRIVE(self._library.address(abi.DRIVE))
        self.serve: Callable[[int, int], None] = _SERVE(self._library.address(abi.SERVE))


@cache
def load_driver(code: bytes) -> Driver:
    """Drivers are never unloaded, since a worker may still be on its way out of one."""
    return Driver(code)
