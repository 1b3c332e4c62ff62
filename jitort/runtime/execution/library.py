"""Loads object code into the process."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from jitort.ir.compiled import abi
from jitort.ir.errors import Fail
from jitort.runtime.system.locks import COMPILING

_WORD, _ADDRESS = ctypes.c_int64, ctypes.c_void_p
_DRIVE = ctypes.CFUNCTYPE(_WORD, _ADDRESS, ctypes.py_object, _ADDRESS, _ADDRESS, _WORD, _WORD)
_SERVE = ctypes.CFUNCTYPE(None, _ADDRESS, _WORD)

_library_numbers = itertools.count()  # LLVM never lets a library's name be used again.


class Library:
    """Object files, linked with each other and with the process's libm. The code lives as long as this object."""

    def __init__(self, objects: Iterable[bytes], functions: Iterable[str]) -> None:
        from llvmlite import binding

        builder = binding.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for name in functions:
            builder.export_symbol(name)
        with COMPILING:
            try:
                self._tracker = builder.link(_jit(), f"jitort{next(_library_numbers)}")
            except RuntimeError as error:
                raise Fail(f"The generated code cannot be linked: {error}") from None

    def address(self, function: str) -> int:
        return self._tracker[function]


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


@cache
def _jit() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    # The other linker maps each section apart, and aborts the process if two land gigabytes from each other.
    return binding.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
