"""Attention for too few queries to fill a panel, with vectors along the features.

    for each task: a group of heads, and a span of keys
      for each head and query: the span's scores, their maximum, their weights' total, and the weighted values

The spans are fixed, so threads share a long cache and change no bit. A second kernel joins them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from jitort.codegen.schedules.attention.heads import Heads
from jitort.codegen.schedules.attention.masks import Mask, shift
from jitort.codegen.schedules.tasks import Values, named
from jitort.codegen.schedules.tiles import finish
from jitort.ir import sizes
from jitort.ir.dtypes import FLOAT32
from jitort.ir.expr import Expr, Rewriter, across, apply, as_expr, exp, fma
from jitort.ir.fused import SPAN, Attention, SpanAttention, extents
from jitort.ir.loops import Buffer, Builder, Kernel
from jitort.ir.sizes import Size, Var, least
from jitort.ir.target import CACHE_LINE, Target

_LINE = CACHE_LINE // FLOAT32.itemsize


def schedule_spans(attention: SpanAttention, target: Target) -> Kernel:
    return _Spans(attention, target).kernel()


class _Spans:
    def __init__(self, a: SpanAttention, target: Target) -> None:
        assert a.span
        self.a, self.span, self.b, self.lanes = a, a.span, Builder(), target.lanes(FLOAT32)
        self.heads, self.mask, self.features = Heads(a), Mask(a), sizes.fixed(a.column.extent) - 2
        self.weights = Buffer(FLOAT32, SPAN, scratch=True)

    def kernel(self) -> Kernel:
        a, b, queries = self.a, self.b, sizes.product(extents(self.a.rows))
        shape = (*self.heads.shape, self.span.extent)
        task = Var(sizes.product(shape) * least(queries, 1), "task")
        (*group, span), (*next_group, next_span) = (sizes.unflatten(task + n, shape) for n in (0, 1))
        first, span = self.heads.group(b, tuple(group)), named(b, span)
        self.next_group, self.next_start = self.heads.group(b, tuple(next_group)), named(b, next_span) * SPAN
        self.start, self.count = span * SPAN, named(b, least(a.key.extent - span * SPAN, SPAN))
        for member, query in b.loops((self.heads.members, queries)):
            row = self.heads.member(first, member) | dict.fromkeys(a.rows, query) | {self.span: span}
            if self.mask.selects:
                with b.branch(self.is_hidden(row)):
                    for e, _ in b.vectors(self.features, self.lanes, self.lanes):
                        self.put(row, e, 0.0)
                    self.put_totals(row, -math.inf, 0.0)
                with b.otherwise():
                    self.attend(row, member)
            else:
                self.attend(row, member)
        volume = sizes.product(extents(a.batch)) * queries * a.key.extent * (a.depth.extent + self.features + 32)
        return Kernel(task, b.block, 8 * volume)  # Memory sets the time.

    def is_hidden(self, row: Values) -> Expr:
        b, is_hidden = self.b, self.b.register(True)
        for key, _ in b.vectors(self.count, self.lanes, self.lanes):
            with b.branch(~self.mask.hides(row | {self.a.key: self.start + key})):
                b.assign(is_hidden, False)
        return is_hidden.value

    def attend(self, row: Values, member: Size) -> None:
        a, b, lanes, weights = self.a, self.b, self.lanes, self.weights
        for key in b.loop(self.count, "key"):
            self.prefetch(a.keys, a.depth, sizes.fixed(a.depth.extent), key, member)
            product = b.register(0.0, lanes)
            for d in _unrolled_vectors(b, a.depth.extent, lanes):
                at = Rewriter(row | {a.key: self.start + key, a.depth: d})
                b.assign(product, fma(at(a.queries), at(a.keys), product.value))
            b.store(weights[key], across("add", product.value))
        maxima, sums = b.register(-math.inf, lanes), b.register(0.0, lanes)
        for key, _ in b.vectors(self.count, lanes, lanes):
            score = b.let(self.mask.score(row | {a.key: self.start + key}, weights[key]), lanes)
            b.store(weights[key], score)
            b.assign(maxima, apply("larger", score, maxima.value))
        largest = b.let(across("larger", maxima.value))
        for key, _ in b.vectors(self.count, lanes, lanes):
            b.store(weights[key], exp(weights[key] - shift(largest)))
            b.assign(sums, sums.value + weights[key])
        self.put_totals(row, largest, across("add", sums.value))
        for e, width in b.vectors(self.features, min(8 * lanes, 64), lanes):
            output = b.register(0.0, width)
            for key in b.loop(self.count, "key"):
                self.prefetch(a.values, a.column, self.features, key, member)
                value = Rewriter(row | {a.key: self.start + key, a.column: e})(a.values)
                b.assign(output, fma(weights[key], value, output.value))
            self.put(row, e, output.value)

    def prefetch(self, operand: Expr, along: Var, length: int, key: Size, member: Size) -> None:
        """Each head asks for its share of one of the next task's rows."""
        lines = -(-length // (_LINE * self.heads.members))
        for line in range(min(lines, 8)):
            at = self.next_group | {
                self.a.key: self.next_start + key,
                along: least((member * lines + line) * _LINE, length - 1),
            }
            self.b.prefetch(operand.subject.address(Rewriter(at)(operand).indices[0]))

    def put(self, row: Values, column: Size, value: Expr | float) -> None:
        assert self.a.epilogue
        finish(self.b, self.a.epilogue, row | {self.a.column: column}, as_expr(value))

    def put_totals(self, row: Values, maximum: Expr | float, total: Expr | float) -> None:
        self.put(row, self.features, maximum)
        self.put(row, self.features + 1, total)


def joined_spans(b: Builder, a: Attention, row: Values, lanes: int) -> Iterator[tuple[Size, Expr, Expr]]:
    """Loops over a query's features. It yields those, their weighted values, and the weights' total."""
    assert a.span and a.spans is not None
    features, span, spans = a.column.extent, a.span, a.spans

    def of_span(number: Size, column: Size) -> Expr:
        first = Rewriter(row | {span: number})(spans)
        return first.subject[first.indices[0] + column]

    largest, total, factors = b.register(-math.inf), b.register(0.0), Buffer(FLOAT32, span.extent, scratch=True)
    for n in b.loop(span.extent, "span"):
        b.assign(largest, apply("larger", of_span(n, features), largest.value))
    for n in b.loop(span.extent, "span"):
        b.store(factors[n], exp(of_span(n, features) - shift(largest.value)))
        b.assign(total, fma(factors[n], of_span(n, features + 1), total.value))
    for e, _ in b.vectors(features, lanes, lanes):
        output = b.register(0.0, lanes)
        for n in b.loop(span.extent, "span"):
            b.assign(output, fma(factors[n], of_span(n, e), output.value))
        yield e, output.value, total.value


def _unrolled_vectors(b: Builder, count: Size, lanes: int) -> Iterator[Size]:
    if isinstance(count, int) and count % lanes == 0 and count <= 16 * lanes:
        yield from (start + sizes.lane(lanes) for start in range(0, count, lanes))
    else:
        yield from (position for position, _ in b.vectors(count, lanes, lanes))
