"""Brings an array, as numpy saved it, to an input's type and rank."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from jitort.ir import dtypes
from jitort.ir.compiled.signature import ValueInfo
from jitort.ir.errors import Error, InvalidArgument
from jitort.runtime.values.feeds import admit, check_shape, split_type


class Fitted(NamedTuple):
    value: Any
    changes: list[str]  # in words


def fit(info: ValueInfo, value: Any) -> Fitted:
    """It raises if the input cannot take the value. Floats may be rounded, and all else must keep its value."""
    kind, element = split_type(split_type(info.type)[1] if info.type.startswith("optional") else info.type)
    changes = []
    if kind == "tensor" and isinstance(value, np.ndarray):
        given, wanted = dtypes.from_numpy(value.dtype.newbyteorder("=")), dtypes.BY_NAME.get(element)
        if given and wanted and given is not wanted and dtypes.STRING not in (given, wanted):
            changes.append(f"converted from {value.dtype.name} to {np.dtype(wanted.numpy).name}")
            value = _converted(info.name, value, wanted)
        if info.shape and value.ndim == len(info.shape) - 1:
            column, batch_of_one = (*value.shape, 1), (1, *value.shape)
            if _takes(info, shape := column if info.shape[-1] == 1 and _takes(info, column) else batch_of_one):
                changes.append(f"reshaped from {list(value.shape)} to {list(shape)}")
                value = value.reshape(shape)
    return Fitted(admit(info, value), changes)


def fits(info: ValueInfo, value: Any) -> bool:
    try:
        fit(info, value)
    except (Error, RuntimeError):
        return False
    return True


def is_of_kind(info: ValueInfo, value: Any) -> bool:
    """Whether both hold floats, or neither does."""
    dtype = dtypes.from_numpy(value.dtype.newbyteorder("=")) if isinstance(value, np.ndarray) else None
    return bool(dtype and dtype.is_float) == ("float" in info.type or "double" in info.type)


def _converted(name: str, array: np.ndarray, dtype: dtypes.DType) -> np.ndarray:
    with np.errstate(all="ignore"):
        converted = array.astype(dtype.numpy)
        if dtype.is_float:
            lost = np.isfinite(array.astype(np.float64)) & ~np.isfinite(converted.astype(np.float64))
        else:
            lost = (converted.astype(array.dtype) != array) | ((converted < 0) != (array < 0))
    if lost.any():
        raise InvalidArgument(f"The input {name!r} is a tensor({dtype}), which cannot hold the value {array[lost][0]}")
    return converted


def _takes(info: ValueInfo, shape: tuple[int, ...]) -> bool:
    try:
        check_shape(info, shape)
    except InvalidArgument:
        return False
    return True
