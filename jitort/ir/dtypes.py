"""Element types.

Generated code computes in bool, the 8- to 64-bit integers, float32 and float64. Every other type is *narrow*: it is
widened when it enters a stage, and narrowed again when it leaves.
"""

from __future__ import annotations

from functools import cached_property, lru_cache
from importlib import import_module

import numpy as np

from jitort.ir.record import record


@record
class DType:
    code: int  # in TensorProto.DataType
    name: str  # as in `tensor(float)`
    kind: str  # "f"loat, "i"nt, "u"nsigned, "b"ool or "s"tring
    bits: int
    numpy_name: str

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def numpy(self) -> np.dtype:
        if hasattr(np, self.numpy_name):
            return np.dtype(getattr(np, self.numpy_name))
        return np.dtype(getattr(import_module("ml_dtypes"), self.numpy_name))  # Slow to import, and seldom needed.

    @cached_property
    def itemsize(self) -> int:
        """Bytes in memory. As in numpy, an element of under eight bits has a byte to itself."""
        return max(self.bits // 8, 1)

    @cached_property
    def wide(self) -> DType:
        """The type that generated code computes in. A string is its number in the stage's table of strings."""
        if self.kind == "f":
            return FLOAT64 if self.bits == 64 else FLOAT32
        if self.kind == "s":
            return INT64
        return {"i": INT8, "u": UINT8}[self.kind] if 1 < self.bits < 8 else self

    @cached_property
    def cast_through(self) -> DType:
        """A float that is cast to this integer type first becomes one of that type, and then wraps around.

        NaN, and a float that neither type holds, become its lowest value. This is what x86 does.
        """
        return INT32 if self.highest <= INT32.highest else INT64

    @cached_property
    def is_float(self) -> bool:
        return self.kind == "f"

    @cached_property
    def is_integer(self) -> bool:
        return self.kind in "iu"

    @cached_property
    def largest_finite(self) -> float:
        library = np if hasattr(np, self.numpy_name) else import_module("ml_dtypes")
        return float(library.finfo(self.numpy).max)

    @cached_property
    def lowest(self) -> int | float:
        """The least value, which for a float is minus infinity."""
        return -np.inf if self.is_float else -(1 << self.bits - 1) if self.kind == "i" else 0

    @cached_property
    def highest(self) -> int | float:
        return np.inf if self.is_float else (1 << self.bits - (self.kind == "i")) - 1


FLOAT32 = DType(1, "float", "f", 32, "float32")
UINT8 = DType(2, "uint8", "u", 8, "uint8")
INT8 = DType(3, "int8", "i", 8, "int8")
UINT16 = DType(4, "uint16", "u", 16, "uint16")
INT16 = DType(5, "int16", "i", 16, "int16")
INT32 = DType(6, "int32", "i", 32, "int32")
INT64 = DType(7, "int64", "i", 64, "int64")
STRING = DType(8, "string", "s", 64, "object_")
BOOL = DType(9, "bool", "b", 1, "bool")
FLOAT16 = DType(10, "float16", "f", 16, "float16")
FLOAT64 = DType(11, "double", "f", 64, "float64")
UINT32 = DType(12, "uint32", "u", 32, "uint32")
UINT64 = DType(13, "uint64", "u", 64, "uint64")
BFLOAT16 = DType(16, "bfloat16", "f", 16, "bfloat16")
FLOAT8E4M3FN = DType(17, "float8e4m3fn", "f", 8, "float8_e4m3fn")
FLOAT8E4M3FNUZ = DType(18, "float8e4m3fnuz", "f", 8, "float8_e4m3fnuz")
FLOAT8E5M2 = DType(19, "float8e5m2", "f", 8, "float8_e5m2")
FLOAT8E5M2FNUZ = DType(20, "float8e5m2fnuz", "f", 8, "float8_e5m2fnuz")
UINT4 = DType(21, "uint4", "u", 4, "uint4")
INT4 = DType(22, "int4", "i", 4, "int4")
FLOAT4E2M1 = DType(23, "float4e2m1", "f", 4, "float4_e2m1fn")
FLOAT8E8M0 = DType(24, "float8e8m0", "f", 8, "float8_e8m0fnu")
UINT2 = DType(25, "uint2", "u", 2, "uint2")
INT2 = DType(26, "int2", "i", 2, "int2")
FLOAT6E2M3 = DType(27, "float6e2m3", "f", 6, "float6_e2m3fn")
FLOAT6E3M2 = DType(28, "float6e3m2", "f", 6, "float6_e3m2fn")

BY_CODE = {dtype.code: dtype for dtype in list(globals().values()) if isinstance(dtype, DType)}
BY_NAME = {dtype.name: dtype for dtype in BY_CODE.values()}
UNSIGNED_BY_BYTES = {1: UINT8, 2: UINT16, 4: UINT32, 8: UINT64}
_BY_NUMPY_NAME = {dtype.numpy_name.rstrip("_"): dtype for dtype in BY_CODE.values()}


@lru_cache(256)  # numpy takes microseconds to name a type.
def from_numpy(dtype: np.dtype) -> DType | None:
    """The element type of arrays of this dtype, or None if ONNX has none."""
    return _BY_NUMPY_NAME.get(dtype.name) if dtype.isnative else None


def convert(array: np.ndarray, dtype: DType) -> np.ndarray:
    """As generated code casts. numpy's answer for a float out of range depends on the processor and the length."""
    with np.errstate(all="ignore"):
        if array.dtype.kind != "f" or not dtype.is_integer:
            return array.astype(dtype.numpy)
        lowest = float(dtype.cast_through.lowest)
        whole = np.where(abs(array) < -lowest, array, lowest).astype(dtype.cast_through.numpy).astype(dtype.numpy)
        if dtype is UINT64:
            return np.where((array >= 2.0**63) & (array < 2.0**64), array.astype(np.uint64), whole)
        return whole
