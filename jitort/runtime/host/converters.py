"""The operators of converters, for strings and sequences."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitort.runtime.host.registry import host_operator
from jitort.runtime.host.unique import unique

_WORD = 0xFFFFFFFF


@host_operator("MemcpyFromHost", "MemcpyToHost")
def unchanged(x: Any) -> Any:
    return x


@host_operator("com.microsoft.Unique")
def unique_in_order(x: np.ndarray) -> tuple[np.ndarray, ...]:
    values, _, places, counts = unique(x, axis=None, sorted=0)
    return values, places, counts


@host_operator("com.microsoft.MurmurHash3", makes_new=True)
def murmur_hash(x: np.ndarray, *, seed: int, positive: int) -> np.ndarray:
    hashes = np.array([_hashed(text.encode(errors="surrogateescape"), seed & _WORD) for text in x.flat], np.uint32)
    return hashes.reshape(x.shape).astype(np.uint32 if positive == 1 else np.int32)


def _hashed(key: bytes, state: int) -> int:
    for start in range(0, len(key), 4):
        word = int.from_bytes(key[start : start + 4], "little")
        state ^= _rotated(word * 0xCC9E2D51 & _WORD, 15) * 0x1B873593 & _WORD
        if start + 4 <= len(key):
            state = _rotated(state, 13) * 5 + 0xE6546B64 & _WORD
    state ^= len(key) & _WORD
    state = (state ^ state >> 16) * 0x85EBCA6B & _WORD
    state = (state ^ state >> 13) * 0xC2B2AE35 & _WORD
    return state ^ state >> 16


def _rotated(word: int, count: int) -> int:
    return (word << count | word >> 32 - count) & _WORD
