"""Evaluates constant tensors with numpy, from the same expressions that kernels are made of.

It uses only operations whose results IEEE 754 fixes, so every machine folds to the same bits.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import xxhash

from jitort.graph.limits import MAX_FOLDED, MAX_FOLDED_FROM_LITTLE, MAX_FOLDED_GROWTH
from jitort.ir import maths, sizes
from jitort.ir.dtypes import FLOAT32, convert
from jitort.ir.expr import Expr, identity, node
from jitort.ir.sizes import Atom, Data, Size, Var
from jitort.lower.tensor import Computed, Constant, Tensor, ancestors, variables

_ALWAYS_FOLDED = 1 << 16  # elements
_PART = 1 << 13  # elements

_digests: WeakKeyDictionary[Tensor, str] = WeakKeyDictionary()
_largest_steps: WeakKeyDictionary[Tensor, int] = WeakKeyDictionary()
_small_values: WeakKeyDictionary[Tensor, np.ndarray] = WeakKeyDictionary()


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _fma(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    if a.dtype != np.float32:
        return a * b + c
    product = np.float64(a) * b  # It is exact.
    total = np.asarray(product + c)
    error = (product - (total - (total - product))) + (c - (total - product))
    # An inexact sum is made odd, so that rounding it again gives what rounding once would.
    is_even = total.view(np.int64) & 1 == 0
    return np.where(is_even & (abs(error) > 0), np.nextafter(total, error * np.inf), total).astype(np.float32)


def _expanded(op: str, x: np.ndarray) -> np.ndarray:
    """A function of `ir.maths`, in parts small enough for its many intermediate values to stay in the cache."""
    argument, flat = node("local", FLOAT32), x.reshape(-1)
    formula, result = maths.EXPANSIONS[op](argument), np.empty(x.size, np.float32)
    for start in range(0, x.size, _PART):
        evaluation = _Evaluation((), {})
        evaluation.done[argument] = flat[start : start + _PART]
        result[start : start + _PART] = evaluation.expr(formula)
    return result.reshape(x.shape)


OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "lt", "le", "eq", "ne", "xor")},
    **{name: getattr(np, name) for name in ("sqrt", "floor", "ceil", "trunc", "rint")},
    **{name: partial(_expanded, name) for name in maths.EXPANSIONS},
    "div": _divide,
    "rem": np.fmod,
    "min": lambda a, b: np.where((a < b) | (a != a), a, b),  # np.minimum picks either zero, by the processor.
    **dict.fromkeys(("max", "larger"), lambda a, b: np.where((a > b) | (a != a), a, b)),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "not": np.invert,
    "flip": lambda a: (a.astype(np.uint8) ^ np.uint8(128)).astype(np.uint8 if a.dtype == np.int8 else np.int8),
    "shl": np.left_shift,
    "shr": np.right_shift,
    "fma": _fma,
    "select": np.where,
}
_REDUCTIONS: dict[str, Any] = {
    "add": np.add,
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "larger": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
}


def worth_folding(tensor: Tensor) -> bool:
    """Whether to keep the values rather than compute them in each run: not if far larger than their sources."""
    if not tensor.is_constant or not isinstance(tensor, Computed):
        return tensor.is_constant
    is_compact = tensor.pinned or _work(tensor) <= max(8 * sum(map(_work, tensor.sources)), _ALWAYS_FOLDED)
    return is_compact and _is_within_limits(tensor)


def _is_within_limits(tensor: Tensor) -> bool:
    """Whether every step of folding it is small enough. A few bytes of a file can describe a constant of any size."""
    for each in ancestors([tensor], _largest_steps):
        if each not in _largest_steps:
            _largest_steps[each] = max([_work(each), *[_largest_steps[source] for source in each.sources]])
    if (largest := _largest_steps[tensor]) <= MAX_FOLDED_FROM_LITTLE:
        return True
    weights = sum(_work(each) for each in ancestors([tensor]) if isinstance(each, Constant))
    return largest <= min(MAX_FOLDED, MAX_FOLDED_GROWTH * weights)


def constant(tensor: Tensor | None) -> np.ndarray | None:
    """The tensor's values, if they are the same in every run. Do not write to them."""
    return fold(tensor) if tensor is not None and worth_folding(tensor) else None


def fold(tensor: Tensor) -> np.ndarray:
    values: dict[Tensor, np.ndarray] = {}
    order = ancestors([tensor], _small_values)
    last_reader = {source: each for each in order for source in each.sources}
    for each in order:
        if each in _small_values or isinstance(each, Constant):
            values[each] = each.load() if isinstance(each, Constant) else _small_values[each]
            continue
        assert isinstance(each, Computed)
        with np.errstate(all="ignore"):
            values[each] = _Evaluation((*variables(each.axes), *each.over), values).result(each)
        if values[each].size <= 64:
            _small_values[each] = values[each].copy()
        for source in each.sources:
            if last_reader[source] is each:
                del values[source]
    return values[tensor]


def digest(tensor: Tensor) -> str:
    """Names a constant by how it is made, so that it need not be folded to be looked up."""
    for each in ancestors([tensor], _digests):
        if each not in _digests:
            _digests[each] = each.digest() if isinstance(each, Constant) else _digest_of_recipe(each)
    return _digests[tensor]


def _digest_of_recipe(tensor: Any) -> str:
    names: dict[Any, str] = {var: f"i{n}" for n, var in enumerate((*tensor.axes, *tensor.over))}

    def name(part: Any) -> str:
        if isinstance(part, Data):
            return name(part.expr)
        if part not in names:
            subject = _digests[part.subject] if part.op == "read" else part.subject if part.op == "const" else ""
            inside = [*map(name, part.args), *[sizes.spell(index, name) for index in part.indices]]
            names[part] = xxhash.xxh3_128_hexdigest(f"{part.op} {part.dtype} {subject} {inside}".encode())
        return names[part]

    recipe = f"{tensor.shape} {tensor.combiner} {[var.extent for var in tensor.over]} {name(tensor.body)}"
    return xxhash.xxh3_128_hexdigest(recipe.encode())


def _work(tensor: Tensor) -> int:
    over = tensor.over if isinstance(tensor, Computed) else ()
    return sizes.fixed(tensor.size * sizes.product(var.extent for var in over))


def _is_linear(index: Size) -> bool:
    return all(len(monomial) < 2 and all(isinstance(atom, Var) for atom in monomial) for monomial in sizes.terms(index))


class _Evaluation:
    """One tensor's body for all indices at once. Each loop variable runs along an array axis of its own."""

    def __init__(self, variables: tuple[Var, ...], values: dict[Tensor, np.ndarray]) -> None:
        self.variables, self.values = variables, values
        self.extents = [sizes.fixed(var.extent) for var in self.variables]
        self.done: dict[Expr, np.ndarray] = {}
        self.active: Any = True  # the mask of indices at which the enclosing `when`s hold

    def result(self, tensor: Computed) -> np.ndarray:
        empty = np.zeros((), tensor.dtype.numpy)
        everything = np.broadcast_to(empty if 0 in self.extents else self.expr(tensor.body), self.extents)
        if tensor.over:
            axes, start = tuple(range(-len(tensor.over), 0)), identity(tensor.combiner, tensor.dtype).subject
            everything = _REDUCTIONS[tensor.combiner].reduce(everything, axes, empty.dtype, initial=start)
            if tensor.dtype.is_float and tensor.combiner in ("min", "max", "larger"):
                everything = everything + 0  # Of two zeros, processors pick different ones.
        return np.asarray(everything).reshape([sizes.fixed(extent) for extent in tensor.shape])

    def atom(self, atom: Atom) -> np.ndarray:
        if isinstance(atom, Data):
            return self.expr(atom.expr)
        place = self.variables.index(atom)
        return np.arange(self.extents[place]).reshape(-1, *[1] * (len(self.variables) - place - 1))

    def size(self, size: Size) -> np.ndarray:
        return np.asarray(sizes.evaluate(size, self.atom), np.int64)

    def expr(self, expr: Expr) -> np.ndarray:
        if expr not in self.done:
            self.done[expr] = np.asarray(self.operation(expr)).astype(expr.dtype.numpy, copy=False)
        return self.done[expr]

    def operation(self, expr: Expr) -> Any:
        match expr.op:
            case "const":
                return np.array(expr.subject, expr.dtype.numpy)
            case "index":
                return self.size(expr.indices[0])
            case "natural":
                return self.size(expr.indices[0]) >= 0
            case "read":
                return self.read(self.values[expr.subject], expr.indices)
            case "when":
                test = self.expr(expr.args[0])
                if test.all():
                    return self.expr(expr.args[1])
                return np.where(test, self.under(test, expr.args[1]), self.under(~test, expr.args[2]))
        args = [self.expr(arg) for arg in expr.args]
        match expr.op:
            case "check":
                failed, *shown = np.broadcast_arrays(self.active & ~args[0], *args[2:])
                if failed.any():
                    text = expr.subject.text
                    raise expr.subject.error(text.format(shown[0][failed][0]) if shown else text)
                return args[1]
            case "cast":
                return convert(args[0], expr.dtype)
            case "bitcast":
                return args[0].view(expr.dtype.numpy)
        return OPERATIONS[expr.op](*args)

    def under(self, test: np.ndarray, expr: Expr) -> np.ndarray:
        outer, self.active = self.active, self.active & test
        try:
            return self.expr(expr)
        finally:
            self.active = outer

    def read(self, array: np.ndarray, index: tuple[Size, ...]) -> np.ndarray:
        if array.size == 0:
            return np.zeros((), array.dtype)
        if (view := self.view(array, index)) is not None:
            return view
        return array[tuple(np.clip(self.size(i), 0, n - 1) for i, n in zip(index, array.shape))]

    def view(self, array: np.ndarray, index: tuple[Size, ...]) -> np.ndarray | None:
        """The elements without a gather, if they lie evenly. Those out of range are of no account."""
        if not all(map(_is_linear, index)):  # The quotients of a reshape cancel in the flat position.
            position = sizes.flatten(index, array.shape)
            return self.view(array.reshape(-1), (position,)) if _is_linear(position) else None
        limits = [*map(sizes.bounds, index)]
        widths = [(int(max(-low, 0)), int(max(high + 1 - n, 0))) for (low, high), n in zip(limits, array.shape)]
        if math.prod(n + sum(pair) for n, pair in zip(array.shape, widths)) > 2 * array.size + _ALWAYS_FOLDED:
            return None
        steps = [[sizes.terms(i).get((var,), 0) for var in self.variables] for i in index]
        array = np.pad(array, widths) if any(map(any, widths)) else array
        starts: Any = (*[slice(sizes.terms(i).get((), 0) + before, None) for i, (before, _) in zip(index, widths)], ...)
        strides = [sum(map(operator.mul, array.strides, column)) for column in zip(*steps)] or [0] * len(self.extents)
        shape = [extent if stride else 1 for extent, stride in zip(self.extents, strides)]
        return np.lib.stride_tricks.as_strided(array[starts], shape, strides, writeable=False)
