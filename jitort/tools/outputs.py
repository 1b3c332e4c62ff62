"""Describes and saves what a run gives."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any
from zipfile import ZipFile

import numpy as np

from jitort.ir import dtypes
from jitort.ir.errors import Fail

_SHOWN = 4


def describe(value: Any) -> dict[str, Any]:
    """Its type, shape and first elements, its count of NaNs, and the range and mean of its other numbers."""
    if table := _table(value):
        return describe(table[1]) | {"type": "maps", "keys": table[0].tolist()}
    if value is None:
        return {"type": "optional", "shape": [0], "first": []}
    if isinstance(value, dict):
        return {"type": "map", "shape": [len(value)], "first": [f"{key}:{value[key]}" for key in value][:_SHOWN]}
    if isinstance(value, list):
        items = [f"{about['type']}{about['shape']}" for about in map(describe, value[:_SHOWN])]
        return {"type": "sequence", "shape": [len(value)], "first": items}
    array = _portable(value)
    first = array.flat[:_SHOWN].tolist()
    about = {"type": str(dtypes.from_numpy(value.dtype)), "shape": list(array.shape), "first": first}
    if array.size and array.dtype.kind != "U":
        rest = array[array == array]
        about["nans"] = array.size - rest.size
        if rest.size:
            with np.errstate(all="ignore"):
                about |= {
                    "min": rest.min().item(),
                    "mean": rest.mean(dtype=np.float64).item(),
                    "max": rest.max().item(),
                }
    return about


def save_arrays(path: str, values: Mapping[str, Any]) -> None:
    """Like `np.savez`, which would take an output named `file` for its own argument."""
    try:
        with ZipFile(path, "w") as archive:
            for name, array in _flattened("", values):
                with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                    np.lib.format.write_array(file, _portable(array), allow_pickle=False)
    except OSError as error:
        raise Fail(f"Cannot write {path}: {error.strerror}") from None


def _flattened(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    if table := _table(value):
        yield from zip((f"{name}.keys", name), table)
    elif isinstance(value, Mapping | list):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flattened(f"{name}.{key}" if name else str(key), item)
    elif value is not None:
        yield name, np.asarray(value)


def _table(value: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """For a list of maps that have the same keys, as ZipMap gives: the keys, and a row for each map."""
    if not (isinstance(value, list) and value and isinstance(value[0], dict)):
        return None
    keys = value[0].keys()
    if any(row.keys() != keys for row in value) or any(map(np.ndim, value[0].values())):
        return None
    return np.array(list(keys)), np.array([[row[key] for key in keys] for row in value])


def _portable(array: np.ndarray) -> np.ndarray:
    """In a type that numpy has by itself, and saves without pickling."""
    dtype = dtypes.from_numpy(array.dtype)
    if dtype is dtypes.STRING:
        return array.astype(str)
    return array if dtype is None or hasattr(np, dtype.numpy_name) else array.astype(dtype.wide.numpy)
