"""The schedule for Winograd convolutions. All three steps are one kernel, so what lies between them stays in cache.

for each task: a block of tiles of the image, and a share of the filters
  for each tile: its inputs -> their values at the points, one axis after the other
  for each block of panels
    for each point: a matrix product over the channels
    for each tile: the values at the points -> its outputs, any that an outlier has spoilt again, and the epilogue
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce

from jitort.codegen.schedules.outliers import OutlierCheck, Pixel
from jitort.codegen.schedules.prefetching import prefetch_row, streams_of
from jitort.codegen.schedules.routines import Later, Left, Panels, multiply_tile
from jitort.codegen.schedules.tasks import THREADS, Values, even_blocks, named, part
from jitort.codegen.schedules.tiles import Tile, finish
from jitort.ir import sizes
from jitort.ir.dtypes import FLOAT32, INT32, INT64, DType
from jitort.ir.expr import Expr, Rewriter, all_of, fma, inside, when
from jitort.ir.fused import Matrix, Winograd, WinogradAxis, extents
from jitort.ir.loops import Buffer, Builder, Kernel
from jitort.ir.sizes import Shape, Size, Var, ceil_div, greatest, least
from jitort.ir.target import CACHE_LINE, Target

_SKEW = CACHE_LINE // 4  # Padding between the points' planes, so that they do not compete for the same cache sets.


def schedule_winograd(convolution: Winograd, target: Target) -> Kernel:
    return _Schedule(convolution, target).kernel()


class _Schedule:
    def __init__(self, w: Winograd, target: Target) -> None:
        self.w, self.b, self.width = w, Builder(), w.weights.width
        self.target, narrow = target, w.image.dtype
        self.tile = Tile(self.b, target, self.width, *((FLOAT32, "fma") if narrow is FLOAT32 else (INT32, "dot_pairs")))
        self.points = tuple(len(axis.into_points) for axis in w.spatial)
        # With a dilation of d, a tile takes every d-th position, and d tiles interleave.
        counts = [ceil_div(a.output.extent, len(a.from_points) * a.dilation) * a.dilation for a in w.spatial]
        self.grid = (*extents(w.batch), *counts)
        self.channels, self.depth = sizes.fixed(w.channel.extent), sizes.fixed(w.depth.extent)
        point_bytes = 4 * math.prod(self.points)

        # Inputs and sums of a block fit half of L2, unless that leaves too few tiles to amortise loading the weights.
        self.panels = even_blocks(w.weights.panel.extent, 64 // self.width)
        fitting = target.l2_bytes // 2 // (point_bytes * (self.depth + self.panels * self.width))
        streams = point_bytes * self.depth * sizes.fixed(w.column.extent) > target.l2_bytes // 4
        self.most = min(max(fitting, 24 if streams else 1), 96)
        self.most = -(-self.most // self.tile.rows) * self.tile.rows
        self.input_plane = self.most * self.channels + CACHE_LINE // narrow.itemsize
        self.sum_plane = self.most * self.panels * self.width + _SKEW
        self.inputs, self.sums = self.scratch(narrow, self.input_plane), self.scratch(self.tile.dtype, self.sum_plane)
        self.starts = Buffer(INT64, self.most, scratch=True)  # of the rows of a point's plane; the first is 0
        self.outliers = OutlierCheck(self.b, w, self.tile, self.most) if w.filters else None

    def scratch(self, dtype: DType, plane: int) -> Buffer:
        return Buffer(dtype, math.prod(self.points) * plane, scratch=True)

    def kernel(self) -> Kernel:
        w, b, height = self.w, self.b, self.tile.rows
        tiles, column_blocks = sizes.product(self.grid), ceil_div(w.weights.panel.extent, self.panels)
        each = greatest(ceil_div(ceil_div(tiles, height), ceil_div(tiles, self.most)), 1) * height
        each = least(each, greatest(tiles // ceil_div(THREADS, column_blocks), 1))  # Every thread gets a task.
        blocks = ceil_div(tiles, each)
        splits = least(greatest(ceil_div(4 * THREADS - 4, blocks), 1), THREADS)  # Each share repeats the first step.
        share = ceil_div(column_blocks, splits)
        shape = (blocks, ceil_div(column_blocks, share))
        task = Var(sizes.product(shape), "task")
        block, turn = sizes.unflatten(task, shape)
        first, first_block = named(b, block * each), named(b, turn * share)
        count = named(b, least(tiles - first, each) if blocks != 1 else tiles)
        for n in b.loop(count, "tile"):
            b.store(self.starts[n], n * self.channels * w.image.dtype.itemsize)
            self.into_points(n, *self.corner(first + n))
        for step in b.loop(least(column_blocks - first_block, share), "block"):
            self.multiply(first, count, first_block + step)
            for n in b.loop(count, "tile"):
                self.from_points(n, first_block + step, *self.corner(first + n))
        return Kernel(task, b.block, 2 * tiles * math.prod(self.points) * self.channels * (w.column.extent + 16))

    def corner(self, tile: Size) -> tuple[Values, Shape]:
        """The tile's item of the batch, and its first output along each axis."""
        index = [named(self.b, i) for i in sizes.unflatten(tile, self.grid)]
        batch, spatial = index[: len(self.w.batch)], index[len(self.w.batch) :]
        starts = [i + i // a.dilation * a.dilation * (len(a.from_points) - 1) for i, a in zip(spatial, self.w.spatial)]
        return dict(zip(self.w.batch, batch)), tuple(starts)

    def pixel(self, batch: Values, corner: Shape, index: Shape, channel: Size) -> Expr:
        w = self.w
        at = {a.source: start + i * a.dilation - a.before for a, start, i in zip(w.spatial, corner, index)}
        within = all_of(*[inside(position, var.extent) for var, position in at.items()])
        return when(within, Rewriter(batch | at | {w.channel: channel})(w.image), 0.0)

    def into_points(self, n: Size, batch: Values, corner: Shape) -> None:
        w, outliers = self.w, self.outliers

        def put(index: Shape, channel: Size, value: Expr) -> None:
            point = sizes.flatten(index, self.points)
            self.b.store(self.inputs[point * self.input_plane + n * self.channels + channel], value)

        matrices, source = [axis.into_points for axis in w.spatial], partial(self.pixel, batch, corner)
        if outliers:
            outliers.start_tile()
        self.transform(matrices, w.image.dtype, self.channels, self.channels, source, put, outliers)
        if outliers:
            outliers.end_tile(n, tuple(map(_within, w.spatial, corner)))

    def from_points(self, n: Size, block: Size, batch: Values, corner: Shape) -> None:
        w, b, span = self.w, self.b, self.panels * self.width

        def source(index: Shape, column: Size) -> Expr:
            return self.sums[sizes.flatten(index, self.points) * self.sum_plane + n * span + column]

        outputs = tuple(len(axis.from_points) for axis in w.spatial)
        done = Buffer(self.tile.dtype, math.prod(outputs) * span, scratch=True)

        def put(index: Shape, column: Size, value: Expr) -> None:
            b.store(done[sizes.flatten(index, outputs) * span + column], value)

        whole = part(w.weights.panel.extent, self.panels, block) * self.width
        self.transform([axis.from_points for axis in w.spatial], self.tile.dtype, whole, span, source, put)
        within = tuple(map(_within, w.spatial, corner))
        if self.outliers:
            pixel = partial(self.pixel, batch, corner)
            self.outliers.correct(n, within, pixel, range(self.panels), block * self.panels, put)
        for index in b.loops(within):
            at = {axis.output: start + i * axis.dilation for axis, start, i in zip(w.spatial, corner, index)}
            columns = whole if w.column.extent % self.width == 0 else part(w.column.extent, span, block)
            for column, _ in b.vectors(columns, self.tile.wide, self.tile.lanes):
                total = done[sizes.flatten(index, outputs) * span + column]
                finish(b, w.epilogue, batch | at | {w.column: block * span + column}, total)

    def transform(
        self,
        matrices: Sequence[Matrix],
        dtype: DType,
        count: Size,
        most: int,
        source: Pixel,
        put: Callable[[Shape, Size, Expr], None],
        outliers: OutlierCheck | None = None,
    ) -> None:
        """Multiply each axis by its matrix, for each of `count` channels."""
        b, lanes, shape = self.b, self.target.lanes(dtype), [len(matrix[0]) for matrix in matrices]
        for axis, matrix in enumerate(matrices):
            shape[axis] = len(matrix)
            between = _Between(b, dtype, tuple(shape), most)
            for index in b.loops((*shape[:axis], 1, *shape[axis + 1 :])):
                if outliers:
                    outliers.start_line()
                for channel, _ in b.vectors(count, lanes, lanes):
                    places = [(*index[:axis], i, *index[axis + 1 :]) for i in range(len(matrix[0]))]
                    values = [b.let(source(place, channel), lanes) for place in places]
                    if outliers:
                        outliers.observe(values)
                    for place, value in zip(places, _times(matrix, values)):
                        (put if axis == len(matrices) - 1 else between.put)(place, channel, value)
                if outliers:
                    outliers.end_line(index[1:])
            source, outliers = between.get, None

    def multiply(self, first: Size, count: Size, block: Size) -> None:
        w, b, tile = self.w, self.b, self.tile
        tiles = ceil_div(count, tile.rows)
        for point in b.loop(w.point.extent, "point"):
            for step in b.loop(part(w.weights.panel.extent, self.panels, block), "panel"):
                at = {w.point: point, w.weights.panel: block * self.panels + step, w.depth: 0, w.weights.offset: 0}
                weights = Rewriter(at)(w.weights.value)
                following = weights.subject[weights.indices[0] + self.depth * self.width]  # for the next point
                for n in b.loop(tiles, "tile"):
                    with b.branch(step < 1):
                        self.prefetch_images(first, count, block, point * tiles + n, w.point.extent * tiles)
                    row, inputs = n * tile.rows, self.inputs[point * self.input_plane]
                    rows = least(count - row, tile.rows)
                    left = Left(inputs, self.starts[row], rows, self.starts[0], 1, self.depth, tile.dtype.itemsize)
                    sums = self.sums[point * self.sum_plane + (row * self.panels + step) * self.width]
                    later = Later(following, 0, self.depth, n, tiles)
                    multiply_tile(tile, left, Panels(weights, 1, 0), sums, self.panels * self.width, later=later)

    def prefetch_images(self, first: Size, count: Size, block: Size, turn: Size, turns: Size) -> None:
        """A share of the positions: what the epilogue touches in these tiles, and the inputs of the next ones."""
        w, b, span = self.w, self.b, self.panels * self.width
        shape = tuple(len(axis.from_points) for axis in w.spatial)
        each = named(b, ceil_div(count * math.prod(shape), turns))
        outputs = streams_of((w.epilogue.target, w.epilogue.value), [a.output for a in w.spatial], w.column)
        for n in b.loop(least(count * math.prod(shape) - turn * each, each)):
            tile, *index = sizes.unflatten(named(b, turn * each + n), (count, *shape))
            batch, corner = self.corner(first + tile)
            at = {a.output: start + i * a.dilation for a, start, i in zip(w.spatial, corner, index)}
            prefetch_row(b, outputs, batch | at | {w.column: block * span}, span)
            with b.branch(block < 1):
                batch, corner = self.corner(first + count + tile)
                reaches = [(len(a.into_points) - len(a.from_points)) * a.dilation - a.before for a in w.spatial]
                at = {a.source: s + i * a.dilation + r for a, s, i, r in zip(w.spatial, corner, index, reaches)}
                prefetch_row(b, streams_of([w.image], at, w.channel), batch | at | {w.channel: 0}, self.channels)


class _Between:
    """A tile's values after some of its axes have been transformed."""

    def __init__(self, b: Builder, dtype: DType, shape: tuple[int, ...], channels: int) -> None:
        self.b, self.shape, self.plane = b, shape, channels + CACHE_LINE // dtype.itemsize
        self.buffer = Buffer(dtype, math.prod(shape) * self.plane, scratch=True)

    def get(self, index: Shape, channel: Size) -> Expr:
        return self.buffer[sizes.flatten(index, self.shape) * self.plane + channel]

    def put(self, index: Shape, channel: Size, value: Expr) -> None:
        self.b.store(self.get(index, channel), value)


def _within(axis: WinogradAxis, start: Size) -> Size:
    """How many of a tile's outputs lie inside the image."""
    whole = len(axis.from_points)
    if axis.output.extent % (whole * axis.dilation) == 0:
        return whole
    return least(ceil_div(axis.output.extent - start, axis.dilation), whole)


def _times(matrix: Matrix, values: Sequence[Expr]) -> Iterator[Expr]:
    """The matrix times the values. Points come in pairs of opposite sign, so rows or columns share partial sums."""
    if len(matrix) < len(values):
        pairs = [j for j in range(1, len(values) - 2, 2) if all(abs(row[j]) == abs(row[j + 1]) for row in matrix)]
        for power, row in enumerate(matrix):
            joined = {j: values[j] - values[j + 1] if power % 2 else values[j] + values[j + 1] for j in pairs}
            yield _weighted([(row[j], joined.get(j, value)) for j, value in enumerate(values) if j - 1 not in pairs])
        return
    for row in matrix:
        even, odd = list(zip(row, values))[::2], list(zip(row, values))[1::2]
        if not any(row[::2]) or not any(row[1::2]):
            yield _weighted(even + odd)
        else:
            sign = math.copysign(1, next(factor for factor in row[1::2] if factor))
            half = _weighted([(factor * sign, value) for factor, value in odd])
            yield _weighted(even) + half if sign > 0 else _weighted(even) - half


def _weighted(terms: Sequence[tuple[float, Expr]]) -> Expr:
    def add(total: Expr, term: tuple[float, Expr]) -> Expr:
        factor, value = term
        return total + value if factor == 1 else total - value if factor == -1 else fma(value, factor, total)

    (factor, first), *rest = sorted((term for term in terms if term[0]), key=lambda term: term[0] != 1)
    return reduce(add, rest, first * factor)
