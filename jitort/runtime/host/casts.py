"""Casts from and to strings."""

from __future__ import annotations

from decimal import Decimal, InvalidOperation
from importlib import import_module

import numpy as np

from jitort.ir import dtypes
from jitort.ir.dtypes import BOOL, FLOAT8E8M0, STRING, DType
from jitort.ir.errors import InvalidArgument, InvalidGraph
from jitort.runtime.host.registry import host_operator


@host_operator("Cast", "CastLike")
def cast(x: np.ndarray, _like: np.ndarray | None = None, *, to: int, saturate: int, round_mode: str) -> np.ndarray:
    dtype = dtypes.BY_CODE[to]
    if dtype is STRING:
        return np.array(_spelled(x), object).reshape(x.shape)
    if dtype.is_float:
        return _floats(x, dtype, bool(saturate), round_mode)
    integers = np.array([_integer(text) % (1 << 64) for text in x.flat], np.uint64).reshape(x.shape)
    return integers != 0 if dtype is BOOL else integers.astype(dtype.numpy)


def _spelled(x: np.ndarray) -> list[str]:
    dtype = dtypes.from_numpy(x.dtype)
    assert dtype is not None
    numbers = x.astype(dtype.wide.numpy).reshape(-1).tolist()
    if not dtype.is_float:
        return [str(int(number)) for number in numbers]
    return (
        ("%.8g " * len(numbers) % tuple(numbers)).replace("nan", "NaN").replace("inf", "INF").split()
    )  # as onnxruntime


def _floats(texts: np.ndarray, dtype: DType, saturate: bool, round_mode: str) -> np.ndarray:
    try:
        numbers = texts.astype(np.float64)
    except ValueError:  # This names the string.
        numbers = np.array([float(_number(text)) for text in texts.flat], np.float64).reshape(texts.shape)
    if dtype is FLOAT8E8M0:
        numbers = _powers_of_two(numbers, round_mode)
    if saturate and dtype.bits == 8:
        limits = import_module("ml_dtypes").finfo(dtype.numpy)
        numbers = np.asarray(numbers.clip(float(limits.min), float(limits.max)))
    with np.errstate(over="ignore"):
        return numbers.astype(dtype.numpy)


def _powers_of_two(numbers: np.ndarray, round_mode: str) -> np.ndarray:
    fractions, exponents = np.frexp(abs(numbers))
    rises = {"up": fractions > 0.5, "nearest": fractions >= 0.75, "down": False}
    if round_mode not in rises:
        raise InvalidGraph(f"the rounding mode {round_mode!r} is not one of {', '.join(rises)}")
    with np.errstate(over="ignore"):
        powers = np.ldexp(0.5, exponents + rises[round_mode])
    return np.where((fractions > 0) & (fractions < 1), powers, fractions)


def _integer(text: str) -> int:
    number = _number(text)
    if not (number.is_finite() and -(1 << 63) <= number < 1 << 64):
        raise InvalidArgument(f"the string {text!r} is out of range for an integer")
    return int(number)


def _number(text: str) -> Decimal:
    try:
        return Decimal(text)
    except InvalidOperation:
        raise InvalidArgument(f"the string {text!r} is not a number") from None
