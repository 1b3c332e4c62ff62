"""Maps files into memory. Unlike Python's `mmap` it keeps no descriptor open, and a model has hundreds of weights."""

from __future__ import annotations

import mmap
import sys
import weakref
from ctypes import c_int, c_int64, c_size_t, c_uint32, c_void_p

import numpy as np

from jitort.runtime.system.libraries import declare, last_error


class _Mapping:
    def __init__(self, address: int, size: int) -> None:
        self.address, self.size = address, size
        self.__array_interface__ = {"version": 3, "shape": (size,), "typestr": "|u1", "data": (address, True)}
        weakref.finalize(self, _unmap, address, size).atexit = False  # A daemon thread may still be reading it.


def map_file(descriptor: int, size: int) -> np.ndarray:
    """Read-only bytes. They outlive the descriptor and the file's name, and take no memory until they are read."""
    return np.asarray(_Mapping(_map(descriptor, size), size))


def page_out(content: np.ndarray) -> None:
    """If these bytes are mapped, stop them from counting as the process's memory until they are read again."""
    owner: object = content
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, _Mapping):
        _page_out(owner.address, owner.size)


if sys.platform == "win32":
    import msvcrt

    _PAGE_READONLY, _FILE_MAP_READ = 2, 4
    _create_mapping = declare(
        "CreateFileMappingW", c_void_p, c_void_p, c_void_p, c_uint32, c_uint32, c_uint32, c_void_p
    )
    _map_view = declare("MapViewOfFile", c_void_p, c_void_p, c_uint32, c_uint32, c_uint32, c_size_t)
    _unmap_view = declare("UnmapViewOfFile", c_int, c_void_p)
    _close = declare("CloseHandle", c_int, c_void_p)
    _page_out = declare("VirtualUnlock", c_int, c_void_p, c_size_t)  # Pages that were not locked leave the working set.

    def _map(descriptor: int, size: int) -> int:
        if not (mapping := _create_mapping(msvcrt.get_osfhandle(descriptor), None, _PAGE_READONLY, 0, 0, None)):
            raise last_error()
        try:
            if not (address := _map_view(mapping, _FILE_MAP_READ, 0, 0, size)):
                raise last_error()
            return address
        finally:
            _close(mapping)

    def _unmap(address: int, size: int) -> None:
        _unmap_view(address)

else:
    _FAILED = c_void_p(-1).value
    _mmap = declare("mmap", c_void_p, c_void_p, c_size_t, c_int, c_int, c_int, c_int64)
    _madvise = declare("madvise", c_int, c_void_p, c_size_t, c_int)
    _unmap = declare("munmap", c_int, c_void_p, c_size_t)

    def _map(descriptor: int, size: int) -> int:
        if (address := _mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)) == _FAILED:
            raise last_error()
        return address

    def _page_out(address: int, size: int) -> None:
        _madvise(address, size, mmap.MADV_DONTNEED)
