"""The 32-bit MurmurHash3 of numbers. That of strings is in `runtime/host/converters.py`."""

from __future__ import annotations

from jitort.ir.dtypes import INT32, STRING, UINT32, UINT64
from jitort.ir.errors import InvalidGraph
from jitort.ir.expr import Expr, const, lift
from jitort.lower.registry import OnHost, lowering
from jitort.lower.tensor import Tensor


@lowering("com.microsoft.MurmurHash3")
def murmur_hash(x: Tensor, *, seed: int = 0, positive: int = 1) -> Tensor:
    if x.type is STRING:
        raise OnHost(seed=seed, positive=positive)
    if x.type.bits not in (32, 64):
        raise InvalidGraph(f"keys must be strings, or numbers of 32 or 64 bits, and are {x.type}")

    def hashed(key: Expr) -> Expr:
        bits, state = key.bitcast(UINT32 if x.type.bits == 32 else UINT64), const(seed, UINT32)
        for word in [bits] if x.type.bits == 32 else [bits.cast(UINT32), (bits >> 32).cast(UINT32)]:
            state = _rotated(state ^ _rotated(word * 0xCC9E2D51, 15) * 0x1B873593, 13) * 5 + 0xE6546B64
        state ^= x.type.itemsize
        state = (state ^ state >> 16) * 0x85EBCA6B
        state = (state ^ state >> 13) * 0xC2B2AE35
        return state ^ state >> 16

    return lift(hashed, x).as_type(UINT32 if positive == 1 else INT32)


def _rotated(word: Expr, count: int) -> Expr:
    return word << count | word >> 32 - count
