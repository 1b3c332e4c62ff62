"""DLPack. numpy owns the capsules, and sees the types that it lacks as unsigned integers."""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np

_UNSIGNED = 1
_TYPES = {  # by DLPack's code
    4: np.dtype(ml_dtypes.bfloat16),
    10: np.dtype(ml_dtypes.float8_e4m3fn),
    11: np.dtype(ml_dtypes.float8_e4m3fnuz),
    12: np.dtype(ml_dtypes.float8_e5m2),
    13: np.dtype(ml_dtypes.float8_e5m2fnuz),
    14: np.dtype(ml_dtypes.float8_e8m0fnu),
}
_CODES = {dtype: code for code, dtype in _TYPES.items()}
_PLAIN, _VERSIONED = b"dltensor", b"dltensor_versioned"
_TYPE_OFFSETS = {_PLAIN: 20, _VERSIONED: 52}  # of the type's code and its bits, by the capsule's name

_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_IsValid", ctypes.pythonapi))
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def to_dlpack(array: np.ndarray, **options: Any) -> Any:
    if array.dtype not in _CODES:
        return array.__dlpack__(**options)
    capsule = array.view(f"u{array.itemsize}").__dlpack__(**options)
    _type_in(capsule)[0] = _CODES[array.dtype]
    return capsule


def from_dlpack(source: Any) -> np.ndarray:
    producer = _Producer(source)
    array = np.from_dlpack(producer)
    if not producer.is_versioned:  # It cannot say whether it may be written. onnxruntime assumes so, and numpy not.
        interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
        array = np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
    return array if producer.dtype is None else array.view(producer.dtype)


class _Producer:
    def __init__(self, source: Any) -> None:
        self._source, self.is_versioned = source, False
        self.dtype: np.dtype | None = None

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._source.__dlpack__(**options) if hasattr(self._source, "__dlpack__") else self._source
        self.is_versioned, kind = bool(_is_named(capsule, _VERSIONED)), _type_in(capsule)
        if kind[0] in _TYPES and kind[1] == 8 * _TYPES[kind[0]].itemsize:
            self.dtype, kind[0] = _TYPES[kind[0]], _UNSIGNED
        return capsule


def _type_in(capsule: Any) -> ctypes.Array[ctypes.c_uint8]:
    for name, offset in _TYPE_OFFSETS.items():
        if _is_named(capsule, name):
            return (ctypes.c_uint8 * 2).from_address(_pointer(capsule, name) + offset)
    raise RuntimeError(
        f"This {type(capsule).__name__} has no __dlpack__, and is no DLPack capsule that is still unused"
    )
