"""Which of a graph's nodes a stage must look at."""

from __future__ import annotations

from collections import deque
from collections.abc import Container, Iterable, Mapping, Sequence

from jitort.graph.model import Graph, Node


def needed(nodes: Sequence[Node], wanted: Iterable[str], available: Container[str] = ()) -> list[Node]:
    missing, kept = {name for name in wanted if name and name not in available}, []
    for node in reversed(nodes):
        if not missing.isdisjoint(node.outputs):
            kept.append(node)
            missing.update(name for name in node.needs if name not in available)
    return kept[::-1]


def branch(node: Node, taken: bool) -> list[Node]:
    """The nodes that stand for an If, once its way is known. The last ones give its outputs, and have its number."""
    graph: Graph = node.attributes["then_branch" if taken else "else_branch"]
    pairs = [(inner.name, outer) for inner, outer in zip(graph.outputs, node.outputs) if outer]
    return [*graph.nodes, *[Node(node.number, "Identity", node.version, node.name, (a,), (b,), {}) for a, b in pairs]]


def inlined(graph: Graph, branches: Mapping[int, bool]) -> dict[Node, tuple[int, ...]]:
    """The nodes in order, with each If of known way replaced. Each has the numbers of the Ifs around it."""
    nodes: dict[Node, tuple[int, ...]] = {}
    pending: deque[tuple[Node, tuple[int, ...]]] = deque((node, ()) for node in graph.nodes)
    while pending:
        node, around = pending.popleft()
        if node.operator == "If" and node.number in branches:
            pending.extendleft((each, (*around, node.number)) for each in reversed(branch(node, branches[node.number])))
        else:
            nodes[node] = around
    return nodes


def unfinished(
    graph: Graph, branches: Mapping[int, bool], wanted: Iterable[str], available: Container[str]
) -> tuple[tuple[int, bool], ...]:
    """The ways of the Ifs that still have a node to compute. The others are forgotten, so their ways join."""
    nodes = inlined(graph, branches) if branches else {}
    numbers = {number for node in needed(list(nodes), wanted, available) for number in nodes[node]}
    return tuple((number, branches[number]) for number in sorted(numbers))
