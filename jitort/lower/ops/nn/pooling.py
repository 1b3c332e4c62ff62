"""Pools: a reduction over each position of a window, or over a whole image."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from jitort.ir import sizes
from jitort.ir.dtypes import INT64
from jitort.ir.errors import InvalidGraph
from jitort.ir.expr import Expr, all_of, as_expr, as_index, checked, identity, inside, libm, sqrt, when, where
from jitort.ir.guards import require, require_equal
from jitort.ir.sizes import Shape, Size, ceil_div, greatest, least
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor, compute, full, reduction, valid_shape
from jitort.lower.tensor.known import known_sizes
from jitort.lower.tensor.procedure import Procedure
from jitort.lower.tensor.windows import Window, per_axis


@lowering("MaxPool")
def max_pool(x: Tensor, *, kernel_shape: list[int], storage_order: int = 0, site: Site, **how: Any) -> list[Tensor]:
    window = _window(x, kernel_shape, how)
    y = _pooled("max", x, window)
    return [y, _places_of_maxima(x, y, window, storage_order)] if any(site.node.outputs[1:]) else [y]


@lowering("AveragePool")
def early_average_pool(x: Tensor, *, kernel_shape: list[int], count_include_pad: int = 0, **how: Any) -> Tensor:
    """Outside ceil mode, what overhangs a small input counts as padding."""
    if count_include_pad and not how.get("ceil_mode"):
        return _pooled("add", x, _window(x, kernel_shape, how)) / float(math.prod(kernel_shape))
    return average_pool(x, kernel_shape=kernel_shape, count_include_pad=count_include_pad, **how)


@lowering("AveragePool", since=19)
def average_pool(x: Tensor, *, kernel_shape: list[int], count_include_pad: int = 0, **how: Any) -> Tensor:
    window = _window(x, kernel_shape, how)

    def taps_counted(axis: int, position: Size) -> Size:
        before, step = window.before[axis], window.dilations[axis]
        start, end = position * window.strides[axis], before + x.shape[2 + axis]
        low, high = (0, end + window.after[axis]) if count_include_pad else (before, end)
        return least(ceil_div(high - start, step), window.kernel[axis]) - greatest(ceil_div(low - start, step), 0)

    counts = compute(window.outputs, lambda *i: greatest(sizes.product(map(taps_counted, range(len(i)), i)), 1))
    return _pooled("add", x, window) / counts.as_type(x.dtype)


@lowering("LpPool")
def lp_pool(x: Tensor, *, kernel_shape: list[int], p: float = 2, **how: Any) -> Tensor:
    window = _window(x, kernel_shape, how)
    return _norm(x, p, lambda powers: _pooled("add", powers, window))


@lowering("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.max(_spatial_axes(x), keepdims=True)


@lowering("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(_spatial_axes(x), keepdims=True)


@lowering("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: float = 2) -> Tensor:
    return _norm(x, p, lambda powers: powers.sum(_spatial_axes(x), keepdims=True))


@lowering("MaxUnpool", since=9)
def max_unpool(
    x: Tensor,
    places: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: list[int],
    strides: list[int] | None = None,
    pads: list[int] | None = None,
) -> Tensor:
    rank = len(_spatial_axes(x))
    kernel, steps = per_axis("kernel_shape", kernel_shape, rank, 1), per_axis("strides", strides, rank, 1)
    widths = per_axis("pads", pads, 2 * rank, 0)
    extents = [(x.shape[2 + n] - 1) * steps[n] + kernel[n] - widths[n] - widths[rank + n] for n in range(rank)]
    shape = valid_shape((*x.shape[:2], *extents) if output_shape is None else known_sizes(output_shape))
    require_equal(x.size, places.size, "the shapes {} and {} of values and indices differ", x.shape, places.shape)

    p = Procedure(work=x.size)
    y, places = p.copy_of(full(shape, 0, x.dtype)), places.reshape(*x.shape)
    for i in p.loops(x.shape):
        p.store(y.buffer[checked(places[i], sizes.product(shape))], x[i])
    return p.results(y)[0]


def _spatial_axes(x: Tensor) -> range:
    require(x.rank >= 3, "the shape {} has no spatial dimension to pool over", x.shape)
    return range(2, x.rank)


def _window(x: Tensor, kernel: list[int], how: dict[str, Any]) -> Window:
    return Window.over(tuple(x.shape[axis] for axis in _spatial_axes(x)), kernel, fewest_outputs=0, **how)


def _pooled(combiner: str, x: Tensor, window: Window) -> Tensor:
    window = window.trimmed_to(x.shape[2:])
    taps = [sizes.estimate(count) for count in window.kernel]
    if math.prod(taps) > 2 * sum(taps):  # A large window is reduced along one axis after the other.
        for axis in range(len(taps)):
            x = _pooled(combiner, x, window.along(axis, x.shape[2:]))
        return x
    padded, shape = window.pad(x, identity(combiner, x.dtype)), (*x.shape[:2], *window.outputs)
    return reduction(combiner, shape, window.kernel, lambda i, k: padded[*i[:2], *window.source(i[2:], k)])


def _norm(x: Tensor, p: float, total: Callable[[Tensor], Tensor]) -> Tensor:
    if p <= 0:
        raise InvalidGraph(f"p must be positive, and is {p}")
    if p in (1, 2):
        return total(abs(x)) if p == 1 else sqrt(total(x * x))
    return libm("pow", total(libm("pow", abs(x), p)), 1 / p)


def _places_of_maxima(x: Tensor, maxima: Tensor, window: Window, column_major: int) -> Tensor:
    """Where each maximum first occurs in its window, as a position in the flattened input."""
    extents, taps = x.shape[2:], sizes.product(window.kernel)

    def tap_if_maximum(i: Shape, k: Shape) -> Expr:
        source = window.unpadded_source(i[2:], k)
        value = x[*i[:2], *source]
        found = where(value.eq(maxima[i]) | value.ne(value), sizes.flatten(k, window.kernel), taps - 1)
        return when(all_of(*map(inside, source, extents)), found, taps - 1)

    first_taps = reduction("min", maxima.shape, window.kernel, tap_if_maximum)

    def place(*i: Size) -> Expr:
        source = window.unpadded_source(i[2:], sizes.unflatten(as_index(first_taps[i]), window.kernel))
        order = -1 if column_major else 1
        return as_expr(sizes.flatten((*i[:2], *source[::order]), (*x.shape[:2], *extents[::order])))

    return compute(maxima.shape, place).as_type(INT64)
