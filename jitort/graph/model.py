"""A model as the compiler sees it: validated, in topological order, with functions inlined.

Every value's name is unique across the model's graph and all its subgraphs.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from jitort.ir.compiled.signature import Signature, ValueInfo
from jitort.ir.dtypes import DType
from jitort.ir.record import record


def is_internal(operator: str) -> bool:
    """Whether only a pass can make such a node. The reader refuses a dot in an operator that has no domain."""
    return operator.rfind(".") == 0


@record
class Weight:
    """An initializer, or the value of a Constant node."""

    dtype: DType
    shape: tuple[int, ...]
    load: Callable[[], np.ndarray]  # C-contiguous, not to be written to; strings are objects of `str`

    @cached_property
    def digest(self) -> str:
        """Equal for equal contents."""
        array = self.load()
        content = repr(array.tolist()).encode() if array.dtype == object else array.reshape(-1).view(np.uint8).data
        return xxhash.xxh3_128_hexdigest(f"{self.dtype}{self.shape}{xxhash.xxh3_128_hexdigest(content)}".encode())


@record
class Node:
    number: int  # unique in the model, and the same in every process
    operator: str  # `Conv`, or with its domain `com.microsoft.Attention`
    version: int  # of the domain's operator set
    name: str
    inputs: tuple[str, ...]  # "" for one that is left out
    outputs: tuple[str, ...]
    attributes: dict[str, Any]  # int, float, str, np.ndarray, Graph, a type such as `tensor(float)`, or lists of them
    written_as: str = ""  # the operator in the file, if a pass has replaced it

    @property
    def place(self) -> str:
        """How messages refer to the node."""
        return f"{self.written_as or self.operator} node {self.name or next(iter(self.outputs), '')!r}"

    @property
    def subgraphs(self) -> list[Graph]:
        return [value for value in self.attributes.values() if isinstance(value, Graph)]

    @cached_property
    def needs(self) -> tuple[str, ...]:
        """The inputs, and the outer values that its subgraphs use."""
        captured = [name for graph in self.subgraphs for name in graph.captured]
        return tuple(dict.fromkeys(name for name in (*self.inputs, *captured) if name))


@record
class Graph:
    number: int
    inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]  # a subgraph's may name outer values and weights
    nodes: tuple[Node, ...]

    @cached_property
    def captured(self) -> tuple[str, ...]:
        """What the graph uses and does not define: outer values and weights."""
        defined = {info.name for info in self.inputs} | {name for node in self.nodes for name in node.outputs}
        used = [*(name for node in self.nodes for name in node.needs), *(info.name for info in self.outputs)]
        return tuple(dict.fromkeys(name for name in used if name not in defined))


@record
class Model:
    graphs: dict[int, Graph]  # by number; 0 is the model's own
    weights: dict[str, Weight]  # of all graphs, with the defaults of overridable inputs
    signature: Signature
