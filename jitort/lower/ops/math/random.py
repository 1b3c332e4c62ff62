"""Random operators. An element is a hash of its position and of a key, so no thread count or fusion changes it."""

from __future__ import annotations

import math
import struct
from typing import Any

from jitort.ir import dtypes, sizes
from jitort.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT64, DType
from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import Expr, KernelError, as_expr, as_index, check, const, exp, log, sqrt, where
from jitort.ir.guards import equal, require
from jitort.ir.sizes import Shape
from jitort.lower.ops.tensor.casts import numeric_type
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor, compute, full, valid_shape
from jitort.lower.tensor.known import known_size
from jitort.lower.tensor.procedure import Procedure

_GOLDEN = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio: SplitMix64's step


@lowering("RandomUniform", random=True)
def random_uniform(
    *, shape: Shape, dtype: int = 1, low: float = 0.0, high: float = 1.0, seed: float | None = None, site: Site
) -> Tensor:
    kind = numeric_type(dtype)
    return (low + (high - low) * _uniform(site, seed, valid_shape(shape), kind)).as_type(kind)


@lowering("RandomNormal", random=True)
def random_normal(
    *, shape: Shape, dtype: int = 1, mean: float = 0.0, scale: float = 1.0, seed: float | None = None, site: Site
) -> Tensor:
    """By the method of Box and Muller."""
    kind = numeric_type(dtype)
    area, turn = (_uniform(site, seed, valid_shape(shape), kind.wide, stream) for stream in range(2))
    return (mean + scale * sqrt(-2 * log(1 - area)) * _cosine_of_half_turn(turn)).as_type(kind)


@lowering("RandomUniformLike", random=True)
def random_uniform_like(x: Tensor, *, dtype: int | None = None, site: Site, **attributes: Any) -> Tensor:
    return random_uniform(shape=x.shape, dtype=dtype or x.type.code, site=site, **attributes)


@lowering("RandomNormalLike", random=True)
def random_normal_like(x: Tensor, *, dtype: int | None = None, site: Site, **attributes: Any) -> Tensor:
    return random_normal(shape=x.shape, dtype=dtype or x.type.code, site=site, **attributes)


@lowering("Bernoulli", since=15, random=True)
def bernoulli(p: Tensor, *, dtype: int | None = None, seed: float | None = None, site: Site) -> Tensor:
    return (_uniform(site, seed, p.shape, p.dtype) < p).as_type(numeric_type(dtype or p.type.code))


@lowering("Multinomial", since=7, random=True)
def multinomial(
    logits: Tensor, *, dtype: int = INT32.code, sample_size: int = 1, seed: float | None = None, site: Site
) -> Tensor:
    """Bisects the running sums of each row's weights."""
    message = "samples cannot be drawn from the shape {}", logits.shape
    require(logits.rank == 2 and logits.shape[1] > 0, *message, error=InvalidArgument)
    (batch, classes), shape = logits.shape, valid_shape((logits.shape[0], sample_size))
    weights, draws = exp(logits - logits.max(1, keepdims=True)), _uniform(site, seed, shape, FLOAT64)
    p = Procedure(tasks=(batch,), work=logits.size + 16 * batch * sample_size)
    (row,), sums, samples = p.index, p.scratch((classes,), FLOAT64), p.array(shape, INT64)
    total = p.register(const(0, FLOAT64))
    for i in p.loop(classes):
        p.increase(total, weights[row, i].cast(FLOAT64))
        p.store(sums[i], total.value)
    for n in p.loop(sample_size):
        goal, low, high = p.let(draws[row, n] * total.value), p.register(0), p.register(classes - 1)
        with p.repeat_while(low.value < high.value):
            middle = p.let((low.value + high.value) >> 1)
            beyond = p.let(sums[as_index(middle)] <= goal)
            p.assign(low, where(beyond, middle + 1, low.value))
            p.assign(high, where(beyond, high.value, middle))
        p.store(samples[row, n], low.value)
    return p.results(samples)[0].as_type(numeric_type(dtype))


@lowering("Dropout")
def idle_dropout(x: Tensor, *, site: Site, **_: Any) -> list[Tensor]:
    return [x, full(x.shape, 1, x.dtype).as_type(BOOL if site.node.version >= 10 else x.type)]


@lowering("Dropout", since=12, random=True)
def dropout(
    x: Tensor, ratio: Tensor | None = None, training_mode: Tensor | None = None, *, seed: int | None = None, site: Site
) -> list[Tensor]:
    if training_mode is None or equal(known_size(training_mode), 0):
        return idle_dropout(x, site=site)
    given = const(0.5, FLOAT32) if ratio is None else ratio.reshape()[()].cast(FLOAT32)
    failure = KernelError("the ratio must be at least 0 and less than 1")
    dropped = compute((), lambda: check((given >= 0) & (given < 1), given, failure))
    mask = _uniform(site, seed, x.shape, FLOAT32) >= dropped
    return [x * mask.as_type(x.dtype) * (1 / (1 - dropped.as_type(x.dtype))), mask]


def _uniform(site: Site, seed: float | None, shape: Shape, dtype: DType, stream: int = 0) -> Tensor:
    """From 0 up to but not including 1, even once rounded to the type. Each stream is independent of the others."""
    key, digits = _key(site, seed, stream), {FLOAT64: 53, FLOAT32: 24, dtypes.FLOAT16: 11}.get(dtype, 8)

    def element(*index: sizes.Size) -> Expr:
        bits = _scrambled(key[()] + as_expr(sizes.flatten(index, shape), UINT64) * _GOLDEN) >> 64 - digits
        return bits.cast(INT64 if dtype is FLOAT64 else INT32).cast(dtype.wide) * 2.0**-digits

    return compute(shape, element)


def _key(site: Site, seed: float | None, stream: int) -> Tensor:
    """Differs from run to run and from trip to trip. With a seed of its own, a node is alike in every session."""
    if seed is None:
        origin = [site.entropy[0], const(site.node.number, UINT64)]
    else:
        origin = [const(int.from_bytes(struct.pack(">d", seed)), UINT64)]
    key = const(stream, UINT64)
    for part in *origin, site.entropy[1], *[as_expr(counter, UINT64) for counter in site.counters]:
        key = _scrambled(key + _GOLDEN) ^ part
    return compute((), lambda: _scrambled(key + _GOLDEN)).stored()


def _scrambled(bits: Expr) -> Expr:
    """SplitMix64's output function."""
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    return bits ^ bits >> 31


def _cosine_of_half_turn(fraction: Tensor) -> Tensor:
    """cos(pi * fraction), as the series of a sine. Half a turn has the same cosines as a whole one."""
    angle, result = (0.5 - fraction) * math.pi, full((), 0, fraction.dtype)
    for n in reversed(range(6 if fraction.dtype is FLOAT32 else 11)):
        result = result * angle * angle + (-1) ** n / math.factorial(2 * n + 1)
    return result * angle
