"""Activations and products that onnxruntime joins with their neighbours. They are lowered as their separate parts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jitort.ir.errors import InvalidGraph
from jitort.ir.expr import tanh
from jitort.ir.guards import require_equal
from jitort.lower.contraction import matmul
from jitort.lower.ops.math import activations
from jitort.lower.ops.math.activations import gelu, swish
from jitort.lower.ops.math.elementwise import clip
from jitort.lower.ops.math.products import gemm
from jitort.lower.ops.nn.convolution import conv
from jitort.lower.ops.operands import plus
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor

_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {  # each with its parameters, in order
    "": (lambda x: x, ()),
    "Relu": (activations.relu, ()),
    "Tanh": (tanh, ()),
    "Sigmoid": (activations.sigmoid, ()),
    "Softplus": (activations.softplus, ()),
    "Softsign": (activations.softsign, ()),
    "HardSwish": (activations.hard_swish, ()),
    "Elu": (activations.elu, ("alpha",)),
    "LeakyRelu": (activations.leaky_relu, ("alpha",)),
    "ThresholdedRelu": (activations.thresholded_relu, ("alpha",)),
    "HardSigmoid": (activations.hard_sigmoid, ("alpha", "beta")),
    "Selu": (activations.selu, ("alpha", "gamma")),
    "ScaledTanh": (lambda x, alpha, beta: alpha * tanh(beta * x), ("alpha", "beta")),
    "ParametricSoftplus": (lambda x, alpha, beta: alpha * activations.softplus(beta * x), ("alpha", "beta")),
    "Clip": (clip, ("min", "max")),
}


@lowering("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def bias_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(plus(x, bias))


@lowering("com.microsoft.FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(plus(x, bias), approximate="tanh")


@lowering("com.microsoft.QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return swish(x, alpha=alpha)


@lowering("com.microsoft.BiasSplitGelu")
def bias_split_gelu(x: Tensor, bias: Tensor) -> Tensor:
    x, half = plus(x, bias), x.shape[-1] // 2
    require_equal(2 * half, x.shape[-1], "the last axis of the shape {} cannot be halved", x.shape)
    return x.slice(-1, 0, half) * gelu(x.slice(-1, half, half))


@lowering("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def fused_mat_mul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
    site: Site,
) -> Tensor:
    def arranged(x: Tensor, transposed: int, rows_first: int) -> Tensor:
        x = x.move_axis(0, -2) if rows_first else x
        return x.move_axis(-1, -2) if transposed and x.rank > 1 else x

    left, right = arranged(a, transA, transBatchA), arranged(b, transB, transBatchB)
    return matmul(site.target, left, right, site.precision) * alpha


@lowering("com.microsoft.FusedGemm")
def fused_gemm(
    a: Tensor, b: Tensor, c: Tensor | None = None, *, activation: str = "", site: Site, **attributes: Any
) -> Tensor:
    function, names = _activation(activation)
    given = {name: attributes.pop(f"activation_{name}", None) for name in ("alpha", "beta", "gamma")}
    parameters = {name: given[name] for name in names if given.get(name) is not None}
    return function(gemm(a, b, c, site=site, **attributes), **parameters)


@lowering("com.microsoft.FusedConv")
def fused_conv(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    site: Site,
    **attributes: Any,
) -> Tensor:
    function, names = _activation(activation)
    return function(plus(conv(x, w, b, site=site, **attributes), residual), **dict(zip(names, activation_params)))


def _activation(name: str) -> tuple[Callable[..., Tensor], tuple[str, ...]]:
    if name not in _ACTIVATIONS:
        raise InvalidGraph(f"the activation {name!r} is unknown")
    return _ACTIVATIONS[name]
