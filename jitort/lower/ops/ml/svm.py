"""Support vector machines, laid out as libsvm does: one classifier for each pair of classes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jitort.ir import errors
from jitort.ir.dtypes import FLOAT32, FLOAT64, INT64
from jitort.ir.errors import InvalidGraph
from jitort.ir.expr import Expr, all_of, as_expr, as_index, clamp, exp, libm, maximum, tanh, where
from jitort.ir.sizes import Size
from jitort.lower.ops.math.activations import sigmoid
from jitort.lower.ops.ml.scores import (
    as_rows,
    best_column,
    both_classes,
    chosen,
    class_labels,
    dot_products,
    floats,
    transformed,
    vectors_for,
)
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor, compute, from_array
from jitort.lower.tensor.procedure import Procedure

_LEAST_PROBABILITY = 1e-7
_MOST_SWEEPS = 100


@lowering("ai.onnx.ml.SVMRegressor")
def svm_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    kernel_params: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    support_vectors: Sequence[float] = (),
    site: Site,
) -> Tensor:
    if post_transform != "NONE":  # The standard applies it and onnxruntime does not, so either result could be wrong.
        raise errors.NotImplemented(f"the post_transform {post_transform!r} of a regressor is not supported")
    if n_supports:
        x = _similarities(site, x, support_vectors, n_supports, kernel_type, kernel_params)
    scores = dot_products(site, x, coefficients, 1) + rho[0]
    return where(scores > 0, 1.0, -1.0) if one_class else scores


@lowering("ai.onnx.ml.SVMClassifier")
def svm_classifier(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    kernel_params: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
    site: Site,
) -> tuple[Tensor, Tensor]:
    labels = class_labels(site, classlabels_ints, classlabels_strings)
    classes = len(classlabels_ints or classlabels_strings)
    if not any(vectors_per_class):
        scores = dot_products(site, x, coefficients, classes) + rho[0]
        winner = best_column(scores)
        if classes == 2 and not prob_a:  # Any confident score counts for the second class.
            winner = where(scores.max(1) >= 0.5 if min(coefficients) >= 0 else scores.max(1) > 0, 1, winner)
        return chosen(labels, winner), transformed(scores, post_transform)

    vectors, pairs = sum(vectors_per_class), classes * (classes - 1) // 2
    if classes < 2 or len(vectors_per_class) != classes or min(vectors_per_class) < 0:
        raise InvalidGraph("vectors_per_class must have a count for each of two or more classes")
    if len(coefficients) != (classes - 1) * vectors:
        raise InvalidGraph(f"there are {len(coefficients)} coefficients for {vectors} vectors of {classes} classes")
    if len(rho) != pairs or (len(prob_a), len(prob_b)) not in ((0, 0), (pairs, pairs)):
        raise InvalidGraph(f"rho, prob_a and prob_b must have a value for each of the {pairs} pairs of classes")

    similarities = _similarities(site, x, support_vectors, vectors, kernel_type, kernel_params)
    decisions = _decisions(
        similarities, floats(np.reshape(coefficients, (-1, vectors))), vectors_per_class, floats(rho)
    )
    label = chosen(labels, best_column(_contests((decisions > 0).as_type(INT64), classes).sum(2)))
    if prob_a:
        odds = sigmoid(-(decisions * floats(prob_a) + floats(prob_b)))
        contests = _contests(clamp(odds, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY), classes)
        return label, transformed(_coupled(contests, classes), post_transform)
    if classes == 2:
        return label, both_classes(decisions.pick(1, 0), post_transform, is_probability=post_transform != "NONE")
    return label, transformed(decisions, post_transform)


def _similarities(
    site: Site, x: Tensor, vectors: Sequence[float], count: int, kernel: str, parameters: Sequence[float]
) -> Tensor:
    """The kernel function of each sample and each support vector."""
    gamma, offset, degree = parameters or (0.0, 0.0, 0.0)
    if kernel == "RBF":
        x = as_rows(x).as_type(FLOAT32)
        differences = x.unsqueeze(1) - vectors_for(x, vectors, count)
        return exp(-gamma * (differences * differences).sum(2))
    products = dot_products(site, x, vectors, count)
    scaled = gamma * products + offset
    match kernel:
        case "LINEAR":
            return products
        case "SIGMOID":
            return tanh(scaled)
        case "POLY" if degree in (2, 3):
            return scaled * scaled * (scaled if degree == 3 else 1)
        case "POLY":
            return libm("pow", scaled, degree)
    raise InvalidGraph(f"the kernel_type {kernel!r} is not one of LINEAR, POLY, RBF, SIGMOID")


def _decisions(similarities: Tensor, coefficients: Tensor, counts: Sequence[int], rho: Tensor) -> Tensor:
    """For each pair of classes, a score that is positive where the first wins."""
    first, second = map(from_array, np.triu_indices(len(counts), 1))
    starts, lengths = from_array(np.cumsum(counts) - counts), from_array(np.array(counts))
    rows = similarities.shape[0]
    similarities = similarities.stored()
    p = Procedure(tasks=(rows,), work=rows * coefficients.size)
    (row,), decisions = p.index, p.array((rows, rho.size), FLOAT32)
    for pair in p.loop(rho.size):
        a, b = as_index(first[pair]), as_index(second[pair])
        total = p.register(rho[pair].cast(FLOAT64))  # The terms are large, and mostly cancel.
        for own, opponent in (a, b - 1), (b, a):  # A class has no row of coefficients against itself.
            for k in p.loop(as_index(lengths[own])):
                vector = as_index(starts[own]) + k
                p.increase(total, (coefficients[opponent, vector] * similarities[row, vector]).cast(FLOAT64))
        p.store(decisions[row, pair], total.value.cast(FLOAT32))
    return p.results(decisions)[0]


def _contests(wins: Tensor, classes: int) -> Tensor:
    """How far each class beats each other, given how far the first of each pair beats the second."""
    numbers = np.zeros((classes, classes), np.int64)
    numbers[np.triu_indices(classes, 1)] = np.arange(classes * (classes - 1) // 2)
    pair = from_array(numbers + numbers.T)

    def element(row: Size, a: Size, b: Size) -> Expr:
        won = wins[row, as_index(pair[a, b])]
        return where(a < b, won, where(a > b, 1 - won, 0))

    return compute((wins.shape[0], classes, classes), element)


def _coupled(contests: Tensor, classes: int) -> Tensor:
    """Class probabilities from pairwise ones: the second method of Wu, Lin and Weng (2004), stopped as in libsvm.

    It minimises p'Qp over the p that sum to 1, one coordinate at a time.
    """
    rows = contests.shape[0]
    losses = (contests * contests).sum(1)
    q = compute(
        contests.shape,
        lambda row, a, b: where(as_expr(a).eq(b), losses[row, a], -contests[row, a, b] * contests[row, b, a]),
    ).stored()

    p = Procedure(tasks=(rows,), work=8 * q.size)
    (row,), shares, slopes = p.index, p.array((rows, classes), FLOAT32), p.scratch((classes,), FLOAT32)
    for a in p.loop(classes):
        p.store(shares[row, a], 1 / classes)
    sweeps, unsettled = p.register(0), p.register(True)
    with p.repeat_while(all_of(unsettled.value, sweeps.value < _MOST_SWEEPS)):
        p.increase(sweeps)
        objective, error = p.register(0.0), p.register(0.0)
        for a in p.loop(classes):
            slope = p.register(0.0)
            for b in p.loop(classes):
                p.increase(slope, q[row, a, b] * shares[row, b])
            p.store(slopes[a], slope.value)
            p.increase(objective, shares[row, a] * slope.value)
        for a in p.loop(classes):
            p.assign(error, maximum(error.value, abs(slopes[a] - objective.value)))
        p.assign(unsettled, error.value >= 0.005 / classes)
        with p.branch(unsettled.value):
            for a in p.loop(classes):
                step = p.let((objective.value - slopes[a]) / q[row, a, a])
                total = 1 + step
                p.store(shares[row, a], shares[row, a] + step)
                p.assign(objective, (objective.value + step * (step * q[row, a, a] + 2 * slopes[a])) / total / total)
                for b in p.loop(classes):
                    p.store(slopes[b], (slopes[b] + step * q[row, a, b]) / total)
                    p.store(shares[row, b], shares[row, b] / total)
    return p.results(shares)[0]
