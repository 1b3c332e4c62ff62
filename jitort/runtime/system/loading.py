"""Loads an image into the process. Its memory is never writable and executable at once."""

from __future__ import annotations

import ctypes
import mmap
import struct
import sys
import weakref
from collections.abc import Mapping
from ctypes import c_int, c_int64, c_size_t, c_uint32, c_void_p
from types import MappingProxyType

from jitort.ir.compiled.image import Image
from jitort.ir.errors import Fail
from jitort.runtime.system.functions import function_address
from jitort.runtime.system.libraries import ARCHITECTURE, declare, last_error

_WORD = struct.Struct("<Q")


class LoadedImage:
    """The code lives as long as this object. It also outlives the interpreter, as daemon threads may still run it."""

    def __init__(self, image: Image, addresses: Mapping[str, int] = MappingProxyType({})) -> None:
        content = bytearray(image.content or b"\0")
        for offset, name in image.imports:
            _WORD.pack_into(content, offset, addresses[name] if name in addresses else function_address(name))
        self._exports = image.exports
        try:
            self.start: int = _allocate(len(content))
            weakref.finalize(self, _release, self.start, len(content)).atexit = False
            for offset in image.rebased:
                _WORD.pack_into(content, offset, self.start + _WORD.unpack_from(content, offset)[0])
            ctypes.memmove(self.start, bytes(content), len(content))
            _make_executable(self.start, len(content))
        except OSError as error:
            raise Fail(f"The system gives no executable memory for the generated code: {error.strerror}") from None

    def address(self, name: str) -> int:
        if name not in self._exports:
            raise Fail(f"The generated code does not define {name}")
        return self.start + self._exports[name]


if sys.platform == "win32":
    _COMMIT_AND_RESERVE, _RELEASE, _READ_WRITE, _EXECUTE_READ = 0x3000, 0x8000, 0x4, 0x20
    _THIS_PROCESS = -1
    _virtual_alloc = declare("VirtualAlloc", c_void_p, c_void_p, c_size_t, c_uint32, c_uint32)
    _virtual_protect = declare("VirtualProtect", c_int, c_void_p, c_size_t, c_uint32, c_void_p)
    _virtual_free = declare("VirtualFree", c_int, c_void_p, c_size_t, c_uint32)
    _flush = declare("FlushInstructionCache", c_int, c_void_p, c_void_p, c_size_t)

    def _allocate(size: int) -> int:
        if not (start := _virtual_alloc(None, size, _COMMIT_AND_RESERVE, _READ_WRITE)):
            raise last_error()
        return start

    def _make_executable(start: int, size: int) -> None:
        if not _virtual_protect(start, size, _EXECUTE_READ, ctypes.byref(c_uint32())):
            raise last_error()
        _flush(_THIS_PROCESS, start, size)

    def _release(start: int, size: int) -> None:
        _virtual_free(start, 0, _RELEASE)

else:
    _FIXED, _CLOSE_ON_EXEC, _FAILED = 0x10, 1, c_void_p(-1).value
    _READ_EXECUTE = mmap.PROT_READ | mmap.PROT_EXEC
    _mmap = declare("mmap", c_void_p, c_void_p, c_size_t, c_int, c_int, c_int, c_int64)
    _mprotect = declare("mprotect", c_int, c_void_p, c_size_t, c_int)
    _release = declare("munmap", c_int, c_void_p, c_size_t)

    def _allocate(size: int) -> int:
        start = _mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
        if start == _FAILED:
            raise last_error()
        return start

    def _make_executable(start: int, size: int) -> None:
        if _mprotect(start, size, _READ_EXECUTE):
            _replace_by_file(start, size)
        if sys.platform == "darwin":
            declare("sys_icache_invalidate", None, c_void_p, c_size_t)(start, size)
        elif ARCHITECTURE == "aarch64":
            declare("__clear_cache", None, c_void_p, c_void_p, library=ctypes.CDLL("libgcc_s.so.1"))(
                start, start + size
            )

    def _memory_file(name: bytes) -> int:
        """A Python that was built for an old C library, as conda's is, lacks `os.memfd_create`."""
        if (descriptor := declare("memfd_create", c_int, ctypes.c_char_p, c_uint32)(name, _CLOSE_ON_EXEC)) < 0:
            raise last_error()
        return descriptor

    def _replace_by_file(start: int, size: int) -> None:
        """MemoryDenyWriteExecute lets no mapping become executable, but lets a file be mapped so from the start."""
        if sys.platform != "linux":
            raise last_error()
        with open(_memory_file(b"jitort-code"), "wb") as file:
            file.write(ctypes.string_at(start, size))
            file.flush()
            if _mmap(start, size, _READ_EXECUTE, mmap.MAP_PRIVATE | _FIXED, file.fileno(), 0) == _FAILED:
                raise last_error()
