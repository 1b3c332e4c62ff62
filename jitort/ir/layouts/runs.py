"""The layout of products whose depth is cut into short runs, each with a scale of its own on both sides.

A run is a record of 32-bit words. Its element `byte * words + word` lies in that byte of that word, so that vectors of
neighbouring elements become words with no shuffle.

    left    the words of int8 codes; where the run's sum starts, or with `has_zeros` the codes' total; their step
    right   the words of unsigned codes; their scale; with `has_zeros`, their zero point, negated

A word of 4-bit codes holds two words' worth: the low halves of its bytes belong to the first half of the run's words.
An offset that all right codes share is cancelled by where the sum starts.

Without an instruction that sums four products, a running sum is two int16, for the lower and the upper two bytes of the
words. It may wrap around on the way, so long as its end fits. 8-bit codes then have an int16 scale for each half.
"""

from __future__ import annotations

from collections.abc import Callable

from jitort.ir.dtypes import FLOAT32, INT32
from jitort.ir.expr import Expr, apply, const, fma
from jitort.ir.record import record
from jitort.ir.sizes import Size
from jitort.ir.target import Target

Words = Callable[[Size], Expr]  # a record's words, by their position

_LOW_HALVES = 0x0F0F0F0F
_ONES = 0x10001


@record
class Runs:
    bits: int  # of a right code: 4 or 8
    words: int  # of left codes
    has_zeros: bool = False

    @property
    def length(self) -> int:
        return 4 * self.words

    @property
    def code_words(self) -> int:
        return self.words * self.bits // 8

    @property
    def left_words(self) -> int:
        return self.words + 2

    @property
    def right_words(self) -> int:
        return self.code_words + 1 + self.has_zeros

    def scales_halves(self, target: Target) -> bool:
        return self.bits == 8 and not target.dots_bytes

    def start(self, left: Words) -> Expr:
        return const(0, INT32) if self.has_zeros else left(self.words)

    def codes(self, right: Words, part: int, word: Size) -> Expr:
        """The four bytes that meet the left word `part * code_words + word`."""
        return right(word) if self.bits == 8 else (right(word) >> 4 if part else right(word)) & _LOW_HALVES

    def added(self, total: Expr, running: Expr, left: Words, right: Words, target: Target) -> Expr:
        """The total, with a run whose `dot_bytes` have come to `running`."""
        step, scale = left(self.words + 1).bitcast(FLOAT32), right(self.code_words)
        if self.scales_halves(target):
            return fma(apply("dot_pairs", running, scale, 0).cast(FLOAT32), step, total)
        dot = (running if target.dots_bytes else apply("dot_pairs", running, _ONES, 0)).cast(FLOAT32)
        if self.has_zeros:
            correction = left(self.words).bitcast(FLOAT32) * right(self.code_words + 1).bitcast(FLOAT32)
            return fma(fma(dot, step, correction), scale.bitcast(FLOAT32), total)
        return fma(dot * step, scale.bitcast(FLOAT32), total)
