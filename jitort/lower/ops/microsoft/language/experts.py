"""Mixtures of experts: each token passes through the few feed-forward networks that its router rates highest."""

from __future__ import annotations

import math
from collections.abc import Callable

from jitort.ir import errors
from jitort.ir.dtypes import INT64, UINT8
from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import Expr, as_index, clamp, const, minimum, where
from jitort.ir.guards import equal, pin, require
from jitort.ir.sizes import Shape, Size, ceil_div, product
from jitort.lower.contraction.grouped import float_product, group_rows, grouped_product
from jitort.lower.contraction.narrow.blocks import BlockWeights, block_product
from jitort.lower.ops.math.activations import gelu, relu, sigmoid, swish
from jitort.lower.ops.microsoft.block_quantized import INT8_ACCURACY, check_format, packed_field, unpacked_codes
from jitort.lower.ops.nn.softmax import softmax
from jitort.lower.ops.operands import require_shape
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor, compute, full, reduction
from jitort.lower.tensor.procedure import Procedure
from jitort.lower.tensor.sorter import key_of

Layer = Callable[[Tensor], Tensor]
Multiply = Callable[[Tensor, int], Tensor]  # rows, by all experts' matrices of so many columns

_ACTIVATIONS: dict[str, Layer] = {
    "relu": relu,
    "gelu": lambda x: gelu(x, approximate="tanh"),
    "silu": swish,
    "identity": lambda x: x,
}
_LEAST_WEIGHT = 1e-8  # QMoE leaves out an expert whose weight is no larger, or negative.
_WHOLE_RUNS = 32  # A scale for a whole column counts as one block, of a multiple of this.


@lowering("com.microsoft.MoE")
def mixture_of_experts(
    x: Tensor,
    logits: Tensor,
    up: Tensor,
    up_bias: Tensor | None,
    down: Tensor,
    down_bias: Tensor | None = None,
    third: Tensor | None = None,
    third_bias: Tensor | None = None,
    *,
    k: int = 1,
    normalize_routing_weights: int = 0,
    use_sparse_mixer: int = 0,  # onnxruntime ignores it too.
    activation_type: str = "relu",
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: int = 0,
    site: Site,
) -> Tensor:
    _refuse_gating(third, swiglu_limit_after_activation)
    activate = _activation(activation_type, swiglu_fusion, activation_alpha, activation_beta, swiglu_limit)
    tokens, choices = _route(x, logits, k)
    weights = softmax(_at(logits, choices)) if normalize_routing_weights else _at(softmax(logits), choices)

    def layer(name: str, matrices: Tensor) -> Multiply:
        def multiply(a: Tensor, columns: int) -> Tensor:
            require_shape(matrices, f"{name}_experts_weights", logits.shape[1], columns, a.shape[1])
            rows = matrices.reshape(pin(logits.shape[1]) * columns, pin(a.shape[1]))
            return float_product(site.target, a, rows)

        return multiply

    layers = (layer("fc1", up), up_bias), (layer("fc2", down), down_bias)
    return _mix(site, tokens, choices, weights, up, activate, *layers).reshape(*x.shape)


@lowering("com.microsoft.QMoE")
def quantized_mixture_of_experts(
    x: Tensor,
    logits: Tensor,
    up: Tensor,
    up_scales: Tensor | None,
    up_bias: Tensor | None,
    down: Tensor,
    down_scales: Tensor | None = None,
    down_bias: Tensor | None = None,
    third: Tensor | None = None,
    third_scales: Tensor | None = None,
    third_bias: Tensor | None = None,
    up_zeros: Tensor | None = None,
    down_zeros: Tensor | None = None,
    third_zeros: Tensor | None = None,
    router_weights: Tensor | None = None,
    *float_scales: Tensor | None,
    k: int = 1,
    normalize_routing_weights: int = 0,
    use_sparse_mixer: int = 0,  # onnxruntime ignores it too.
    activation_type: str = "relu",
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: int = 0,
    quant_type: str = "int",
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int = 0,
    fc2_expert_weight_bits: int = 0,
    fc3_expert_weight_bits: int = 0,
    block_size: int = 0,
    weights_prepacked: int = -1,
    accuracy_level: int = 0,
    site: Site,
) -> Tensor:
    _refuse_gating(third, swiglu_limit_after_activation)
    if quant_type != "int" or any(each is not None for each in float_scales):
        raise errors.NotImplemented("only experts that are quantised to integers are supported")
    if weights_prepacked == 1:
        raise errors.NotImplemented("weights that are packed for a GPU are not supported")
    activate = _activation(activation_type, swiglu_fusion, activation_alpha, activation_beta, swiglu_limit)
    tokens, choices = _route(x, logits, k)
    if router_weights is None:
        weights = softmax(_at(logits, choices))
    else:
        require_shape(router_weights, "router_weights", *logits.shape)
        weights = _at(router_weights, choices)
        if normalize_routing_weights:
            total = weights.sum(1, keepdims=True)
            weights = where(total.eq(0), 0, weights / total)
    weights = where(weights > _LEAST_WEIGHT, weights, 0)
    rounds = site.precision == "int8" or (site.round_activations and accuracy_level == INT8_ACCURACY and block_size > 0)

    def layer(name: str, codes: Tensor, scales: Tensor | None, zeros: Tensor | None, bits: int) -> Multiply:
        def multiply(a: Tensor, columns: int) -> Tensor:
            shape = pin(logits.shape[1]), columns, pin(a.shape[1])
            return _quantized_product(site, a, name, shape, codes, scales, zeros, bits, block_size, rounds)

        return multiply

    first = layer("fc1", up, up_scales, up_zeros, fc1_expert_weight_bits or expert_weight_bits)
    second = layer("fc2", down, down_scales, down_zeros, fc2_expert_weight_bits or expert_weight_bits)
    return _mix(site, tokens, choices, weights, up, activate, (first, up_bias), (second, down_bias)).reshape(*x.shape)


def _quantized_product(
    site: Site,
    a: Tensor,
    name: str,
    shape: tuple[int, int, int],
    codes: Tensor,
    scales: Tensor | None,
    zeros: Tensor | None,
    bits: int,
    block_size: int,
    rounds: bool,
) -> Tensor:
    """`a` times all experts' weights, which have the given shape once they are unpacked."""
    experts, columns, depth = shape
    check_format(bits, block_size or _WHOLE_RUNS)
    if scales is None or codes.type is not UINT8 or (zeros is not None and zeros.type is not UINT8):
        raise InvalidArgument(f"{name} needs scales, and its weights and zero points must be uint8")
    fits = depth % (block_size or 8 // bits) == 0
    require(fits, f"a row of {depth} weights of {name} does not fill whole blocks and bytes", error=InvalidArgument)
    require_shape(codes, f"{name}_experts_weights", experts, columns, depth * bits // 8)
    block = block_size if scales.rank == 3 and block_size else -(-depth // _WHOLE_RUNS) * _WHOLE_RUNS
    blocks, count = -(-depth // block), experts * columns
    by_block = (columns, blocks) if scales.rank == 3 else (columns,)
    require_shape(scales, f"{name}_scales", experts, *by_block)
    if zeros is not None:
        require_shape(zeros, f"{name}_zero_points", experts, *by_block[:-1], ceil_div(by_block[-1] * bits, 8))

    def zero(*i: Size) -> Expr:
        return const(1 << bits - 1, UINT8) if zeros is None else packed_field(zeros, i, bits)

    offsets = compute(scales.shape, zero).reshape(count, blocks)
    codes, scales = codes.reshape(count, depth * bits // 8), scales.reshape(count, blocks)
    if codes.is_constant and scales.is_constant and offsets.is_constant:
        weights = BlockWeights(unpacked_codes(codes, depth, bits), offsets, scales, max(bits, 4), block)
        return block_product(site.target, a, weights, rounds)

    def weight(n: Size, k: Size) -> Expr:
        code = packed_field(codes, (n, k), bits).cast(a.dtype)
        return (code - offsets[n, k // block].cast(a.dtype)) * scales[n, k // block]

    return float_product(site.target, a, compute((count, depth), weight))


def _refuse_gating(third: Tensor | None, limit_after_activation: int) -> None:
    if third is not None or limit_after_activation:
        raise errors.NotImplemented("fc3 and swiglu_limit_after_activation are not supported")


def _activation(name: str, fusion: int, alpha: float, beta: float, limit: float) -> Layer:
    if name in _ACTIVATIONS:
        return _ACTIVATIONS[name]
    if name != "swiglu" or fusion != 1:
        raise errors.NotImplemented(f"the activation {name!r} with swiglu_fusion={fusion} is not supported")

    def swiglu(x: Tensor) -> Tensor:
        require(x.shape[1] % 2 == 0, "swiglu needs an even number of rows in fc1", error=InvalidArgument)
        gate, linear = (x.slice(1, start, x.shape[1] // 2, 2) for start in (0, 1))
        gate = minimum(gate, limit)
        return gate * sigmoid(gate * alpha) * (clamp(linear, -limit, limit) + beta)

    return swiglu


def _route(x: Tensor, logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The tokens as rows, and the best `k` experts of each. Of equal ones, the later wins."""
    require(x.rank in (2, 3), "the input must have rank 2 or 3, and the shape is {}", x.shape, error=InvalidArgument)
    count = product(x.shape[:-1])
    require_shape(logits, "router_probs", count, None)
    experts = pin(logits.shape[1])
    require(0 < k <= experts, f"k is {k}, and must be from 1 to the {experts} experts", error=InvalidArgument)
    p = Procedure(tasks=(count,), work=logits.size * k)
    choices, taken = p.array((count, k), INT64), p.scratch((experts,), INT64)
    keys = compute(logits.shape, lambda *i: key_of(logits[i]))
    for expert in p.loop(experts):
        p.store(taken[expert], 0)
    for turn in p.loop(k):
        best, highest = p.register(0), p.register(const(keys.dtype.lowest, keys.dtype))
        for expert in p.loop(experts):
            key = keys[*p.index, expert]
            with p.branch(taken[expert].eq(0) & (key >= highest.value)):
                p.assign(best, expert)
                p.assign(highest, key)
        p.store(choices[*p.index, turn], best.value)
        p.store(taken[as_index(best.value)], 1)
    return x.reshape(count, pin(x.shape[-1])), p.results(choices)[0]


def _at(scores: Tensor, choices: Tensor) -> Tensor:
    return compute(choices.shape, lambda token, turn: scores[token, as_index(choices[token, turn])])


def _mix(
    site: Site,
    tokens: Tensor,
    choices: Tensor,
    weights: Tensor,
    up: Tensor,
    activate: Layer,
    first: tuple[Multiply, Tensor | None],
    second: tuple[Multiply, Tensor | None],
) -> Tensor:
    """Each layer comes with its bias."""
    require_shape(up, "fc1_experts_weights", None, None, None)
    experts, inner, hidden = pin(up.shape[0]), pin(up.shape[1]), pin(tokens.shape[1])
    require(inner * hidden > 0, "the experts' weights are empty", error=InvalidArgument)
    if equal(tokens.shape[0], 0):
        return tokens
    groups = group_rows(choices, experts)

    def through(a: Tensor, rows: Tensor | None, columns: int, multiply: Multiply, bias: Tensor | None) -> Tensor:
        bias = full((experts, columns), 0, a.dtype) if bias is None else bias
        require_shape(bias, "an expert's bias", experts, columns)
        return grouped_product(site.target, multiply(a, columns), groups, rows, bias)

    y = through(activate(through(tokens, groups.rows, inner, *first)), None, hidden, *second)
    weights = weights.stored()

    def term(i: Shape, turn: Shape) -> Expr:
        return weights[i[0], *turn] * y[as_index(groups.slots[i[0], *turn]), i[1]]

    return reduction("add", tokens.shape, choices.shape[1:], term)
