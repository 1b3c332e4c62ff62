"""Elements of under eight bits as ONNX packs them: from the lowest bit up. Those of six bits straddle bytes."""

from __future__ import annotations

import math

import numpy as np

from jitort.ir.dtypes import DType


def is_packed(dtype: DType) -> bool:
    return 1 < dtype.bits < 8


def byte_count(dtype: DType, shape: tuple[int, ...]) -> int:
    count = math.prod(shape)
    return -(-count * dtype.bits // 8) if is_packed(dtype) else count * dtype.itemsize


def unpack(content: np.ndarray, dtype: DType, shape: tuple[int, ...]) -> np.ndarray:
    """Gives each element a byte."""
    group_bytes, group_elements = _group(dtype)
    groups = _rows(content, group_bytes)
    elements = np.empty((len(groups), group_elements), np.uint8)
    for position in range(group_elements):
        byte, shift = divmod(position * dtype.bits, 8)
        bits = groups[:, byte] >> shift
        if shift + dtype.bits > 8:
            bits |= groups[:, byte + 1] << 8 - shift
        elements[:, position] = bits & (1 << dtype.bits) - 1
    return elements.reshape(-1)[: math.prod(shape)].view(dtype.numpy).reshape(shape)


def pack(array: np.ndarray, dtype: DType) -> np.ndarray:
    """The spare bits of the last byte are zero."""
    group_bytes, group_elements = _group(dtype)
    elements = _rows(array.reshape(-1).view(np.uint8), group_elements) & (1 << dtype.bits) - 1
    groups = np.zeros((len(elements), group_bytes), np.uint8)
    for position in range(group_elements):
        byte, shift = divmod(position * dtype.bits, 8)
        groups[:, byte] |= elements[:, position] << shift
        if shift + dtype.bits > 8:
            groups[:, byte + 1] |= elements[:, position] >> 8 - shift
    return groups.reshape(-1)[: byte_count(dtype, array.shape)]


def _group(dtype: DType) -> tuple[int, int]:
    """The fewest bytes that hold whole elements, and how many they hold."""
    bits = math.lcm(dtype.bits, 8)
    return bits // 8, bits // dtype.bits


def _rows(content: np.ndarray, width: int) -> np.ndarray:
    return np.pad(content, (0, -len(content) % width)).reshape(-1, width)
