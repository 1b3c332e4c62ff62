"""DequantizePacked: the block formats of GGUF files, apart from those that index a lattice codebook."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from jitort.ir import errors
from jitort.ir.dtypes import FLOAT4E2M1, FLOAT8E4M3FN, FLOAT8E8M0, FLOAT16, FLOAT32, INT8, INT32, UINT8
from jitort.ir.errors import InvalidArgument
from jitort.ir.expr import Expr, as_expr, as_index, when, where
from jitort.ir.guards import require, require_equal
from jitort.ir.record import record
from jitort.ir.sizes import Size
from jitort.lower.ops.tensor.casts import cast
from jitort.lower.registry import lowering
from jitort.lower.tensor import Tensor, compute, from_array, valid_shape
from jitort.lower.tensor.narrow_types import widen

_NONLINEAR_LEVELS = -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113


@record
class _Block:
    """Reads the fields of one block, given their offsets in bytes."""

    payload: Tensor
    start: Size

    def byte(self, offset: Size) -> Expr:
        return self.payload[self.start + offset].cast(INT32)

    def signed(self, offset: Size) -> Expr:
        return self.byte(offset).cast(INT8).cast(FLOAT32)

    def word(self, offset: int) -> Expr:
        return self.byte(offset) | self.byte(offset + 1) << 8

    def half(self, offset: int) -> Expr:
        return widen(self.word(offset), FLOAT16)

    def code(self, offset: int, n: Size, bits: int, run: int = 1) -> Expr:
        """The `n`th code. Consecutive ones take the lowest bits of a `run` of bytes, then the next bits, and so on."""
        plane, per_byte = n // run, 8 // bits
        shift = as_expr(plane % per_byte * bits, INT32)
        return self.byte(offset + plane // per_byte * run + n % run) >> shift & (1 << bits) - 1


def _real(code: Expr) -> Expr:
    return code.cast(FLOAT32)


def _level(code: Expr) -> Expr:
    return from_array(np.array(_NONLINEAR_LEVELS, np.float32))[as_index(code)]


def _fp4(code: Expr) -> Expr:
    return widen(code, FLOAT4E2M1) + 0.0  # These formats have no negative zero.


def _five_bits(b: _Block, offset: int, n: Size) -> Expr:
    return b.code(offset + 4, n, 4, 16) | b.code(offset, n, 1) << 4


def _q2_k(b: _Block, n: Size) -> Expr:
    scales = b.byte(n // 16)
    return b.half(80) * _real(scales & 15) * _real(b.code(16, n, 2, 32)) - b.half(82) * _real(scales >> 4)


def _q3_k(b: _Block, n: Size) -> Expr:
    scale = (b.code(96, n // 16, 4, 8) | b.code(104, n // 16, 2, 4) << 4) - 32
    return b.half(108) * _real(scale) * _real((b.code(32, n, 2, 32) | b.code(0, n, 1, 32) << 2) - 4)


def _affine_k(b: _Block, n: Size, code: Expr) -> Expr:
    """Eight scales and eight minima, of six bits each, share twelve bytes."""
    group = n // 32

    def six_bits(offset: int, shift: int) -> Expr:
        first, second = b.byte(offset + group % 4), b.byte(12 + group % 4)
        return _real(where(group < 4, first & 63, second >> shift & 15 | first >> 6 << 4))

    return b.half(0) * six_bits(4, 0) * _real(code) - b.half(2) * six_bits(8, 4)


def _q6_k(b: _Block, n: Size) -> Expr:
    return b.half(208) * b.signed(192 + n // 16) * _real((b.code(0, n, 4, 64) | b.code(128, n, 2, 32) << 4) - 32)


def _iq4_xs(b: _Block, n: Size) -> Expr:
    scale = (b.code(4, n // 32, 4) | b.code(2, n // 32, 2) << 4) - 32
    return b.half(0) * _real(scale) * _level(b.code(8, n, 4, 16))


def _tq1_0(b: _Block, n: Size) -> Expr:
    """Each byte is a fraction in base three."""

    def digit(offset: int, n: Size, run: int) -> Expr:
        power = from_array(3 ** np.arange(5, dtype=np.int32))[n // run]
        return (b.byte(offset + n % run) * power & 255) * 3 >> 8

    code = when(n < 160, digit(0, n, 32), when(n < 240, digit(32, n - 160, 16), digit(48, n - 240, 4)))
    return b.half(52) * _real(code - 1)


def _nvfp4(b: _Block, n: Size) -> Expr:
    scale = b.byte(n // 16)  # It has no sign and no NaN.
    size = where((scale & 127).eq(127), 480.0, widen(scale & 127, FLOAT8E4M3FN))
    return where(scale.eq(127), 0.0, size) * _fp4(b.code(4, n, 4, 8))


def _mxfp4(b: _Block, n: Size) -> Expr:
    halved = where(b.byte(0).eq(255), 2.0**127, widen(b.byte(0), FLOAT8E8M0) * 0.5)  # The last code is no NaN here.
    return halved * (_fp4(b.code(1, n, 4, 16)) * 2)


# The elements and the bytes of a block, and its `n`th element.
_FORMATS: dict[str, tuple[int, int, Callable[[_Block, Size], Expr]]] = {
    "gguf:q1_0": (128, 18, lambda b, n: where(b.code(2, n, 1).ne(0), b.half(0), -b.half(0))),
    "gguf:q2_0": (64, 18, lambda b, n: b.half(0) * _real(b.code(2, n, 2) - 1)),
    "gguf:q4_0": (32, 18, lambda b, n: b.half(0) * _real(b.code(2, n, 4, 16) - 8)),
    "gguf:q4_1": (32, 20, lambda b, n: b.half(0) * _real(b.code(4, n, 4, 16)) + b.half(2)),
    "gguf:q5_0": (32, 22, lambda b, n: b.half(0) * _real(_five_bits(b, 2, n) - 16)),
    "gguf:q5_1": (32, 24, lambda b, n: b.half(0) * _real(_five_bits(b, 4, n)) + b.half(2)),
    "gguf:q8_0": (32, 34, lambda b, n: b.half(0) * b.signed(2 + n)),
    "gguf:q8_1": (32, 36, lambda b, n: b.half(0) * b.signed(4 + n)),
    "gguf:q2_k": (256, 84, _q2_k),
    "gguf:q3_k": (256, 110, _q3_k),
    "gguf:q4_k": (256, 144, lambda b, n: _affine_k(b, n, b.code(16, n, 4, 32))),
    "gguf:q5_k": (256, 176, lambda b, n: _affine_k(b, n, b.code(48, n, 4, 32) | b.code(16, n, 1, 32) << 4)),
    "gguf:q6_k": (256, 210, _q6_k),
    "gguf:q8_k": (256, 292, lambda b, n: (b.word(0) | b.word(2) << 16).bitcast(FLOAT32) * b.signed(4 + n)),
    "gguf:iq4_nl": (32, 18, lambda b, n: b.half(0) * _level(b.code(2, n, 4, 16))),
    "gguf:iq4_xs": (256, 136, _iq4_xs),
    "gguf:tq1_0": (256, 54, _tq1_0),
    "gguf:tq2_0": (256, 66, lambda b, n: b.half(64) * _real(b.code(0, n, 2, 32) - 1)),
    "gguf:mxfp4": (32, 17, _mxfp4),
    "gguf:nvfp4": (64, 36, _nvfp4),
}


@lowering("DequantizePacked", since=29)
def dequantize_packed(x: Tensor, *, format: str, shape: list[int], output_dtype: int = FLOAT32.code) -> Tensor:
    if format not in _FORMATS:
        raise errors.NotImplemented(f"the format {format!r} is not one of {', '.join(_FORMATS)}")
    elements, size, decode = _FORMATS[format]
    if not valid_shape(shape) or shape[-1] % elements:
        raise InvalidArgument(f"the rows of the shape {shape} are not whole blocks of {elements}")
    blocks = math.prod(shape) // elements
    message = f"the input must be {blocks * size} bytes in a row, and is {x.type} of shape {{}}"
    require(x.rank == 1 and x.type is UINT8, message, x.shape, error=InvalidArgument)
    require_equal(x.size, blocks * size, message, x.shape, error=InvalidArgument)
    values = compute((blocks, elements), lambda block, n: decode(_Block(x, block * size), n))
    return cast(values.stored().reshape(*shape), to=output_dtype)
