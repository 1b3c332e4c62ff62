"""The normalisations."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from jitort.ir.dtypes import FLOAT64
from jitort.ir.errors import InvalidArgument, InvalidGraph
from jitort.ir.expr import exp, fma, lift, log, sqrt, where
from jitort.ir.guards import require, require_equal
from jitort.ir.sizes import Size, divisors_of, free, variable
from jitort.lower.ops.math.elementwise import power
from jitort.lower.ops.operands import axes_from, require_shape
from jitort.lower.ops.tensor.casts import numeric_type
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor, compute, full, reduction
from jitort.lower.tensor.views import padded

_EPSILON = 9.999999747378752e-06  # 1e-5 as a float32, which attributes are


def _moments(x: Tensor, axes: Iterable[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the deviations from it, and the variance. Two passes, since one loses precision to a large mean."""
    mean = x.mean(axes, keepdims=True)
    deviation = x - mean
    return mean, deviation, (deviation * deviation).mean(axes, keepdims=True)


def stashed(x: Tensor, stash_type: int) -> Tensor:
    """`x` in the precision that its mean and variance are computed in, which is never lower than its own."""
    return x.as_type(FLOAT64) if numeric_type(stash_type) is FLOAT64 else x


def _scaled(x: Tensor, scale: Tensor, bias: Tensor | None = None) -> Tensor:
    scale = scale.as_type(x.dtype).broadcast_to(x.shape)
    return x * scale if bias is None else fma(x, scale, bias.as_type(x.dtype).broadcast_to(x.shape))


def _per_channel(values: Tensor, x: Tensor) -> Tensor:
    """Values for axis 1 of `x`, and perhaps the following ones, shaped to broadcast against it."""
    channels = x.shape[1 : 1 + max(values.rank, 1)] or (1,)
    require_shape(values, "a parameter of the channels", *channels)
    return values.as_type(x.dtype).reshape(*channels, *[1] * (x.rank - 1 - values.rank))


@lowering("LayerNormalization")
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = _EPSILON,
    stash_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, the mean, and the reciprocal of the standard deviation."""
    mean, deviation, variance = _moments(stashed(x, stash_type), axes_from(x, axis))
    inverse, stash = 1 / sqrt(variance + epsilon), numeric_type(stash_type)
    return _scaled((deviation * inverse).as_type(x.dtype), scale, bias), mean.as_type(stash), inverse.as_type(stash)


@lowering("RMSNormalization", since=23)
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = _EPSILON, stash_type: int = 1
) -> Tensor:
    x = stashed(x, stash_type)
    return _scaled((x * inverse_rms(x, axis, epsilon)).as_type(scale.dtype), scale).as_type(scale.type)


def inverse_rms(x: Tensor, axis: int, epsilon: float) -> Tensor:
    return 1 / sqrt((x * x).mean(axes_from(x, axis), keepdims=True) + epsilon)


@lowering("InstanceNormalization", since=6)
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = _EPSILON) -> Tensor:
    scale, bias, image = _per_channel(scale, x), _per_channel(bias, x), _ungrouped(x)
    return _by_groups(image, x.shape[1], _spread(scale, image), _spread(bias, image), epsilon).reshape(*x.shape)


def _ungrouped(x: Tensor) -> Tensor:
    """Exporters spell a group norm as the instance norm of a reshaped image. This finds that image's channels again."""
    if x.rank != 3:
        return x
    _, group, place = index = [variable(extent) for extent in x.shape]
    channels = [i for i in x[index].indices if {group, place} <= free(i)]
    areas, steps = divisors_of(place, channels), divisors_of(place, x[index].indices)
    if len(areas) != 1 or x.shape[2] % areas[0] != 0:
        return x
    width = next((step for step in steps if step != areas[0] and areas[0] % step == 0), None)
    spatial = areas if width is None else (areas[0] // width, width)
    return x.reshape(x.shape[0], x.shape[1] * (x.shape[2] // areas[0]), *spatial)


@lowering("GroupNormalization", since=21)
def group_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = _EPSILON, stash_type: int = 1
) -> Tensor:
    _require_groups(x, num_groups)
    wide = stashed(x, stash_type)
    return _by_groups(wide, num_groups, _per_channel(scale, wide), _per_channel(bias, wide), epsilon).as_type(x.type)


@lowering("GroupNormalization", since=18)
def group_normalization_scaled_by_group(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = _EPSILON
) -> Tensor:
    _require_groups(x, num_groups)
    groups = full((1, num_groups), 0, x.dtype)
    scale, bias = (_spread(_per_channel(each, groups), x) for each in (scale, bias))
    return _by_groups(x, num_groups, scale, bias, epsilon)


def _require_groups(x: Tensor, count: int) -> None:
    channels, message = x.around(1)[1], f"{{}} channels cannot form {count} groups"
    require(count > 0, message, channels, error=InvalidArgument)
    require_equal(channels % count, 0, message, channels, error=InvalidArgument)


def _spread(by_group: Tensor, x: Tensor) -> Tensor:
    """Each channel's value, shaped to broadcast against `x`."""
    values, each = by_group.reshape(by_group.size), x.shape[1] // by_group.size if by_group.size != 0 else 1
    return compute((x.shape[1], *[1] * (x.rank - 2)), lambda channel, *_: values[channel // each])


def _by_groups(x: Tensor, groups: Size, scale: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    """A group's moments are put together from its channels', so the image is read in whatever order it lies."""
    batch, channels = x.shape[:2]
    mean = _spatial_mean(x)
    variance = _spatial_mean(lift(lambda x, mean: (x - mean) * (x - mean), x, mean))
    if groups != channels:
        shape, each = mean.shape, channels // groups
        mean, _, between = _moments(mean.reshape(batch, groups, each), [2])
        variance = between + variance.reshape(batch, groups, each).mean(2, keepdims=True)
        mean, variance = (y.broadcast_to((batch, groups, each)).reshape(*shape).stored() for y in (mean, variance))
    return fma(x - mean, scale / sqrt(variance + epsilon), bias)


def _spatial_mean(x: Tensor) -> Tensor:
    """In two steps, since one long sum rounds badly."""
    axes = axes_from(x, 2)
    return x.mean(axes[1:], keepdims=True).mean(2, keepdims=True) if axes[1:] else x.mean(2, keepdims=True)


@lowering("BatchNormalization", since=7)
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = _EPSILON,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    site: Site,
) -> list[Tensor]:
    scale, bias = _per_channel(scale, x), _per_channel(bias, x)
    if not training_mode and (site.node.version >= 14 or not any(site.node.outputs[1:])):
        factor = scale / sqrt(_per_channel(variance, x) + epsilon)
        return [fma(x, factor, bias - _per_channel(mean, x) * factor)]

    def like(old: Tensor, new: Tensor) -> Tensor:
        return new.reshape(*old.shape).as_type(old.type)

    def updated(old: Tensor, new: Tensor) -> Tensor:
        return (old * momentum + like(old, new) * (1 - momentum)).as_type(old.type)

    own_mean, deviation, own_variance = _moments(x, [0, *range(2, x.rank)] if spatial else [0])
    inverse = 1 / sqrt(own_variance + epsilon)
    running = updated(mean, own_mean), updated(variance, own_variance)
    saved = like(mean, own_mean), like(variance, inverse)  # onnxruntime's "saved variance" is this reciprocal.
    return [fma(deviation, scale * inverse, bias), *running, *saved]


@lowering("MeanVarianceNormalization", since=9)
def mean_variance_normalization(x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    _, deviation, variance = _moments(x, axes or range(x.rank))
    return deviation / (sqrt(variance) + epsilon)


@lowering("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    if p not in (1, 2):
        raise InvalidGraph(f"p must be 1 or 2, and is {p}")
    norm = abs(x).sum(axis, keepdims=True) if p == 1 else sqrt((x * x).sum(axis, keepdims=True))
    return where(norm.eq(0), 0, x / norm)


@lowering("LRN")
def local_response_normalization(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    require(size > 0, f"the size must be positive, and is {size}", error=InvalidGraph)
    spatial = [0] * len(x.around(1)[2])
    squares = padded(x * x, [(size - 1) // 2, *spatial], [size // 2, *spatial])
    energy = reduction("add", x.shape, (size,), lambda i, k: squares[i[0], i[1] + k[0], *i[2:]])
    base = fma(energy, alpha / size, bias)
    return x * exp(log(base) * -beta) if bias > 0 and alpha >= 0 else x * power(base, full((), -beta, x.dtype))
