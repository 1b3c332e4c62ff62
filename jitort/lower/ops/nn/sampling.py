"""Operators that make images: by sampling at positions that their data gives, from columns, or from a file."""

from __future__ import annotations

from typing import Any

from jitort.ir import sizes
from jitort.ir.errors import InvalidArgument, InvalidGraph
from jitort.ir.expr import Expr, all_of, apply, as_expr, clamp, inside, minimum, rint, when, where
from jitort.ir.guards import require, require_equal
from jitort.ir.sizes import Shape, Size
from jitort.lower.contraction import contract
from jitort.lower.ops.operands import require_shape
from jitort.lower.registry import Site, lowering, on_host
from jitort.lower.tensor import Tensor, compute, compute_parts, full, reduction, valid_shape
from jitort.lower.tensor.interpolation import FAR, LINEAR, Taps, as_float, cubic, weighted, whole
from jitort.lower.tensor.known import known_sizes
from jitort.lower.tensor.windows import Window

_CHANNELS_OF_A_VECTOR = 8
_FILTERS = {"nearest": None, "linear": LINEAR, "bilinear": LINEAR, "cubic": cubic(), "bicubic": cubic()}

on_host("ImageDecoder", since=20)


@lowering("GridSample", since=16)
def grid_sample(
    x: Tensor, grid: Tensor, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Tensor:
    if mode not in _FILTERS or padding_mode not in ("zeros", "border", "reflection"):
        raise InvalidGraph(f"there is no sampling in the mode {mode!r} with the padding {padding_mode!r}")
    require(x.rank == grid.rank > 2, "a grid of shape {} does not suit the shape {}", grid.shape, x.shape)
    extents, points, kind = x.shape[2:], grid.shape[1:-1], _FILTERS[mode]
    require_shape(grid, "the grid", x.shape[0], *points, len(extents))

    def taps_along(axis: int, extent: Size) -> Taps:
        unit = grid.pick(-1, len(extents) - 1 - axis) + 1
        positions = unit / 2 * (extent - 1) if align_corners else (unit * extent - 1) / 2
        if padding_mode == "reflection":  # Infinity cannot be reflected. As in onnxruntime, it takes the first pixel.
            positions = where(abs(positions) < FAR, positions, 0)
        if kind is None:
            taps = Taps(whole(rint(positions)).unsqueeze(-1), full((*positions.shape, 1), 1, grid.dtype))
        else:
            taps = Taps.around(positions, kind)
        places = _brought_inside(taps.places, extent, padding_mode, align_corners)
        return Taps(places, taps.weights).without_unweighted().stored()

    taps = [taps_along(axis, extent) for axis, extent in enumerate(extents)]
    image = x if kind is None else as_float(x)
    has_channels = kind is not None and sizes.estimate(x.shape[1]) >= _CHANNELS_OF_A_VECTOR
    image = image.stored(innermost=1) if has_channels else image  # A neighbour's channels then take no gather.
    y = reduction(
        "add",
        (*x.shape[:2], *points),
        [axis.places.shape[-1] for axis in taps],
        lambda i, k: weighted(lambda place: image[*i[:2], *place], extents, taps, (i[0], *i[2:]), k),
    )
    y.innermost = 1 if has_channels else None
    return y.as_type(x.type)


def _brought_inside(places: Tensor, extent: Size, padding_mode: str, align_corners: int) -> Tensor:
    if padding_mode == "zeros":
        return places
    if padding_mode == "border":
        return clamp(places, 0, extent - 1)
    period = sizes.greatest(2 * (extent - 1 if align_corners else extent), 1)
    repeated = 0 if align_corners else 1  # Reflecting about a pixel's outer edge repeats that pixel.
    phase = apply("rem", where(places < 0, -places - repeated, places), period)
    return minimum(phase, period - repeated - phase)


@lowering("AffineGrid", since=20)
def affine_grid(theta: Tensor, size: Tensor, *, align_corners: int = 0) -> Tensor:
    shape = valid_shape(known_sizes(size))
    require(len(shape) in (4, 5), "the size {} must have four or five dimensions", shape, error=InvalidArgument)
    extents, rank = shape[2:], len(shape) - 2
    require_shape(theta, "theta", shape[0], rank, rank + 1)

    def element(batch: Shape, point: Shape, row: Shape) -> Expr:
        total = theta[*batch, *row, rank]
        for column, (i, extent) in enumerate(zip(point[::-1], extents[::-1])):
            steps, span = (2 * i, sizes.greatest(extent - 1, 1)) if align_corners else (2 * i + 1, extent)
            total += theta[*batch, *row, column] * (as_expr(steps - span, theta.dtype) / span)
        return total

    return compute_parts((shape[:1], extents, (rank,)), element)


@lowering("DeformConv", since=19)
def deform_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    kernel_shape: list[int] | None = None,
    site: Site,
    **how: Any,
) -> Tensor:
    message = "weights of shape {} do not suit the shape {} in these groups", w.shape, x.shape
    require(x.rank == w.rank > 2 and group > 0 and offset_group > 0, *message)
    (batch, channels), (maps, depth), window = x.shape[:2], w.shape[:2], Window.over(x.shape[2:], w.shape[2:], **how)
    require_shape(w, "the weights", maps, depth, *(kernel_shape or window.kernel))
    for misfit in channels - depth * group, maps % group, channels % offset_group:
        require_equal(misfit, 0, *message)
    samples = _deformed_samples(x, offset, mask, window, offset_group)
    cells, each = sizes.product(window.kernel), maps // group
    weights = w.reshape(group, each, depth, cells)
    y = contract(
        site.target,
        (batch, *window.outputs, group, each),
        (cells, depth),
        lambda i, k: samples[*i[:-2], k[0], i[-2] * depth + k[1]],
        lambda i, k: weights[*i[-2:], k[1], k[0]],
    ).reshape(batch, *window.outputs, maps)
    return (y if bias is None else y + bias.reshape(maps)).move_axis(-1, 1)


def _deformed_samples(x: Tensor, offset: Tensor, mask: Tensor | None, window: Window, groups: int) -> Tensor:
    """What each window sees, by batch, position, cell of the kernel and channel."""
    (batch, channels), extents, cells = x.shape[:2], x.shape[2:], sizes.product(window.kernel)
    rank, each, points = len(extents), channels // groups, (batch, *window.outputs, cells, groups)
    require_shape(offset, "the offsets", batch, groups * cells * rank, *window.outputs)

    def positions(axis: int) -> Tensor:
        def element(*i: Size) -> Expr:
            place, (cell, group) = i[1:-2], i[-2:]
            regular = window.unpadded_source(place, sizes.unflatten(cell, window.kernel))
            return offset[i[0], (group * cells + cell) * rank + axis, *place] + regular[axis]

        return compute(points, element)

    taps = [Taps.around(positions(axis), LINEAR).without_unweighted().stored() for axis in range(rank)]
    x = x.stored(innermost=1)
    samples = reduction(
        "add",
        (*points, each),
        (2,) * rank,
        lambda i, k: weighted(lambda place: x[i[0], i[-2] * each + i[-1], *place], extents, taps, i[:-1], k),
    )
    if mask is not None:
        require_shape(mask, "the mask", batch, groups * cells, *window.outputs)
        samples *= compute(points, lambda *i: mask[i[0], i[-1] * cells + i[-2], *i[1:-2]]).unsqueeze(-1)
    return samples.reshape(*points[:-1], channels)


@lowering("Col2Im", since=18)
def col2im(x: Tensor, image_shape: Tensor, block_shape: Tensor, **how: Any) -> Tensor:
    extents = valid_shape(known_sizes(image_shape))
    window = Window.over(extents, known_sizes(block_shape), **how)
    require(x.rank == 3, "the columns must have three dimensions, and have the shape {}", x.shape)
    cells = sizes.product(window.kernel)
    channels = x.shape[1] // cells
    require_shape(x, "the columns", x.shape[0], channels * cells, sizes.product(window.outputs))

    # Without dilation, only every stride-th tap reaches a pixel.
    steps = [stride if dilation == 1 else 1 for stride, dilation in zip(window.strides, window.dilations)]

    def contribution(i: Shape, turn: Shape) -> Expr:
        tap = tuple((at + low) % step + n * step for at, low, step, n in zip(i[2:], window.before, steps, turn))
        starts = [at - first for at, first in zip(i[2:], window.unpadded_source((0,) * len(tap), tap))]
        block = [start // stride for start, stride in zip(starts, window.strides)]
        on_stride = [start % stride <= 0 for start, stride in zip(starts, window.strides)]
        value = x[i[0], i[1] * cells + sizes.flatten(tap, window.kernel), sizes.flatten(block, window.outputs)]
        return when(all_of(*on_stride, *map(inside, (*block, *tap), (*window.outputs, *window.kernel))), value, 0)

    turns = [*map(sizes.ceil_div, window.kernel, steps)]
    return reduction("add", valid_shape((x.shape[0], channels, *extents)), turns, contribution)
