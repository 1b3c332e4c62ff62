"""Expressions: what one element is.

Equal expressions are one object, so identity is equality and shared parts are visited once. The functions here also
take tensors, and then work element by element.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import field
from functools import partial, reduce
from typing import Any, Self, TypeAlias, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from jitort.ir import sizes
from jitort.ir.dtypes import BOOL, FLOAT32, INT64, UINT8, DType, convert
from jitort.ir.errors import Error, InvalidArgument, InvalidGraph
from jitort.ir.record import mutable_record
from jitort.ir.sizes import Atom, Comparison, Compound, Data, Shape, Size, Symbolic

Scalar: TypeAlias = "Expr | bool | int | float | Symbolic | Comparison"
V = TypeVar("V", bound="Operand")

COMPARISONS = frozenset({"lt", "le", "eq", "ne"})
# Beside arithmetic, an expression is one of these:
#   const          the number `subject`
#   index          the int64 value of `indices[0]`
#   natural        whether `indices[0] >= 0`
#   read           the element at `indices` of the tensor `subject`; fusion turns it into a load or inlines it
#   load, address  the element at `indices[0]` of the buffer `subject`, and where it lies; a load of a wider type
#                  than the buffer's takes several neighbours
#   local          the current value of the register `subject`
#   when           like select, but only the chosen side is evaluated
#   check          `args[1]`, provided that `args[0]` holds; otherwise the kernel stops with the failure `subject`
#   across         the lanes of a vector, combined by the operation `subject`
#   shuffle        of the lanes of two vectors, numbered through, those that `subject` lists
#   flip           the uint8 that is 128 more than an int8, or the int8 that is 128 less than a uint8
#   from_half, to_half   between a float16's bits and float32, only for targets that have instructions for it
#   dot_*, block_*   products of the narrow elements within words: see `codegen.llvm.dots`
#   opaque         `args[0]`, of which LLVM may assume nothing
#   libm           the function that has the name `subject` in the C library: see `ir.maths`
#   external       that library's own function
#   call           the native function at the address `args[0]`, given the other arguments


class Operand:
    """Python's operators, for expressions and tensors alike. Identity keeps `==`, so equality is `eq`."""

    __slots__ = ()
    __array_ufunc__ = None  # A numpy scalar on the left defers to us.
    dtype: DType

    def lift(self, function: Callable[..., Expr], *operands: Any) -> Self:
        """`function` of the operands' elements. `self` is one of the operands."""
        raise NotImplementedError

    def __add__(self, other: Any) -> Self:
        return apply("add", self, other)

    def __radd__(self, other: Any) -> Self:
        return apply("add", other, self)

    def __sub__(self, other: Any) -> Self:
        return apply("sub", self, other)

    def __rsub__(self, other: Any) -> Self:
        return apply("sub", other, self)

    def __mul__(self, other: Any) -> Self:
        return apply("mul", self, other)

    def __rmul__(self, other: Any) -> Self:
        return apply("mul", other, self)

    def __truediv__(self, other: Any) -> Self:
        """Integers are divided as in C, except that no divisor traps."""
        return apply("div", self, other)

    def __rtruediv__(self, other: Any) -> Self:
        return apply("div", other, self)

    def __neg__(self) -> Self:
        return apply("neg", self)

    def __abs__(self) -> Self:
        return apply("abs", self)

    def __invert__(self) -> Self:
        return apply("not", self)

    def __and__(self, other: Any) -> Self:
        return apply("and", self, other)

    def __or__(self, other: Any) -> Self:
        return apply("or", self, other)

    def __xor__(self, other: Any) -> Self:
        return apply("xor", self, other)

    __rand__, __ror__ = __and__, __or__

    def __lshift__(self, other: Any) -> Self:
        return apply("shl", self, other)

    def __rshift__(self, other: Any) -> Self:
        return apply("shr", self, other)

    def __lt__(self, other: Any) -> Self:
        return apply("lt", self, other)

    def __le__(self, other: Any) -> Self:
        return apply("le", self, other)

    def __gt__(self, other: Any) -> Self:
        return apply("lt", other, self)

    def __ge__(self, other: Any) -> Self:
        return apply("le", other, self)

    def eq(self, other: Any) -> Self:
        return apply("eq", self, other)

    def ne(self, other: Any) -> Self:
        return apply("ne", self, other)

    def __bool__(self) -> bool:
        raise TypeError("a value has no truth until it is computed: use `where` or `when`")


class Expr(Operand):
    """`parts` are the expressions directly inside this one, those within its indices too."""

    __slots__ = "__weakref__", "args", "dtype", "free", "indices", "op", "parts", "subject"

    def __init__(self, op: str, dtype: DType, args: tuple[Expr, ...], indices: Shape, subject: Any) -> None:
        self.op, self.dtype, self.args, self.indices, self.subject = op, dtype, args, indices, subject
        free, self.parts = sizes.NO_ATOMS, args
        for index in indices:
            if not isinstance(index, int):
                free = free | index.free if free else index.free
        if Data in map(type, free):
            self.parts = *args, *[atom.expr for index in indices for atom in _data_in(index)]
        for arg in args:
            if not arg.free <= free:  # Sets are shared where they can be, which spares the garbage collector.
                free = free | arg.free if free else arg.free
        self.free: frozenset[Atom] = free

    def lift(self, function: Callable[..., Expr], *operands: Any) -> Any:
        return function(*operands)

    def cast(self, dtype: DType) -> Expr:
        """Convert as `dtypes.convert` does, to a type that generated code computes in."""
        if dtype is self.dtype:
            return self
        if self.op == "const":
            return const(convert(np.array(self.subject, self.dtype.numpy), dtype).item(), dtype)
        return node("cast", dtype, (self,))

    def bitcast(self, dtype: DType) -> Expr:
        return self if dtype is self.dtype else node("bitcast", dtype, (self,))

    def as_byte(self, dtype: DType) -> Expr:
        """An int8 or uint8 as either, with the ends of the two ranges matched."""
        if dtype is self.dtype:
            return self
        if self.op == "const":
            return const(self.subject + (128 if dtype is UINT8 else -128), dtype)
        return self.args[0] if self.op == "flip" else node("flip", dtype, (self,))


@mutable_record
class KernelError:
    """Why a kernel may stop. The serial number tells which node it comes from."""

    text: str
    error: type[Error] = InvalidArgument
    shows_number: bool = False  # in the braces of the text
    serial: int = field(default_factory=lambda: next(sizes.serials))


_nodes: WeakValueDictionary[tuple, Expr] = WeakValueDictionary()


def node(op: str, dtype: DType, args: tuple[Expr, ...] = (), indices: Shape = (), subject: Any = None) -> Expr:
    key = op, dtype, args, indices, repr(subject) if op == "const" else subject  # The text tells -0.0 from 0.0.
    found = _nodes.get(key)
    if found is None:
        found = _nodes[key] = Expr(op, dtype, args, indices, subject)
    return found


def const(value: Any, dtype: DType) -> Expr:
    if dtype.is_float:
        value = float(dtype.numpy.type(value)) if abs(value) < 3e38 else _near_overflow(value, dtype)
    elif dtype is BOOL:
        value = bool(value)
    else:
        value = (int(value) - int(dtype.lowest)) % (1 << dtype.bits) + int(dtype.lowest)
    return node("const", dtype, subject=value)


def _near_overflow(value: float, dtype: DType) -> float:
    with np.errstate(over="ignore"):
        return float(dtype.numpy.type(value))


def as_expr(value: Scalar, dtype: DType | None = None) -> Expr:
    """A number, size or comparison as an expression, of the given type or else of its natural one."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, Comparison):
        return node("natural", BOOL, indices=(value.margin,)).cast(dtype or BOOL)
    if isinstance(value, Symbolic):
        exact = value.expr if isinstance(value, Data) else node("index", INT64, indices=(value,))
        return exact.cast(dtype or INT64)
    return const(value, dtype or (BOOL if isinstance(value, bool) else INT64 if isinstance(value, int) else FLOAT32))


def as_index(value: Expr) -> Size:
    """An integer expression as an index. It is not checked: see `checked`."""
    value = value.cast(INT64)
    if value.op in ("const", "index"):
        return value.subject if value.op == "const" else value.indices[0]
    return sizes.interned(Data, value)


def lift(function: Callable[..., Expr], *operands: Any) -> Any:
    """Call `function` on expressions, or on each element if an operand is a tensor."""
    for operand in operands:
        if isinstance(operand, Operand) and not isinstance(operand, Expr):
            return operand.lift(function, *operands)
    return function(*operands)


def apply(op: str, *operands: Any) -> Any:
    for operand in operands:
        if isinstance(operand, Operand) and not isinstance(operand, Expr):
            return operand.lift(partial(apply, op), *operands)
    return _operation(op, _alike(op, operands))


def _alike(op: str, operands: tuple[Scalar, ...]) -> tuple[Expr, ...]:
    dtypes = {operand.dtype for operand in operands if isinstance(operand, Expr)}
    if len(dtypes) > 1:
        raise InvalidGraph(f"the operands of {op} differ in type: {' and '.join(sorted(map(str, dtypes)))}")
    dtype = dtypes.pop() if dtypes else FLOAT32 if any(isinstance(operand, float) for operand in operands) else None
    return tuple([operand if isinstance(operand, Expr) else as_expr(operand, dtype) for operand in operands])


def _operation(op: str, args: tuple[Expr, ...]) -> Expr:
    dtype = args[0].dtype
    if op in ("mul", "div") or (op == "and" and dtype is BOOL) or (op == "add" and not dtype.is_float):
        neutral = int(op != "add")
        if args[1].op == "const" and args[1].subject == neutral:
            return args[0]
        if args[0].op == "const" and args[0].subject == neutral and op != "div":
            return args[1]
    return node(op, BOOL if op in COMPARISONS else dtype, args)


def _choice(op: str, condition: Scalar, yes: Scalar, no: Scalar) -> Expr:
    test, (first, second) = as_expr(condition), _alike(op, (yes, no))
    if test.dtype is not BOOL:
        raise InvalidGraph(f"a condition must be bool, and is {test.dtype}")
    if test.op == "const":
        return first if test.subject else second
    return node(op, first.dtype, (test, first, second))


def where(condition: Any, yes: Any, no: Any) -> Any:
    """Evaluate both sides, and keep one."""
    return lift(lambda *elements: _choice("select", *elements), condition, yes, no)


def when(condition: Scalar, yes: Scalar, no: Scalar) -> Expr:
    """Evaluate only the side that is chosen, so the other may read out of bounds."""
    return _choice("when", condition, yes, no)


def all_of(*conditions: Scalar) -> Expr:
    tests = [as_expr(condition) for condition in conditions]
    if any(test.op == "const" and not test.subject for test in tests):
        return const(False, BOOL)
    return reduce(lambda a, b: a & b, tests, const(True, BOOL))


def inside(index: Size, extent: Size) -> Expr:
    return all_of(index >= 0, index < extent)


def check(condition: Scalar, value: Expr, failure: KernelError, *shown: Expr) -> Expr:
    """`shown` is the integer for a failure that shows one."""
    test = as_expr(condition)
    if test.op == "const" and test.subject:
        return value
    return node("check", value.dtype, (test, value, *[each.cast(INT64) for each in shown]), (), failure)


def check_below(index: Expr, limit: Size, text: str) -> Expr:
    """An integer from 0 up to the limit. The braces in the error's text show one that is not."""
    return check((index >= 0) & (index < limit), index, KernelError(text, shows_number=True), index)


def checked(position: Expr, extent: Size) -> Size:
    """Data as an index into an axis. A negative one counts from the end, and one out of range is an error."""
    position = position.cast(INT64)
    wrapped = where(position < 0, position + extent, position)
    axis = f"a dimension of {extent}" if isinstance(extent, int) else "the axis that it indexes"
    failure = KernelError(f"the index {{}} is out of range for {axis}", shows_number=True)
    return as_index(check((wrapped >= 0) & (wrapped < extent), wrapped, failure, position))


def maximum(a: V, b: Any) -> V:
    """The larger, or NaN if either is."""
    return apply("max", a, b)


def minimum(a: V, b: Any) -> V:
    return apply("min", a, b)


def clamp(x: V, low: Any, high: Any) -> V:
    return minimum(maximum(x, low), high)


def fma(a: V, b: Any, c: Any) -> V:
    """`a * b + c`, rounded once where the target can."""
    return apply("fma", a, b, c)


def _unary(op: str) -> Callable[[V], V]:
    return lambda x: apply(op, x)


sqrt, floor, ceil, trunc, rint = map(_unary, ("sqrt", "floor", "ceil", "trunc", "rint"))
exp, log, tanh, erf = map(_unary, ("exp", "log", "tanh", "erf"))


def libm(name: str, *operands: Any) -> Any:
    """A function of the C maths library, such as `sin`."""

    def element(*elements: Scalar) -> Expr:
        args = _alike(name, elements)
        if not args[0].dtype.is_float:
            raise InvalidGraph(f"{name} needs floats, and has {args[0].dtype}")
        return node("libm", args[0].dtype, args, subject=name)

    return lift(element, *operands)


def across(op: str, vector: Expr) -> Expr:
    return node("across", vector.dtype, (vector,), subject=op)


def identity(op: str, dtype: DType) -> Expr:
    """Where a reduction by `op` starts. "larger" is a maximum that may pass over NaN, and is cheaper for that."""
    start = {"add": 0, "or": 0, "mul": 1, "and": 1, "min": dtype.highest, "max": dtype.lowest, "larger": dtype.lowest}
    return const(start[op], dtype)


def walk(*roots: Expr) -> list[Expr]:
    """Every expression within the roots, once, parents first."""
    seen: dict[Expr, None] = {}
    pending = list(roots[::-1])
    while pending:
        if (expr := pending.pop()) not in seen:
            seen[expr] = None
            pending += expr.parts[::-1]
    return list(seen)


def cost(expr: Expr) -> int:
    """About how many instructions an element takes."""
    prices = {"const": 0, "exp": 12, "log": 16, "tanh": 16, "erf": 16, "libm": 40, "call": 100, "div": 4, "sqrt": 4}
    return math.ceil(sum(prices.get(part.op, 1) for part in walk(expr)))


def _data_in(index: Size) -> list[Data]:
    return sorted((atom for atom in sizes.free(index) if isinstance(atom, Data)), key=lambda atom: atom.serial)


class Rewriter:
    """Rebuilds expressions with `values` for some atoms, and with `rule(expr)` wherever that is not None.

    The rule sees an expression whose parts are already rewritten.
    """

    def __init__(self, values: Mapping[Any, Size], rule: Callable[[Expr], Expr | None] | None = None) -> None:
        self.values, self.rule = values, rule
        self.changing = frozenset(values)
        self.done: dict[Expr, Expr] = {}

    def __call__(self, expr: Expr) -> Expr:
        if self.rule is None and self.changing.isdisjoint(expr.free):
            return expr
        result = self.done.get(expr)
        if result is None:
            args, indices = expr.args and tuple([self(arg) for arg in expr.args]), expr.indices
            if len(expr.parts) > len(args) or not self.changing.isdisjoint(expr.free):
                indices = indices and tuple(map(self.size, indices))
            result = expr if args == expr.args and indices == expr.indices else _rebuild(expr, args, indices)
            if self.rule is not None:
                # If it has collapsed to one of its parts, the rule has seen that already.
                collapsed = result in args or (expr.op == "index" and isinstance(indices[0], Data))
                if not collapsed and (ruled := self.rule(result)) is not None:
                    result = ruled
            self.done[expr] = result
        return result

    def size(self, size: Size) -> Size:
        if isinstance(size, int):
            return size
        return self._atom(size) if isinstance(size, Atom) else sizes.replace(size, self._atom)

    def _atom(self, atom: Atom) -> Size:
        if isinstance(atom, Data):
            return as_index(self(atom.expr))
        if isinstance(atom, Compound):
            left, right = self.size(atom.left), self.size(atom.right)
            return atom if left is atom.left and right is atom.right else sizes.compound(atom.op, left, right)
        return self.values.get(atom, atom)


def _rebuild(expr: Expr, args: tuple[Expr, ...], indices: Shape) -> Expr:
    match expr.op:
        case "index":
            return as_expr(indices[0])
        case "natural":
            return as_expr(indices[0] >= 0)
        case "when" | "select":
            return _choice(expr.op, *args)
        case "cast":
            return args[0].cast(expr.dtype)
        case "flip":
            return args[0].as_byte(expr.dtype)
        case "and" if expr.dtype is BOOL:
            return all_of(*args)
    return node(expr.op, expr.dtype, args, indices, expr.subject)
