"""Products whose left operand is rounded to int8 in each run of the model. `ir.layouts.runs` has the layout."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

from jitort.ir import fused, sizes
from jitort.ir.dtypes import FLOAT32, INT8, INT32
from jitort.ir.expr import Expr, Rewriter, across, apply, as_expr, fma, maximum, sqrt, walk, when, where
from jitort.ir.layouts.runs import Runs
from jitort.ir.sizes import Shape, Size, Var, ceil_div
from jitort.ir.target import Target
from jitort.lower.contraction.product import Sum, Tiled, definition, in_panels
from jitort.lower.tensor import Computed, Tensor, variables
from jitort.lower.tensor.procedure import Procedure

# The Euclidean length of half a run of codes, before rounding adds up to 2. By Cauchy and Schwarz, the sum of the
# products of two such halves fits in an int16: 174 * 188 is 32,712.
LEFT_LENGTH, RIGHT_LENGTH = 172, 186
MOST_HALF_SCALE = 1 << 14  # Left steps are divided by it, so that totals overflow no sooner than floats would.

_ROUNDER, _ROUNDER_BITS = 1.5 * 2**23, 0x4B400000  # Adding it leaves the nearest integer in the low bits.
_LEAST_STEP = 2.0**-126  # with a finite reciprocal
_SQUARABLE = 2.0**50


class ByteProduct(Tiled):
    """`records` has the weights by tap, run, word and column."""

    def __init__(self, total: Sum, left: Expr, records: Tensor, runs: Runs, target: Target) -> None:
        *taps, _ = total.depth
        run, word = Var(records.shape[-3], "run"), Var(runs.right_words, "k")
        self.rows, self.depth, self.runs, self.word = total.rows, (*taps, run), runs, word
        self.left = left.subject[*left.indices[:-2], run, 0]
        # Three vectors would leave sixteen registers too few rows.
        width = target.panel_width(total.column.extent, FLOAT32)
        width = width if target.registers > 16 else min(width, 2 * target.lanes(FLOAT32))
        self.right = in_panels(records[*taps, run, word, total.column], (), (*self.depth, word), total.column, width)
        bound = (*self.depth, word, self.right.panel, self.right.offset)
        super().__init__(total.axes, total.column, bound, (self.left, self.right.value.bitcast(FLOAT32)))

    def kernel(self, load: Callable[[Expr], Expr], epilogue: fused.Epilogue) -> fused.Fused:
        right = replace(self.right, value=load(Rewriter({self.word: 0})(self.right.value)))
        return fused.ByteContraction(
            (), self.rows, self.column, self.depth, right, load(self.left), epilogue, self.runs
        )


def can_round(total: Sum) -> bool:
    return not total.batch and total.left.dtype is FLOAT32 and (not total.depth[1:] or _channel_axis(total) is not None)


def rounded_left(total: Sum, runs: Runs, offset: int, target: Target, factors: Tensor | None = None) -> Expr:
    """A read of the records of the left operand, times `factors` along the depth's last axis. Its last two indices,
    the run and the word, are 0. `offset` is the right code that stands for zero.
    """
    k, axis = total.depth[-1], _channel_axis(total)
    if total.depth[1:]:  # The image is rounded, and not each window.
        source = [k if n == axis else sizes.variable(extent) for n, extent in enumerate(total.left.subject.shape)]
        value = total.left.subject[source]
        pairs = [(own, i) for own, i in zip(source, total.left.indices) if isinstance(own, Var) and own is not k]
        rows, index = tuple(own for own, _ in pairs), tuple(i for _, i in pairs)
    else:
        value, rows = total.left, tuple(var for var in total.rows if var in total.left.free)
        index = rows
    if (padded := definition(value)) is not None and padded.op == "when" and padded.args[1].op == "read":
        value = padded
    for read in walk(value):
        along = [n for n, i in enumerate(read.indices) if k in sizes.free(i)]
        if read.op == "read" and along and isinstance(read.subject, Computed) and read.subject.innermost is None:
            read.subject.innermost = along[-1]
    value = value if factors is None else value * factors[k]
    return _Rounding(value, rows, k, runs, offset, target).records()[*index, 0, 0]


def _channel_axis(total: Sum) -> int | None:
    """The axis of the left tensor that is the depth's last, if one is, and if the others move evenly with the taps."""
    left, k = total.left, total.depth[-1]
    along = [n for n, i in enumerate(left.indices) if k in sizes.free(i)]
    is_plain = left.op == "read" and not left.parts and len(along) == 1 and left.indices[along[0]] is k
    steps = [sizes.stride(i, tap) for i in left.indices for tap in total.depth]
    return (
        along[0]
        if is_plain and all(isinstance(step, int) for step in steps) and left.subject.shape[along[0]] == k.extent
        else None
    )


class _Rounding:
    """A task for each row. It measures all runs before it encodes any, which keeps the chains of instructions short."""

    def __init__(self, value: Expr, rows: tuple[Var, ...], k: Var, runs: Runs, offset: int, target: Target) -> None:
        self.value, self.k, self.runs, self.offset, self.target = value, k, runs, offset, target
        shape: Shape = fused.extents(rows)
        self.count = ceil_div(k.extent, runs.length)
        self.p = Procedure(tasks=shape, work=24 * sizes.product(shape) * k.extent)
        self.row = dict(zip(variables(rows), self.p.index))
        self.array = self.p.array((*shape, self.count, runs.left_words), INT32)
        self.peaks, self.squares, self.steps, self.inverses = (self.p.scratch((self.count,), FLOAT32) for _ in range(4))

    def records(self) -> Tensor:
        p, lanes = self.p, self.target.lanes(FLOAT32)
        for run in p.loop(self.count, "run"):
            self.measure(run, *self.quarters(run))
        for run, width in p.vectors(self.count, lanes, lanes):
            step = p.let(self.step(run), width)
            p.store(self.steps[run], step)
            p.store(self.inverses[run], where(step >= _LEAST_STEP, 1 / step, 0))
        for run in p.loop(self.count, "run"):
            self.encode(run, self.quarters(run), p.let(self.steps[run]), p.let(self.inverses[run]))
        return p.results(self.array)[0]

    def quarters(self, run: Size) -> list[Expr]:
        """A vector for each byte of the words."""
        words, k = self.runs.words, self.k
        places = [(4 * run + byte) * words + sizes.lane(words) for byte in range(4)]
        values = [Rewriter(self.row | {k: place})(self.value) for place in places]
        if k.extent % self.runs.length != 0:
            values = [when(place < k.extent, value, 0) for place, value in zip(places, values)]
        return [self.p.let(value, words) for value in values]

    def measure(self, run: Size, a: Expr, b: Expr, c: Expr, d: Expr) -> None:
        if self.runs.scales_halves(self.target):
            # The two products of a pair are added with saturation, and a right code may be 255.
            self.p.store(self.peaks[run], self.largest(abs(a) + abs(b), abs(c) + abs(d)))
            lower, upper = (across("add", fma(x, x, y * y)) for x, y in ((a, b), (c, d)))
            self.p.store(self.squares[run], apply("larger", lower, upper))
        else:
            self.p.store(self.peaks[run], self.largest(abs(a), abs(b), abs(c), abs(d)))

    def step(self, run: Size) -> Expr:
        peak = self.peaks[run]
        if not self.runs.scales_halves(self.target):
            return peak / INT8.highest
        is_squarable = (peak > 1 / _SQUARABLE) & (peak < _SQUARABLE)
        length = where(is_squarable, sqrt(self.squares[run]), peak * self.runs.words**0.5)
        return maximum(peak * (1 / INT8.highest), length * (1 / LEFT_LENGTH))

    def largest(self, *magnitudes: Expr) -> Expr:
        """Or NaN, whose bits are above all numbers'."""
        bits = reduce(maximum, [each.bitcast(INT32) for each in magnitudes])
        return self.p.let(across("max", bits).bitcast(FLOAT32))

    def encode(self, run: Size, values: list[Expr], step: Expr, inverse: Expr) -> None:
        p, runs, words = self.p, self.runs, self.runs.words
        a, b, c, d = (p.let(fma(value, inverse, _ROUNDER).bitcast(INT32), words) for value in values)
        p.store(self.word(run, sizes.lane(words)), a & 0xFF | (b & 0xFF) << 8 | (c & 0xFF) << 16 | d << 24)
        if runs.has_zeros or self.target.dots_bytes:
            total = across("add", a + b + c + d) - runs.length * _ROUNDER_BITS
            start = (total.cast(FLOAT32) * step).bitcast(INT32) if runs.has_zeros else total * -self.offset
        else:  # One sum serves both halves. A negative lower one has borrowed from the upper.
            both = p.let(across("add", a + b + (c + d << 16)) - 2 * words * _ROUNDER_BITS)
            lower = both << 16 >> 16
            start = lower * -self.offset & 0xFFFF | (both - lower) * -self.offset
        p.store(self.word(run, words), start if runs.has_zeros or self.offset else as_expr(0, INT32))
        step = step / MOST_HALF_SCALE if runs.scales_halves(self.target) else step
        p.store(self.word(run, words + 1), step.bitcast(INT32))

    def word(self, run: Size, position: Size) -> Expr:
        return self.array[*self.p.index, run, position]
