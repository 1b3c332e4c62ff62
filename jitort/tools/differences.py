"""How far two results are apart. Another shape or type, or a NaN on one side only, is infinitely far."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jitort.ir import dtypes

_STEPS = 4  # of a narrow float's precision: jitort does not round between nodes, and others may


def usual_tolerance(precision: str) -> float:
    return 1e-3 if precision == "float32" else 0.05


def overall_difference(got: Any, want: Any) -> float:
    """The largest relative RMS difference of any tensor."""
    return _largest(_overall, got, want)


def worst_difference(got: Any, want: Any) -> float:
    """The largest difference of any element, relative to its size plus its tensor's RMS.

    Narrow types may be a rounding apart. Other integers, which may be indices, must be equal.
    """
    return _largest(_worst, got, want)


def contrast(got: Any, want: Any) -> str:
    """Says where two values that differ do so most."""
    if not isinstance(got, np.ndarray) or not isinstance(want, np.ndarray | np.generic):
        return "the sequences or maps differ"
    got, want = _as_array(got), _as_array(want)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"it is {got.dtype}{list(got.shape)}, and should be {want.dtype}{list(want.shape)}"
    errors = got != want if got.dtype == object else _errors(got, want)
    index = np.unravel_index(np.argmax(errors), got.shape)
    return f"element {list(map(int, index))} is {got[index]!s}, and should be {want[index]!s}"


def is_rounded(value: Any) -> bool:
    """Whether it is an array of floats narrower than those that jitort computes in."""
    dtype = dtypes.from_numpy(value.dtype) if isinstance(value, np.ndarray) else None
    return dtype is not None and dtype.is_float and dtype.bits < 32


def _largest(measure: Callable[[np.ndarray, np.ndarray], float], got: Any, want: Any) -> float:
    if got is None or want is None:
        return 0.0 if got is want else math.inf
    if isinstance(got, dict) and isinstance(want, dict) and got.keys() == want.keys():
        got, want = np.array([got[key] for key in want]), np.array(list(want.values()))
    if isinstance(got, list) and isinstance(want, list) and len(got) == len(want):
        return max((_largest(measure, *pair) for pair in zip(got, want)), default=0.0)
    if isinstance(got, list | dict) or isinstance(want, list | dict):
        return math.inf
    got, want = _as_array(got), _as_array(want)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return math.inf
    if np.array_equal(got, want):
        return 0.0
    return math.inf if got.dtype == object else measure(got, want)


def _overall(got: np.ndarray, want: np.ndarray) -> float:
    sizes = _sizes(want)
    return _rms(_gaps(got, want)) / (_rms(sizes) or 1.0)


def _worst(got: np.ndarray, want: np.ndarray) -> float:
    return float(_errors(got, want).max())


def _errors(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    dtype, gaps, sizes = dtypes.from_numpy(want.dtype), _gaps(got, want), _sizes(want)
    assert dtype
    scales = sizes + (_rms(sizes) or 1.0)
    if is_rounded(want):
        from ml_dtypes import finfo

        gaps = np.where(gaps <= min(_STEPS * float(finfo(want.dtype).eps), 0.25) * scales, 0, gaps)
    elif dtype.is_integer and dtype.bits <= 8:
        gaps = np.where(gaps <= 1, 0, gaps)
    elif not dtype.is_float:
        gaps = np.where(got == want, 0, np.inf)
    return gaps / scales


def _gaps(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        got, want = got.astype(np.float64), want.astype(np.float64)
        gaps = np.nan_to_num(np.abs(got - want), nan=np.inf, posinf=np.inf)
    return np.where((got == want) | (np.isnan(got) & np.isnan(want)), 0, gaps)


def _sizes(array: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.abs(array.astype(np.float64)), posinf=0)


def _rms(sizes: np.ndarray) -> float:
    largest = float(sizes.max())  # Dividing by it keeps the squares from overflowing.
    return largest * math.sqrt(np.mean(np.square(sizes / largest))) if 0 < largest < math.inf else largest


def _as_array(value: Any) -> np.ndarray:
    array = np.asarray(value)
    return array.astype(object) if array.dtype.kind in "UT" else array
