"""Convolutions. With channels last, each is a matrix product over shifted rows, and only padding is copied."""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from jitort.ir import sizes
from jitort.ir.dtypes import FLOAT32
from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import Expr, Rewriter, all_of, apply, const, inside, walk, when
from jitort.ir.guards import pin, require, require_equal
from jitort.ir.sizes import Shape, Size, Var
from jitort.lower.contraction import contract
from jitort.lower.contraction.narrow.steps import as_integer_sum
from jitort.lower.contraction.product import Sum, Tiled, stored, tensor_of
from jitort.lower.contraction.winograd import as_winograd
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import (
    Computed,
    Constant,
    Tensor,
    compute,
    compute_parts,
    folding,
    reduction,
    valid_shape,
    variables,
)
from jitort.lower.tensor.views import padded
from jitort.lower.tensor.windows import Window, per_axis, stated_pads

_MISMATCH = "the input's shape {} does not fit the weights' shape {} in {} groups"
_MOST_COLUMNS = 128
_MOST_OPEN_PHASES = 16  # With an open count of taps, no two phases can share a product.


@lowering("Conv")
def conv(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    site: Site,
    **geometry: Any,
) -> Tensor:
    details = x.shape, w.shape, group
    require(x.rank == w.rank > 2 and group > 0, _MISMATCH, *details)
    require_equal(x.shape[1], w.shape[1] * group, _MISMATCH, *details)
    require_equal(w.shape[0] % group, 0, _MISMATCH, *details)
    window = Window.over(x.shape[2:], _kernel(w, kernel_shape), **geometry)
    if group > 1:
        return _biased(_in_groups(site, x, w, window, group), b)
    y = as_winograd(x, w, window, site.target, site.precision)
    y = _tap_by_tap(site, x, w, window) if y is None else y
    return _biased(_correlate(site, window.pad(x), w, window, 1) if y is None else y, b)


def _kernel(w: Tensor, kernel_shape: list[int] | None) -> Shape:
    if kernel_shape:
        message = f"the weights' shape {{}} does not have the kernel_shape {kernel_shape}"
        require(len(kernel_shape) == w.rank - 2, message, w.shape)
        for own, stated in zip(w.shape[2:], kernel_shape):
            require_equal(own, stated, message, w.shape)
    return tuple(kernel_shape or w.shape[2:])


def _channels_last(x: Tensor) -> Tensor:
    """Have whatever `x` is a view of laid out with the channels contiguous, or else copy it."""
    index = [sizes.variable(extent) for extent in x.shape]
    read = x[index]
    if read.op != "read" or not isinstance(read.subject, Computed | Tiled):
        return x.stored(innermost=1)
    _lay_out_along(read, index[1])
    return x


def _lay_out_along(read: Expr, channel: Size) -> None:
    axes = [axis for axis, position in enumerate(read.indices) if channel in sizes.free(position)]
    if isinstance(read.subject, Computed) and axes:
        read.subject.innermost = axes[-1]


def _in_groups(site: Site, x: Tensor, w: Tensor, window: Window, groups: int) -> Tensor:
    """Where a group's filters would leave most of a vector empty, vectors run across the groups or along the image."""
    batch, filters, channels, lanes = x.shape[0], w.shape[0] // groups, w.shape[1], site.target.lanes(FLOAT32)
    runs_across = 2 * groups >= lanes
    if channels != 1 and not (runs_across and 4 * sizes.estimate(filters) <= lanes and x.dtype is FLOAT32):
        return _correlate(site, window.pad(x), w, window, groups)
    if channels == filters == 1 and runs_across and (y := _depthwise_in_integers(x, w, window)) is not None:
        return y
    x = _by_group(x, groups) if runs_across else x.reshape(batch, groups, channels, *x.shape[2:])
    image, taps = window.pad(x), w.reshape(groups, filters, *w.shape[1:]).move_axis(0, -1).stored()
    y = reduction(
        "add",
        (batch, groups, filters, *window.outputs),
        (channels, *window.kernel),
        lambda i, k: image[*i[:2], k[0], *window.source(i[3:], k[1:])] * taps[i[2], *k, i[1]],
    )
    y.innermost = 1 if runs_across else None
    return y.reshape(batch, w.shape[0], *window.outputs)


def _depthwise_in_integers(x: Tensor, w: Tensor, window: Window) -> Tensor | None:
    """It reads the codes of quantised operands, which take a quarter of the memory."""
    image, taps = [tuple(map(sizes.variable, shape)) for shape in (x.shape, w.shape[2:])]
    if not isinstance(channel := image[1], Var) or x.is_constant or not variables(taps):
        return None
    axes, depth = (*image[:2], *map(sizes.variable, window.outputs)), variables(taps)
    counts = as_integer_sum(Sum(axes, channel, depth, x[image], w[channel, 0, *taps]))
    if counts is None or (counts.left.scale is not None and not counts.left.scale.free.isdisjoint(image[2:])):
        return None
    codes = [part for part in walk(counts.left.count) if part.op == "read" and not part.subject.is_constant]
    if not all(isinstance(read.subject, Computed) for read in codes):
        return None  # A feed must be transposed anyway.
    for read in codes:
        _lay_out_along(read, channel)
    weight = stored(counts.right.count & 0xFFFF, (*depth, channel))  # The pair's other half is zero.
    at = dict(zip(image[2:], window.unpadded_source(axes[2:], taps)))
    within = all_of(*[inside(i, extent) for i, extent in zip(window.unpadded_source(axes[2:], taps), x.shape[2:])])
    pixel = when(within, Rewriter({var: i for var, i in at.items() if isinstance(var, Var)})(counts.left.count), 0)
    sums = tensor_of(apply("dot_pairs", pixel, weight, 0), axes, depth)
    sums.innermost = 1
    return counts.scaled(sums[axes])


def _by_group(x: Tensor, groups: int) -> Tensor:
    """With an axis for the groups, which is contiguous, and one for the channels of each."""
    if x.shape[1] == groups:
        return _channels_last(x).unsqueeze(2)
    return x.reshape(x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]).stored(innermost=1)


def _tap_by_tap(site: Site, x: Tensor, w: Tensor, window: Window) -> Tensor | None:
    """A few filters fill a vector if each tap is a column of its own. The taps' sums are then shifted and added."""
    lanes, taps, (filters, channels) = site.target.lanes(FLOAT32), sizes.product(window.kernel), w.shape[:2]
    if not (isinstance(w, Constant) and x.dtype is FLOAT32 and set(window.strides) == {1}):
        return None
    if not (filters > 1 and 4 * filters <= lanes <= channels and 1 < taps <= _MOST_COLUMNS // filters):
        return None
    if any(width != 0 for width in (*window.before, *window.after)) and not np.isfinite(folding.fold(w)).all():
        return None  # The padding's zeros would count.
    columns = w.move_axis(0, -1).reshape(channels, taps * filters)
    x, shape = _channels_last(x), (x.shape[0], *x.shape[2:], taps * filters)
    sums = contract(
        site.target, shape, (channels,), lambda i, k: x[i[0], *k, *i[1:-1]], lambda i, k: columns[*k, i[-1]]
    )
    image = window.pad(sums.move_axis(-1, 1))

    def term(i: Shape, k: Shape) -> Expr:
        return image[i[0], sizes.flatten(k, window.kernel) * filters + i[1], *window.source(i[2:], k)]

    return reduction("add", (x.shape[0], filters, *window.outputs), window.kernel, term)


def _correlate(site: Site, x: Tensor, w: Tensor, window: Window, groups: int) -> Tensor:
    batch, filters, channels = x.shape[0], w.shape[0] // groups, w.shape[1]
    grouped = contract(
        site.target,
        (batch, *window.outputs, groups, filters),
        (*window.kernel, channels),
        lambda i, k: x[i[0], i[-2] * channels + k[-1], *window.source(i[1:-2], k[:-1])],
        lambda i, k: w[i[-2] * filters + i[-1], k[-1], *k[:-1]],
        # A gate on a pooled image takes no time, and its small differences decide much.
        precision="float32" if set(window.outputs) == {1} else site.precision,
    )
    return grouped.reshape(batch, *window.outputs, w.shape[0]).move_axis(-1, 1)


def _biased(y: Tensor, b: Tensor | None) -> Tensor:
    if b is None:
        return y
    require(b.rank == 1, "the bias must be a vector, and has the shape {}", b.shape)
    require_equal(b.shape[0], y.shape[1], "the bias has the shape {}, for {} channels", b.shape, y.shape[1])
    return compute(y.shape, lambda *i: y[i] + b[i[1]])


@lowering("ConvTranspose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    output_padding: list[int] | None = None,
    output_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
    site: Site,
) -> Tensor:
    """An output position is `cell * stride + phase`, and each phase is a plain convolution with its share of the taps.

    Phases that read the same cells join the output channels as columns of one product. So no zero is stuffed between
    the inputs or among the weights, where it would cost time and spread a NaN.
    """
    details = x.shape, w.shape, group
    require(x.rank == w.rank > 2 and group > 0, _MISMATCH, *details)
    require_equal(x.shape[1], w.shape[0], _MISMATCH, *details)
    require_equal(w.shape[0] % group, 0, _MISMATCH, *details)
    rank, extents, kernel = x.rank - 2, x.shape[2:], _kernel(w, kernel_shape)
    for count in kernel:
        require(count > 0, "the kernel's shape {} must be positive", kernel, error=InvalidArgument)
    steps, spacing = per_axis("strides", strides, rank, 1), per_axis("dilations", dilations, rank, 1)
    if math.prod(steps) > _MOST_OPEN_PHASES:
        kernel = tuple(map(pin, kernel))
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(kernel, spacing)]
    natural = [
        (extent - 1) * step + span + extra
        for extent, step, span, extra in zip(extents, steps, spans, per_axis("output_padding", output_padding, rank, 0))
    ]
    starts, outputs = _crop(natural, extents, steps, auto_pad, stated_pads(pads, auto_pad, rank), output_shape)

    taps = tuple(sizes.ceil_div(span, step) for span, step in zip(spans, steps))
    cells = tuple(sizes.ceil_div(start + output, step) for start, output, step in zip(starts, outputs, steps))
    channels, filters, lanes = w.shape[0] // group, w.shape[1], site.target.lanes(FLOAT32)
    runs_across = channels == 1 and 2 * group >= lanes and x.dtype is FLOAT32
    source = _channels_last(x) if runs_across else x
    if any(count != 1 or cell != extent for count, cell, extent in zip(taps, cells, extents)):
        source = padded(source, [count - 1 for count in taps], [cell - extent for cell, extent in zip(cells, extents)])

    def product(runs: tuple[_Phases, ...]) -> Tensor:
        counts, phases = tuple(run.taps for run in runs), tuple(len(run.phases) for run in runs)

        def weight(outer: Shape, tap: Shape, phase: Shape, inner: Shape) -> Expr:
            places = zip(runs, tap, phase, steps, spacing)
            place = [(run.lag(t) * step + run.phases.start + p) // gap for run, t, p, step, gap in places]
            return w[outer[0] * channels + outer[1], inner[0], *place]

        def pixel(i: Shape, k: Shape) -> Expr:
            cell = [at + count - 1 - run.lag(t) for at, count, run, t in zip(i[1:-2], taps, runs, k)]
            return source[i[0], i[-2] * channels + k[-1], *cell]

        columns = sizes.product(phases) * filters
        by_phase = compute_parts([(group, channels), counts, phases, (filters,)], weight)
        by_column = by_phase.reshape(group, channels, *counts, columns)
        shape, depth = (x.shape[0], *cells, group, columns), (*counts, channels)
        if runs_across:
            across = by_column.move_axis(0, -1).stored()
            y = reduction("add", shape, depth, lambda i, k: pixel(i, k) * across[k[-1], *k[:-1], i[-1], i[-2]])
            y.innermost = -2
            return y
        return contract(
            site.target,
            shape,
            depth,
            pixel,
            lambda i, k: by_column[i[-2], k[-1], *k[:-1], i[-1]],
            precision=site.precision,
        )

    along_axes = [_phase_runs(count, step, gap) for count, step, gap in zip(kernel, steps, spacing)]
    products = {runs: product(runs) for runs in itertools.product(*along_axes)}

    def element(item: Size, channel: Size, *position: Size) -> Expr:
        shifted = [place + start for place, start in zip(position, starts)]
        cell = [place // step for place, step in zip(shifted, steps)]
        value = const(0, x.dtype)
        for runs, sums in products.items():
            counts = tuple(len(run.phases) for run in runs)
            phase = [place % step - run.phases.start for place, step, run in zip(shifted, steps, runs)]
            column = sizes.flatten(phase, counts) * filters + channel % filters
            value = when(all_of(*map(inside, phase, counts)), sums[item, *cell, channel // filters, column], value)
        return value

    y = _biased(compute((x.shape[0], group * filters, *outputs), element), b)
    y.innermost = 1
    return y


class _Phases(NamedTuple):
    """Neighbouring phases along one axis, which all read the same `taps` cells before their own."""

    phases: range
    taps: Size
    farthest: Size
    spacing: int

    def lag(self, tap: Size) -> Size:
        return self.farthest - tap * self.spacing


def _phase_runs(taps: Size, step: int, gap: int) -> list[_Phases]:
    """Phases that no tap can reach are left out."""
    period, spacing = step // math.gcd(gap, step), gap // math.gcd(gap, step)
    firsts = range(min(period, taps) if isinstance(taps, int) else period)  # the first tap of each phase
    runs: list[_Phases] = []
    for phase, first in sorted((first * gap % step, first) for first in firsts):
        count = sizes.ceil_div(taps - first, period)
        run = _Phases(range(phase, phase + 1), count, first * gap // step + (count - 1) * spacing, spacing)
        if runs and (runs[-1].phases.stop, runs[-1].taps, runs[-1].farthest) == (phase, count, run.farthest):
            run = run._replace(phases=range(runs.pop().phases.start, phase + 1))
        runs.append(run)
    return runs


def _crop(
    natural: list[Size],
    extents: Shape,
    steps: tuple[int, ...],
    auto_pad: str,
    pads: tuple[int, ...],
    output_shape: list[int] | None,
) -> tuple[Shape, Shape]:
    """Where the output starts within the uncropped result, and how large it is."""
    rank = len(natural)
    if output_shape or auto_pad.startswith("SAME"):
        same = (sizes.least(n * step, whole) for n, step, whole in zip(extents, steps, natural))  # It only ever crops.
        outputs = tuple(output_shape[-rank:] if output_shape else same)
        excess = [sizes.greatest(whole - wanted, 0) for whole, wanted in zip(natural, outputs, strict=True)]
        return tuple(cut // 2 if auto_pad == "SAME_UPPER" else cut - cut // 2 for cut in excess), valid_shape(outputs)
    outputs = tuple(whole - low - high for whole, low, high in zip(natural, pads[:rank], pads[rank:], strict=True))
    return pads[:rank], valid_shape(outputs)
