"""Resize and Upsample, one axis at a time. Positions have onnxruntime's precision, so ties round the same way."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from jitort.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT8
from jitort.ir.errors import InvalidArgument, InvalidGraph
from jitort.ir.expr import Expr, KernelError, as_expr, as_index, ceil, check, clamp, floor, minimum, rint, where
from jitort.ir.guards import equal, require, require_equal
from jitort.ir.record import record
from jitort.ir.sizes import Shape, Size, ceil_div, greatest, least
from jitort.lower.ops.operands import distinct_axes
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import MOST_ELEMENTS, Tensor, compute, compute_parts, from_array, reduction, valid_shape
from jitort.lower.tensor.interpolation import LINEAR, Taps, as_float, cubic, scaled, whole
from jitort.lower.tensor.known import known_floats, known_sizes
from jitort.lower.tensor.views import listed

_CENTRED = "half_pixel", "pytorch_half_pixel", "half_pixel_symmetric"
_TRANSFORMS = *_CENTRED, "asymmetric", "align_corners", "tf_half_pixel_for_nn", "tf_crop_and_resize"
_TIE = 1e-6  # A position this near to halfway counts as halfway.
_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda at: where(at - floor(at) > 0.5 + _TIE, ceil(at), floor(at)),
    "round_prefer_ceil": lambda at: where(at - floor(at) >= 0.5 - _TIE, ceil(at), floor(at)),
    "floor": floor,
    "ceil": ceil,
}
_BY_DIRECTION = "up when shrinking"  # how positions were rounded before there was a choice
_MOST_UNROLLED = 4  # taps
_FRACTION_BITS = 22  # of the weights of bytes


@record
class _Axis:
    """How one axis changes. `factor` is the scale if that is known to be a whole number."""

    number: int
    old: Size
    new: Size
    scale: Expr
    factor: int | None


@record
class _Method:
    """The attributes that say how values are found."""

    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    extrapolation_value: float = 0.0
    antialias: int = 0

    def __post_init__(self) -> None:
        for name, allowed in (
            ("mode", ("nearest", "linear", "cubic")),
            ("coordinate_transformation_mode", _TRANSFORMS),
            ("nearest_mode", (*_ROUNDINGS, _BY_DIRECTION)),
        ):
            if getattr(self, name) not in allowed:
                raise InvalidGraph(f"{getattr(self, name)!r} is not a value of {name}")


@lowering("Upsample", since=7)
@lowering("Resize", since=10)
def upsample(x: Tensor, scales: Tensor | list[float], *, mode: str = "nearest", site: Site) -> Tensor:
    scales = scales if isinstance(scales, Tensor) else from_array(np.array(scales, np.float32))
    how: dict[str, Any] = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": _BY_DIRECTION}
    return resize(x, None, scales, mode="linear" if mode == "bilinear" else mode, site=site, **how)


@lowering("Resize", since=11)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    axes: list[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    site: Site,
    **how: Any,
) -> Tensor:
    method, chosen = _Method(**how), distinct_axes(x, axes or None)
    roi, scales, sizes = (None if each is None or equal(each.size, 0) else each for each in (roi, scales, sizes))
    if scales is not None and sizes is None:
        changes = list(_by_scales(x, chosen, scales, site))
    elif sizes is not None and scales is None:
        changes = list(_by_sizes(x, chosen, valid_shape(known_sizes(sizes)), keep_aspect_ratio_policy, site))
    else:
        raise InvalidArgument("either scales or sizes must be given, and not both")
    cropping = method.coordinate_transformation_mode == "tf_crop_and_resize"
    regions = roi.as_type(FLOAT32).reshape(2, len(chosen)) if cropping and roi is not None else None

    # Antialiased bytes are rounded after each axis, from the last to the first, as in onnxruntime and Pillow.
    in_bytes = method.antialias and method.mode != "nearest" and x.dtype is UINT8
    y = x if method.mode == "nearest" or in_bytes else as_float(x)
    outside: list[Tensor] = []
    for n, axis in sorted(enumerate(changes), key=lambda pair: -pair[1].number if in_bytes else 0):
        if axis.factor == 1 and regions is None:
            continue
        require(axis.old > 0 or axis.new <= 0, "the empty shape {} cannot be enlarged", x.shape, error=InvalidArgument)
        valid_shape((*y.shape[: axis.number], axis.new, *y.shape[axis.number + 1 :]))
        region = (as_expr(0.0), as_expr(1.0)) if regions is None else (regions[0, n], regions[1, n])
        positions = _positions(axis, method.coordinate_transformation_mode, *region)
        y = (_nearest if method.mode == "nearest" else _interpolated)(y, axis, positions, method)
        if regions is not None:
            beyond = ~((positions >= 0) & (positions <= axis.old - 1))
            outside.append(beyond.reshape(axis.new, *[1] * (x.rank - axis.number - 1)))
    if in_bytes and outside:
        y = as_float(y)
    for beyond in outside:
        y = where(beyond, as_expr(method.extrapolation_value, y.dtype), y)
    if y.dtype is not x.dtype:  # The standard is silent, and onnxruntime rounds only when it antialiases.
        y = clamp(rint(y) if method.antialias else y, x.dtype.lowest, x.dtype.highest)
    return y.as_type(x.type)


def _by_scales(x: Tensor, chosen: Sequence[int], scales: Tensor, site: Site) -> Iterator[_Axis]:
    require_equal(scales.size, len(chosen), f"{len(chosen)} axes cannot take scales of shape {{}}", scales.shape)
    failure = KernelError("a scale is not positive, or makes a shape too large for any memory")
    if scales.is_constant:
        scales = from_array(np.array(known_floats(scales), np.float32))
    olds, factors = [x.shape[number] for number in chosen], [scales[n] for n in range(len(chosen))]
    ratios = [_exact_ratio(factor, old) for factor, old in zip(factors, olds)]

    def size(old: Size, scale: Expr) -> Expr:
        return check((scale > 0) & (scale * old < MOST_ELEMENTS), (scale * old).cast(INT64), failure)

    # Other scales are data, which a kernel turns into sizes. It also tells which axes stay as they are.
    unsettled = [(old, scale) for old, scale, ratio in zip(olds, factors, ratios) if ratio is None]
    measured = iter(site.measure(listed([where(scale.eq(1), -1, size(old, scale)) for old, scale in unsettled])))
    for number, old, scale, ratio in zip(chosen, olds, factors, ratios):
        if ratio is not None:
            new = old * ratio.numerator // ratio.denominator
            yield _Axis(number, old, new, scale, ratio.numerator if ratio.denominator == 1 else None)
        else:
            new = next(measured)
            yield _Axis(number, old, old, scale, 1) if new < 0 else _Axis(number, old, new, scale, None)


def _exact_ratio(scale: Expr, extent: Size) -> Fraction | None:
    """A simple fraction that scales the extent to the same whole size as float32 arithmetic does."""
    if scale.op != "const" or not 0 < scale.subject < 1 << 24:
        return None
    ratio = Fraction(scale.subject).limit_denominator(256)
    if ratio == 0 or not -(2**-25) <= Fraction(scale.subject) / ratio - 1 <= 2**-24:
        return None
    return ratio if ratio.denominator == 1 or extent * ratio.numerator < 1 << 23 else None


def _by_sizes(x: Tensor, chosen: Sequence[int], news: Shape, policy: str, site: Site) -> Iterator[_Axis]:
    require(len(news) == len(chosen), f"{len(chosen)} axes cannot take the sizes {{}}", news, error=InvalidArgument)
    olds = [x.shape[number] for number in chosen]
    ratios = list(zip(news, olds))
    if policy != "stretch":
        if policy not in ("not_larger", "not_smaller"):
            raise InvalidGraph(f"{policy!r} is not a value of keep_aspect_ratio_policy")
        require(x.size > 0, "the empty shape {} has no aspect ratio", x.shape, error=InvalidArgument)
        sign = 1 if policy == "not_larger" else -1
        top, bottom = reduce(lambda a, b: a if sign * (b[0] * a[1] - a[0] * b[1]) >= 0 else b, ratios)
        ratios, scale = [(top, bottom)] * len(olds), as_expr(top, FLOAT32) / bottom
        if factor := _whole_factor(top, bottom):
            news = tuple(old * factor for old in olds)
        else:  # The product is rounded to float32 first, which decides sizes that lie halfway.
            halves = [minimum(scale * old, MOST_ELEMENTS).cast(FLOAT64) + 0.5 for old in olds]
            news = valid_shape(site.measure(listed([half.cast(INT64) for half in halves])))
    for number, old, new, (top, bottom) in zip(chosen, olds, news, ratios):
        yield _Axis(number, old, new, as_expr(top, FLOAT32) / bottom, _whole_factor(top, bottom))


def _whole_factor(new: Size, old: Size) -> int | None:
    if equal(new, old):
        return 1
    times = new // old if old != 0 else 0
    return times if isinstance(times, int) and times > 1 and times * old == new else None


def _positions(axis: _Axis, transform: str, start: Expr, end: Expr) -> Tensor:
    """Where in the input each element of the output lies."""
    old, new, scale = as_expr(axis.old, FLOAT32), as_expr(axis.new, FLOAT32), axis.scale

    def position(index: Size) -> Expr:
        i = as_expr(index, FLOAT32)
        match transform:
            case "asymmetric":
                return i / scale
            case "tf_half_pixel_for_nn":
                return (i + 0.5) / scale
            case "pytorch_half_pixel":
                return where(axis.new > 1, (i + 0.5) / scale - 0.5, 0.0)
            case "half_pixel_symmetric":
                offset = (old / 2 * (1 - new / (scale * old))).cast(FLOAT64)
                return (offset + (i + 0.5).cast(FLOAT64) / scale.cast(FLOAT64) - 0.5).cast(FLOAT32)
            case "align_corners":
                return where(axis.new > 1, i * (old - 1) / (new - 1), 0.0)
            case "tf_crop_and_resize":
                spread = start * (old - 1) + i * (end - start) * (old - 1) / (new - 1)
                return where(axis.new > 1, spread, 0.5 * (start + end) * (old - 1))
        return (i + 0.5) / scale - 0.5

    return compute((axis.new,), position)


def _nearest(x: Tensor, axis: _Axis, positions: Tensor, method: _Method) -> Tensor:
    before, _, after = x.around(axis.number)
    source = _repetition(axis, method) or _lookup(axis, positions, method.nearest_mode)
    return compute_parts((before, (axis.new,), after), lambda i, j, k: x[*i, source(*j), *k])


def _repetition(axis: _Axis, method: _Method) -> Callable[[Size], Size] | None:
    """The nearest element under a whole factor, in integer arithmetic. It mostly comes to `i // factor`."""
    factor, transform = axis.factor, method.coordinate_transformation_mode
    if factor is None or transform not in (*_CENTRED, "asymmetric"):
        return None
    rounding = {"round_prefer_floor": factor - 1, "round_prefer_ceil": factor, "ceil": 2 * factor - 1}
    offset = (1 - factor if transform in _CENTRED else 0) + rounding.get(method.nearest_mode, 0)
    return lambda i: least(greatest((i + offset // 2) // factor, 0), axis.old - 1)


def _lookup(axis: _Axis, positions: Tensor, rounding: str) -> Callable[[Size], Size]:
    if rounding == _BY_DIRECTION:
        rounded = where(axis.scale < 1, ceil(positions), floor(positions))
    else:
        rounded = _ROUNDINGS[rounding](positions)
    places = clamp(whole(rounded), 0, axis.old - 1).stored()
    return lambda i: as_index(places[i])


def _interpolated(x: Tensor, axis: _Axis, positions: Tensor, method: _Method) -> Tensor:
    kind = LINEAR if method.mode == "linear" else cubic(method.cubic_coeff_a)
    if method.antialias:  # The new size was rounded by at most a half, so this reach is enough.
        reach = greatest(ceil_div(2 * kind.reach * axis.old, greatest(2 * axis.new - 1, 1)), kind.reach)
        taps = Taps.around(positions, kind, reach, minimum(axis.scale, 1))
    else:
        taps = Taps.around(positions, kind)
    weights = taps.weights
    if method.exclude_outside:
        weights = where((taps.places >= 0) & (taps.places < axis.old), weights, 0.0)
    if method.exclude_outside or method.antialias:
        total = weights.sum(-1, keepdims=True)
        weights /= where(total.eq(0), 1.0, total)
    in_bytes = x.dtype is UINT8
    if in_bytes:
        x, weights = x.as_type(INT32), rint(weights * (1 << _FRACTION_BITS))
    taps = Taps(clamp(taps.places, 0, axis.old - 1), weights.as_type(x.dtype)).stored()

    def term(i: Shape, k: Shape) -> Expr:
        tap = i[axis.number], *k
        neighbour = x[*i[: axis.number], as_index(taps.places[tap]), *i[axis.number + 1 :]]
        return scaled(neighbour, taps.weights[tap])

    (before, _, after), count = x.around(axis.number), weights.shape[-1]
    if isinstance(count, int) and count <= _MOST_UNROLLED:
        y = compute((*before, axis.new, *after), lambda *i: reduce(add, [term(i, (k,)) for k in range(count)]))
    else:
        y = reduction("add", (*before, axis.new, *after), (count,), term)
    return clamp((y + (1 << _FRACTION_BITS - 1)) >> _FRACTION_BITS, 0, 255).as_type(UINT8) if in_bytes else y
