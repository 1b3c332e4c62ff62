"""Float products in the precision int8: weights are quantised while they are packed, and activations in each run.

Outliers are met in two ways. Both sides have a scale for each short run, so an outlier coarsens only its neighbours.
And each input channel is first multiplied by the RMS of its weights, which are divided by it. So a channel gets
its share of a run's range by what it adds to the result, however large the model makes its activations.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from jitort.ir import sizes
from jitort.ir.dtypes import FLOAT32, INT8, INT32
from jitort.ir.expr import Expr
from jitort.ir.layouts.runs import Runs
from jitort.ir.target import Target
from jitort.lower.contraction.narrow.rounding import MOST_HALF_SCALE, RIGHT_LENGTH, ByteProduct, can_round, rounded_left
from jitort.lower.contraction.product import Sum, tensor_of
from jitort.lower.tensor import Constant, Tensor, folding

_PART = 1 << 17  # weights that are worked on at a time, within L2
_WIDE, _SAMPLE = 4, 512  # columns for each channel, and in all
_HEAVIEST = 2  # times the median column's squares: the most that one column adds to the channels' RMS
_TINY = np.float32(2.0**-100)


def as_int8_product(total: Sum, weights: Tensor, target: Target) -> Tensor | None:
    """`weights` is the right operand, by its depth and then its column."""
    channels, columns = map(sizes.fixed, weights.shape[-2:])
    runs = Runs(8, 16 if target.dots_bytes and channels % 64 == 0 else 8)
    if not (target.multiplies_bytes and can_round(total)) or 3 * (-channels % runs.length) > channels:
        return None
    if total.depth[1:] or columns <= _WIDE * channels:
        return tensor_of(_product(total, weights, runs, target), total.axes)
    # A head over a vocabulary has a large part that all columns share. In float32 it costs no more than one of them.
    parts = cache(lambda: _shared_part(folding.fold(weights)))
    shared = Constant((channels,), FLOAT32, lambda: parts()[0], lambda: f"medians {folding.digest(weights)}")
    shares = Constant((columns,), FLOAT32, lambda: parts()[1], lambda: f"shares {folding.digest(weights)}")
    common = tensor_of(total.left * shared[total.depth], total.rows, total.depth)[total.rows]
    rest = _product(total, weights - shared.unsqueeze(1) * shares, runs, target)
    return tensor_of(rest + common * shares[total.column], total.axes)


def _sample(weights: np.ndarray) -> np.ndarray:
    return weights[..., :: -(-weights.shape[-1] // _SAMPLE)]


@np.errstate(all="ignore")
def _shared_part(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's median, and 1 for the columns that are shorter without it. The others keep it."""
    sample = np.sort(_sample(matrix), 1)
    medians = np.nan_to_num(sample[:, sample.shape[1] // 2], nan=0, posinf=0, neginf=0) + np.float32(0)
    wide = medians.astype(np.float64)[:, None]
    overlaps = [np.multiply(matrix[:, part], wide, order="C").sum(0) for part in _parts(matrix[None])]
    return medians, (2 * np.concatenate(overlaps) > np.square(wide).sum()).astype(np.float32)


def _product(total: Sum, weights: Tensor, runs: Runs, target: Target) -> Expr:
    *_, channels, columns = shape = tuple(map(sizes.fixed, weights.shape))
    count = -(-channels // runs.length)
    offset = 0 if "neon" in target.features else 128  # Elsewhere one side must be unsigned.
    halves = runs.scales_halves(target)

    def matrices() -> np.ndarray:
        return folding.fold(weights).reshape(-1, channels, columns)

    @cache
    def scales() -> tuple[np.ndarray, np.ndarray]:
        return _scales(matrices())

    def records() -> np.ndarray:
        return _records(matrices(), *scales(), runs, offset, halves).reshape(*shape[:-2], count, -1, columns)

    def named(part: str) -> str:
        return f"int8 {part} {folding.digest(weights)}"

    factors = Constant((channels,), FLOAT32, lambda: scales()[0], lambda: named("factors"))
    largest = Constant((columns,), FLOAT32, lambda: scales()[1], lambda: named("largest"))
    packed_shape = *shape[:-2], count, runs.right_words, columns
    packed = Constant(packed_shape, INT32, records, lambda: named(f"{runs.words} {offset} {halves}"))
    product = ByteProduct(total, rounded_left(total, runs, offset, target, factors), packed, runs, target)
    return product[total.axes] * largest[total.column]


def _parts(weights: np.ndarray) -> list[slice]:
    step = max(_PART // (weights.shape[0] * weights.shape[1]), 32)
    return [slice(start, start + step) for start in range(0, weights.shape[2], step)]


@np.errstate(all="ignore")
def _scales(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's factor, and each column's largest step. A weight that is not finite spoils only its column."""
    _, usual = _squares(_sample(weights))
    most = _HEAVIEST * np.median(usual[usual > 0]) if usual.any() else np.inf
    totals = np.zeros(weights.shape[1])
    for part in _parts(weights):
        squares, sums = _squares(weights[..., part])
        heavy = np.flatnonzero(sums > most)  # They would set the balance for all, to the other columns' cost.
        squares[..., heavy] *= most / sums[heavy]
        totals += squares.sum((0, 2))
    factors = np.sqrt(totals / (totals.max() or 1)).astype(np.float32)
    largest = [np.abs(_balanced(weights[..., part], factors)).max((0, 1)) for part in _parts(weights)]
    return factors, np.concatenate(largest) * np.float32(4.01 / RIGHT_LENGTH)  # Half a run has 16 weights.


def _squares(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those of the finite weights, and each column's total."""
    squares = np.square(weights, dtype=np.float64, order="C")
    sums = squares.sum((0, 1))
    return (squares, sums) if np.isfinite(sums).all() else _squares(np.nan_to_num(weights, nan=0, posinf=0, neginf=0))


def _balanced(weights: np.ndarray, factors: np.ndarray) -> np.ndarray:
    return np.divide(weights, np.where(factors > 0, factors, 1)[:, None], order="C")


@np.errstate(all="ignore")
def _records(
    weights: np.ndarray, factors: np.ndarray, largest: np.ndarray, runs: Runs, offset: int, halves: bool
) -> np.ndarray:
    taps, channels, columns = weights.shape
    records = np.empty((taps * -(-channels // runs.length), runs.right_words, columns), np.int32)
    for part in _parts(weights):
        values = _balanced(weights[..., part], factors)
        values /= np.where(largest[part] > 0, largest[part], 1)
        if spare := -channels % runs.length:
            values = np.pad(values, [(0, 0), (0, spare), (0, 0)])
        values = values.reshape(len(records), 1 + halves, -1, values.shape[-1])
        steps = np.maximum(np.abs(values).max(2) / np.float32(INT8.highest), _TINY)
        if halves:
            squares = np.square(values[:, :, 0])
            for n in range(1, values.shape[2]):  # In this order on every machine.
                squares += np.square(values[:, :, n])
            whole = np.ceil(np.maximum(steps, np.sqrt(squares) / np.float32(RIGHT_LENGTH)) * MOST_HALF_SCALE)
            lower, upper = np.nan_to_num(whole).astype(np.int32).swapaxes(0, 1)
            records[:, -1, part], steps = lower | upper << 16, whole / MOST_HALF_SCALE
        else:
            records[:, -1, part] = np.nan_to_num(steps[:, 0]).view(np.int32)
        values /= steps[:, :, None]
        values = np.rint(values, values) if np.isfinite(largest[part]).all() else np.nan_to_num(np.rint(values))
        codes = (values.astype(np.int32) + offset & 0xFF).reshape(len(records), 4, runs.words, -1)
        records[:, :-1, part] = codes[:, 0] | codes[:, 1] << 8 | codes[:, 2] << 16 | codes[:, 3] << 24
    return records
