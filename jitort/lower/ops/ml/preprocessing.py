"""Operators that scale, fill in, pick and join numeric features."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from jitort.ir import sizes
from jitort.ir.dtypes import FLOAT32
from jitort.ir.errors import InvalidArgument, InvalidGraph
from jitort.ir.expr import as_index, check_below, lift, sqrt, where
from jitort.ir.guards import require, require_equal
from jitort.lower.ops.ml.scores import as_rows
from jitort.lower.registry import lowering
from jitort.lower.tensor import Tensor, compute, from_array
from jitort.lower.tensor.views import concatenate, padded


@lowering("ai.onnx.ml.Scaler")
def scaler(x: Tensor, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)) -> Tensor:
    x = x if x.dtype.is_float else x.as_type(FLOAT32)
    return ((x - _per_feature(x, offset)) * _per_feature(x, scale)).as_type(FLOAT32)


@lowering("ai.onnx.ml.Normalizer")
def normalizer(x: Tensor, *, norm: str = "MAX") -> Tensor:
    rows = as_rows(x).as_type(FLOAT32)
    match norm:
        case "MAX":
            divisor = rows.max(1, keepdims=True)
        case "L1":
            divisor = abs(rows).sum(1, keepdims=True)
        case "L2":
            divisor = sqrt((rows * rows).sum(1, keepdims=True))
        case _:
            raise InvalidGraph(f"the norm {norm!r} is not one of MAX, L1, L2")
    return (rows / where(divisor.eq(0), 1, divisor)).reshape(*x.shape)


@lowering("ai.onnx.ml.Binarizer")
def binarizer(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    return (x > (threshold if x.dtype.is_float else math.floor(threshold))).as_type(x.type)


@lowering("ai.onnx.ml.Imputer")
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    values = imputed_value_floats if x.dtype.is_float else imputed_value_int64s
    replaced = replaced_value_float if x.dtype.is_float else replaced_value_int64
    if not values:
        raise InvalidGraph(f"there are no imputed values for an input of {x.type}")
    return where(x.ne(x) if math.isnan(replaced) else x.eq(replaced), _per_feature(x, values), x)


@lowering("ai.onnx.ml.ArrayFeatureExtractor")
def array_feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    rows = x.unsqueeze(0) if x.rank == 1 else x
    before, extent, _ = rows.around(-1)
    flat = indices.reshape(indices.size)
    valid = lift(lambda index: check_below(index, extent, "the index {} is out of range for the last axis"), flat)
    return compute((*before, flat.size), lambda *i: rows[*i[:-1], as_index(valid[i[-1]])]).as_type(x.type)


@lowering("ai.onnx.ml.FeatureVectorizer")
def feature_vectorizer(*inputs: Tensor, inputdimensions: Sequence[int]) -> Tensor:
    """Each input is cut, or filled with zeros, to its stated width."""
    if len(inputs) != len(inputdimensions) or min(inputdimensions) < 0:
        raise InvalidGraph(f"inputdimensions must have a width for each of the {len(inputs)} inputs")
    parts = []
    for x, width in zip(inputs, inputdimensions):
        rows = x.reshape(x.shape[0], sizes.product(x.shape[1:])) if x.rank > 1 else as_rows(x)
        parts.append(padded(rows.as_type(FLOAT32), (0,), (width - rows.shape[1],)))
    return concatenate(parts, 1)


def _per_feature(x: Tensor, values: Sequence[float]) -> Tensor:
    """An attribute that has one value for all features, or one for each."""
    array = np.array(values, x.dtype.numpy)
    if len(values) == 1:
        return from_array(array.reshape(()))
    message = "an attribute has {} values, and the features have the shape {}"
    require(x.rank > 0, message, len(values), x.shape, error=InvalidArgument)
    require_equal(x.shape[-1], len(values), message, len(values), x.shape, error=InvalidArgument)
    return from_array(array)
