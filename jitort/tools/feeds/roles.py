"""What a graph does with its inputs: which of them hold indices, and which are caches that an output extends."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence

from jitort.graph.model import Graph, Node
from jitort.ir.compiled.signature import Signature
from jitort.tools.feeds.samples import open_axes

Extent = int | str | None
ShapeOf = Callable[[str], Sequence[Extent] | None]

_REARRANGING = "Identity Cast Reshape Flatten Squeeze Unsqueeze Transpose Slice Split Expand Tile Gather GatherElements"
# The elements of their results are those of these inputs.
_MOVING = {**dict.fromkeys(_REARRANGING.split(), slice(1)), "Concat": slice(None), "Where": slice(1, None)}
# Their results say too little of an index to be one.
_FORGETTING = {"Shape", "Size", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
# The positions of a cache among the inputs, and of its continuation among the outputs.
_EXTENDING = {
    "Concat": [(0, 0)],
    "Attention": [(4, 1), (5, 2)],
    "com.microsoft.MultiHeadAttention": [(6, 1), (7, 2)],
    "com.microsoft.GroupQueryAttention": [(3, 1), (4, 2)],
}


def indexed_tables(graph: Graph, signature: Signature, shape_of: ShapeOf) -> dict[str, list[int | str]]:
    """The extents that each input indexes. One is left out if a table is unknown, or its indices are computed on."""
    holds = defaultdict[str, set[str]](set, {i.name: {i.name} for i in signature.inputs if "int" in i.type})
    follows = defaultdict[str, set[str]](set)
    tables, unclear = defaultdict[str, list[int | str]](list), set[str]()
    for node in _nodes_of(graph):
        looked_up = list(_lookups(node, shape_of))
        for indices, extents in looked_up:
            unclear |= follows[indices] | (holds[indices] if None in extents else set())
            for name in holds[indices]:
                tables[name] += [extent for extent in extents if extent is not None]
        if node.operator in _FORGETTING:
            continue
        moved = node.inputs[_MOVING.get(node.operator, slice(0))]
        others = {*node.needs} - {*moved} - {indices for indices, _ in looked_up}
        held = set[str]().union(*(holds[name] for name in moved))
        followed = set[str]().union(*(follows[name] for name in (*moved, *others)), *(holds[name] for name in others))
        if node.operator in ("Loop", "Scan"):  # Their bodies know these by other names.
            unclear.update(*(holds[name] for name in node.inputs))
        for name in filter(None, node.outputs):
            holds[name], follows[name] = held, followed
    return {name: extents for name, extents in tables.items() if name not in unclear}


def extended_caches(graph: Graph, signature: Signature) -> dict[str, str]:
    """For each output that a node makes by adding to an input, that input."""
    origins = {info.name: info.name for info in signature.inputs}  # by all the names that they go by
    extends: dict[str, str] = {}
    for node in _nodes_of(graph):
        renamed = [(node.inputs[0], node.outputs[0])] if node.operator == "Identity" else []
        if node.operator == "If":
            renamed = [(info.name, name) for side in node.subgraphs for info, name in zip(side.outputs, node.outputs)]
        for known in origins, extends:
            known |= {new: known[old] for old, new in renamed if old in known}
        for cache, continuation in _EXTENDING.get(node.operator, ()):
            if cache < len(node.inputs) and continuation < len(node.outputs) and node.inputs[cache] in origins:
                extends[node.outputs[continuation]] = origins[node.inputs[cache]]
    outputs = {extends[info.name]: info.name for info in reversed(signature.outputs) if info.name in extends}
    return {output: input for input, output in outputs.items()}


def joined_columns(graph: Graph, signature: Signature, lowered: Container[str]) -> Iterator[set[str]]:
    """Columns of a table whose features are put side by side, beyond the values that lowering could reach."""
    columns = [info.name for info in signature.inputs if [axis for _, _, axis in open_axes([info])] == [0]]
    origins = defaultdict[str, set[str]](set, {name: {name} for name in columns})
    for node in graph.nodes:
        upstream = set[str]().union(*(origins[name] for name in node.needs))
        origins.update(dict.fromkeys(filter(None, node.outputs), upstream))
        if node.operator == "Concat" and node.attributes.get("axis") == 1 and node.outputs[0] not in lowered:
            yield upstream


def _lookups(node: Node, shape_of: ShapeOf) -> Iterator[tuple[str, list[Extent]]]:
    """Each input of the node that holds indices, with the extents that they must lie within."""

    def extents(table: int, axes: Iterable[int]) -> list[Extent]:
        shape = shape_of(node.inputs[table]) or ()
        return [shape[axis] if -len(shape) <= axis < len(shape) else None for axis in axes]

    match node.operator:
        case "Gather" | "GatherElements" | "Scatter" | "ScatterElements":
            yield node.inputs[1], extents(0, [node.attributes.get("axis", 0)])
        case "com.microsoft.GatherBlockQuantized":
            yield node.inputs[1], extents(0, [node.attributes.get("gather_axis", 0)])
        case "ai.onnx.ml.ArrayFeatureExtractor":
            yield node.inputs[1], extents(0, [-1])
        case "GatherND" | "ScatterND":
            first, (depth,) = node.attributes.get("batch_dims", 0), extents(1, [-1])
            yield node.inputs[1], extents(0, range(first, first + depth)) if isinstance(depth, int) else [None]
        case "com.microsoft.EmbedLayerNormalization" | "com.microsoft.QEmbedLayerNormalization":
            yield node.inputs[0], extents(2, [0])


def _nodes_of(graph: Graph) -> Iterator[Node]:
    """Those of a subgraph come before the node that holds it."""
    for node in graph.nodes:
        for inner in node.subgraphs:
            yield from _nodes_of(inner)
        yield node
