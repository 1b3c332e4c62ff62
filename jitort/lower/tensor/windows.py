"""The geometry of a window that slides over the last axes of a tensor, which convolutions and pools share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from jitort.ir.errors import InvalidArgument, InvalidGraph
from jitort.ir.expr import Scalar
from jitort.ir.guards import require
from jitort.ir.record import record
from jitort.ir.sizes import Shape, Size, ceil_div, greatest, least
from jitort.lower.tensor import Tensor
from jitort.lower.tensor.views import padded

_SAME = "SAME_UPPER", "SAME_LOWER"
_FEW_TAPS = 16  # A window of so few taps is not trimmed: a fixed count is worth more than the smallest.


@record
class Window:
    """Each field has one entry for each spatial axis."""

    kernel: Shape
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: Shape
    after: Shape  # as declared: in ceil mode, the last window may reach further
    outputs: Shape

    @classmethod
    def over(
        cls,
        extents: Shape,
        kernel: Sequence[Size],
        *,
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        pads: Sequence[int] | None = None,
        auto_pad: str = "NOTSET",
        ceil_mode: int = 0,
        fewest_outputs: int = 1,
    ) -> Window:
        rank, kernel = len(extents), tuple(kernel)
        require(len(kernel) == rank, "a kernel of shape {} does not suit the spatial dimensions {}", kernel, extents)
        strides, dilations = per_axis("strides", strides, rank, 1), per_axis("dilations", dilations, rank, 1)
        pads = stated_pads(pads, auto_pad, rank)

        before: list[Size] = list(pads[:rank])
        after: list[Size] = list(pads[rank:])
        outputs: list[Size] = []
        for axis, (extent, taps, stride, dilation) in enumerate(zip(extents, kernel, strides, dilations)):
            require(taps > 0, "the kernel's shape {} must be positive", kernel, error=InvalidArgument)
            span = (taps - 1) * dilation + 1
            if auto_pad in _SAME:
                count = ceil_div(extent, stride)
                total = greatest((count - 1) * stride + span - extent, 0)
                before[axis] = total // 2 if auto_pad == "SAME_UPPER" else ceil_div(total, 2)
                after[axis] = total - before[axis]
            else:
                slack = before[axis] + extent + after[axis] - span
                count = slack // stride + 1
                # Pools, which may give nothing, round towards zero as in onnxruntime: a window may overhang the input.
                if ceil_mode or (fewest_outputs == 0 and stride > 1 and slack < 0):
                    starts = ceil_div(before[axis] + extent, stride)  # No window starts in the padding at the end.
                    count = least(ceil_div(slack, stride) + 1, starts)
                message = "the spatial shape {} is too small for a kernel of shape {}"
                require(count >= fewest_outputs, message, extents, kernel, error=InvalidArgument)
            outputs.append(count)
        return cls(kernel, strides, dilations, tuple(before), tuple(after), tuple(outputs))

    def source(self, position: Shape, tap: Shape) -> Shape:
        """Where a tap of the window at `position` lies in the padded input."""
        return tuple(i * s + k * d for i, s, k, d in zip(position, self.strides, tap, self.dilations, strict=True))

    def unpadded_source(self, position: Shape, tap: Shape) -> Shape:
        """Where it lies in the input itself, or beyond it."""
        return tuple(i - low for i, low in zip(self.source(position, tap), self.before))

    def trimmed_to(self, extents: Shape) -> Window:
        """Without the taps that lie beyond the input for every window. Exports spell global pools with huge kernels."""
        reaches = [ceil_div(low + extent, step) for low, extent, step in zip(self.before, extents, self.dilations)]
        kernel = [least(taps, reach) if taps > _FEW_TAPS else taps for taps, reach in zip(self.kernel, reaches)]
        return replace(self, kernel=tuple(kernel), after=(0,) * len(kernel))

    def along(self, axis: int, extents: Shape) -> Window:
        """The window of that axis alone, over an input with these extents."""

        def only(own: tuple, others: Size | Shape) -> tuple:
            rest = others if isinstance(others, tuple) else (others,) * len(own)
            return *rest[:axis], own[axis], *rest[axis + 1 :]

        steps = only(self.kernel, 1), only(self.strides, 1), only(self.dilations, 1)
        return Window(*steps, only(self.before, 0), only(self.after, 0), only(self.outputs, extents))

    def pad(self, x: Tensor, value: Scalar = 0) -> Tensor:
        """`x` with a border of `value` on its spatial axes, so that every window fits."""
        last = self.unpadded_source(tuple(n - 1 for n in self.outputs), tuple(n - 1 for n in self.kernel))
        extents = x.shape[x.rank - len(last) :]
        after = [greatest(declared, i + 1 - extent) for declared, i, extent in zip(self.after, last, extents)]
        return padded(x, self.before, after, value) if any(width != 0 for width in (*self.before, *after)) else x


def stated_pads(pads: Sequence[int] | None, auto_pad: str, rank: int) -> tuple[int, ...]:
    """The widths before each axis, and then those after. They are zero if `auto_pad` decides."""
    if auto_pad not in ("", "NOTSET", "VALID", *_SAME):
        raise InvalidGraph(f"{auto_pad!r} is not a value of auto_pad")
    return per_axis("pads", pads if auto_pad in ("", "NOTSET") else None, 2 * rank, 0)


def per_axis(name: str, values: Sequence[int] | None, count: int, smallest: int) -> tuple[int, ...]:
    """An attribute of `count` numbers, whose default is also the smallest that is allowed."""
    values = tuple(values or [smallest] * count)
    if len(values) != count or any(value < smallest for value in values):
        raise InvalidGraph(f"{name} must be {count} numbers of at least {smallest}, and are {list(values)}")
    return values
