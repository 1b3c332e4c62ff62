"""TensorFlow's way to cut boxes out of images and bring them to one size."""

from __future__ import annotations

from collections.abc import Callable

from jitort.ir.dtypes import INT64
from jitort.ir.errors import InvalidArgument, InvalidGraph
from jitort.ir.expr import (
    Expr,
    all_of,
    as_expr,
    as_index,
    ceil,
    check_below,
    floor,
    minimum,
    when,
    where,
)
from jitort.ir.guards import require
from jitort.ir.sizes import Size, greatest
from jitort.lower.ops.operands import require_shape
from jitort.lower.registry import lowering
from jitort.lower.tensor import Tensor, compute, valid_shape
from jitort.lower.tensor.known import known_sizes


@lowering("com.microsoft.CropAndResize")
def crop_and_resize(
    x: Tensor, boxes: Tensor, images: Tensor, size: Tensor, *, mode: str = "bilinear", extrapolation_value: float = 0.0
) -> Tensor:
    if mode.lower() not in ("bilinear", "nearest"):
        raise InvalidGraph(f"the mode {mode!r} is neither bilinear nor nearest")
    require_shape(x, "X", None, None, None, None)
    require_shape(boxes, "rois", None, 4)
    require_shape(images, "batch_indices", boxes.shape[0])
    require_shape(size, "crop_size", 2)
    counts = tuple(known_sizes(size))
    for count in counts:
        require(count > 0, "the crop size {} must be positive", counts, error=InvalidArgument)
    rows, columns = (_positions(boxes, axis, x.shape[2 + axis], counts[axis]) for axis in range(2))
    failure = "the batch index {} is out of range"

    def along(position: Expr, extent: Size, read: Callable[[Size], Expr]) -> Expr:
        def at(place: Expr) -> Expr:  # A float may round up beyond a very long axis.
            return read(as_index(minimum(place.cast(INT64), extent - 1)))

        low = floor(position)
        if mode.lower() == "nearest":
            return at(where(position - low < 0.5, low, low + 1))
        return at(low) + (at(ceil(position)) - at(low)) * (position - low)

    def element(box: Size, channel: Size, i: Size, j: Size) -> Expr:
        image, (height, width) = images[box].cast(INT64), x.shape[2:]
        n = as_index(check_below(image, x.shape[0], failure))
        row, column = rows[box, i], columns[box, j]
        value = along(row, height, lambda r: along(column, width, lambda c: x[n, channel, r, c]))
        return when(all_of(row >= 0, row <= height - 1, column >= 0, column <= width - 1), value, extrapolation_value)

    return compute(valid_shape((boxes.shape[0], x.shape[1], *counts)), element)


def _positions(boxes: Tensor, axis: int, extent: Size, count: Size) -> Tensor:
    """Where each box is sampled along an axis. Its two ends are exact, so that rounding cannot push them outside."""

    def element(box: Size, i: Size) -> Expr:
        start, end, last = boxes[box, axis], boxes[box, axis + 2], as_expr(extent - 1, boxes.dtype)
        between = start * last + (end - start) * last / greatest(count - 1, 1) * i
        spread = where(i <= 0, start * last, where(i >= count - 1, end * last, between))
        return where(count > 1, spread, (start + end) * 0.5 * last)

    return compute((boxes.shape[0], count), element).stored()
