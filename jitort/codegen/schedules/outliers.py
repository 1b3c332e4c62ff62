"""Keeps a Winograd convolution from spreading a value beyond the windows that hold it.

Every output of a tile is made from all of the tile's inputs, so its error follows the largest of them. Where that is
far larger than anything in the output's own window, or is not finite, the output is computed again, directly.

Magnitudes are compared by their bits, as int32: infinity and NaN are then just the largest. The input transform keeps
the tile's largest, and that of a few *probes*: pixels of which every window holds one. If all probes are large enough,
as they nearly always are, no window needs checking.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import reduce

from jitort.codegen.schedules.tasks import named
from jitort.codegen.schedules.tiles import Tile
from jitort.ir import sizes
from jitort.ir.dtypes import INT32
from jitort.ir.expr import Expr, Rewriter, across, all_of, const, fma, maximum, minimum, where
from jitort.ir.fused import Winograd, WinogradAxis, extents
from jitort.ir.loops import Buffer, Builder, Register
from jitort.ir.sizes import Shape, Size, least

_EXPONENT = 1 << 23  # Adding it to the bits doubles a float32.
_WIDEST_RATIO = 5 * _EXPONENT  # 32, between a tile's largest input and a window's
_LARGEST_SAFE = (127 + 64) * _EXPONENT  # 2**64; the transforms might overflow on more

Pixel = Callable[[Shape, Size], Expr]  # a tile's input, by its place in the tile and its channel


class OutlierCheck:
    def __init__(self, b: Builder, w: Winograd, tile: Tile, most_tiles: int) -> None:
        self.b, self.w, self.tile, self.lanes = b, w, tile, tile.lanes
        self.points = tuple(len(axis.into_points) for axis in w.spatial)
        self.probes = [_probes(axis) for axis in w.spatial]
        self.peaks = Buffer(INT32, math.prod(self.points) * self.lanes, scratch=True)
        self.limits = Buffer(INT32, most_tiles, scratch=True)  # what a window must reach; 0 if all are known to

    def start_tile(self) -> None:
        self.largest = self._zeros()

    def start_line(self) -> None:
        """A line is the tile's pixels along the first axis."""
        self.line = {place: self._zeros() for place in self.probes[0]}

    def observe(self, values: Sequence[Expr]) -> None:
        """Records the magnitudes in some channels of each pixel of the line."""
        magnitudes = [*map(_magnitude, values)]
        for place, peak in self.line.items():
            self.b.assign(peak, maximum(peak.value, magnitudes[place]))
        others = [each for place, each in enumerate(magnitudes) if place not in self.line]
        if others:
            self.b.assign(self.largest, maximum(self.largest.value, reduce(maximum, others)))

    def end_line(self, across_lines: Shape) -> None:
        for place, peak in self.line.items():
            self.b.store(self._peak((place, *across_lines)), peak.value)
            self.b.assign(self.largest, maximum(self.largest.value, peak.value))

    def end_tile(self, n: Size, outputs: Shape) -> None:
        """`outputs` counts, along each axis, those that lie inside the image."""
        largest = self.b.let(across("max", self.largest.value))
        limit = where(largest < _LARGEST_SAFE, maximum(largest - _WIDEST_RATIO, minimum(largest, 1)), INT32.highest)
        weakest = largest
        for places in itertools.product(*self.probes):
            counts = all_of(*[probes[at] < count for probes, at, count in zip(self.probes, places, outputs)])
            weakest = minimum(weakest, where(counts, across("max", self._peak(places)), largest))
        self.b.store(self.limits[n], where(weakest < limit, limit, 0))

    def correct(
        self, n: Size, outputs: Shape, pixel: Pixel, panels: range, first_panel: Size, put: Callable[..., None]
    ) -> None:
        """Compute directly each of the tile's outputs that needs it, and `put(index, column, value)`."""
        b, limit = self.b, self.b.let(self.limits[n])
        with b.branch(limit > 0):
            for index in b.loops(outputs):
                peak = self._window_peak(index, pixel)
                with b.branch(peak < limit):
                    columns = [(panel, j) for panel in panels for j in self.tile.columns]
                    sums = [b.register(0.0, self.lanes) for _ in columns]
                    with b.branch(peak > 0):
                        self._convolve(index, pixel, sums, [(first_panel + panel, j) for panel, j in columns])
                    for total, (panel, j) in zip(sums, columns):
                        put(index, panel * self.tile.width + j, total.value)

    def _window_peak(self, output: Shape, pixel: Pixel) -> Expr:
        b, peak = self.b, self._zeros()
        for tap in b.loops(extents(self.w.taps)):
            for channel, _ in b.vectors(self.w.channel.extent, self.lanes, self.lanes):
                b.assign(peak, maximum(peak.value, _magnitude(pixel(_moved(output, tap), channel))))
        return b.let(across("max", peak.value))

    def _convolve(self, output: Shape, pixel: Pixel, sums: list[Register], columns: list[tuple[Size, Size]]) -> None:
        b, w, filters = self.b, self.w, self.w.filters
        assert filters is not None
        panels = {panel: named(b, least(panel, filters.panel.extent - 1)) for panel in dict(columns)}
        for *tap, channel in b.loops(extents((*w.taps, w.depth))):
            value = b.let(pixel(_moved(output, tap), channel))
            for total, (panel, j) in zip(sums, columns):
                at = dict(zip(w.taps, tap)) | {w.depth: channel, filters.panel: panels[panel], filters.offset: j}
                b.assign(total, fma(Rewriter(at)(filters.value), value, total.value))

    def _peak(self, places: Shape) -> Expr:
        return self.peaks[sizes.flatten(places, self.points) * self.lanes + sizes.lane(self.lanes)]

    def _zeros(self) -> Register:
        return self.b.register(const(0, INT32), self.lanes)


def _probes(axis: WinogradAxis) -> dict[int, int]:
    """Each probe's place, and the first output that relies on it. It is that output's centre, so seldom padding."""
    outputs = len(axis.from_points)
    half = (len(axis.into_points) - outputs + 1) // 2
    return {first + half: first for first in range(0, outputs, half + 1)}


def _magnitude(value: Expr) -> Expr:
    return value.bitcast(INT32) & INT32.highest


def _moved(output: Shape, tap: Sequence[Size]) -> Shape:
    return tuple(i + k for i, k in zip(output, tap))
