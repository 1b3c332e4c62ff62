"""Operators on boxes: pooling within regions of interest, and dropping those that overlap better ones."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from jitort.ir.dtypes import FLOAT32, INT64
from jitort.ir.errors import InvalidArgument, InvalidGraph
from jitort.ir.expr import (
    Expr,
    KernelError,
    across,
    as_expr,
    as_index,
    ceil,
    check,
    clamp,
    floor,
    maximum,
    minimum,
    trunc,
    where,
)
from jitort.ir.guards import require
from jitort.ir.sizes import Size, lane
from jitort.lower.ops.operands import require_shape, scalar
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor, valid_shape
from jitort.lower.tensor.interpolation import scaled
from jitort.lower.tensor.procedure import Procedure
from jitort.lower.tensor.sorter import Sorter, key_of, key_type

_MOST_SAMPLES = 1 << 14  # along one side of one bin

Span = tuple[Expr, ...]


@lowering("RoiAlign", since=10)
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: str = "half_pixel",
    site: Site,
) -> Tensor:
    if mode not in ("avg", "max") or coordinate_transformation_mode not in ("half_pixel", "output_half_pixel"):
        raise InvalidGraph(f"there is no mode {mode!r} with the coordinates {coordinate_transformation_mode!r}")
    _require_images(x)
    require_shape(rois, "the regions", batch_indices.size, 4)
    centred = site.node.version >= 16 and coordinate_transformation_mode == "half_pixel"
    bins, channels = valid_shape((output_height, output_width)), x.shape[1]
    p = Procedure(tasks=(rois.shape[0], *bins), work=rois.shape[0] * output_height * output_width * channels * 32)
    y, (roi, *cell) = p.array((rois.shape[0], *bins, channels), x.dtype), p.index
    image = _image_number(p, batch_indices.reshape(rois.shape[0])[roi], x)
    failure = KernelError("a region is not finite, or is too large to sample")

    def samples(axis: int) -> tuple[Expr, Expr, Expr]:
        """Where the bin starts, how long it is, and how many samples it takes."""
        start, end = (rois[roi, corner - axis] * spatial_scale - 0.5 * centred for corner in (1, 3))
        length = p.let((end - start if centred else maximum(end - start, 1)) / bins[axis])
        count = as_expr(sampling_ratio, x.dtype) if sampling_ratio > 0 else maximum(ceil(length), 0)
        return p.let(start + length * cell[axis]), length, p.let(check(count <= _MOST_SAMPLES, count, failure))

    (top, height, rows), (left, width, columns) = samples(0), samples(1)
    start = where((rows * columns > 0) & (mode == "max"), as_expr(-math.inf, x.dtype), 0)
    x, lanes = x.stored(innermost=1), site.target.lanes(x.dtype)
    for c, _ in p.vectors(channels, lanes, lanes):
        p.store(y[*p.index, c], start)
    for row in p.loop(as_index(rows)):
        vertical = _neighbours(p, top + (as_expr(row, x.dtype) + 0.5) * height / rows, x.shape[2])
        for column in p.loop(as_index(columns)):
            horizontal = _neighbours(p, left + (as_expr(column, x.dtype) + 0.5) * width / columns, x.shape[3])
            for c, _ in p.vectors(channels, lanes, lanes):
                total = y[*p.index, c]
                for (i, a), (j, b) in itertools.product(vertical, horizontal):
                    term = scaled(x[image, c, i, j], a * b)
                    total = maximum(total, term) if mode == "max" else total + term
                p.store(y[*p.index, c], total)
    for c, _ in p.vectors(channels if mode == "avg" else 0, lanes, lanes):
        p.store(y[*p.index, c], y[*p.index, c] / maximum(rows * columns, 1))
    return p.results(y)[0].move_axis(-1, 1)


def _neighbours(p: Procedure, position: Expr, extent: Size) -> list[tuple[Size, Expr]]:
    """The places on both sides of a position, with their weights. More than a pixel outside, both weigh nothing."""
    near = p.let((position >= -1) & (position <= extent))
    position = p.let(where(near, clamp(position, 0, extent - 1), 0))
    low, fraction = p.let(minimum(position.cast(INT64), extent - 1)), position - floor(position)
    high = p.let(minimum(low + 1, extent - 1))
    return [(as_index(low), p.let(where(near, 1 - fraction, 0))), (as_index(high), p.let(fraction))]


@lowering("MaxRoiPool")
def max_roi_pool(x: Tensor, rois: Tensor, *, pooled_shape: list[int], spatial_scale: float = 1.0, site: Site) -> Tensor:
    _require_images(x)
    require_shape(rois, "the regions", *rois.shape[:1], 5)
    require(len(pooled_shape) == 2, "pooled_shape must be a height and a width", error=InvalidGraph)
    shape = valid_shape((rois.shape[0], *pooled_shape, x.shape[1]))
    p = Procedure(tasks=shape[:-1], work=rois.shape[0] * x.size)
    y, (roi, *cell) = p.array(shape, x.dtype), p.index
    image = _image_number(p, rois[roi, 0], x)

    def pixels(axis: int) -> tuple[Size, Size]:
        """The first pixel of the bin, and how many it has."""
        corners = (rois[roi, corner - axis] * spatial_scale for corner in (2, 4))
        start, end = (p.let(trunc(corner + where(corner < 0, -0.5, as_expr(0.5, x.dtype)))) for corner in corners)
        length, extent = maximum(end - start + 1, 1) / pooled_shape[axis], x.shape[2 + axis]
        edges = start + floor(length * cell[axis]), start + ceil(length * (cell[axis] + 1))
        first, last = (p.let(minimum(where(edge > 0, minimum(edge, extent), 0).cast(INT64), extent)) for edge in edges)
        return as_index(first), as_index(p.let(maximum(last - first, 0)))

    (top, rows), (left, columns) = pixels(0), pixels(1)
    x, lanes = x.stored(innermost=1), site.target.lanes(x.dtype)
    for channel, width in p.vectors(x.shape[1], 4 * lanes, lanes):
        best = p.register(where(rows * columns > 0, as_expr(-math.inf, x.dtype), 0), width)
        for row, column in p.loops((rows, columns)):
            p.assign(best, maximum(best.value, x[image, channel, top + row, left + column]))
        p.store(y[*p.index, channel], best.value)
    return p.results(y)[0].move_axis(-1, 1)


def _require_images(x: Tensor) -> None:
    message = "the shape {} is not that of a batch of images", x.shape
    require(x.rank == 4 and x.shape[2] * x.shape[3] > 0, *message, error=InvalidArgument)


def _image_number(p: Procedure, number: Expr, x: Tensor) -> Size:
    failure = KernelError("the batch index {} of a region is out of range", shows_number=True)
    return as_index(p.let(check((number >= 0) & (number < x.shape[0]), number.cast(INT64), failure, number)))


@lowering("NonMaxSuppression", since=10)
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
    site: Site,
) -> Tensor:
    require(scores.rank == 3, "the scores must have three dimensions, and have the shape {}", scores.shape)
    require_shape(boxes, "the boxes", scores.shape[0], scores.shape[2], 4)
    limit = as_expr(0) if most is None else scalar(most, "max_output_boxes_per_class")
    overlap = as_expr(0.0) if iou_threshold is None else scalar(iou_threshold, "iou_threshold")
    overlap = check((overlap >= 0) & (overlap <= 1), overlap, KernelError("iou_threshold must be between 0 and 1"))
    eligible = scores.eq(scores) if score_threshold is None else scores > scalar(score_threshold, "score_threshold")
    edges, lanes = _edges(boxes, bool(center_point_box)), site.target.lanes(FLOAT32)
    kept, counts = map(site.keep, _survivors(edges, scores, eligible, limit, overlap, lanes))
    (total,) = valid_shape(site.measure(counts.sum()))
    p = Procedure(work=total + counts.size)
    rows, row = p.array((total, 3), INT64), p.register(0)
    for index in p.loops(counts.shape):
        for rank in p.loop(as_index(minimum(counts[index], total - row.value))):
            for field, value in enumerate((*index, kept[*index, rank])):
                p.store(rows[as_index(row.value), field], value)
            p.increase(row)
    return p.results(rows)[0].as_type(INT64)


def _edges(boxes: Tensor, centred: bool) -> tuple[Tensor, Tensor]:
    """The low and the high edges of each box, along both axes."""
    first, second = boxes.slice(2, 0, 2), boxes.slice(2, 2, 2)
    low, high = (
        (first - second / 2, first + second / 2) if centred else (minimum(first, second), maximum(first, second))
    )
    return low.stored(), high.stored()


def _survivors(
    edges: tuple[Tensor, Tensor], scores: Tensor, eligible: Tensor, limit: Expr, overlap: Expr, lanes: int
) -> list[Tensor]:
    """For each image and class, the numbers of the boxes that stay, best first, and how many they are."""
    p, boxes = Procedure(tasks=scores.shape[:2], work=scores.size * 16), scores.shape[2]
    kept, counts = p.array(scores.shape, INT64), p.array(scores.shape[:2], INT64)
    rivals, threshold = p.scratch((2, 2, boxes), edges[0].dtype), p.let(overlap)
    sorter, rank, found = Sorter(p, boxes, key_type(scores.dtype), lanes), p.register(0), p.register(0)
    sorter.add_those(boxes, lambda box: key_of(scores[*p.index, box]), lambda box: eligible[*p.index, box])
    sorter.sort()
    with p.repeat_while((rank.value < sorter.count) & (found.value < limit)):
        box, start, is_clear = p.let(as_expr(sorter.place(as_index(rank.value)))), p.register(0), p.register(True)
        own = [tuple(p.let(side[p.index[0], as_index(box), axis]) for side in edges) for axis in (0, 1)]
        with p.repeat_while(is_clear.value & (start.value < found.value)):
            rival, hits = as_index(start.value) + lane(lanes), p.register(False, lanes)
            with p.branch(rival < as_index(found.value)):
                others = [(rivals[axis, 0, rival], rivals[axis, 1, rival]) for axis in (0, 1)]
                p.assign(hits, _intersection_over_union(own, others) > threshold)
            p.assign(is_clear, ~across("or", hits.value))
            p.increase(start, lanes)
        with p.branch(is_clear.value):
            p.store(kept[*p.index, as_index(found.value)], box)
            for axis, side in itertools.product((0, 1), repeat=2):
                p.store(rivals[axis, side, as_index(found.value)], own[axis][side])
            p.increase(found)
        p.increase(rank)
    p.store(counts[p.index], found.value)
    return p.results(kept, counts)


def _intersection_over_union(a: Sequence[Span], b: Sequence[Span]) -> Expr:
    def area(spans: Sequence[Span]) -> Expr:
        height, width = (maximum(high - low, 0) for low, high in spans)
        return height * width

    shared = area([(maximum(one[0], other[0]), minimum(one[1], other[1])) for one, other in zip(a, b)])
    return shared / (area(a) + area(b) - shared)
