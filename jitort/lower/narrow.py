"""Conversions between narrow types as they lie in memory and the types that they are computed in."""

from __future__ import annotations

from jitort.ir import errors
from jitort.ir.dtypes import STRING, UNSIGNED_BY_BYTES, DType
from jitort.ir.expr import Expr


def stored_type(dtype: DType) -> DType:
    """What a kernel loads and stores for an array of this type."""
    return dtype.wide if dtype is dtype.wide or dtype is STRING else UNSIGNED_BY_BYTES[dtype.itemsize]


def widen(bits: Expr, dtype: DType) -> Expr:
    """The value of an element of a narrow type."""
    raise errors.NotImplemented(f"the type {dtype} is not supported")


def narrow(value: Expr, dtype: DType) -> Expr:
    """The bits of the nearest element of a narrow type."""
    raise errors.NotImplemented(f"the type {dtype} is not supported")
