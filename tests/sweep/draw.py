"""Seeded draws of types, shapes and values, and the node that they make."""

import random
from dataclasses import dataclass

import numpy as np

FLOATS = "float32", "float32", "float64", "float16"
INTEGERS = "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"
NUMBERS = *FLOATS, *FLOATS, *INTEGERS, "int32", "int64"
ANY = *NUMBERS, "bool"


@dataclass
class Case:
    operator: str
    inputs: list
    attributes: dict
    outputs: int

    def __str__(self):
        inputs = [x if x is None else f"{x.dtype}{list(x.shape)} {x.ravel()[:12].tolist()}" for x in self.inputs]
        return f"{self.operator} {self.attributes} of {inputs}"


class Draw(random.Random):
    def __init__(self, operator, seed):
        super().__init__(f"{operator} {seed}")
        self.operator = operator

    def node(self, *inputs, outputs=1, **attributes):
        inputs = [x if x is None else np.asarray(x) for x in inputs]
        return Case(self.operator, inputs, {k: v for k, v in attributes.items() if v is not None}, outputs)

    def of(self, *choices):
        return self.choice(choices)

    def flag(self):
        return self.randint(0, 1)

    def ints(self, count, low, high):
        return [self.randint(low, high) for _ in range(count)]

    def shape(self, fewest=0, most=3):
        shape = [self.of(1, 2, 3, 3, 4, 5) for _ in range(self.randint(fewest, most))]
        if shape and self.random() < 0.4:
            shape[self.randrange(len(shape))] = self.of(0, 9, 17, 35)
        return shape

    def narrowed(self, shape):
        """A shape that broadcasts to this one."""
        return [self.of(1, n, n, n) for n in shape[self.of(0, 0, self.randint(0, len(shape))) :]]

    def axis(self, rank):
        return self.randrange(-rank, rank)

    def axes(self, rank, fewest=0):
        return [axis - rank * self.flag() for axis in self.sample(range(rank), self.randint(fewest, rank))]

    def tensor(self, types=FLOATS, shape=None, edges=True):
        """Small values with many ties. With `edges`, half of the tensors also hold their type's extremes."""
        dtype = np.dtype(self.choice(types) if isinstance(types, tuple) else types)
        shape = self.shape() if shape is None else shape
        if dtype.kind == "f":
            plain, special = [n / 8 for n in range(-28, 29)], [np.nan, np.inf, -np.inf, -0.0, 0.0, 1, -1, 100, -100]
        elif dtype.kind == "b":
            plain = special = [False, True]
        else:
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            plain, special = range(max(low, -7), 8), [low, low + 1, high - 1, high, high // 2 + 1]
        share = self.of(0, 0.25) if edges else 0
        values = [self.choice(special if self.random() < share else plain) for _ in range(int(np.prod(shape)))]
        return np.array(values, dtype).reshape(shape)

    def indices(self, shape, extent, dtype=np.int64):
        return np.array(self.ints(int(np.prod(shape)), -extent, max(extent - 1, 0)), dtype).reshape(shape)
