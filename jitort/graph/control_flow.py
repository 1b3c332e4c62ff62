"""How If, Loop and Scan pass values to their subgraphs."""

from __future__ import annotations

from jitort.graph.model import Node
from jitort.ir import errors


def body_input_types(operator: str, version: int, input_types: list[str]) -> list[str]:
    """The types of the subgraph's inputs, given those of its node's."""
    if operator == "Loop":
        return ["tensor(int64)", "tensor(bool)", *input_types[2:]]
    if operator == "Scan":
        return input_types[1:] if version < 9 else input_types
    return []


def check_subgraphs(node: Node) -> None:
    """Requires that the subgraphs take and give as many values as the node does."""
    inputs, outputs = len(node.inputs), len(node.outputs)
    if node.operator == "If":
        _check_counts(node, "then_branch", 0, outputs)
        _check_counts(node, "else_branch", 0, outputs)
    elif node.operator == "Loop":
        _check_counts(node, "body", max(inputs, 2), outputs + 1)
        _check_carried(node, inputs - 2)
    elif node.operator == "Scan":
        passed, scanned = inputs - (node.version < 9), node.attributes["num_scan_inputs"]
        if not 0 < scanned <= passed:
            raise errors.InvalidGraph(f"{node.place} cannot scan {scanned} of its {passed} inputs")
        _check_counts(node, "body", passed, outputs)
        _check_carried(node, passed - scanned)


def _check_counts(node: Node, attribute: str, inputs: int, outputs: int) -> None:
    graph = node.attributes[attribute]
    if (len(graph.inputs), len(graph.outputs)) != (inputs, outputs):
        raise errors.InvalidGraph(
            f"{node.place}: its {attribute} must have {inputs} inputs and {outputs} outputs, "
            f"and has {len(graph.inputs)} and {len(graph.outputs)}"
        )


def _check_carried(node: Node, carried: int) -> None:
    if len(node.outputs) < carried:
        raise errors.InvalidGraph(f"{node.place} carries {carried} values, and has only {len(node.outputs)} outputs")
