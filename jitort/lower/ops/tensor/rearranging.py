"""Operators that move elements by a fixed rule: borders, blocks and triangles."""

from __future__ import annotations

from jitort.ir.errors import InvalidArgument, InvalidGraph
from jitort.ir.expr import Expr, KernelError, as_expr, as_index, check, where
from jitort.ir.guards import require, require_equal
from jitort.ir.sizes import Size, greatest, least
from jitort.lower.ops.operands import distinct_axes, scalar
from jitort.lower.registry import lowering
from jitort.lower.tensor import Tensor, compute, valid_shape
from jitort.lower.tensor.known import Sizes, known_sizes
from jitort.lower.tensor.views import padded


@lowering("Pad", since=2)
def pad(
    x: Tensor, pads: Sizes, value: Tensor | float | None = None, axes: Tensor | None = None, *, mode: str = "constant"
) -> Tensor:
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise InvalidGraph(f"{mode!r} is not a mode of padding")
    chosen, widths = distinct_axes(x, axes), known_sizes(pads)
    require(len(widths) == 2 * len(chosen), f"{len(chosen)} axes cannot take the pads {{}}", tuple(widths))
    lows, highs = dict(zip(chosen, widths)), dict(zip(chosen, widths[len(chosen) :]))
    before, after = [[side.get(axis, 0) for axis in range(x.rank)] for side in (lows, highs)]
    valid_shape(low + extent + high for low, extent, high in zip(before, x.shape, after))
    if mode == "constant":
        return padded(x, before, after, scalar(value, "constant_value") if isinstance(value, Tensor) else value or 0)
    for axis in [axis for axis in chosen if (before[axis], after[axis]) != (0, 0)]:  # A negative width crops.
        low, high = least(before[axis], 0), least(after[axis], 0)
        x = x.slice(axis, -low, x.shape[axis] + low + high)
        require(x.shape[axis] > 0, f"the empty axis {axis} cannot be padded in {mode} mode")
    sides = [(greatest(low, 0), extent, greatest(high, 0)) for low, extent, high in zip(before, x.shape, after)]
    return compute(
        [sum(side) for side in sides], lambda *index: x[[_continued(i, *side, mode) for i, side in zip(index, sides)]]
    )


def _continued(position: Size, low: Size, extent: Size, high: Size, mode: str) -> Size:
    """Which of its own elements an axis is continued with."""
    i = position - low
    if (low, high) == (0, 0):
        return i
    if mode == "wrap":
        if low <= extent and high <= extent:  # One turn takes no division.
            return i + extent * (least(greatest(-i, 0), 1) - least(greatest(i - extent + 1, 0), 1))
        return i % extent
    if mode == "edge" or extent == 1:
        return least(greatest(i, 0), extent - 1)
    period = 2 * (extent - 1)
    i = greatest(i, -i) if low < extent and high < extent else i % greatest(period, 1)
    return least(i, period - i)


@lowering("CenterCropPad", since=18)
def center_crop_pad(x: Tensor, shape: Tensor, *, axes: list[int] | None = None) -> Tensor:
    chosen, extents = distinct_axes(x, axes), valid_shape(known_sizes(shape))
    require(len(extents) == len(chosen), f"{len(chosen)} axes cannot take the shape {{}}", extents)
    wanted = dict(zip(chosen, extents))
    growths = [wanted.get(axis, extent) - extent for axis, extent in enumerate(x.shape)]
    before = [greatest(growth, 0) // 2 - greatest(-growth, 0) // 2 for growth in growths]
    return padded(x, before, [growth - low for growth, low in zip(growths, before)])


@lowering("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _check_blocks(x, blocksize, mode)
    (batch, depth, height, width), area = x.shape, blocksize**2
    require_equal(depth % area, 0, f"the channels of the shape {{}} do not divide by {area}", x.shape)

    def element(n: Size, c: Size, row: Size, column: Size) -> Expr:
        cell = row % blocksize * blocksize + column % blocksize
        channel = cell * (depth // area) + c if mode == "DCR" else c * area + cell
        return x[n, channel, row // blocksize, column // blocksize]

    return compute((batch, depth // area, height * blocksize, width * blocksize), element)


@lowering("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _check_blocks(x, blocksize, mode)
    batch, depth, height, width = x.shape
    for extent in height, width:
        require_equal(extent % blocksize, 0, f"the shape {{}} does not divide into blocks of {blocksize}", x.shape)
    grid = height // blocksize, width // blocksize
    shape = batch, depth, blocksize, blocksize, *grid
    blocks = compute(shape, lambda n, c, i, j, row, column: x[n, c, row * blocksize + i, column * blocksize + j])
    return (blocks.move_axis(1, 3) if mode == "DCR" else blocks).reshape(batch, depth * blocksize**2, *grid)


def _check_blocks(x: Tensor, blocksize: int, mode: str) -> None:
    require(x.rank == 4, "the shape {} must have four dimensions", x.shape, error=InvalidArgument)
    if blocksize < 1 or mode not in ("DCR", "CRD"):
        raise InvalidGraph(f"blocksize must be positive and mode DCR or CRD, and they are {blocksize} and {mode!r}")


@lowering("Trilu", since=14)
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    require(x.rank >= 2, "the shape {} is not that of matrices", x.shape, error=InvalidArgument)
    diagonal = as_expr(0) if k is None else scalar(k, "k")
    return compute(
        x.shape, lambda *i: where(diagonal <= i[-1] - i[-2] if upper else diagonal >= i[-1] - i[-2], x[i], 0)
    )


@lowering("ReverseSequence", since=10)
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    if {batch_axis, time_axis} != {0, 1}:
        raise InvalidGraph(f"batch_axis and time_axis must be 0 and 1, and are {batch_axis} and {time_axis}")
    message = "the shape {} does not suit sequence lengths of shape {}", x.shape, lengths.shape
    require(x.rank >= 2 and lengths.rank == 1, *message)
    require_equal(x.shape[batch_axis], lengths.shape[0], *message)
    by_time, failure = x.move_axis(time_axis, 0), KernelError("a sequence length is out of range")

    def element(time: Size, batch: Size, *rest: Size) -> Expr:
        length = check((lengths[batch] >= 0) & (lengths[batch] <= x.shape[time_axis]), lengths[batch], failure)
        return by_time[as_index(where(length > time, length - 1 - time, time)), batch, *rest]

    return compute(by_time.shape, element).move_axis(0, time_axis)
