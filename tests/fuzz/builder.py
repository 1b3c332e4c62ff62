"""Grows a graph by random moves, while tracking the shape that each value has in each call."""

import itertools
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from onnx import helper

from .case import CALLS, Case, Value, is_fixed, random_array

FLOAT, DOUBLE, HALF, INT32, INT64, UINT8, BOOL = map(np.dtype, ("f4", "f8", "f2", "i4", "i8", "u1", "?"))
FLOATS = FLOAT, DOUBLE
NUMBERS = *FLOATS, INT32, INT64
MOVES = []

_MOST_ELEMENTS = 200_000
_MOST_TRIES = 500  # No move fits some values.
_SIZES = 1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12, 15, 16, 16, 17, 24, 31, 32, 33, 48, 64, 65, 100, 130


class Unfit(Exception):
    """The move does not apply to this value."""


def need(condition):
    if not np.all(condition):
        raise Unfit


def move(weight, dtypes=None):
    """Register a function that takes the builder and a value, and returns a new value."""

    def register(function):
        MOVES.extend([(function, dtypes)] * weight)
        return function

    return register


def shape_of(*sizes):
    return np.array([np.broadcast_to(size, CALLS) for size in sizes], np.int64).reshape(-1, CALLS)


def broadcast(a, b):
    rank = max(len(a), len(b))
    a, b = (shape_of(*[1] * (rank - len(shape)), *shape) for shape in (a, b))
    need((a == b) | (a == 1) | (b == 1))
    return np.where(a == 1, b, a)


class Builder:
    def __init__(self, seed):
        self.seed, self.random = seed, np.random.default_rng(seed)
        self.nodes, self.weights, self.fed = [], {}, {}
        self.visible = []
        self.depth = 0
        self._numbers = itertools.count()
        self._open_sizes = [self._open_size() for _ in range(self.pick(0, 1, 1, 2, 3))]

    def case(self):
        dtype = self.pick(*[FLOAT] * 12, DOUBLE, INT32, INT64, UINT8, HALF)
        shape = self.shape(self.pick(1, 2, 2, 3, 3, 3, 4, 4, 4, 5), self.pick(500, 5000, 5000, 60_000))
        last = self.input(shape, dtype)
        for _ in range(self.between(2, 12)):
            last = self.grow(last if self.chance(0.8) else self.pick(*self.visible))
        read = {name for node in self.nodes for name in node.input}
        computed = [value.name for value in self.visible if value.name not in self.fed]
        outputs = [name for name in computed if name == last.name or self.chance(0.08 if name in read else 0.7)]
        values = self.fed | {value.name: value for value in self.visible}
        return Case(self.seed, tuple(self.nodes), self.weights, values, frozenset(self.fed), tuple(outputs))

    def grow(self, x, keep_shape=False):
        """The result of some move. Whatever a move that did not fit has added is left unused."""
        for _ in range(_MOST_TRIES):
            (function, dtypes), visible = self.pick(*MOVES), len(self.visible)
            try:
                need(dtypes is None or x.dtype in dtypes)
                result = self.tamed(function(self, x))
                need(not keep_shape or (result.dtype == x.dtype and np.array_equal(result.shape, x.shape)))
                return result
            except Unfit:
                del self.visible[visible:]
        return x

    def tamed(self, x):
        """Large numbers would overflow, or magnify rounding errors in what follows."""
        if x.scale <= 6 or x.dtype not in NUMBERS:
            return x
        if x.dtype in FLOATS:
            return self.op("Mul", x, self.constant(1 / x.scale, x.dtype), scale=1)
        return self.op("Mod", x, self.constant(7, x.dtype), scale=1)

    # Chance

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def axis(self, x):
        need(x.rank > 0)
        return self.pick(-1, self.between(-x.rank, x.rank - 1), self.between(0, x.rank - 1))

    def size(self):
        return self.pick(*self._open_sizes) if self._open_sizes and self.chance(0.35) else self.pick(*_SIZES)

    def shape(self, rank, most):
        while (shape := shape_of(*[self.size() for _ in range(rank)])).prod(0).max() > most:
            pass
        return shape

    def _open_size(self):
        least = self.pick(0, 1, 1, 5)
        sizes = [least, max(least, 1), self.between(least + 2, 9), self.between(least + 2, 40)]
        return self.random.permutation(sizes)

    # Values

    def name(self, stem):
        return f"{stem.lower()}{next(self._numbers)}"

    def input(self, shape, dtype):
        need(shape.prod(0) <= _MOST_ELEMENTS)
        value = Value(self.name("x"), dtype, shape)
        self.fed[value.name] = value
        self.visible.append(value)
        return value

    def constant(self, array, dtype=INT64):
        array = np.asarray(array, dtype)
        value = Value(self.name("c"), array.dtype, shape_of(*array.shape))
        self.weights[value.name] = array
        return value

    def operand(self, shape, dtype, scale=1):
        """Something of that shape: a value that is already there, a weight or a new input."""
        need(shape.prod(0) <= _MOST_ELEMENTS)
        alike = [value for value in self.visible if value.dtype == dtype and np.array_equal(value.shape, shape)]
        if alike and self.chance(0.6):
            return self.pick(*alike)
        if not is_fixed(shape) or self.chance(0.25):
            return self.input(shape, dtype)
        array, scale = random_array(self.random, shape[:, 0], dtype), scale if dtype.kind == "f" else 1
        return replace(self.constant(array * scale, dtype), scale=scale)

    def partner(self, x, dtype=None):
        """Something that broadcasts with `x`."""
        dtype, other = dtype or x.dtype, self.pick(*self.visible)
        if other.dtype == dtype and self.chance(0.6):
            return other
        sizes = [self.size() if (size == 1).all() else self.pick(size, size, 1) for size in x.shape]
        return self.operand(shape_of(*sizes[self.pick(0, self.between(0, x.rank)) :]), dtype)

    def node(self, operator, *inputs, outputs=1, **attributes):
        """Add a node, and return its outputs' names. An input is a value, a name, None or a list of integers."""
        inputs = [self.constant(x) if isinstance(x, list | int) else x or "" for x in inputs]
        names = [self.name(operator) for _ in range(outputs)]
        self.nodes.append(helper.make_node(operator, [getattr(x, "name", x) for x in inputs], names, **attributes))
        return names

    def result(self, name, like, **changes):
        value = replace(like, name=name, **changes)
        need(value.rank <= 5 and (value.shape >= 0).all() and (np.maximum(value.shape, 1).prod(0) <= _MOST_ELEMENTS))
        self.visible.append(value)
        return value

    def op(self, operator, x, *others, shape=None, dtype=None, exact=False, scale=None, **attributes):
        """A node whose result is like `x` unless stated. With `exact`, it adds no rounding error of its own."""
        (name,) = self.node(operator, x, *others, **attributes)
        operands = [value for value in (x, *others) if isinstance(value, Value)]
        dtype = dtype or x.dtype
        return self.result(
            name,
            x,
            shape=x.shape if shape is None else shape,
            dtype=dtype,
            exact=dtype.kind != "f" or (exact and all(value.exact for value in operands)),
            scale=scale or max(value.scale for value in operands),
        )

    def hidden(self, value):
        """Keep a value that must stay in range, such as an index or a divisor, from being shrunk to random data."""
        self.visible.remove(value)
        return value

    def view(self, operator, x, *others, shape, **attributes):
        return self.op(operator, x, *others, shape=shape_of(*shape), exact=True, **attributes)

    def sizes(self, shape):
        """A shape as a tensor, computed as exporters do it: from the shapes of other values."""
        if is_fixed(shape):
            return shape[:, 0].tolist()
        return self.node("Concat", *[self._size(size) for size in shape], axis=0)[0]

    def _size(self, size):
        if is_fixed(size):
            return [int(size[0])]
        found = [(x, axis) for x in self.visible for axis, own in enumerate(x.shape) if (own == size).all()]
        need(bool(found))
        x, axis = self.pick(*found)
        return self.node("Gather", self.node("Shape", x)[0], [axis])[0]

    @contextmanager
    def subgraph(self):
        """Gives the list that the nodes go to meanwhile. They see the outer values."""
        need(self.depth < 2)
        outer = self.nodes, self.visible, self.depth
        self.nodes, self.visible, self.depth = [], list(self.visible), self.depth + 1
        try:
            yield self.nodes
        finally:
            self.nodes, self.visible, self.depth = outer
