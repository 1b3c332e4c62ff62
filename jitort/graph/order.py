"""Puts a graph's nodes in an order in which each comes after those that it needs."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Sequence

from jitort.graph.standard import AttributeProto, GraphProto, NodeProto
from jitort.ir import errors


def sort_nodes(protos: Iterable[NodeProto]) -> list[NodeProto]:
    """Keeps the file's order as far as it can. Names that no node defines are left for the caller to look up."""
    nodes = list(protos)
    producers: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for name in node.output[:]:
            if name in producers:
                raise errors.Fail(f"The value {name!r} is defined twice")
            if name:
                producers[name] = position
    needs = [[name for name in _used_by(node) if name in producers] for node in nodes]
    if all(producers[name] < position for position, names in enumerate(needs) for name in names):
        return nodes

    users: list[list[int]] = [[] for _ in nodes]
    for position, names in enumerate(needs):
        for name in names:
            users[producers[name]].append(position)
    waiting = [len(names) for names in needs]
    ready = [position for position, count in enumerate(waiting) if not count]
    ordered = []
    while ready:
        position = heapq.heappop(ready)
        ordered.append(nodes[position])
        for user in users[position]:
            waiting[user] -= 1
            if not waiting[user]:
                heapq.heappush(ready, user)
    if len(ordered) < len(nodes):
        name = _value_on_cycle(needs, producers, waiting)
        raise errors.Fail(f"The graph has a cycle: the value {name!r} depends on itself")
    return ordered


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute[:] if attribute.type == AttributeProto.GRAPH]


def defined_in(graph: GraphProto) -> set[str]:
    return {
        *(value.name for value in graph.input),
        *(tensor.name for tensor in graph.initializer),
        *(tensor.values.name for tensor in graph.sparse_initializer),
        *(name for node in graph.node for name in node.output[:]),
    }


def _used_by(node: NodeProto) -> list[str]:
    names = node.input[:]
    for graph in subgraphs(node):  # The parser's limit on nesting bounds this recursion.
        local = defined_in(graph)
        used = [*(name for inner in graph.node for name in _used_by(inner)), *(value.name for value in graph.output)]
        names += [name for name in used if name not in local]
    return names


def _value_on_cycle(needs: Sequence[Sequence[str]], producers: dict[str, int], waiting: Sequence[int]) -> str:
    """A value on a cycle, found by following the inputs of the unsorted nodes until one repeats."""
    position, seen = next(position for position, count in enumerate(waiting) if count), set()
    while True:
        name = next(name for name in needs[position] if waiting[producers[name]])
        if name in seen:
            return name
        seen.add(name)
        position = producers[name]
