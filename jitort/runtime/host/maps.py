"""Operators that make maps of tensors, and tensors of maps."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np

from jitort.ir.dtypes import BY_NAME, STRING
from jitort.ir.errors import InvalidArgument, InvalidGraph
from jitort.runtime.host.registry import host_operator


@host_operator("ai.onnx.ml.ZipMap", makes_new=True)
def zip_map(x: np.ndarray, *, labels: Sequence[int | str], order: Sequence[int] | None) -> list[dict[Any, float]]:
    """`order` has the column of each label, unless they are in the same order."""
    if x.ndim not in (1, 2) or x.shape[-1] != len(labels):
        raise InvalidArgument(f"the shape {list(x.shape)} is not that of rows for {len(labels)} labels")
    scores = iter((x if order is None else x[..., order]).ravel().tolist())
    if len(labels) == 2:  # the commonest case, and a display is much cheaper than a call of `dict`
        first, second = labels
        return [{first: a, second: b} for a, b in zip(scores, scores)]
    return list(map(dict, map(zip, repeat(labels, x.size // len(labels)), repeat(scores))))  # Each zip takes one row.


@host_operator("ai.onnx.ml.DictVectorizer")
def dict_vectorizer(x: dict[Any, Any], *, vocabulary: Sequence[int | str], dtype: str) -> np.ndarray:
    absent = "" if BY_NAME[dtype] is STRING else 0
    return np.array([list(map(x.get, vocabulary, repeat(absent)))], BY_NAME[dtype].numpy)


@host_operator("ai.onnx.ml.CastMap")
def cast_map(x: dict[int, Any], *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1) -> np.ndarray:
    """The values in the order of their keys. In the sparse form, a key is a position."""
    if cast_to not in _CONVERSIONS or map_form not in ("DENSE", "SPARSE"):
        raise InvalidGraph(f"cast_to {cast_to!r} or map_form {map_form!r} is unknown")
    convert, absent, dtype = _CONVERSIONS[cast_to]
    if map_form == "SPARSE" and min(x, default=0) < 0:
        raise InvalidArgument(f"the key {min(x)} is negative, so it cannot be a position")
    keys = sorted(x) if map_form == "DENSE" else range(max_map)
    return np.array([[convert(x[key]) if key in x else absent for key in keys]], dtype)


def _integer(value: str | float) -> int:
    return int(value.partition(".")[0] if isinstance(value, str) else value)


def _text(value: str | float) -> str:
    return value if isinstance(value, str) else f"{value:f}"


_CONVERSIONS: dict[str, tuple[Any, Any, type]] = {
    "TO_FLOAT": (float, 0.0, np.float32),
    "TO_INT64": (_integer, 0, np.int64),
    "TO_STRING": (_text, "0.f", object),  # onnxruntime's filler, odd as it is
}
