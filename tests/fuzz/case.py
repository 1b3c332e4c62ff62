"""A generated graph with its calls, in a form that can be cut down."""

import zlib
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

CALLS = 4
_TOLERANCE = 2e-4  # of a float tensor's largest element, or of 1


@dataclass(frozen=True, eq=False)
class Value:
    name: str
    dtype: np.dtype
    shape: np.ndarray  # a row for each axis, with its size in each call
    exact: bool = True  # Every implementation gives the same bits, so comparing or rounding it is safe.
    scale: float = 1  # about how large its elements are

    @property
    def rank(self):
        return len(self.shape)


@dataclass(frozen=True)
class Case:
    seed: int
    nodes: tuple[onnx.NodeProto, ...]
    weights: dict[str, np.ndarray]
    values: dict[str, Value]  # those of the main graph that could be fed, or asked for
    fed: frozenset[str]
    outputs: tuple[str, ...]
    calls: tuple[int, ...] = tuple(range(CALLS))

    def needed(self):
        return needed_nodes(self.nodes, self.outputs, self.fed)

    def inputs(self):
        return [self.values[name] for name in sorted(self.fed & self.needed()[1])]

    def model(self):
        nodes, names = self.needed()
        graph = helper.make_graph(
            nodes,
            f"seed{self.seed}",
            [declared(value, [self._dimension(size) for size in value.shape]) for value in self.inputs()],
            [declared(self.values[name]) for name in self.outputs],
            [numpy_helper.from_array(array, name) for name, array in self.weights.items() if name in names],
        )
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])

    def feed(self, call):
        def array(value):
            random = np.random.default_rng([self.seed, call, zlib.crc32(value.name.encode())])
            return random_array(random, value.shape[:, call], value.dtype)

        return {value.name: array(value) for value in self.inputs()}

    def tolerances(self, feed, wanted, evaluate):
        """How far each output may be from the wanted one. `evaluate(model, feed)` gives a reference's results."""
        return [_TOLERANCE * abs(array).max(initial=1) if array.dtype.kind == "f" else 0 for array in wanted]

    def _dimension(self, size):
        if is_fixed(size):
            return int(size[0])
        return "n" + "_".join(map(str, size)) if self.seed % 4 else None


def needed_nodes(nodes, outputs, fed=frozenset()):
    """The nodes that the outputs depend on, and all the names that those use."""
    names, kept = set(outputs), []
    for node in reversed(nodes):
        if (names - fed).intersection(node.output):
            kept.append(node)
            names.update(_reads(node))
    return kept[::-1], names


def is_fixed(size):
    return bool((size == size[..., :1]).all())


def declared(value, shape=None):
    return helper.make_tensor_value_info(value.name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)


def random_array(random, shape, dtype):
    dtype, normal = np.dtype(dtype), np.asarray(random.standard_normal(tuple(shape)))
    if dtype.kind == "f":
        return normal.astype(dtype)
    return np.asarray(normal > 0 if dtype.kind == "b" else 3 * (abs(normal) if dtype.kind == "u" else normal), dtype)


def _reads(node):
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)
