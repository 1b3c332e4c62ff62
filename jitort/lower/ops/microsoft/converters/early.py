"""Experimental operators of the first opsets, which the standard dropped and onnxruntime still runs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jitort.ir.errors import InvalidArgument, InvalidGraph
from jitort.ir.expr import tanh
from jitort.ir.guards import require
from jitort.lower.ops.math.activations import softplus
from jitort.lower.ops.nn.normalization import mean_variance_normalization
from jitort.lower.ops.operands import require_shape
from jitort.lower.ops.tensor.shapes import slice_
from jitort.lower.registry import lowering
from jitort.lower.tensor import Tensor, from_array


@lowering("Affine")
def affine(x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return x * alpha + beta


@lowering("Scale")
def scaled(x: Tensor, *, scale: float = 1.0) -> Tensor:
    return x * scale


@lowering("ScaledTanh")
def scaled_tanh(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return tanh(x * beta) * alpha


@lowering("ParametricSoftplus")
def parametric_softplus(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return softplus(x * beta) * alpha


@lowering("ImageScaler")
def image_scaler(x: Tensor, *, scale: float = 1.0, bias: Sequence[float] = ()) -> Tensor:
    require_shape(x, "the image", None, len(bias) or None, None, None)
    return x * scale + from_array(np.array(bias or [0], x.dtype.numpy).reshape(-1, 1, 1))


@lowering("Crop")
def crop(x: Tensor, *, border: Sequence[int] = (), scale: Sequence[int] = ()) -> Tensor:
    """`scale` is the result's height and width. Without it, the right and bottom borders decide."""
    if len(border) != 4 or len(scale) not in (0, 2) or min(*border, *scale) < 0:
        raise InvalidGraph(f"border must be four sizes and scale two, and they are {list(border)} and {list(scale)}")
    require_shape(x, "the image", None, None, None, None)
    left, top, right, bottom = border
    message = f"the shape {{}} is too small for the border {list(border)} and the scale {list(scale)}", x.shape
    for axis, before, after in (2, top, bottom), (3, left, right):
        extent = x.shape[axis]
        count = scale[axis - 2] if scale else extent - before - after
        for end in before + after, before + count:
            require(end <= extent, *message, error=InvalidArgument)
        x = x.slice(axis, before, count)
    return x


@lowering("DynamicSlice")
def dynamic_slice(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None) -> Tensor:
    return slice_(x, starts, ends, axes)


@lowering("MeanVarianceNormalization")
def normalized_images(x: Tensor, *, across_channels: int = 0, normalize_variance: int = 1) -> Tensor:
    axes = (0, 1, 2, 3) if across_channels else (0, 2, 3)
    if normalize_variance:
        return mean_variance_normalization(x, axes=axes, epsilon=0)
    return x - x.mean(axes, keepdims=True)
