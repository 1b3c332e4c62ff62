"""Operators that look categories up. A string is its number in the stage's table, so they are all native."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitort.ir.dtypes import FLOAT32, INT64, STRING
from jitort.ir.errors import Fail, InvalidGraph
from jitort.ir.expr import KernelError, check, lift, where
from jitort.lower.ops.ml.keys import positions_in
from jitort.lower.ops.ml.scores import chosen
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor, compute, folding, from_array

_LIST_TYPES = {"strings": object, "int64s": np.int64, "floats": np.float32, "tensor": None}


@lowering("ai.onnx.ml.CategoryMapper")
def category_mapper(
    x: Tensor,
    *,
    cats_int64s: Sequence[int] = (),
    cats_strings: Sequence[str] = (),
    default_int64: int = -1,
    default_string: str = "_Unused",
    site: Site,
) -> Tensor:
    numbers, strings = np.array(cats_int64s, np.int64), np.array(cats_strings, object)
    if x.type is STRING:
        return _mapped(site, x, strings, numbers, default_int64)
    return _mapped(site, x, numbers, strings, default_string)


@lowering("ai.onnx.ml.LabelEncoder")
def label_encoder_1(x: Tensor, *, classes_strings: Sequence[str] = (), site: Site, **defaults: Any) -> Tensor:
    return category_mapper(
        x, cats_int64s=range(len(classes_strings)), cats_strings=classes_strings, site=site, **defaults
    )


@lowering("ai.onnx.ml.LabelEncoder", since=2)
def label_encoder(
    x: Tensor,
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: np.ndarray | None = None,
    site: Site,
    **lists: Any,
) -> Tensor:
    keys, values = _only_list("keys", lists), _only_list("values", lists)
    default = {"f": default_float, "O": default_string}.get(values.dtype.kind, default_int64)
    if site.node.version < 4:  # Before version 4 the first of equal keys counts, and since then the last.
        keys, values = keys[::-1], values[::-1]
    return _mapped(site, x, keys, values, default if default_tensor is None else default_tensor.item())


@lowering("ai.onnx.ml.OneHotEncoder")
def one_hot_encoder(
    x: Tensor, *, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = (), zeros: int = 1, site: Site
) -> Tensor:
    if bool(cats_int64s) == bool(cats_strings):
        raise InvalidGraph("the categories must be given either as integers or as strings")
    categories = np.array(cats_strings, object) if cats_strings else np.array(cats_int64s, np.int64)
    if x.dtype.is_float:
        x = where(x.eq(x), x, -np.inf).as_type(INT64)
    from_end = positions_of(site, categories[::-1], x)
    if not zeros:
        failure = KernelError("a value is in none of the categories, and `zeros` is 0", Fail)
        from_end = lift(lambda position: check(position >= 0, position, failure), from_end)
    count, from_end = len(categories), from_end.stored()
    return compute((*x.shape, count), lambda *i: from_end[i[:-1]].eq(count - 1 - i[-1])).as_type(FLOAT32)


def positions_of(site: Site, keys: np.ndarray, x: Tensor) -> Tensor:
    """Where each element first occurs among the keys, which may be strings, or -1."""
    if (keys.dtype.kind == "O", keys.dtype.kind == "f") != (x.type is STRING, x.dtype.is_float):
        raise InvalidGraph(f"the keys are not of the input's type, which is {x.type}")
    return positions_in(folding.fold(_constant(site, keys)), x)


def _mapped(site: Site, x: Tensor, keys: np.ndarray, values: np.ndarray, default: Any) -> Tensor:
    """The value of each element's key. Of equal keys, the last counts."""
    if len(keys) != len(values):
        raise InvalidGraph(f"there are {len(keys)} keys and {len(values)} values")
    choices = np.concatenate([np.array([default], values.dtype), values[::-1]])
    return chosen(_constant(site, choices), positions_of(site, keys[::-1], x) + 1)


def _constant(site: Site, values: np.ndarray) -> Tensor:
    return site.strings(values.tolist()) if values.dtype.kind == "O" else from_array(values)


def _only_list(role: str, attributes: dict[str, Any]) -> np.ndarray:
    names = {f"{role}_{suffix}": dtype for suffix, dtype in _LIST_TYPES.items()}
    given = [np.array(attributes[name], dtype).reshape(-1) for name, dtype in names.items() if name in attributes]
    if len(given) != 1:
        raise InvalidGraph(f"exactly one of {', '.join(names)} must be given")
    return given[0]
