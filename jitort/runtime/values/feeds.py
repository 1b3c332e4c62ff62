"""Checks what a caller feeds against the model's inputs, and brings it into the form in which the runtime holds it.

A tensor is a C-contiguous array, of objects if it holds strings. A sequence is a list, a map is a dict, and an empty
optional is None.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from jitort.ir import dtypes
from jitort.ir.compiled.signature import ValueInfo
from jitort.ir.dtypes import STRING, DType
from jitort.ir.errors import Fail, InvalidArgument
from jitort.runtime.values.ort_value import OrtValue
from jitort.runtime.values.sparse import SparseTensor


def split_type(type: str) -> tuple[str, str]:
    """`seq(tensor(float))` gives `seq` and `tensor(float)`."""
    kind, _, inner = type.removesuffix(")").partition("(")
    return kind, inner


def admit(info: ValueInfo, value: Any) -> Any:
    admitted = _convert(info.name, info.type, value)
    if isinstance(admitted, np.ndarray):
        check_shape(info, admitted.shape)
    return admitted


def as_strings(array: np.ndarray) -> np.ndarray:
    items = array.ravel().tolist()
    if {*map(type, items)} <= {str}:
        return array.astype(object, order="C")
    texts = [*map(_text, items)]
    return np.array(texts, object).reshape(array.shape)


def _convert(name: str, type: str, value: Any) -> Any:
    kind, inner = split_type(type)
    if isinstance(value, OrtValue):
        value = value.value()
    if isinstance(value, SparseTensor):
        value = value.to_dense()
    if kind == "optional":
        return None if value is None else _convert(name, inner, value)
    if value is None:
        raise Fail(f"The input {name!r} is None, and the model expects a {type or 'value'}")
    if kind == "seq":
        if not isinstance(value, list):
            raise _wrong_kind(name, type, value, "a list")
        return [_convert(name, inner, item) for item in value]
    if kind == "map":
        if not isinstance(value, Mapping):
            raise _wrong_kind(name, type, value, "a dict")
        return _map(name, type, value)
    return _tensor(name, dtypes.BY_NAME.get(inner), value)


def _tensor(name: str, expected: DType | None, value: Any) -> np.ndarray:
    if isinstance(value, list):
        value = _from_list(name, expected, value)
    if not isinstance(value, np.ndarray):
        raise RuntimeError(f"The input {name!r} must be a numpy array or a list, and is a {type(value).__name__}")
    if expected and expected is not STRING and value.dtype == expected.numpy:
        return np.asarray(value, order="C")
    if not value.dtype.isnative:
        value = value.astype(value.dtype.newbyteorder("="))
    actual = STRING if value.dtype.kind in "OUST" else dtypes.from_numpy(value.dtype)
    if actual is None or actual is not (expected or actual):
        raise InvalidArgument(
            f"Unexpected input data type for {name!r}. "
            f"Actual: (tensor({actual or value.dtype})) , expected: (tensor({expected or 'any ONNX type'}))"
        )
    return as_strings(value) if actual is STRING else np.asarray(value, order="C")


def _from_list(name: str, expected: DType | None, items: list[Any]) -> np.ndarray:
    try:
        array = np.array(items, expected.numpy if expected else None)
        if expected is STRING and any(
            isinstance(item, list | tuple | np.ndarray) and np.ndim(item) for item in array.flat
        ):
            raise ValueError("its rows differ in length")
        return array
    except (ValueError, TypeError, OverflowError) as error:
        raise RuntimeError(f"The list given for the input {name!r} is not a tensor({expected}): {error}") from None


def _map(name: str, type: str, value: Mapping[Any, Any]) -> dict[Any, Any]:
    key_type, _, item_type = split_type(type)[1].partition(",")
    key_class = str if key_type == "string" else int | np.integer
    if not all(isinstance(key, key_class) for key in value):
        raise InvalidArgument(f"The input {name!r} must be a {type}, and has a key that is not of type {key_type}")
    keys = [str(key) if key_type == "string" else int(key) for key in value]
    items = _convert(name, item_type if item_type.startswith("tensor") else f"seq({item_type})", list(value.values()))
    return dict(zip(keys, items.tolist() if isinstance(items, np.ndarray) and items.ndim == 1 else items))


def _text(item: Any) -> str:
    return item.decode(errors="surrogateescape") if isinstance(item, bytes) else str(item)


def _wrong_kind(name: str, expected: str, value: Any, form: str) -> Exception:
    return InvalidArgument(f"The input {name!r} is a {expected}, so it must be {form}. Got: {type(value).__name__}")


def check_shape(info: ValueInfo, shape: tuple[int, ...]) -> None:
    declared = info.shape
    if not declared:  # As in onnxruntime, a declared scalar takes any rank.
        return
    if len(shape) != len(declared):
        raise InvalidArgument(
            f"Invalid rank for input: {info.name} Got: {len(shape)} Expected: {len(declared)}. "
            f"The shape {list(shape)} does not fit {list(declared)}"
        )
    for axis, (size, expected) in enumerate(zip(shape, declared)):
        if isinstance(expected, int) and size != expected:
            raise InvalidArgument(
                f"Got invalid dimensions for input: {info.name} at index: {axis} Got: {size} Expected: {expected}. "
                f"The shape {list(shape)} does not fit {list(declared)}"
            )
