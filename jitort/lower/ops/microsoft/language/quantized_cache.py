"""Caches of keys and values that hold signed codes of eight bits, or of four with two to a byte."""

from __future__ import annotations

from jitort.ir import errors
from jitort.ir.dtypes import INT8, INT32, UINT8
from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import clamp, rint, where
from jitort.ir.guards import require_equal
from jitort.lower.ops.microsoft.block_quantized import packed_field
from jitort.lower.tensor import Tensor, compute

_NIBBLE_ZERO = 8


class CacheFormat:
    """Converts between floats like `new` and what the cache holds. With the mode NONE, that is the same."""

    def __init__(self, mode: str, bits: int, scale: Tensor | None, past: Tensor | None, new: Tensor) -> None:
        self.bits, self.scale = bits, None
        if mode == "NONE":
            return
        if mode not in ("PER_TENSOR", "PER_CHANNEL") or scale is None:
            raise InvalidArgument(f"the cache's quantisation {mode!r} is unknown, or lacks its scale")
        if past is None or (bits, past.type) not in ((8, INT8), (4, UINT8)):
            raise errors.NotImplemented("a quantised cache must be given, as int8 of 8 bits or as uint8 of 4")
        _, heads, _, features = new.shape
        require_equal(features * bits % 8, 0, "{} features do not fill whole bytes", features, error=InvalidArgument)
        self.scale = scale.reshape() if mode == "PER_TENSOR" else scale.reshape(heads, 1, features)

    def encoded(self, x: Tensor) -> Tensor:
        if self.scale is None:
            return x
        limit = 1 << self.bits - 1
        codes = clamp(rint(x * where(self.scale.eq(0), 0, 1 / self.scale)), -limit, limit - 1).as_type(INT32)
        if self.bits == 8:
            return codes.as_type(INT8)
        low, high = (codes.slice(3, start, x.shape[3] // 2, 2) + _NIBBLE_ZERO for start in (0, 1))
        return (low + high * 16).as_type(UINT8)

    def decoded(self, codes: Tensor) -> Tensor:
        if self.scale is None:
            return codes
        if self.bits == 8:
            return codes.as_type(self.scale.dtype) * self.scale
        nibbles = compute((*codes.shape[:3], 2 * codes.shape[3]), lambda *i: packed_field(codes, i, 4))
        return (nibbles.as_type(self.scale.dtype) - _NIBBLE_ZERO) * self.scale
