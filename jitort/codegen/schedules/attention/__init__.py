"""The schedule for attention, with an online softmax: no score outlives its block of keys.

    for each task: a group of heads, and a few panels of queries
      transpose the queries, so that each has a lane
      for each block of keys
        for each panel
          drop the last keys while the mask hides them
          scores = keys * queries                    a register tile, whose rows are keys
          move each query's maximum, and rescale     lane by lane: nothing is summed across a vector
          outputs += values * exp(scores - maximum)  a register tile, whose rows are features
      divide by the sums, and transpose back

Keys and values are read where they lie, so shared heads and caches need no copy. Too few queries to fill a panel, as
in decoding, have had their keys attended to in spans, which are only joined here.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from jitort.codegen.schedules.attention.decoding import joined_spans
from jitort.codegen.schedules.attention.heads import Heads
from jitort.codegen.schedules.attention.masks import Mask, shift
from jitort.codegen.schedules.routines import Left, Panels, along_depth, multiply_tile
from jitort.codegen.schedules.tasks import WANTED_TASKS, Values, named, part
from jitort.codegen.schedules.tiles import Tile, finish
from jitort.codegen.schedules.transposes import Matrix, transpose
from jitort.ir import sizes
from jitort.ir.dtypes import FLOAT32, INT32, INT64
from jitort.ir.expr import Expr, Rewriter, Scalar, across, all_of, apply, as_index, const, exp, fma, maximum, where
from jitort.ir.fused import Attention, extents, few_queries
from jitort.ir.loops import Buffer, Builder, Kernel, Register
from jitort.ir.sizes import Shape, Size, Var, ceil_div, greatest, least
from jitort.ir.target import CACHE_LINE, Target

_KEYS = 96  # in a block; a multiple of every tile's height, and its scores fill a fifth of L1
_MOST_QUERIES = 128  # in a task: each block of keys and values is fetched once for them all
_LEAST_BOUNDED = 64  # queries that repay a pass over the keys, to bound their products
_SLACK = 1.01  # for the rounding of a product's sum
_LINE = CACHE_LINE // FLOAT32.itemsize

_Range = tuple[Var, Size, Size]  # a variable, its first value, and how many it takes


def schedule_attention(attention: Attention, target: Target) -> Kernel:
    return _Schedule(attention, target).kernel()


def _scratch(length: Size) -> Buffer:
    return Buffer(FLOAT32, length, scratch=True)


class _Panel(NamedTuple):
    number: Size  # within the task
    head: Values
    first: Size  # query


class _Schedule:
    def __init__(self, a: Attention, target: Target) -> None:
        self.a, self.b, self.heads, self.mask = a, Builder(), Heads(a), Mask(a)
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
        a, b, groups = self.a, self.b, sizes.product(self.heads.shape)
        self.panels, most = ceil_div(self.query_count, self.width) * self.heads.members, _MOST_QUERIES // self.width
        unit = 2 if self.mask.varies_by_query else 1
        wanted = greatest(ceil_div(self.panels, most // unit * unit), ceil_div(WANTED_TASKS, groups))
        each = greatest(ceil_div(self.panels, wanted * unit), 1) * unit
        shape = (*self.heads.shape, ceil_div(self.panels, each))
        task = Var(sizes.product(shape), "task")
        (self.batch, self.first), (self.next_batch, self.next_first) = (
            self.place(task + n, shape, each) for n in (0, 1)
        )
        count, few = named(b, least(self.panels - self.first, each)), few_queries(self.query_count, self.lanes)
        if few != 0:
            with b.branch(few > 0):
                for n, query in b.loops((count, few)):
                    row = self.heads.member(self.batch, self.first + n) | dict.fromkeys(a.rows, query)
                    for e, output, total in joined_spans(b, a, row, self.lanes):
                        self.finish(row | {a.column: e}, output, total)
        if few != self.query_count:
            with b.branch(few < 1):
                self.panels_of_queries(count, most)
        each_key = (self.query_count - few) * 2 * (a.depth.extent + self.features + 32) + least(few, 1)
        return Kernel(task, b.block, sizes.product(extents(a.batch)) * a.key.extent * each_key)

    def place(self, task: Size, shape: Shape, panels: Size) -> tuple[Values, Size]:
        """The task's group of heads, and its first panel."""
        *group, block = sizes.unflatten(task, shape)
        return self.heads.group(self.b, tuple(group)), named(self.b, block * panels)

    def panel(self, group: Values, first: Size, number: Size) -> _Panel:
        position = first + number
        if self.mask.varies_by_query:  # Early queries see few keys, so each is paired with a late one.
            position = position // 2 + position % 2 * (self.panels - 1 - position // 2 * 2)
        position, members = named(self.b, position), self.heads.members
        head = self.heads.member(group, named(self.b, position % members))
        return _Panel(number, head, named(self.b, position // members) * self.width)

    def own_panels(self, count: Size) -> Iterator[_Panel]:
        return (self.panel(self.batch, self.first, number) for number in self.b.loop(count, "panel"))

    def row(self, panel: _Panel, j: Size) -> Values:
        return panel.head | dict.fromkeys(self.a.rows, panel.first + j)

    def finish(self, values: Values, output: Expr, total: Expr) -> None:
        assert self.a.epilogue
        is_zero = ~(total > 0) if self.a.clears_nan else self.a.key.extent < 1
        finish(self.b, self.a.epilogue, values, where(is_zero, 0.0, output * (1 / total)))

    def panels_of_queries(self, count: Size, most: int) -> None:
        a, b, width = self.a, self.b, self.width
        queries, outputs = _scratch(most * self.padded * width), _scratch(most * self.padded * width)
        maxima, totals, scores = _scratch(most * width), _scratch(most * width), _scratch(_KEYS * width)
        for panel in self.own_panels(count):
            self.take_queries(queries, panel)
        for j in b.loop(count * width // self.lanes):
            b.store(maxima[j * self.lanes + sizes.lane(self.lanes)], -math.inf)
            b.store(totals[j * self.lanes + sizes.lane(self.lanes)], 0.0)
        for j in b.loop(count * self.padded * width // self.lanes):
            b.store(outputs[j * self.lanes + sizes.lane(self.lanes)], 0.0)
        skips = self.mask.may_hide and (self.mask.selects or self.query_count >= _LEAST_BOUNDED)
        largest_key = None if skips is False or self.mask.selects else self.largest_key(skips)

        for block in b.loop(ceil_div(a.key.extent, _KEYS), "block"):
            start, whole = block * _KEYS, named(b, least(a.key.extent - block * _KEYS, _KEYS))
            for panel in self.own_panels(count):
                visible = b.register(whole)
                if skips is not False:
                    with b.branch(all_of(skips, not self.mask.varies_by_query or self.is_full(panel))):
                        self.drop_hidden_keys(visible, start, panel, queries, maxima, largest_key)
                keys = whole if skips is False else as_index(visible.value)
                with b.branch(skips is False or keys > 0):
                    self.multiply_keys(scores, queries, panel.number, start, keys)
                    factors = self.exponentiate(scores, maxima, totals, panel, start, keys)
                    self.multiply_values(outputs, scores, factors, panel.number, start, keys)

        for panel in self.own_panels(count):
            self.give_outputs(outputs, totals, panel)

    def is_full(self, panel: _Panel) -> Scalar:
        return self.query_count % self.width == 0 or panel.first + self.width <= self.query_count

    def largest_key(self, is_needed: Scalar) -> Expr:
        """Of any element. It is NaN if a value is not finite, since a weight of zero does not hide that."""
        a, b, lanes = self.a, self.b, self.lanes
        key_bits, value_bits = b.register(const(0, INT32), lanes), b.register(const(0, INT32), lanes)
        with b.branch(is_needed):
            for key in b.loop(a.key.extent, "key"):
                for operand, along, largest in (a.keys, a.depth, key_bits), (a.values, a.column, value_bits):
                    for i, _ in b.vectors(along.extent, lanes, lanes):
                        element = Rewriter(self.batch | {a.key: key, along: i})(operand)
                        b.assign(largest, maximum(largest.value, abs(element).bitcast(INT32)))  # NaN's are the largest.
        of_keys, of_values = (across("max", each.value).bitcast(FLOAT32) for each in (key_bits, value_bits))
        return b.let(of_keys + of_values * 0)

    def drop_hidden_keys(
        self, count: Register, start: Size, panel: _Panel, queries: Buffer, maxima: Buffer, largest_key: Expr | None
    ) -> None:
        """Takes keys off the end of the block, while the mask hides them from all of the panel's queries."""
        a, b, bounds = self.a, self.b, {}
        for j in self.tile.columns if largest_key is not None else ():
            length = b.register(0.0, self.lanes)
            for d in b.loop(a.depth.extent):
                b.assign(length, length.value + abs(self.in_panel(queries, panel.number)(d, j)))
            limit = b.let(length.value * largest_key * _SLACK, self.lanes)
            own_key = greatest(panel.first + j + a.key.extent - self.query_count, 0) if self.mask.varies_by_query else 0
            floor = self.mask.floor(self.row(panel, j) | {a.key: own_key}, limit, maxima[panel.number * self.width + j])
            bounds[j] = limit, b.let(floor, self.lanes)
        is_hidden = b.register(True)
        with b.repeat_while(is_hidden.value & (count.value > 0)):
            key = {a.key: start + as_index(count.value) - 1}
            hidden = [self.mask.hides(self.row(panel, j) | key, *bounds.get(j, ())) for j in self.tile.columns]
            with b.branch(~all_of(*hidden)):
                b.assign(is_hidden, False)
            b.assign(count, count.value - is_hidden.value.cast(INT64))

    def in_panel(self, buffer: Buffer, panel: Size) -> Matrix:
        return lambda feature, query: buffer[(panel * self.padded + feature) * self.width + query]

    def by_query(self, query: Size, feature: Size) -> Expr:
        return self.untransposed[query * self.padded + feature]

    def take_queries(self, queries: Buffer, panel: _Panel) -> None:
        a, b = self.a, self.b
        for j in b.loop(self.width, "query"):
            row = panel.head | dict.fromkeys(a.rows, least(panel.first + j, self.query_count - 1))
            for d, _ in b.vectors(a.depth.extent, self.lanes, self.lanes):
                b.store(self.by_query(j, d), Rewriter(row | {a.depth: d})(a.queries))
        transpose(b, self.in_panel(queries, panel.number), self.by_query, self.width, a.depth.extent, self.lanes)

    def give_outputs(self, outputs: Buffer, totals: Buffer, panel: _Panel) -> None:
        a, b = self.a, self.b
        transpose(b, self.by_query, self.in_panel(outputs, panel.number), self.features, self.width, self.lanes)
        for j in b.loop(least(self.query_count - panel.first, self.width), "query"):
            row, total = self.row(panel, j), b.let(totals[panel.number * self.width + j])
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

    def multiply(self, operand: Expr, rows: _Range, depth: _Range, right: Expr, sums: Expr) -> None:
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
        self, scores: Buffer, maxima: Buffer, totals: Buffer, panel: _Panel, start: Size, keys: Size
    ) -> list[Expr]:
        """Turn the scores into weights. Gives the factors by which the earlier weights have shrunk."""
        a, b, lanes, columns = self.a, self.b, self.lanes, self.tile.columns
        offset = panel.number * self.width
        largest = [b.register(maxima[offset + j], lanes) for j in columns]
        for ragged in self.ragged_or_not(panel):
            for key in b.loop(keys, "key"):
                for j, running in zip(columns, largest):
                    query, place = panel.first + j, scores[key * self.width + j]
                    with b.branch(query < self.query_count if ragged else True):
                        score = self.mask.score(self.row(panel, j) | {a.key: start + key}, place)
                        score = b.let(score, lanes)
                        b.assign(running, apply("larger", score, running.value))
                        b.store(place, score)
        shifts = [b.let(shift(each.value), lanes) for each in largest]
        factors = [b.let(exp(maxima[offset + j] - own), lanes) for j, own in zip(columns, shifts)]
        sums = [b.register(totals[offset + j] * factor, lanes) for j, factor in zip(columns, factors)]
        following = self.panel(self.next_batch, self.next_first, panel.number)
        for key in b.loop(keys, "key"):
            self.prefetch(panel.number, following, start, key)
            for j, own, total in zip(columns, shifts, sums):
                weight = b.let(exp(scores[key * self.width + j] - own), lanes)
                b.store(scores[key * self.width + j], weight)
                b.assign(total, total.value + weight)
        for j, running, total in zip(columns, largest, sums):
            b.store(maxima[offset + j], running.value)
            b.store(totals[offset + j], total.value)
        return factors

    def prefetch(self, panel: Size, following: _Panel, start: Size, key: Size) -> None:
        """Prefetches a cache line of the next block's keys and values, and of the next task's queries."""
        a, is_last = self.a, start + _KEYS >= self.a.key.extent
        ahead = {var: as_index(where(is_last, self.next_batch[var], self.batch[var])) for var in a.batch}
        ahead[a.key] = as_index(where(is_last, 0, start + _KEYS)) + key
        turn = (
            panel // 2 if self.mask.varies_by_query else panel
        ) * _LINE  # Of a pair, one may have skipped the block.
        query = self.row(following, key % self.width) | {a.depth: key // self.width * _LINE % a.depth.extent}
        for load, at in (
            (a.keys, ahead | {a.depth: turn % a.depth.extent}),
            (a.values, ahead | {a.column: turn % a.column.extent}),
            (a.queries, query),
        ):
            self.b.prefetch(load.subject.address(Rewriter(at)(load).indices[0]))

    def ragged_or_not(self, panel: _Panel) -> Iterator[bool]:
        """A mask that depends on the query must not be read for the lanes past the last one."""
        if self.a.score.free.isdisjoint(self.a.rows) or self.query_count % self.width == 0:
            yield False
            return
        with self.b.branch(self.is_full(panel)):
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
