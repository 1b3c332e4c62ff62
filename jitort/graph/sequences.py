"""Replaces the readers of a sequence whose structure is known by operators on the tensors that it is made from.

A sequence that something else still needs, such as an output or a loop that carries it, is made as it is written.
So is one with a mistake in it, which is then reported if a run gets there.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from jitort.graph.model import Graph, Node, Weight
from jitort.graph.scopes import Names

# Internal operators, lowered in lower/ops/control/sequences.py.
SPLIT_LENGTH, SPLIT_AT, SPLIT_CONCAT = ".SplitLength", ".SplitAt", ".SplitConcat"
LIST_LENGTH, LIST_AT, LIST_CONCAT = ".ListLength", ".ListAt", ".ListConcat"

_MOST_CHOICES = 256  # for a position that is not constant: each such reader takes every tensor as an input


def replace_sequence_readers(
    graphs: Mapping[int, Graph], constants: Mapping[str, Weight], type_of: Callable[[str], str]
) -> dict[int, Graph]:
    """The graphs, under the same numbers. `type_of` gives a value's type, or "" if that is unknown."""
    nodes = [node for graph in graphs.values() for node in graph.nodes]
    splits = [node for node in nodes if node.operator == "SplitToSequence"]
    lists = [node for node in nodes if node.operator in ("SequenceEmpty", "SequenceConstruct")]
    if not splits and not lists:
        return dict(graphs)
    rewriter = _Rewriter(graphs, constants, type_of)
    for node in splits:
        rewriter.follow_split(node)
    for node in lists:
        rewriter.follow_list(node)
    rewriter.rebuild(graphs[0])
    return {number: rewriter.rebuilt.get(number, graph) for number, graph in graphs.items()}


class _Rewriter:
    """Names are unique in the model, and a subgraph that sees a sequence sees its tensors too: scopes do not matter."""

    def __init__(
        self, graphs: Mapping[int, Graph], constants: Mapping[str, Weight], type_of: Callable[[str], str]
    ) -> None:
        self.rebuilt: dict[int, Graph] = {}
        self._constants, self._type_of = constants, type_of
        nodes = [node for graph in graphs.values() for node in graph.nodes]
        inputs = [info.name for graph in graphs.values() for info in graph.inputs]
        self._names = Names([*constants, *inputs, *(name for node in nodes for name in node.outputs)])
        self._numbers = count(max(node.number for node in nodes) + 1)
        self._users: dict[str, list[Node]] = defaultdict(list)  # by their first input
        for node in nodes:
            if node.inputs:
                self._users[node.inputs[0]].append(node)
        self._replacements: dict[Node, list[Node]] = {}
        self._optional: set[Node] = set()  # that make sequences, and are dropped if nothing reads those any more

    def follow_split(self, split: Node) -> None:
        # Every reader needs the length, so wrong sizes are found first, and under the name of the split.
        sources, length = (*split.inputs, "")[:2], self._names.fresh(f"{split.outputs[0]}/length")
        measure = _standing_for(split, SPLIT_LENGTH, sources, split.attributes)
        measure = replace(measure, number=next(self._numbers), outputs=(length,))
        self._replacements[split] = [measure, split]
        self._optional |= {measure, split}
        how = {"split_axis": split.attributes.get("axis", 0), "keepdims": split.attributes.get("keepdims", 1)}
        pending = list(self._users[split.outputs[0]])
        while pending:
            node = pending.pop()
            if node.operator == "Identity":
                self._optional.add(node)
                pending += self._users[node.outputs[0]]
            elif node.operator == "SequenceLength":
                self._replace(node, "Identity", length)
            elif node.operator == "SequenceAt":
                self._replace(node, SPLIT_AT, *sources, length, node.inputs[1], **how)
            elif node.operator == "ConcatFromSequence":
                self._replace(node, SPLIT_CONCAT, *sources, length, **how, **node.attributes)

    def follow_list(self, first: Node) -> None:
        """Walks the tree of edits depth first, and undoes each on the way back, so that no list is ever copied."""
        self._optional.add(first)
        items = deque(first.inputs)
        pending: list[Node | Callable[[], object]] = [*self._users[first.outputs[0]]]
        while pending:
            node = pending.pop()
            if not isinstance(node, Node):
                node()
            elif undo := self._edit(node, items):
                self._optional.add(node)
                pending += [undo, *self._users[node.outputs[0]]]
            elif node.operator == "SequenceLength":
                self._replace(node, LIST_LENGTH, length=len(items))
            elif node.operator == "ConcatFromSequence" and items:
                self._replace(node, LIST_CONCAT, *items, **node.attributes)
            elif node.operator == "SequenceAt":
                position = self._position(node, 1, 0)
                if position is not None and -len(items) <= position < len(items):
                    self._replace(node, "Identity", items[position])
                elif position is None and 0 < len(items) <= _MOST_CHOICES:
                    self._replace(node, LIST_AT, node.inputs[1], *items)

    def _edit(self, node: Node, items: deque[str]) -> Callable[[], object] | None:
        """Makes `items` the node's result, and gives a function that undoes it. None if the node is no known edit."""
        length = len(items)
        if node.operator == "Identity":
            return lambda: None
        if node.operator == "SequenceInsert":
            position, tensor = self._position(node, 2, length), node.inputs[1]
            if position is not None and -length <= position <= length and self._may_join(tensor, items):
                place = position + length if position < 0 else position
                items.insert(place, tensor)
                return partial(items.__delitem__, place)
        if node.operator == "SequenceErase":
            position = self._position(node, 1, -1)
            if position is not None and -length <= position < length:
                undo = partial(items.insert, position % length, items[position])
                del items[position]
                return undo
        return None

    def _may_join(self, tensor: str, items: deque[str]) -> bool:
        return not items or len({self._type_of(tensor), self._type_of(items[0])} - {""}) <= 1

    def _position(self, node: Node, index: int, default: int) -> int | None:
        """The value of an input, if it is constant."""
        if not any(node.inputs[index:]):
            return default
        weight = self._constants.get(node.inputs[index])
        if weight is None or math.prod(weight.shape) != 1 or not weight.dtype.is_integer:
            return None
        return int(weight.load().item())

    def _replace(self, node: Node, operator: str, /, *inputs: str, **attributes: Any) -> None:
        self._replacements[node] = [_standing_for(node, operator, inputs, attributes)]

    def rebuild(self, graph: Graph) -> Graph:
        self.rebuilt[graph.number] = replace(graph, nodes=tuple(self._kept_backwards(graph))[::-1])
        return self.rebuilt[graph.number]

    def _kept_backwards(self, graph: Graph) -> Iterator[Node]:
        """A subgraph captures what any of its nodes reads, so an unused edit would keep an outer sequence alive."""
        used = {info.name for info in graph.outputs}
        for written in reversed(graph.nodes):
            for node in reversed(self._replacements.get(written, [written])):
                if node in self._optional and used.isdisjoint(node.outputs):
                    continue
                bodies = {key: self.rebuild(body) for key, body in node.attributes.items() if isinstance(body, Graph)}
                kept = replace(node, attributes=node.attributes | bodies) if bodies else node
                used.update(kept.needs)
                yield kept


def _standing_for(node: Node, operator: str, inputs: tuple[str, ...], attributes: dict[str, Any]) -> Node:
    name = node.name or node.outputs[0]
    return replace(node, operator=operator, name=name, inputs=inputs, attributes=attributes, written_as=node.operator)
