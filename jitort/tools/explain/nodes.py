"""Accounts for the nodes that no kernel names: views, the inner nodes of attention, constants and shape arithmetic."""

from __future__ import annotations

from collections.abc import Container, Iterable

from jitort.graph.model import Node
from jitort.tools.explain.report import Step

CONSTANT, SIZES, OTHER = "constants", "shape arithmetic", "views and control flow"
_MEASURING = frozenset({"Shape", "Size"})


def account_for(nodes: Iterable[Node], steps: list[Step], weights: Container[str]) -> dict[str, str]:
    """Add each such node to the steps that take in its value. Return the others' places, each with its reason."""
    nodes = list(dict.fromkeys(nodes))
    # Of a node's several steps, the one with the most arithmetic stands for it.
    named = {place: step for step in sorted(steps, key=lambda step: step.operations or 0) for place in step.nodes}
    reasons = _known_early([node for node in nodes if node.place not in named], weights)
    takers: dict[str, dict[int, Step]] = {}  # by the name of a value
    for node in reversed(nodes):
        if step := named.get(node.place):
            homes = {step.number: step}
        elif node.place in reasons:
            continue
        elif homes := {number: step for name in node.outputs for number, step in takers.get(name, {}).items()}:
            for step in homes.values():
                step.absorbed.insert(0, node.place)
        else:
            reasons[node.place] = OTHER
        for name in filter(None, node.inputs):
            takers.setdefault(name, {}).update(homes)
    return reasons


def _known_early(nodes: list[Node], weights: Container[str]) -> dict[str, str]:
    """Those that depend on no data of a run."""
    of_values: dict[str, str] = {}
    of_nodes: dict[str, str] = {}
    for node in nodes:
        given = {of_values.get(name, CONSTANT if name in weights else None) for name in node.needs}
        if node.operator in _MEASURING or None not in given:
            reason = of_nodes[node.place] = CONSTANT if given <= {CONSTANT} else SIZES
            of_values.update(dict.fromkeys(node.outputs, reason))
    return of_nodes
