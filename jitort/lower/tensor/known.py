"""The elements of small tensors as sizes, worked out while lowering, so that shape arithmetic leaves no kernel.

It interprets the operators' own lowerings: no operator has a second definition for shapes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from jitort.ir import maths, sizes
from jitort.ir.compiled.stage import MOST_KNOWN
from jitort.ir.dtypes import BOOL, INT64, DType, convert
from jitort.ir.errors import InvalidArgument, InvalidGraph
from jitort.ir.expr import Expr, identity
from jitort.ir.guards import equal, pin, require
from jitort.ir.record import record
from jitort.ir.sizes import Atom, Comparison, Compound, Data, Size, Symbol, Symbolic
from jitort.lower.tensor import Computed, Input, Tensor, folding

_MOST_REDUCED = 64
_ROUNDINGS = "floor", "ceil", "trunc"

Sizes = Tensor | Sequence[int] | int  # an input, or the attribute that it was in an older operator set

_elements: WeakKeyDictionary[Tensor, dict[tuple[int, ...], Any]] = WeakKeyDictionary()


class NeedsData(Exception):
    """The value is not known until a kernel has run, so the node that asked belongs to a later stage."""


def unknowable(position: int) -> Size:
    """The `peek` of an input whose elements must not decide a shape. It raises NeedsData."""
    raise NeedsData


def known_sizes(values: Sizes) -> list[Size]:
    """All elements, in order. They may be symbolic."""
    if not isinstance(values, Tensor):
        return [values] if isinstance(values, int) else list(values)
    if values.dtype.is_float:
        raise InvalidGraph(f"sizes and axes must be integers, and are {values.type}")
    return [int(element) if isinstance(element, bool) else element for element in _all(values, True)]


def known_size(value: Sizes) -> Size:
    elements = known_sizes(value)
    if len(elements) != 1:
        raise InvalidArgument(f"one number is expected, and there are {len(elements)}")
    return elements[0]


def known_ints(values: Sizes) -> list[int]:
    """All elements as constants, as axes need to be. Other values get another stage."""
    return [pin(element) for element in known_sizes(values)]


def known_floats(values: Tensor | Sequence[float]) -> list[float]:
    """All elements as constants. Other values get another stage."""
    if not isinstance(values, Tensor):
        return list(values)
    if isinstance(values, Input) and values.dtype.is_float:
        return [float(values.peek(position)) for position in range(pin(values.size))]  # type: ignore[arg-type]
    elements = _all(values, True)
    if any(isinstance(element, _Ratio) for element in elements):
        raise NeedsData
    return [float(pin(element) if isinstance(element, Symbolic) else element) for element in elements]


def evident_sizes(tensor: Tensor) -> list[Size] | None:
    """The elements of a small integer tensor, if they follow from shapes with no new guard."""
    if not (isinstance(tensor.size, int) and tensor.size <= 16 and tensor.type.is_integer and tensor.type.bits >= 32):
        return None
    try:
        return _all(tensor, False)
    except NeedsData:
        return None


@record
class _Ratio:
    """The float nearest to `top / bottom`, where `bottom` is positive and `top` is small enough to be exact."""

    top: Size
    bottom: Size

    @classmethod
    def exactly(cls, value: Any) -> _Ratio:
        if isinstance(value, Symbolic):
            return cls(value, 1)
        if not isinstance(value, _Ratio) and math.isfinite(value):
            return cls(*value.as_integer_ratio())
        if isinstance(value, _Ratio) and isinstance(value.bottom, int) and value.bottom.bit_count() == 1:
            return value
        raise NeedsData


class _Pending(Exception):
    def __init__(self, tensor: Tensor, index: tuple[int, ...]) -> None:
        self.wanted = tensor, index


def _all(tensor: Tensor, may_guard: bool) -> list[Any]:
    if (array := folding.constant(tensor)) is not None:
        return array.reshape(-1).tolist()
    shape = [pin(extent) for extent in tensor.shape]
    if math.prod(shape) > MOST_KNOWN:
        raise InvalidArgument(f"a tensor of shape {shape} is too large to hold sizes")
    indices = list(itertools.product(*map(range, shape)))
    stack = [(tensor, index) for index in indices]  # A chain of any length is walked without recursion.
    while stack:
        source, index = stack[-1]
        try:
            if index not in _elements.setdefault(source, {}):
                _elements[source][index] = _element(source, index, may_guard)
            stack.pop()
        except _Pending as pending:
            stack.append(pending.wanted)
    return [_elements[tensor][index] for index in indices]


def _element(tensor: Tensor, index: tuple[int, ...], may_guard: bool) -> Any:
    if (array := folding.constant(tensor)) is not None:
        return array[index].item()
    if isinstance(tensor, Input) and may_guard and not tensor.dtype.is_float:
        element: Any = tensor.peek(pin(sizes.flatten(index, tensor.shape)))
        return not equal(element, 0) if tensor.dtype is BOOL else element
    if not isinstance(tensor, Computed):
        raise NeedsData
    outer = dict(zip(tensor.axes, index))
    if not tensor.over:
        return _Interpreter(outer, may_guard).expr(tensor.body)
    extents = [var.extent for var in tensor.over if isinstance(var.extent, int)]
    if len(extents) < len(tensor.over) or math.prod(extents) > _MOST_REDUCED or _reads_input(tensor):
        raise NeedsData  # A count of fed values would otherwise guard on each of them.
    points = [outer | dict(zip(tensor.over, point)) for point in itertools.product(*map(range, extents))]
    start, combine = identity(tensor.combiner, tensor.dtype), _Interpreter(outer, may_guard).operation
    found = [_Interpreter(point, may_guard).expr(tensor.body) for point in points] or [start.subject]
    return reduce(lambda a, b: combine(tensor.combiner, [start, start], [a, b]), found)


def _reads_input(tensor: Tensor) -> bool:
    found, pending = {tensor}, [tensor]
    while pending and not isinstance(pending[-1], Input):
        fresh = [source for source in pending.pop().sources if source not in found]
        found.update(fresh)
        pending += fresh
    return bool(pending)


class _Interpreter:
    """One element. A value is a Python number, a symbolic size if it is whole, or else a ratio of sizes."""

    def __init__(self, index: dict[Any, int], may_guard: bool) -> None:
        self.index, self.may_guard = index, may_guard
        self.done: dict[Expr, Any] = {}

    def size(self, size: Size) -> Size:
        return sizes.replace(size, self.atom)

    def atom(self, atom: Atom) -> Size:
        if isinstance(atom, Data):
            return self.expr(atom.expr)
        if isinstance(atom, Compound):
            return sizes.compound(atom.op, self.size(atom.left), self.size(atom.right))
        if not isinstance(atom, Symbol) and atom not in self.index:
            raise NeedsData  # the counter of a loop
        return self.index.get(atom, atom)

    def truth(self, condition: bool | Comparison) -> bool:
        if isinstance(condition, Comparison) and not self.may_guard:
            raise NeedsData
        return bool(condition)

    def equal(self, a: Size, b: Size) -> bool:
        if a != b and not self.may_guard and (a > b) is not True and (a < b) is not True:
            raise NeedsData
        return equal(a, b)

    def expr(self, expr: Expr) -> Any:
        if expr not in self.done:
            self.done[expr] = self.evaluate(expr)
        return self.done[expr]

    def evaluate(self, expr: Expr) -> Any:
        match expr.op:
            case "const":
                return expr.subject
            case "index":
                return self.size(expr.indices[0])
            case "natural":
                return self.truth(self.size(expr.indices[0]) >= 0)
            case "read":
                return self.read(expr.subject, [self.size(index) for index in expr.indices])
            case "when" | "select":
                return self.expr(expr.args[1 if self.expr(expr.args[0]) else 2])
            case "check":
                if not self.may_guard and not self.expr(expr.args[0]):
                    raise NeedsData
                shown = map(self.expr, expr.args[2:])
                require(self.expr(expr.args[0]), expr.subject.text, *shown, error=expr.subject.error)
                return self.expr(expr.args[1])
            case "cast":
                return self.cast(expr, self.expr(expr.args[0]))
        return self.operation(expr.op, expr.args, [self.expr(arg) for arg in expr.args])

    def read(self, tensor: Tensor, index: list[Size]) -> Any:
        fixed = tuple(i for i in index if isinstance(i, int))
        if len(fixed) < len(index):
            raise NeedsData
        if fixed not in _elements.get(tensor, ()):
            raise _Pending(tensor, fixed)
        return _elements[tensor][fixed]

    def cast(self, expr: Expr, value: Any) -> Any:
        dtype = expr.dtype
        if isinstance(value, _Ratio):
            if not dtype.is_integer:
                exact = _Ratio.exactly(value)
                return self.cast(expr, exact.top) if dtype is BOOL else self.ratio(exact.top, exact.bottom, dtype)
            value = self.rounded("trunc", value)
        if not isinstance(value, Symbolic):
            return convert(np.array(value, expr.args[0].dtype.numpy), dtype).item()
        if dtype is BOOL:
            return not self.equal(value, 0)
        return self.fitting(value, dtype)

    def fitting(self, value: Size, dtype: DType) -> Size:
        """The value, provided that the type holds it without rounding or wrapping around."""
        limit = (1 << 24 if dtype.bits == 32 else 1 << 53) if dtype.is_float else int(dtype.highest)  # exact so far
        fits = dtype is INT64 or (self.truth(value <= limit) and self.truth(value >= int(max(-limit, dtype.lowest))))
        if not fits:
            raise NeedsData
        return value

    def operation(self, op: str, operands: Sequence[Expr], args: list[Any]) -> Any:
        if maths.calls_library(op, operands[0].dtype):
            raise NeedsData
        if op in folding.OPERATIONS and not any(isinstance(arg, Symbolic | _Ratio) for arg in args):
            with np.errstate(all="ignore"):
                arrays = [np.array(arg, operand.dtype.numpy) for arg, operand in zip(args, operands)]
                return folding.OPERATIONS[op](*arrays).item()
        if operands[0].dtype.is_float:
            return self.float_operation(op, operands[0].dtype, args)
        if operands[0].dtype.kind != "i" or operands[0].dtype.bits < 32:
            raise NeedsData  # It might wrap around.
        a, b = args[0], args[-1]
        match op:
            case "add" | "sub" | "mul" | "neg":
                return self.fitting(folding.OPERATIONS[op](*args), operands[0].dtype)
            case "min" | "max":
                return sizes.compound(op, a, b)
            case "abs":
                return a if self.truth(a >= 0) else -a
            case "lt" | "le":
                return self.truth(a < b if op == "lt" else a <= b)
            case "eq" | "ne":
                return self.equal(a, b) == (op == "eq")
            case "div" | "rem" if self.truth(a >= 0) and self.truth(b > 0):
                return a // b if op == "div" else a % b
        raise NeedsData

    def float_operation(self, op: str, dtype: DType, args: list[Any]) -> Any:
        if op in (*_ROUNDINGS, "rint") and isinstance(args[0], Symbolic):
            return args[0]
        if op in _ROUNDINGS:
            return self.rounded(op, args[0])
        a, b = _Ratio.exactly(args[0]), _Ratio.exactly(args[-1])
        left, right, bottom = a.top * b.bottom, b.top * a.bottom, a.bottom * b.bottom
        match op:
            case "add" | "sub":
                return self.ratio(folding.OPERATIONS[op](left, right), bottom, dtype)
            case "neg":
                return self.ratio(-a.top, a.bottom, dtype)
            case "mul":
                return self.ratio(a.top * b.top, bottom, dtype)
            case "div" if self.truth(right > 0):
                return self.ratio(left, right, dtype)
            case "min" | "max":
                return self.ratio(sizes.compound(op, left, right), bottom, dtype)
            case "lt" | "le":
                return self.truth(left < right if op == "lt" else left <= right)
            case "eq" | "ne":
                return self.equal(left, right) == (op == "eq")
        raise NeedsData

    def ratio(self, top: Size, bottom: Size, dtype: DType) -> Any:
        self.fitting(2 * top, dtype)  # With a bit to spare, a quotient never rounds to a whole number.
        if isinstance(top, int) and isinstance(bottom, int):
            return float(dtype.numpy.type(top / bottom))
        whole = top // bottom
        if whole * bottom != top:
            return _Ratio(top, bottom)
        return float(whole) if isinstance(whole, int) else whole

    def rounded(self, op: str, value: _Ratio) -> Size:
        down = op == "floor" or (op == "trunc" and self.truth(value.top >= 0))
        return value.top // value.bottom if down else sizes.ceil_div(value.top, value.bottom)
