"""Maps files into memory. Unlike Python's `mmap` it keeps no descriptor open, and a model has hundreds of weights."""

from __future__ import annotations

import ctypes
import mmap

import numpy as np

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_FAILED = ctypes.c_void_p(-1).value


class _Mapping:
    def __init__(self, address: int, size: int) -> None:
        self.address, self.size, self._unmap = address, size, _libc.munmap
        self.__array_interface__ = {"version": 3, "shape": (size,), "typestr": "|u1", "data": (address, True)}

    def __del__(self) -> None:
        self._unmap(self.address, self.size)


def map_file(descriptor: int, size: int) -> np.ndarray:
    """Read-only bytes. They outlive the descriptor and the file's name, and take no memory until they are read."""
    address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
    if address == _FAILED:
        raise OSError(ctypes.get_errno(), "Cannot map the file")
    return np.asarray(_Mapping(address, size))


def page_out(content: np.ndarray) -> None:
    """If these bytes are mapped, stop them from counting as the process's memory until they are read again."""
    owner: object = content
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, _Mapping):
        _libc.madvise(owner.address, owner.size, mmap.MADV_DONTNEED)
