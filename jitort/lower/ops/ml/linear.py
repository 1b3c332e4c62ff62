"""Linear models."""

from __future__ import annotations

from collections.abc import Sequence

from jitort.ir.errors import InvalidGraph
from jitort.lower.ops.ml.scores import (
    best_column,
    both_classes,
    chosen,
    class_labels,
    dot_products,
    floats,
    transformed,
)
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor


@lowering("ai.onnx.ml.LinearRegressor")
def linear_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float] = (),
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
    targets: int = 1,
    site: Site,
) -> Tensor:
    scores = dot_products(site, x, coefficients, targets)
    if intercepts and len(intercepts) != targets:
        raise InvalidGraph(f"there are {len(intercepts)} intercepts for {targets} targets")
    return transformed(scores + floats(intercepts) if intercepts else scores, post_transform)


@lowering("ai.onnx.ml.LinearClassifier")
def linear_classifier(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
    site: Site,
) -> tuple[Tensor, Tensor]:
    labels = class_labels(site, classlabels_ints, classlabels_strings)
    classes = len(classlabels_ints or classlabels_strings)
    columns = len(intercepts) or classes
    scores = linear_regressor(x, coefficients=coefficients, intercepts=intercepts, targets=columns, site=site)
    if (columns, classes) == (1, 2):
        score = scores.pick(1, 0)
        return chosen(labels, score > 0), both_classes(score, post_transform, is_probability=True)
    if columns != classes:
        raise InvalidGraph(f"there are {columns} intercepts for {classes} classes")
    return chosen(labels, best_column(scores)), transformed(scores, post_transform)
