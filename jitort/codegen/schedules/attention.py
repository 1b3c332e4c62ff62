"""The schedule for attention, with an online softmax: no score outlives its block of keys.

    for each task: a head, and a few panels of queries
      transpose the queries, so that each has a lane
      for each block of keys
        for each panel
          scores = keys * queries                    a register tile, whose rows are keys
          move each query's maximum, and rescale     lane by lane: nothing is summed across a vector
          outputs += values * exp(scores - maximum)  a register tile, whose rows are features
      divide by the sums, and transpose back

Keys and values are read where they lie, so shared heads and caches need no copy. Too few queries to fill a panel, as
in decoding, take another path, with vectors along the features.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from jitort.codegen.schedules.routines import Left, Panels, along_depth, multiply_tile
from jitort.codegen.schedules.tasks import THREADS, Values, named, part
from jitort.codegen.schedules.tiles import Tile, finish
from jitort.codegen.schedules.transposes import Matrix, transpose
from jitort.ir import sizes
from jitort.ir.dtypes import FLOAT32, INT64
from jitort.ir.expr import Expr, Rewriter, across, apply, as_index, exp, fma, where
from jitort.ir.fused import Attention, extents
from jitort.ir.loops import Buffer, Builder, Kernel
from jitort.ir.sizes import Shape, Size, Var, ceil_div, greatest, least
from jitort.ir.target import CACHE_LINE, Target

_KEYS = 96  # in a block; a multiple of every tile's height, and its scores fill a fifth of L1
_MOST_QUERIES = 128  # in a task: each block of keys and values is fetched once for them all

_Span = tuple[Var, Size, Size]  # a variable, its first value, and how many it takes


def schedule_attention(attention: Attention, target: Target) -> Kernel:
    return _Schedule(attention, target).kernel()


def _scratch(length: Size) -> Buffer:
    return Buffer(FLOAT32, length, scratch=True)


def _shift(maximum: Expr) -> Expr:
    """What to subtract from the scores. If all so far are masked, they must count as nothing, and not as NaN."""
    return where(maximum > -math.inf, maximum, 0.0)


class _Schedule:
    def __init__(self, a: Attention, target: Target) -> None:
        self.a, self.b = a, Builder()
        self.query_count = sizes.product(extents(a.rows))
        # Three vectors give the exponentials more to overlap, if the queries fill them.
        wide = 3 * target.lanes(FLOAT32)
        fills = isinstance(self.query_count, int) and -self.query_count % wide <= self.query_count // 50
        self.width = wide if fills else min(target.panel_width(self.query_count, FLOAT32), wide)
        self.tile = Tile(self.b, target, self.width, FLOAT32)
        self.lanes, self.features = self.tile.lanes, a.column.extent
        self.padded = ceil_div(greatest(a.depth.extent, self.features), self.lanes) * self.lanes  # one query's length
        self.untransposed = _scratch(self.width * self.padded)
        self.table = Buffer(INT64, 1 + self.tile.rows, scratch=True)  # for the routine: one tap, and then the rows

    def kernel(self) -> Kernel:
        a, b = self.a, self.b
        heads, panels = sizes.product(extents(a.batch)), ceil_div(self.query_count, self.width)
        most = _MOST_QUERIES // self.width
        each = greatest(ceil_div(panels, greatest(ceil_div(panels, most), ceil_div(6 * THREADS - 5, heads))), 1)
        shape = (*extents(a.batch), ceil_div(panels, each))
        task = Var(sizes.product(shape), "task")
        (self.batch, first), (self.next_batch, self.next_first) = (self.place(task + n, shape, each) for n in (0, 1))
        few = self.query_count <= self.width // 4
        if few is not False:
            with b.branch(few):
                for query in b.loop(self.query_count, "query"):
                    self.one_query(self.batch | dict.fromkeys(a.rows, query))
        if few is not True:
            with b.branch(self.query_count > self.width // 4):
                self.panels_of_queries(first * self.width, named(b, least(panels - first, each)), most)
        work = heads * greatest(self.query_count, 4) * a.key.extent * 2 * (a.depth.extent + self.features + 32)
        return Kernel(task, b.block, work)

    def place(self, task: Size, shape: Shape, panels: Size) -> tuple[Values, Size]:
        """The task's head, and its first panel."""
        *batch, block = sizes.unflatten(task, shape)
        return {var: named(self.b, index) for var, index in zip(self.a.batch, batch)}, named(self.b, block * panels)

    def score(self, values: Values, product: Expr) -> Expr:
        return Rewriter(values, {self.a.product.value: product}.get)(self.a.score)

    def finish(self, values: Values, output: Expr, total: Expr) -> None:
        assert self.a.epilogue
        is_zero = ~(total > 0) if self.a.clears_nan else self.a.key.extent < 1
        finish(self.b, self.a.epilogue, values, where(is_zero, 0.0, output * (1 / total)))

    def panels_of_queries(self, first: Size, count: Size, most: int) -> None:
        a, b, width = self.a, self.b, self.width
        queries, outputs = _scratch(most * self.padded * width), _scratch(most * self.padded * width)
        maxima, totals, scores = _scratch(most * width), _scratch(most * width), _scratch(_KEYS * width)
        for panel in b.loop(count, "panel"):
            self.take_queries(queries, panel, first + panel * width)
        for j in b.loop(count * width // self.lanes):
            b.store(maxima[j * self.lanes + sizes.lane(self.lanes)], -math.inf)
            b.store(totals[j * self.lanes + sizes.lane(self.lanes)], 0.0)
        for j in b.loop(count * self.padded * width // self.lanes):
            b.store(outputs[j * self.lanes + sizes.lane(self.lanes)], 0.0)

        for block in b.loop(ceil_div(a.key.extent, _KEYS), "block"):
            start, keys = block * _KEYS, named(b, least(a.key.extent - block * _KEYS, _KEYS))
            for panel in b.loop(count, "panel"):
                self.multiply_keys(scores, queries, panel, start, keys)
                factors = self.exponentiate(scores, maxima, totals, first, panel, start, keys)
                self.multiply_values(outputs, scores, factors, panel, start, keys)

        for panel in b.loop(count, "panel"):
            self.give_outputs(outputs, totals, panel, first + panel * width)

    def in_panel(self, buffer: Buffer, panel: Size) -> Matrix:
        return lambda feature, query: buffer[(panel * self.padded + feature) * self.width + query]

    def by_query(self, query: Size, feature: Size) -> Expr:
        return self.untransposed[query * self.padded + feature]

    def take_queries(self, queries: Buffer, panel: Size, first: Size) -> None:
        a, b = self.a, self.b
        for j in b.loop(self.width, "query"):
            row = self.batch | dict.fromkeys(a.rows, least(first + j, self.query_count - 1))
            for d, _ in b.vectors(a.depth.extent, self.lanes, self.lanes):
                b.store(self.by_query(j, d), Rewriter(row | {a.depth: d})(a.queries))
        transpose(b, self.in_panel(queries, panel), self.by_query, self.width, a.depth.extent, self.lanes)

    def give_outputs(self, outputs: Buffer, totals: Buffer, panel: Size, first: Size) -> None:
        a, b = self.a, self.b
        transpose(b, self.by_query, self.in_panel(outputs, panel), self.features, self.width, self.lanes)
        for j in b.loop(least(self.query_count - first, self.width), "query"):
            row, total = self.batch | dict.fromkeys(a.rows, first + j), b.let(totals[panel * self.width + j])
            for e, _ in b.vectors(self.features, self.lanes, self.lanes):
                self.finish(row | {a.column: e}, self.by_query(j, e), total)

    def multiply_keys(self, scores: Buffer, queries: Buffer, panel: Size, start: Size, keys: Size) -> None:
        a, right = self.a, self.in_panel(queries, panel)(0, 0)
        for row in self.b.loop(ceil_div(keys, self.tile.rows), "tile"):
            first = row * self.tile.rows
            rows = least(keys - first, self.tile.rows)
            self.multiply(
                a.keys, (a.key, start + first, rows), (a.depth, 0, a.depth.extent), right, scores[first * self.width]
            )

    def multiply(self, operand: Expr, rows: _Span, depth: _Span, right: Expr, sums: Expr) -> None:
        """One tile. If tables cannot describe the operand, its rows are copied."""
        b, (row, first_row, row_count), (along, first, count) = self.b, rows, depth
        index, step = along_depth(operand, (row,), (along,))
        buffer = operand.subject if index is not None else _scratch(self.tile.rows * greatest(self.padded, _KEYS))
        for n in b.loop(row_count, "row"):
            at = self.batch | {row: first_row + n}
            if index is None:
                start, step = n * count, 1
                for k in b.loop(count, "k"):
                    b.store(buffer[start + k], Rewriter(at | {along: first + k})(operand))
            else:
                start = sizes.substitute(operand.indices[0], at | {along: first})
            b.store(self.table[n + 1], start * FLOAT32.itemsize)
        b.store(self.table[0], 0)
        left = Left(buffer[0], self.table[1], row_count, self.table[0], 1, count, step * FLOAT32.itemsize)
        multiply_tile(self.tile, left, Panels(right, 1, 0), sums, self.width)

    def exponentiate(
        self, scores: Buffer, maxima: Buffer, totals: Buffer, first: Size, panel: Size, start: Size, keys: Size
    ) -> list[Expr]:
        """Turn the scores into weights. Gives the factors by which the earlier weights have shrunk."""
        a, b, lanes, columns = self.a, self.b, self.lanes, self.tile.columns
        offset = panel * self.width
        largest = [b.register(maxima[offset + j], lanes) for j in columns]
        for ragged in self.ragged_or_not(first + offset):
            for key in b.loop(keys, "key"):
                for j, maximum in zip(columns, largest):
                    query, place = first + offset + j, scores[key * self.width + j]
                    with b.branch(query < self.query_count if ragged else True):
                        score = self.score(self.batch | dict.fromkeys(a.rows, query) | {a.key: start + key}, place)
                        score = b.let(score, lanes)
                        b.assign(maximum, apply("larger", score, maximum.value))
                        b.store(place, score)
        shifts = [b.let(_shift(maximum.value), lanes) for maximum in largest]
        factors = [b.let(exp(maxima[offset + j] - shift), lanes) for j, shift in zip(columns, shifts)]
        sums = [b.register(totals[offset + j] * factor, lanes) for j, factor in zip(columns, factors)]
        for key in b.loop(keys, "key"):
            self.prefetch(panel, start, key)
            for j, shift, total in zip(columns, shifts, sums):
                weight = b.let(exp(scores[key * self.width + j] - shift), lanes)
                b.store(scores[key * self.width + j], weight)
                b.assign(total, total.value + weight)
        for j, maximum, total in zip(columns, largest, sums):
            b.store(maxima[offset + j], maximum.value)
            b.store(totals[offset + j], total.value)
        return factors

    def prefetch(self, panel: Size, start: Size, key: Size) -> None:
        """Prefetches a cache line of the next block's keys and values, and of the next task's queries."""
        a, is_last = self.a, start + _KEYS >= self.a.key.extent
        ahead = {var: as_index(where(is_last, self.next_batch[var], self.batch[var])) for var in a.batch}
        ahead[a.key] = as_index(where(is_last, 0, start + _KEYS)) + key
        query = self.next_first * self.width + least(start, _KEYS) + key
        of_query = self.next_batch | dict.fromkeys(a.rows, query)
        for load, at, along in (a.keys, ahead, a.depth), (a.values, ahead, a.column), (a.queries, of_query, a.depth):
            line = panel * (CACHE_LINE // FLOAT32.itemsize) % along.extent
            self.b.prefetch(load.subject.address(Rewriter(at | {along: line})(load).indices[0]))

    def ragged_or_not(self, first: Size) -> Iterator[bool]:
        """A mask that depends on the query must not be read for the lanes past the last one."""
        if self.a.score.free.isdisjoint(self.a.rows) or self.query_count % self.width == 0:
            yield False
            return
        with self.b.branch(first + self.width <= self.query_count):
            yield False
        with self.b.otherwise():
            yield True

    def multiply_values(
        self, outputs: Buffer, weights: Buffer, factors: list[Expr], panel: Size, start: Size, keys: Size
    ) -> None:
        a, b, tile = self.a, self.b, self.tile
        sums = _scratch(tile.rows * self.width)
        for n in b.loop(ceil_div(self.features, tile.rows), "tile"):
            first, rows = n * tile.rows, part(self.features, tile.rows, n)
            self.multiply(a.values, (a.column, first, rows), (a.key, start, keys), weights[0], sums[0])
            for row in b.loop(rows, "row"):
                for j, factor in zip(tile.columns, factors):
                    place = self.in_panel(outputs, panel)(first + row, j)
                    b.store(place, fma(place, factor, sums[row * self.width + j]))

    def one_query(self, row: Values) -> None:
        a, b, lanes = self.a, self.b, self.lanes
        weights = _scratch(a.key.extent)
        largest = b.register(-math.inf)
        for key in b.loop(a.key.extent, "key"):
            product = b.register(0.0, lanes)
            for d in _unrolled_vectors(b, a.depth.extent, lanes):
                at = Rewriter(row | {a.key: key, a.depth: d})
                b.assign(product, fma(at(a.queries), at(a.keys), product.value))
            score = b.let(self.score(row | {a.key: key}, b.let(across("add", product.value))))
            b.store(weights[key], score)
            b.assign(largest, apply("larger", score, largest.value))
        sums = b.register(0.0, lanes)
        for key, _ in b.vectors(a.key.extent, lanes, lanes):
            b.store(weights[key], exp(weights[key] - _shift(largest.value)))
            b.assign(sums, sums.value + weights[key])
        total = b.let(across("add", sums.value))
        for e, width in b.vectors(self.features, min(8 * lanes, 64), lanes):
            output = b.register(0.0, width)
            for key in b.loop(a.key.extent, "key"):
                b.assign(output, fma(weights[key], Rewriter(row | {a.key: key, a.column: e})(a.values), output.value))
            self.finish(row | {a.column: e}, output.value, total)


def _unrolled_vectors(b: Builder, count: Size, lanes: int) -> Iterator[Size]:
    if isinstance(count, int) and count % lanes == 0 and count <= 16 * lanes:
        yield from (start + sizes.lane(lanes) for start in range(0, count, lanes))
    else:
        yield from (position for position, _ in b.vectors(count, lanes, lanes))
