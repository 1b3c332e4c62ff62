"""The least that a fused kernel must compute and move, whatever its schedule.

An operation is what one float32 lane does in an add or a multiply, so that a multiply-add is two.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

from jitort.ir.dtypes import FLOAT32, DType
from jitort.ir.expr import Expr, exp, walk
from jitort.ir.fused import Attention, ByteContraction, Contraction, Fused, InTurn, Nest, RowPasses, Winograd, contents
from jitort.ir.loops import Buffer, Kernel, Register
from jitort.ir.maths import EXPANSIONS
from jitort.ir.sizes import Size, Var

Value = Callable[[Size], int]

_FREE = frozenset({"const", "index", "natural", "load", "address", "local", "when", "check", "bitcast"})


def accesses(kernel: Fused) -> dict[Buffer, list[Expr]]:
    """Its loads and the targets of its stores, but for those of scratch."""
    found: dict[Buffer, list[Expr]] = {}
    for expr in walk(*[each for each in contents(kernel) if isinstance(each, Expr)]):
        if expr.op == "load" and not expr.subject.scratch:
            found.setdefault(expr.subject, []).append(expr)
    return found


def bytes_moved(kernel: Fused, value: Value) -> dict[Buffer, int]:
    """Each element counts once. So a lookup counts the rows that it takes, and not the whole table."""
    own = {each for each in contents(kernel) if isinstance(each, Var)}  # not the counters of loops around it

    def width(load: Expr) -> int:
        if isinstance(kernel, ByteContraction) and load in (kernel.left, kernel.right.value):  # A whole record is read.
            return load.dtype.itemsize * (kernel.runs.left_words if load is kernel.left else kernel.runs.right_words)
        return load.dtype.itemsize

    return {
        buffer: min(
            value(buffer.length) * buffer.dtype.itemsize,
            sum(_points([var for var in own if var in load.free], value) * width(load) for load in loads),
        )
        for buffer, loads in accesses(kernel).items()
    }


def operations(kernel: Fused, value: Value) -> int:
    """Not for a procedure, whose loops may turn on its data."""
    assert not isinstance(kernel, Kernel)
    if isinstance(kernel, InTurn):
        return _points(kernel.outer, value) * sum(operations(each, value) for each in kernel.kernels)
    if isinstance(kernel, RowPasses):
        return sum(_nest(nest, (*kernel.rows, *nest.axes, *nest.over), value) for nest in kernel.nests)
    if isinstance(kernel, Contraction):  # A word of small integers takes one lane, and so is one multiply-add.
        outputs = (*kernel.batch, *kernel.rows, kernel.column)
        core = 2 * _points((*outputs, *kernel.depth), value) * _lanes(kernel.left.dtype)
        core *= kernel.runs.words if isinstance(kernel, ByteContraction) else 1
    elif isinstance(kernel, Winograd):
        outputs = (*kernel.batch, *[axis.output for axis in kernel.spatial], kernel.column)
        tiles = math.prod(-(-value(axis.output.extent) // len(axis.from_points)) for axis in kernel.spatial)
        core = 2 * tiles * _points((*kernel.batch, kernel.point, kernel.channel, kernel.column), value)
    else:
        outputs = (*kernel.batch, *kernel.rows, kernel.column)
        core = _attention(kernel, value)
    return core + (_elementwise(kernel.epilogue.value, outputs, value) if kernel.epilogue else 0)


def _nest(nest: Nest, variables: tuple[Var, ...], value: Value) -> int:
    combining = _points(variables, value) * _lanes(nest.value.dtype) if nest.combiner else 0
    return combining + _elementwise(nest.value, variables, value)


def _attention(kernel: Attention, value: Value) -> int:
    if kernel.spans is not None and value(kernel.spans.subject.length):  # It only joins them.
        return 2 * value(kernel.spans.subject.length)
    scores = (*kernel.batch, *kernel.rows, kernel.key)
    products = 2 * (value(kernel.depth.extent) + value(kernel.column.extent))
    softmax = 3 + _price(exp(kernel.product.value))  # the maximum, the shift and the sum
    return _points(scores, value) * (products + softmax) + _elementwise(kernel.score, scores, value)


def _elementwise(root: Expr, variables: tuple[Var, ...], value: Value) -> int:
    """A part that ignores a variable is computed once for all its values. A register changes with all of them."""

    def repeats(part: Expr) -> int:
        reads_register = any(inner.op == "local" for inner in walk(part))
        return _points([var for var in variables if reads_register or var in part.free], value)

    return sum(price * repeats(part) for part in walk(root) if (price := _price(part)))


def _price(expr: Expr) -> int:
    if expr.op in EXPANSIONS and expr.dtype is FLOAT32:
        return sum(map(_price, walk(EXPANSIONS[expr.op](Register(FLOAT32).value))))
    return 0 if expr.op in _FREE else (1 + (expr.op == "fma")) * _lanes(expr.dtype)


def _lanes(dtype: DType) -> int:
    return 2 if dtype.is_float and dtype.itemsize == 8 else 1


def _points(variables: Iterable[Var], value: Value) -> int:
    return math.prod(value(var.extent) for var in variables)
