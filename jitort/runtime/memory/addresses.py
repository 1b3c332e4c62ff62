"""Memory as generated code sees it: addresses and alignment."""

from __future__ import annotations

from types import SimpleNamespace

import numpy as np

from jitort.ir.compiled.abi import ALIGNMENT
from jitort.ir.errors import Fail


def round_up(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def address_of(array: np.ndarray) -> int:
    return array.ctypes.data


def aligned_bytes(size: int) -> np.ndarray:
    try:
        memory = np.empty(size + ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):
        raise Fail(f"Cannot allocate {size} bytes of memory") from None
    start = -address_of(memory) % ALIGNMENT
    return memory[start : start + size]


def aligned(array: np.ndarray) -> np.ndarray:
    """The array itself if generated code can read it where it is, or else a copy."""
    if array.flags.c_contiguous and address_of(array) % ALIGNMENT == 0:
        return array
    copy = aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def bytes_at(address: int, size: int) -> np.ndarray:
    """Memory that someone else owns."""
    interface = {"version": 3, "data": (address, False), "shape": (size,), "typestr": "|u1"}
    return np.asarray(SimpleNamespace(__array_interface__=interface))
