"""Weights of a few bits, with a scale for each block of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from jitort.ir import errors
from jitort.ir.dtypes import FLOAT32, INT64, UINT8
from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import Expr, as_expr, as_index, checked, when, where
from jitort.ir.guards import require, require_equal
from jitort.ir.sizes import Shape, Size, ceil_div
from jitort.lower.contraction import matmul
from jitort.lower.contraction.narrow.blocks import BlockWeights, block_product
from jitort.lower.ops.operands import plus, require_shape
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Constant, Tensor, compute, compute_parts, folding, full

INT8_ACCURACY = 4


@lowering("com.microsoft.MatMulNBits")
def mat_mul_n_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,  # the least that is allowed
    weight_prepacked: int = 0,
    site: Site,
) -> Tensor:
    if weight_prepacked:
        raise errors.NotImplemented("weights that are packed for a GPU are not supported")
    check_format(bits, block_size)
    is_packable = groups is None and all(each is None or each.is_constant for each in (b, scales, zero_points))
    if not b.size > 0:  # Empty weights stand for a projection that is left out.
        y = full((*a.shape[:-1], N), 0, a.dtype)
    elif is_packable and a.dtype is scales.dtype is FLOAT32 and b.type is UINT8 and N > 1 and a.rank and a.size != 0:
        require_equal(a.shape[-1], K, "the shapes {} and {} cannot be multiplied", a.shape, (K, N))
        weights = _block_weights(b, scales, zero_points, K, N, block_size, bits)
        rounds = site.precision == "int8" or (site.round_activations and accuracy_level == INT8_ACCURACY)
        y = block_product(site.target, a, weights, round_activations=rounds)
    else:
        y = matmul(site.target, a, _weight_matrix(b, scales, zero_points, groups, K, N, block_size, bits))
    return plus(y, bias)


def _block_weights(
    packed: Tensor, scales: Tensor, zero_points: Tensor | None, depth: int, columns: int, block_size: int, bits: int
) -> BlockWeights:
    blocks = -(-depth // block_size)
    packed = packed.reshape(columns, blocks * block_size * bits // 8)
    codes, zeros = unpacked_codes(packed, depth, bits), _zero_points(zero_points, columns, blocks, bits)
    return BlockWeights(codes, zeros, scales.reshape(columns, blocks), max(bits, 4), block_size)


def unpacked_codes(packed: Tensor, depth: int, bits: int) -> Tensor:
    """The first `depth` codes of each row of a constant, with a byte for each."""

    def unpack() -> np.ndarray:
        codes = folding.fold(packed)
        for half in [width for width in (4, 2) if width >= bits]:  # Each byte becomes two.
            pairs = codes.astype(np.uint16, order="C")
            pairs |= pairs << 8 - half
            pairs &= 0x0101 * ((1 << half) - 1)
            codes = pairs.view(np.uint8)
        return codes[:, :depth]

    return Constant((packed.shape[0], depth), UINT8, unpack, lambda: f"codes {bits} {depth} {folding.digest(packed)}")


def _zero_points(given: Tensor | None, columns: int, blocks: Size, bits: int) -> Tensor:
    """One for each column and block. They come packed like the weights, or as floats."""
    if given is None:
        return full((columns, blocks), 1 << bits - 1, UINT8)
    bits = bits if given.type is UINT8 else 8
    rows = given.reshape(columns, ceil_div(blocks * bits, 8))
    return compute((columns, blocks), lambda *i: packed_field(rows, i, bits))


def _weight_matrix(
    packed: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    groups: Tensor | None,
    depth: int,
    columns: int,
    block_size: int,
    bits: int,
) -> Tensor:
    """The dequantised weights, of shape (depth, columns)."""
    blocks = ceil_div(depth, block_size)
    packed, scales = packed.reshape(columns, blocks * block_size * bits // 8), scales.reshape(columns, blocks)
    zeros = _zero_points(zero_points, columns, blocks, bits)
    require(groups is None or groups.size >= depth, "g_idx is shorter than K", error=InvalidArgument)

    def element(k: Size, n: Size) -> Expr:
        block = k // block_size if groups is None else checked(groups[k], blocks)
        zero = zeros[n, block].cast(scales.dtype)
        return (packed_field(packed, (n, k), bits).cast(scales.dtype) - zero) * scales[n, block]

    return compute((depth, columns), element)


@lowering("com.microsoft.GatherBlockQuantized")
def gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    shape, weight = _weight_table(data, scales, zero_points, data.axis(quantize_axis), block_size, bits)
    axis = data.axis(gather_axis)
    before, extent, after = shape[:axis], shape[axis], shape[axis + 1 :]

    def element(i: Sequence[Size], j: Sequence[Size], k: Sequence[Size]) -> Expr:
        index = indices[j].cast(INT64)
        row = where(index < 0, index + extent, index)
        return when((row >= 0) & (row < extent), weight(*i, as_index(row), *k), 0)  # Zeros, by its definition.

    return compute_parts((before, indices.shape, after), element).as_type(scales.type)


def _weight_table(
    data: Tensor, scales: Tensor, zero_points: Tensor | None, axis: int, block_size: int, bits: int
) -> tuple[Shape, Callable[..., Expr]]:
    """The dequantised data's shape and elements: as a tensor it would be folded. Only uint8 holds several weights."""
    bits, usual_zero = (bits, 1 << bits - 1) if data.type is UINT8 else (8, 0)
    check_format(bits, block_size or 16)
    shape = (*data.shape[:-1], data.shape[-1] * (8 // bits))
    block = block_size or shape[axis]
    blocks = (*shape[:axis], ceil_div(shape[axis], block), *shape[axis + 1 :])
    scales = scales.broadcast_to(blocks)
    if zero_points is not None:
        require_shape(zero_points, "the zero point", *blocks[:-1], ceil_div(blocks[-1] * bits, 8))

    def element(*i: Size) -> Expr:
        at = (*i[:axis], i[axis] // block, *i[axis + 1 :])
        zero = usual_zero if zero_points is None else packed_field(zero_points, at, bits).cast(scales.dtype)
        return (packed_field(data, i, bits).cast(scales.dtype) - zero) * scales[at]

    return shape, element


def packed_field(packed: Tensor, index: Sequence[Size], bits: int) -> Expr:
    """One of the numbers that are packed into bytes along the last axis, low bits first."""
    if bits == 8:
        return packed[index]
    *outer, position = index
    per_byte = 8 // bits
    byte = packed[*outer, position // per_byte]
    return (byte >> as_expr(position % per_byte * bits, UINT8)) & ((1 << bits) - 1)


def check_format(bits: int, block_size: int) -> None:
    require(bits in (2, 4, 8), f"bits is {bits}, and must be 2, 4 or 8", error=InvalidArgument)
    is_valid = block_size >= 16 and block_size.bit_count() == 1
    require(is_valid, f"block_size is {block_size}, and must be a power of two from 16", error=InvalidArgument)
