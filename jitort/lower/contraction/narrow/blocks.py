"""Products with weights of four or eight bits, which stay packed in memory, and a scale for each block of them.

The depth is cut into runs that share a scale, and a run into 32-bit words. For float arithmetic, a word of 4-bit codes
has its first four in the low halves of its bytes, and the others in the high halves.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from jitort.ir import fused, sizes
from jitort.ir.dtypes import FLOAT32, INT32, UINT8
from jitort.ir.expr import Expr, Rewriter, as_expr, const, walk, when
from jitort.ir.layouts.runs import Runs
from jitort.ir.record import record
from jitort.ir.sizes import Compound, Var, ceil_div
from jitort.ir.target import Target
from jitort.lower.contraction.narrow.halves import WideningProduct
from jitort.lower.contraction.narrow.precision import as_narrowed_product
from jitort.lower.contraction.narrow.rounding import ByteProduct, rounded_left
from jitort.lower.contraction.narrow.steps import steps_of
from jitort.lower.contraction.product import Sum, in_panels, loadable, tensor_of
from jitort.lower.tensor import Constant, Tensor, compute, folding, variables

_LONGEST_RUN, _SHORTEST_RUN = 32, 16


@record
class BlockWeights:
    """`(codes[n, k] - zeros[n, k // block]) * scales[n, k // block]`, all constant. The codes are uint8."""

    codes: Tensor
    zeros: Tensor
    scales: Tensor
    bits: int  # 4 or 8
    block: int  # a multiple of 16


def block_product(target: Target, a: Tensor, weights: BlockWeights, round_activations: bool = False) -> Tensor:
    """`a` times the weights, summed along its last axis. `round_activations` allows `a` to be rounded to int8."""
    rows, column = tuple(sizes.variable(extent) for extent in a.shape[:-1]), Var(weights.codes.shape[0])
    if round_activations and weights.bits == 4 and target.multiplies_bytes:
        k = Var(weights.codes.shape[1], "k")
        return _byte_product(Sum((*rows, column), column, (k,), a[*rows, k], const(0, FLOAT32)), weights, target)
    packed = _Packed(weights, column, target.panel_width(column.extent, FLOAT32))
    k = Var(packed.run.extent * packed.run_length, "k")
    left = loadable(when(k < a.shape[-1], a[*rows, k], 0), (*variables(rows), k))
    place = Var(32 // weights.bits, "k")
    shift = place % 4 * 8 + place // 4 * 4
    code = packed.words.value >> as_expr(shift, INT32) & (1 << weights.bits) - 1
    right = (code.cast(FLOAT32) - packed.zero) * packed.scale
    depth = packed.run, packed.word, place
    left = Rewriter({k: sizes.flatten(depth, fused.extents(depth))})(left)
    return WideningProduct(Sum((*rows, column), column, depth, left, right), replace(packed.words, value=right))


def as_block_product(total: Sum, target: Target, round_activations: bool) -> Tensor | None:
    """Finds constant weights that are dequantised by block or by column."""
    (k, *more), column, steps = total.depth, total.column, steps_of(total.right)
    if more or total.batch or steps is None or steps.scale is None or not isinstance(k.extent, int):
        return None
    code, zero = steps.count.args if steps.count.op == "sub" else (steps.count, const(0, INT32))
    codes, zeros = steps_of(code), steps_of(zero)
    block = _block_size(k, steps.scale, zero)
    if codes is None or zeros is None or block is None or block % _SHORTEST_RUN or k.extent < _SHORTEST_RUN:
        return None
    if codes.high - codes.low > UINT8.highest or not 0 <= zeros.low - codes.low <= zeros.high - codes.low < 256:
        return None

    def table(value: Expr, step: int) -> Tensor:
        shape = column.extent, ceil_div(k.extent, step)
        return compute(shape, lambda n, i: Rewriter({column: n, k: i * step})(value))

    unsigned = table((code - codes.low).cast(UINT8), 1), table((zero - codes.low).cast(UINT8), block)
    weights = BlockWeights(*unsigned, table(steps.scale, block), 4 if codes.high - codes.low < 16 else 8, block)
    if not all(tensor.is_constant for tensor in (*unsigned, weights.scales)):
        return None
    if round_activations and weights.bits == 8 and (product := as_narrowed_product(total, target, "int8")) is not None:
        return product
    product = block_product(target, tensor_of(total.left, (*total.rows, k)), weights, round_activations)
    return tensor_of(product[*total.rows, column], total.axes)


def _block_size(k: Var, *values: Expr) -> int | None:
    """For how many steps of `k` the values stay the same."""
    indices = [index for part in walk(*values) for index in part.indices]
    lengths = []
    for atom in [atom for index in indices for atom in sizes.atoms(index) if k in atom.free]:
        if not (isinstance(atom, Compound) and atom.op == "//" and atom.left is k and isinstance(atom.right, int)):
            return None
        lengths.append(atom.right)
    return math.gcd(*lengths) or -(-sizes.fixed(k.extent) // _LONGEST_RUN) * _LONGEST_RUN


class _Packed:
    """The weights in panels: `words` at a `word` of a `run`, and that run's `zero` and `scale` as floats."""

    def __init__(self, weights: BlockWeights, column: Var, width: int) -> None:
        self.run_length = math.gcd(weights.block, _LONGEST_RUN)
        runs = sizes.fixed(ceil_div(weights.codes.shape[1], self.run_length))
        count = self.run_length * weights.bits // 32
        self.run, self.word = Var(runs, "run"), Var(count, "k")
        words = _words(weights.codes, runs * count, weights.bits)[column, self.run * count + self.word]
        self.words = in_panels(words, (), (self.run, self.word), column, width)

        def of_run(table: Tensor) -> Expr:
            block = Var(table.shape[1])
            value = table[column, block]
            values = folding.fold(table)
            if (values == values.flat[0]).all():
                return const(values.flat[0].item(), FLOAT32)
            own = in_panels(value, (), (block,), column, width)
            shared = {own.panel: self.words.panel, own.offset: self.words.offset}
            return Rewriter(shared | {block: self.run // (weights.block // self.run_length)})(own.value).cast(FLOAT32)

        self.zero, self.scale = of_run(weights.zeros), of_run(weights.scales)


def _words(codes: Tensor, count: int, bits: int) -> Tensor:
    """Each column's codes as `count` words."""
    columns, depth = map(sizes.fixed, codes.shape)

    def load() -> np.ndarray:
        padded = np.zeros((columns, count * 32 // bits), np.uint8)
        padded[:, :depth] = folding.fold(codes)
        fours = padded.view(np.int32)
        return fours if bits == 8 else fours[:, 0::2] | fours[:, 1::2] << 4

    return Constant((columns, count), INT32, load, lambda: f"words {count} {bits} {folding.digest(codes)}")


def _byte_product(total: Sum, weights: BlockWeights, target: Target) -> Tensor:
    """For 4-bit codes. `total` lends all but its right operand."""
    (columns, depth), zeros = map(sizes.fixed, weights.codes.shape), folding.fold(weights.zeros)
    zero = float(zeros.flat[0])
    is_shared = zero in range(16) and bool((zeros == zero).all())
    runs = Runs(4, math.gcd(weights.block, _LONGEST_RUN) // 4, not is_shared)
    count = -(-depth // runs.length)

    def load() -> np.ndarray:
        codes = np.zeros((columns, count, 4, 2, runs.code_words), np.uint8)  # by byte, half of that, and word
        codes.reshape(columns, -1)[:, :depth] = folding.fold(weights.codes)
        records = np.empty((columns, count, runs.right_words), np.int32)
        by_word = records.view(np.uint8).reshape(columns, count, -1, 4)[:, :, : runs.code_words]
        by_word[...] = (codes[:, :, :, 0] | codes[:, :, :, 1] << 4).swapaxes(2, 3)
        tables = [folding.fold(weights.scales), *[-folding.fold(weights.zeros).astype(np.float32)] * runs.has_zeros]
        for n, table in enumerate(tables, runs.code_words):
            records.view(np.float32)[..., n] = table.repeat(weights.block // runs.length, 1)[:, :count]
        return records.transpose(1, 2, 0)

    def digest() -> str:
        tables = weights.codes, weights.zeros, weights.scales
        return f"runs {weights.block} {' '.join(map(folding.digest, tables))}"

    records = Constant((count, runs.right_words, columns), INT32, load, digest)
    return ByteProduct(total, rounded_left(total, runs, int(zero) if is_shared else 0, target), records, runs, target)
