"""The native functions with which onnxruntime.quantization packs weights. Each fills the arrays that it is given."""

from __future__ import annotations

from functools import partial

import numpy as np

# The sixteen values of bitsandbytes' FP4 and NF4, by their codes.
_FP4 = np.array([0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4], np.float32)
_NF4 = np.array(
    [
        *(-1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0.0),
        *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
    ],
    np.float32,
)


def _quantize_matmul(
    bits: int,
    packed: np.ndarray,
    weights: np.ndarray,
    scales: np.ndarray,
    zero_points: np.ndarray,
    block_size: int,
    columns: int,
    rows: int,
    is_symmetric: bool,
) -> None:
    """For MatMulNBits, which holds each column's blocks together."""
    blocks = _blocks(weights.reshape(rows, columns).T, block_size)
    scale, zero = _ranges(blocks, bits, is_symmetric, scales.dtype)
    codes = np.clip(_rounded(blocks * _reciprocal(scale) + zero), 0, 2**bits - 1).reshape(columns, -1)
    codes[:, rows:] = 0
    _fill(packed, _packed(codes, bits))
    _fill(scales, scale)
    if not is_symmetric:
        _fill(zero_points, _packed(zero[..., 0], bits, padding=2 ** (bits - 1)))


quantize_matmul_2bits = partial(_quantize_matmul, 2)
quantize_matmul_4bits = partial(_quantize_matmul, 4)
quantize_matmul_8bits = partial(_quantize_matmul, 8)


def quantize_qdq_matmul_4bits(
    packed: np.ndarray,
    weights: np.ndarray,
    scales: np.ndarray,
    zero_points: np.ndarray,
    block_size: int,
    columns: int,
    rows: int,
    is_symmetric: bool,
) -> bool:
    """For DequantizeLinear, which keeps the weights' order. It returns whether the codes are signed."""
    blocks = _blocks(weights.reshape(rows, columns).T, block_size)
    scale, zero = _ranges(blocks, 4, is_symmetric, scales.dtype)
    codes = np.clip(_rounded(blocks * _reciprocal(scale)) + zero, 0, 15).reshape(columns, -1)[:, :rows]
    _fill(packed, _packed(((codes + 8) % 16 if is_symmetric else codes).T.ravel(), 4))
    _fill(scales, scale[..., 0].T)
    if not is_symmetric:
        _fill(zero_points, _packed(zero[..., 0].T.ravel(), 4))
    return is_symmetric


def quantize_matmul_bnb4(
    packed: np.ndarray, weights: np.ndarray, absmax: np.ndarray, block_size: int, kind: int, columns: int, rows: int
) -> None:
    """For MatMulBnb4. `kind` is 0 for FP4, and 1 for NF4."""
    blocks = _blocks(weights.reshape(1, columns * rows), block_size)
    largest = np.abs(blocks).max(-1, keepdims=True)
    values = (blocks * _reciprocal(largest)).ravel()
    codes = _nearest(_NF4, values) if kind else _nearest(_FP4, np.abs(values)) + 8 * (values < 0)
    _fill(packed, (16 * codes[::2] + codes[1::2])[: packed.size])
    _fill(absmax, largest)


def _blocks(rows: np.ndarray, size: int) -> np.ndarray:
    return np.pad(rows.astype(np.float32), [(0, 0), (0, -rows.shape[1] % size)]).reshape(len(rows), -1, size)


def _ranges(blocks: np.ndarray, bits: int, is_symmetric: bool, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Each block's scale and zero point. In a symmetric one, the value farthest from 0 gets the lowest code."""
    low, high = blocks.min(-1, keepdims=True, initial=0), blocks.max(-1, keepdims=True, initial=0)
    if is_symmetric:
        middle = 2 ** (bits - 1)
        return (np.where(high > -low, high, low) / -middle).astype(dtype), np.full_like(low, middle)
    scale = (high - low) / (2**bits - 1)
    return scale.astype(dtype), np.clip(_rounded(-low / np.where(scale, scale, 1)), 0, 2**bits - 1)


def _reciprocal(scale: np.ndarray) -> np.ndarray:
    return np.divide(1, scale.astype(np.float32), out=np.zeros(scale.shape, np.float32), where=scale != 0)


def _rounded(values: np.ndarray) -> np.ndarray:
    """Halves go away from zero."""
    whole = np.trunc(values)
    return whole + np.trunc(2 * (values - whole))


def _nearest(table: np.ndarray, values: np.ndarray) -> np.ndarray:
    order = np.argsort(table).astype(np.uint8)
    return order[np.searchsorted((table[order][1:] + table[order][:-1]) / 2, values)]


def _packed(codes: np.ndarray, bits: int, padding: int = 0) -> np.ndarray:
    """Along the last axis, with the first code in the lowest bits."""
    count = 8 // bits
    widths = [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % count)]
    groups = np.pad(codes.astype(np.uint8), widths, constant_values=padding).reshape(-1, count)
    return np.bitwise_or.reduce(groups << np.arange(0, 8, bits, dtype=np.uint8), axis=1)


def _fill(target: np.ndarray, values: np.ndarray) -> None:
    target[...] = values.reshape(target.shape)
