"""Conversions between element types."""

from __future__ import annotations

from jitort.ir import dtypes, errors
from jitort.ir.dtypes import BOOL, STRING, UINT8, DType
from jitort.ir.errors import InvalidGraph
from jitort.ir.expr import Expr, lift
from jitort.lower.registry import OnHost, lowering
from jitort.lower.tensor import Tensor, narrow_types


def _type_with_code(code: int) -> DType:
    if code not in dtypes.BY_CODE:
        raise errors.NotImplemented(f"the element type {code} is not supported")
    return dtypes.BY_CODE[code]


def numeric_type(code: int) -> DType:
    """The element type of a computed result. Strings are refused, since only Cast turns numbers into text."""
    if code not in dtypes.BY_CODE or code == STRING.code:
        raise InvalidGraph(f"{code} is not the code of a numeric type")
    return dtypes.BY_CODE[code]


@lowering("Cast", since=6)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    dtype = _type_with_code(to)
    if dtype is x.type:
        return x
    if STRING in (dtype, x.type):
        raise OnHost(to=to, saturate=saturate, round_mode=round_mode)
    if dtype is not dtype.wide:
        saturates = bool(saturate) and dtype.bits == 8
        return lift(lambda x: narrow_types.rounded(x, dtype, saturates, round_mode), x).as_type(dtype)
    return x.as_type(dtype)


@lowering("CastLike", since=15)
def cast_like(x: Tensor, target: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast(x, to=target.type.code, saturate=saturate, round_mode=round_mode)


@lowering("BitCast", since=26)
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    old, new = x.type, _type_with_code(to)
    widths = {8 if dtype is BOOL else dtype.bits for dtype in (old, new)}
    if len(widths) > 1 or STRING in (old, new):
        raise InvalidGraph(f"the bits of {old} cannot be read as {new}")
    return lift(lambda x: from_bits(bits_of(x, old), new), x).as_type(new)


def bits_of(value: Expr, dtype: DType) -> Expr:
    """An element's code, as an unsigned integer."""
    if dtype is BOOL:
        return value.cast(UINT8)
    return (
        value.bitcast(dtypes.UNSIGNED_BY_BYTES[dtype.itemsize])
        if dtype is dtype.wide
        else narrow_types.narrow(value, dtype)
    )


def from_bits(bits: Expr, dtype: DType) -> Expr:
    if dtype is BOOL:
        return bits.ne(0)
    return bits.bitcast(dtype) if dtype is dtype.wide else narrow_types.widen(bits, dtype)
