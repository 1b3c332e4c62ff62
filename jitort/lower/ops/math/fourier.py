"""The fast Fourier transform of any length, in float64.

Stockham's algorithm takes a pass for each prime factor of the length. If one is large, the transform is instead a
convolution with a chirp (Bluestein), which takes two of a length that is a power of two. Several rows are interleaved,
so that vectors are full in every pass.
"""

from __future__ import annotations

import math

from jitort.ir import sizes
from jitort.ir.dtypes import FLOAT64, INT64
from jitort.ir.expr import Expr, Scalar, apply, as_expr, as_index, fma, libm, when, where
from jitort.ir.sizes import Size
from jitort.lower.tensor import Tensor
from jitort.lower.tensor.procedure import Array, Procedure

_LARGEST_RADIX = 31
_TOGETHER = 8  # rows

Complex = tuple[Expr, Expr]


def transform(x: Tensor, inverse: bool, lanes: int) -> Tensor:
    """Along the last axis but one, without scaling."""
    length, rows = x.shape[-2], sizes.product(x.shape[:-2])
    sizes_used, roots, chirp, spectrum = _plan(length, math.tau if inverse else -math.tau, lanes)
    p = Procedure(tasks=(sizes.ceil_div(rows, _TOGETHER),), work=x.size * 64)
    first, size = p.index[0] * _TOGETHER, as_index(p.let(sizes_used[()]))
    together, by_chirp = as_index(p.let(as_expr(sizes.least(rows - first, _TOGETHER)))), p.let(as_expr(size > length))
    y = p.array(x.shape, FLOAT64)
    passes = _Passes(p, p.scratch((2, 2, roots.shape[1] * sizes.least(rows, _TOGETHER)), FLOAT64), roots, lanes)

    def row_at(n: Size) -> list[Size]:
        return [as_index(p.let(as_expr(i))) for i in sizes.unflatten(first + n, x.shape[:-2])]

    def with_chirp(value: Complex, i: Size) -> Complex:
        real, imaginary = _times(value, (chirp[0, i], chirp[1, i]))
        return when(by_chirp, real, value[0]), when(by_chirp, imaginary, value[1])

    for n in p.loop(together):
        row = row_at(n)
        for i in p.loop(length):
            passes.put(i * together + n, with_chirp((x[*row, i, 0], x[*row, i, 1]), i))
    for i in p.loop((size - length) * together):
        passes.put(length * together + i, (0.0, 0.0))
    for turn in p.loop(as_index(by_chirp.cast(INT64) + 1)):
        passes.run(size, together)
        with p.branch(by_chirp):  # The way back is the same transform, between two conjugations.
            for i in p.loop(as_index(where(turn < 1, size, length))):
                factor = [p.let(where(turn < 1, spectrum[part, i], 1.0 - part)) for part in (0, 1)]
                for n, _ in p.vectors(together, lanes, lanes):
                    real, imaginary = _times(passes.get(i * together + n), (factor[0], factor[1]))
                    passes.put(i * together + n, (real, -imaginary), lanes)
    for n in p.loop(together):
        row = row_at(n)
        for i in p.loop(length):
            for part, value in enumerate(with_chirp(passes.get(i * together + n), i)):
                p.store(y[*row, i, part], value)
    return p.results(y)[0]


def _plan(length: Size, turn: float, lanes: int) -> list[Tensor]:
    """The length of the passes, their roots of unity, and if it is longer, the chirp and its conjugate's spectrum."""
    p = Procedure(work=length * 64)
    longest = length if isinstance(length, int) and _is_smooth(length) else 4 * length
    chosen, chirp = p.array((), INT64), p.array((2, length), FLOAT64)
    roots, spectrum = p.array((2, longest), FLOAT64), p.array((2, longest), FLOAT64)
    rest, power = p.register(length), p.register(1)
    for n in p.loop(_LARGEST_RADIX - 1):
        with p.repeat_while(apply("rem", rest.value, n + 2).eq(0)):
            p.assign(rest, rest.value / (n + 2))
    with p.repeat_while(power.value < 2 * length - 1):
        p.assign(power, power.value * 2)
    size = as_index(p.let(where(rest.value > 1, power.value, length)))
    p.store(chosen[()], size)

    def fill(table: Array, i: Size, angle: Expr) -> None:
        for part, name in enumerate(("cos", "sin")):
            p.store(table[part, i], libm(name, angle))

    for step in p.loop(sizes.ceil_div(size, lanes)):
        with p.branch((i := step * lanes + sizes.lane(lanes)) < size):
            fill(roots, i, as_expr(i, FLOAT64) * turn / size)
    if longest != length:
        with p.branch(rest.value > 1):
            passes = _Passes(p, p.scratch((2, 2, longest), FLOAT64), roots, lanes)
            for i in p.loop(size):
                passes.put(i, (0.0, 0.0))
            for i in p.loop(length):
                fill(chirp, i, apply("rem", as_expr(i * i), 2 * length).cast(FLOAT64) * (turn / 2) / length)
                for place in i, as_index(where(i > 0, size - i, 0)):
                    passes.put(place, (chirp[0, i] / size, -chirp[1, i] / size))
            passes.run(size, 1)
            for i in p.loop(size):
                for part, value in enumerate(passes.get(i)):
                    p.store(spectrum[part, i], value)
    return p.results(chosen, roots, chirp, spectrum)


def _is_smooth(length: int) -> bool:
    return pow(math.factorial(_LARGEST_RADIX), length.bit_length(), length) == 0


def _times(a: Complex, b: Complex) -> Complex:
    return fma(a[0], b[0], -(a[1] * b[1])), fma(a[0], b[1], a[1] * b[0])


class _Passes:
    """The values lie on one of two sides, and each pass moves them to the other."""

    def __init__(self, p: Procedure, sides: Array, roots: Tensor | Array, lanes: int) -> None:
        self.p, self.sides, self.roots, self.lanes, self.side = p, sides, roots, lanes, p.register(0)

    def get(self, i: Size) -> Complex:
        return self.sides[as_index(self.side.value), 0, i], self.sides[as_index(self.side.value), 1, i]

    def put(self, i: Size, value: tuple[Scalar, Scalar], lanes: int = 1, to_other_side: bool = False) -> None:
        side = as_index(self.side.value)
        for part, each in enumerate([self.p.let(as_expr(each, FLOAT64), lanes) for each in value]):
            self.p.store(self.sides[1 - side if to_other_side else side, part, i], each)

    def run(self, length: Size, together: Size) -> None:
        p = self.p
        remaining, radix = p.register(length), p.register(2)
        with p.repeat_while(remaining.value > 1):
            with p.repeat_while(apply("rem", remaining.value, radix.value).ne(0)):
                p.increase(radix)
            p.assign(remaining, remaining.value / radix.value)
            short = as_index(p.let(as_expr(length) / (radix.value * remaining.value)))
            count, run = as_index(remaining.value), as_index(p.let(remaining.value * together))
            with p.branch(radix.value.eq(2)):
                self._merge_pairs(short, count, run)
            with p.otherwise():
                self._merge(length, as_index(radix.value), short, count, run)
            p.assign(self.side, 1 - self.side.value)

    def _root(self, turn: Size) -> Complex:
        return self.p.let(self.roots[0, turn]), self.p.let(self.roots[1, turn])

    def _merge_pairs(self, short: Size, count: Size, run: Size) -> None:
        p, lanes = self.p, self.lanes
        for k in p.loop(short):
            root = self._root(k * count)
            for j, _ in p.vectors(run, lanes, lanes):
                a, b = self.get(2 * k * run + j), _times(self.get((2 * k + 1) * run + j), root)
                b = p.let(b[0], lanes), p.let(b[1], lanes)
                self.put(k * run + j, (a[0] + b[0], a[1] + b[1]), lanes, True)
                self.put((short + k) * run + j, (a[0] - b[0], a[1] - b[1]), lanes, True)

    def _merge(self, length: Size, radix: Size, short: Size, count: Size, run: Size) -> None:
        """From `radix * count` interleaved spectra of the length `short`, make `count` longer ones."""
        p, lanes = self.p, self.lanes
        for repeat, k in p.loops((radix, short)):
            step = (repeat * short + k) * count
            for j, _ in p.vectors(run, lanes, lanes):
                totals, turn = [p.register(part, lanes) for part in self.get(k * radix * run + j)], p.register(0)
                for term in p.loop(radix - 1):
                    p.assign(turn, turn.value + step - where(turn.value + step >= length, length, 0))
                    value = self.get((k * radix + term + 1) * run + j)
                    for total, part in zip(totals, _times(value, self._root(as_index(turn.value)))):
                        p.increase(total, part)
                self.put((repeat * short + k) * run + j, (totals[0].value, totals[1].value), lanes, True)
