"""Products with two formats of 4-bit weights: that of bitsandbytes, and onnxruntime's first."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jitort.ir import errors
from jitort.ir.dtypes import FLOAT32, INT32, UINT8, UINT32
from jitort.ir.errors import InvalidArgument, InvalidGraph
from jitort.ir.expr import Expr, Rewriter, as_expr, const, where
from jitort.ir.guards import require, require_equal
from jitort.ir.sizes import Size, Var, variable
from jitort.ir.target import Target
from jitort.lower.contraction import matmul
from jitort.lower.contraction.narrow.blocks import BlockWeights, block_product
from jitort.lower.contraction.narrow.halves import WideningProduct
from jitort.lower.contraction.product import Sum, in_panels, loadable
from jitort.lower.ops.operands import require_shape
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Constant, Tensor, compute, folding, full, variables
from jitort.lower.tensor.known import known_ints

# What each code stands for, before it is scaled.
_FP4 = [sign * size / 12 for sign in (1, -1) for size in (0.0, 0.0625, 8, 12, 4, 6, 2, 3)]
_NF4 = [
    *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635),
    *(-0.18477343022823334, -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725),
    *(0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
]
_CODES_IN_A_WORD, _SHORTEST_RUN, _LONGEST_RUN = 8, 16, 32
_BLOCK = 32  # of MatMulFpQ4


@lowering("com.microsoft.MatMulBnb4")
def mat_mul_bnb4(
    a: Tensor,
    b: Tensor,
    absmax: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
    site: Site,
) -> Tensor:
    """The codes are those of an N by K matrix, high halves first. Its blocks run on from one row into the next."""
    if not transB:
        raise errors.NotImplemented("transB=0, which is for gradients, is not supported")
    if quant_type not in (0, 1):
        raise InvalidGraph(f"quant_type must be 0 for FP4 or 1 for NF4, and is {quant_type}")
    if min(K, N) < 1 or block_size < _SHORTEST_RUN or block_size.bit_count() != 1:
        raise InvalidGraph(f"K, N must be positive and block_size a power of two from 16, not {K}, {N}, {block_size}")
    require(b.type is UINT8, f"B must be uint8, and is {b.type}", error=InvalidArgument)
    for name, given, least in ("B", b, -(-N * K // 2)), ("absmax", absmax, -(-N * K // block_size)):
        require(given.size >= least, f"{name} needs {least} elements, and has {{}}", given.size, error=InvalidArgument)
    b, absmax, levels = b.reshape(b.size), absmax.reshape(absmax.size), _NF4 if quant_type else _FP4

    if K % _SHORTEST_RUN == 0 and absmax.dtype is FLOAT32 and _stays_narrow(a, K, N, b, absmax):
        run = math.gcd(K, block_size, _LONGEST_RUN)
        scales = compute((N, K // run), lambda n, i: absmax[(n * K + i * run) // block_size])
        return _product_with_levels(site.target, a, _words(b, N, K), scales, run, levels)

    def weight(k: Size, n: Size) -> Expr:
        place = n * K + k
        code = b[place // 2].cast(INT32) >> as_expr(4 - place % 2 * 4, INT32)
        return _level(code, levels).cast(absmax.dtype) * absmax[place // block_size]

    return matmul(site.target, a, compute((K, N), weight))


@lowering("com.microsoft.MatMulFpQ4")
def mat_mul_fp_q4(a: Tensor, b: Tensor, b_shape: Tensor, *, blk_quant_type: int = 1, site: Site) -> Tensor:
    """A column is a row of blocks. Each has a scale, perhaps a zero point, and 16 bytes whose low halves come first."""
    if blk_quant_type not in (0, 1):
        raise errors.NotImplemented(f"blk_quant_type must be 0 or 1, and is {blk_quant_type}")
    require(b.type is UINT8, f"B must be uint8, and is {b.type}", error=InvalidArgument)
    require_shape(b_shape, "B_shape", 2)
    depth, columns = known_ints(b_shape)
    require(min(depth, columns) > 0, "B_shape {} must be positive", (depth, columns), error=InvalidArgument)
    head, half, shape = FLOAT32.itemsize + blk_quant_type, _BLOCK // 2, (columns, -(-depth // _BLOCK))
    require_shape(b, "B", math.prod(shape) * (head + half))
    blocks = b.reshape(*shape, head + half)

    def scale(n: Size, i: Size) -> Expr:
        first, second, third, fourth = (blocks[n, i, byte].cast(UINT32) << 8 * byte for byte in range(4))
        return (first | second | third | fourth).bitcast(FLOAT32)

    def code(n: Size, k: Size) -> Expr:
        return blocks[n, k // _BLOCK, head + k % half] >> as_expr(k // half % 2 * 4, UINT8) & 15

    codes, scales = compute((columns, depth), code), compute(shape, scale)
    zeros = blocks.pick(2, head - 1) if blk_quant_type else full(shape, 8, UINT8)
    if _stays_narrow(a, depth, columns, b):
        return block_product(site.target, a, BlockWeights(codes, zeros, scales, 4, _BLOCK))

    def weight(k: Size, n: Size) -> Expr:
        return (codes[n, k].cast(FLOAT32) - zeros[n, k // _BLOCK].cast(FLOAT32)) * scales[n, k // _BLOCK]

    return matmul(site.target, a, compute((depth, columns), weight))


def _stays_narrow(a: Tensor, depth: int, columns: int, *weights: Tensor) -> bool:
    message = "the shapes {} and {} cannot be multiplied", a.shape, (depth, columns)
    require(a.rank > 0, *message)
    require_equal(a.shape[-1], depth, *message)
    return a.dtype is FLOAT32 and a.size != 0 and columns > 1 and all(each.is_constant for each in weights)


def _level(code: Expr, levels: Sequence[float]) -> Expr:
    """The level that the code's low bits name. Choosing bit by bit takes no gather."""
    if len(levels) == 1:
        return const(levels[0], FLOAT32)
    half = len(levels) // 2
    return where((code & half).eq(0), _level(code, levels[:half]), _level(code, levels[half:]))


def _words(packed: Tensor, columns: int, depth: int) -> Tensor:
    def load() -> np.ndarray:
        return np.ascontiguousarray(folding.fold(packed)[: columns * depth // 2]).view(np.int32).reshape(columns, -1)

    shape = columns, depth // _CODES_IN_A_WORD
    return Constant(shape, INT32, load, lambda: f"bytes as words {shape} {folding.digest(packed)}")


def _product_with_levels(
    target: Target, a: Tensor, words: Tensor, scales: Tensor, run_length: int, levels: Sequence[float]
) -> Tensor:
    """`a` times weights that stay packed, with a scale for each column and run."""
    rows, column = tuple(variable(extent) for extent in a.shape[:-1]), Var(words.shape[0])
    width, count = target.panel_width(column.extent, FLOAT32), run_length // _CODES_IN_A_WORD
    run, word, place = Var(scales.shape[1], "run"), Var(count, "k"), Var(_CODES_IN_A_WORD, "k")
    packed = in_panels(words[column, run * count + word], (), (run, word), column, width)
    own = in_panels(scales[column, run], (), (run,), column, width)
    scale = Rewriter({own.panel: packed.panel, own.offset: packed.offset})(own.value)
    right = _level(packed.value >> as_expr(place // 2 * 8 + 4 - place % 2 * 4, INT32), levels) * scale
    k = Var(a.shape[-1], "k")
    left = loadable(a[*rows, k], (*variables(rows), k))
    left = Rewriter({k: run * run_length + word * _CODES_IN_A_WORD + place})(left)
    return WideningProduct(Sum((*rows, column), column, (run, word, place), left, right), replace(packed, value=right))
