"""What all predictors share: rows of features on the way in, and transformed scores and labels on the way out."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from jitort.ir.dtypes import FLOAT32
from jitort.ir.errors import InvalidArgument, InvalidGraph
from jitort.ir.expr import as_expr, as_index, exp, log, sqrt, where
from jitort.ir.guards import require, require_equal
from jitort.lower.contraction import matmul
from jitort.lower.ops.math.activations import sigmoid
from jitort.lower.registry import Site
from jitort.lower.tensor import Tensor, compute, from_array, reduction

TRANSFORMS = "NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"  # in the order of their codes


def floats(values: Sequence[float] | np.ndarray) -> Tensor:
    return from_array(np.asarray(values, np.float32))


def as_rows(x: Tensor) -> Tensor:
    """A matrix with a row for each sample. A vector is one sample."""
    require(
        x.rank in (1, 2), "the features must have rank 1 or 2, and have the shape {}", x.shape, error=InvalidArgument
    )
    return x.unsqueeze(0) if x.rank == 1 else x


def vectors_for(x: Tensor, values: Sequence[float], count: int) -> Tensor:
    """An attribute that holds `count` vectors, each as long as a row of `x`."""
    if count < 1 or len(values) % count:
        raise InvalidGraph(f"{len(values)} coefficients cannot be {count} vectors of equal length")
    length = len(values) // count
    require_equal(
        x.shape[1], length, "there are {} features, and {} are expected", x.shape[1], length, error=InvalidArgument
    )
    return floats(np.reshape(values, (count, length)))


def dot_products(site: Site, x: Tensor, values: Sequence[float], count: int) -> Tensor:
    """Each sample times each of `count` vectors."""
    x = as_rows(x).as_type(FLOAT32)
    return matmul(site.target, x, vectors_for(x, values, count).transpose(1, 0))


def class_labels(site: Site, numbers: Sequence[int], strings: Sequence[str]) -> Tensor:
    if bool(numbers) == bool(strings):
        raise InvalidGraph("the class labels must be given either as integers or as strings")
    return site.strings(strings) if strings else from_array(np.array(numbers, np.int64))


def chosen(values: Tensor, positions: Tensor) -> Tensor:
    """The elements of a vector at positions that are known to be in range."""
    return compute(positions.shape, lambda *i: values[as_index(positions[i])]).as_type(values.type)


def best_column(scores: Tensor) -> Tensor:
    """The first column that holds each row's greatest number."""
    rows, columns = scores.shape
    scores = where(scores.ne(scores), scores.dtype.lowest, scores) if scores.dtype.is_float else scores
    best = scores.max(1)
    return reduction(
        "min", (rows,), (columns,), lambda i, k: where(scores[*i, *k].eq(best[i]), as_expr(k[0]), columns - 1)
    )


def transformed(scores: Tensor, transform: str) -> Tensor:
    """The scores after a `post_transform`. As in onnxruntime, only PROBIT applies to a single column."""
    if transform not in TRANSFORMS:
        raise InvalidGraph(f"the post_transform {transform!r} is not one of {', '.join(TRANSFORMS)}")
    if transform == "PROBIT":
        return _probit(scores)
    if transform == "NONE" or scores.shape[1] == 1:
        return scores
    if transform == "LOGISTIC":
        return sigmoid(scores)
    weights = exp(scores - scores.max(1, keepdims=True))
    if transform == "SOFTMAX_ZERO":
        weights = where(abs(scores) > 1e-7, weights, scores * weights)
    return weights / weights.sum(1, keepdims=True)


def both_classes(score: Tensor, transform: str, is_probability: bool) -> Tensor:
    """Two columns of transformed scores, from a vector that has those of the second class."""
    total = 1 if is_probability and transform != "LOGISTIC" else 0
    pair = compute((*score.shape, 2), lambda row, column: where(column >= 1, score[row], total - score[row]))
    return pair if transform in ("SOFTMAX", "SOFTMAX_ZERO") else transformed(pair, transform)


def _probit(p: Tensor) -> Tensor:
    """The normal quantile by Winitzki's approximation, which is what onnxruntime and the standard's reference use."""
    a, x = 0.147, 2 * p - 1
    logarithm = log((1 - x) * (1 + x))
    middle = 2 / (math.pi * a) + logarithm / 2
    magnitude = sqrt(2 * abs(sqrt(middle * middle - logarithm / a) - middle))
    return where(x < 0, -magnitude, magnitude)
