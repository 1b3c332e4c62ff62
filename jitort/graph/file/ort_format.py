"""Turns a file in onnxruntime's own format, a FlatBuffer, into the ONNX model that it stands for.

Its edges, kernel types and recorded optimisations only spare onnxruntime some work, and are not read.
"""

from __future__ import annotations

from typing import Any

from jitort.graph.file.flat_tables import DAMAGE, FlatFile, FlatTable
from jitort.graph.file.wire import LARGE, stand_in
from jitort.graph.limits import check_subgraph_depth
from jitort.graph.standard import AttributeProto, GraphProto, ModelProto, TensorProto, TypeProto, ValueInfoProto
from jitort.ir import errors

_NEWEST_VERSION = 6
_LAYOUTS = {
    "session": "version model",
    "model": "ir_version opset_import producer_name producer_version domain model_version doc_string graph "
    "graph_doc_string metadata_props",
    "opset": "domain version",
    "entry": "key value",
    "graph": "initializers values nodes max_node_index edges inputs outputs sparse_initializers",
    "node": "name doc_string domain since_version index op_type type provider inputs outputs attributes",
    "attribute": "name doc_string type f i s t g floats ints strings tensors graphs",
    "tensor": "name doc_string dims data_type raw_data string_data external_offset",
    "sparse tensor": "values indices dims",
    "value": "name doc_string type",
    "type": "denotation kind value",
    "tensor type": "elem_type shape",
    "sequence type": "elem_type",
    "map type": "key_type value_type",
    "shape": "dim",
    "dimension": "size denotation",
    "size": "kind dim_value dim_param",
}
_TENSOR, _SEQUENCE, _MAP = 1, 2, 3  # kinds of type
_NUMBER, _NAME = 1, 2  # kinds of size
_DEEPEST_TYPE = 32  # of sequences and maps within each other; no operator takes more than two


def parse_ort_format(content: memoryview, what: str, whole: bool) -> tuple[ModelProto, dict[bytes, memoryview]]:
    """Unless it is to be `whole`, the model has tokens in place of large `raw_data`. They come with it."""
    converter = _Converter(whole)
    try:
        session = FlatFile(content, _LAYOUTS).table("session")
        version = session.string("version") or b""
        if not version.isdigit():
            raise ValueError("it has no version")
        if int(version) > _NEWEST_VERSION:
            raise errors.InvalidArgument(
                f"The ORT format version {int(version)} of {what} is unknown: the newest known is {_NEWEST_VERSION}"
            )
        return converter.model(session.required("model", "model")), converter.set_aside
    except DAMAGE as error:
        raise errors.InvalidArgument(f"ORT model verification failed: {what} is truncated or corrupt") from error


class _Converter:
    """Fills messages where they lie, since protobuf limits the depth of those that it copies."""

    def __init__(self, whole: bool) -> None:
        self._whole = whole
        self.set_aside: dict[bytes, memoryview] = {}

    def model(self, table: FlatTable) -> ModelProto:
        model = ModelProto(ir_version=table.number("ir_version", "Int64"))
        model.model_version = table.number("model_version", "Int64")
        _copy_text(table, model, "producer_name", "producer_version", "domain", "doc_string")
        for opset in table.tables("opset_import", "opset"):
            _copy_text(opset, model.opset_import.add(version=opset.number("version", "Int64")), "domain")
        for entry in table.tables("metadata_props", "entry"):
            _copy_text(entry, model.metadata_props.add(), "key", "value")
        model.graph.doc_string = (table.string("graph_doc_string") or b"").decode()
        self._graph(table.required("graph", "graph"), model.graph, 0)
        return model

    def _graph(self, table: FlatTable, graph: GraphProto, depth: int) -> None:
        check_subgraph_depth(depth)
        graph.SetInParent()
        for tensor in table.tables("initializers", "tensor"):
            self._tensor(tensor, graph.initializer.add())
        for tensor in table.tables("sparse_initializers", "sparse tensor"):
            sparse = graph.sparse_initializer.add(dims=tensor.numbers("dims", "Int64"))
            self._tensor(tensor.required("values", "tensor"), sparse.values)
            self._tensor(tensor.required("indices", "tensor"), sparse.indices)

        inputs, outputs = table.strings("inputs"), table.strings("outputs")
        declared = {name: ValueInfoProto(name=name.decode()) for name in inputs + outputs}
        for value in table.tables("values", "value"):
            if (name := value.string("name")) in declared and (type := value.table("type", "type")):
                _type(type, declared[name].type, 0)
        graph.input.extend(declared[name] for name in inputs)
        graph.output.extend(declared[name] for name in outputs)

        for row in table.tables("nodes", "node"):
            node = graph.node.add()
            _copy_text(row, node, "name", "domain", "op_type")
            node.input.extend(map(bytes.decode, row.strings("inputs")))
            node.output.extend(map(bytes.decode, row.strings("outputs")))
            for attribute in row.tables("attributes", "attribute"):
                self._attribute(attribute, node.attribute.add(), depth)

    def _attribute(self, table: FlatTable, attribute: AttributeProto, depth: int) -> None:
        _copy_text(table, attribute, "name")
        attribute.type = table.number("type", "Int32")
        match attribute.type:
            case AttributeProto.FLOAT:
                attribute.f = table.number("f", "Float32")
            case AttributeProto.INT:
                attribute.i = table.number("i", "Int64")
            case AttributeProto.STRING:
                attribute.s = table.string("s") or b""
            case AttributeProto.TENSOR:
                self._tensor(table.required("t", "tensor"), attribute.t)
            case AttributeProto.GRAPH:
                attribute.g.name = attribute.name  # The format keeps no graph's name, and ONNX asks for one.
                self._graph(table.required("g", "graph"), attribute.g, depth + 1)
            case AttributeProto.FLOATS:
                attribute.floats.extend(table.numbers("floats", "Float32"))
            case AttributeProto.INTS:
                attribute.ints.extend(table.numbers("ints", "Int64"))
            case AttributeProto.STRINGS:
                attribute.strings.extend(table.strings("strings"))
            case AttributeProto.TENSORS:
                for tensor in table.tables("tensors", "tensor"):
                    self._tensor(tensor, attribute.tensors.add())
            case AttributeProto.GRAPHS:
                for graph in table.tables("graphs", "graph"):
                    self._graph(graph, attribute.graphs.add(name=attribute.name), depth + 1)
            case _:
                raise ValueError("the format has no attributes of this type")

    def _tensor(self, table: FlatTable, tensor: TensorProto) -> None:
        _copy_text(table, tensor, "name")
        tensor.dims.extend(table.numbers("dims", "Int64"))
        tensor.data_type = table.number("data_type", "Int32")
        if table.number("external_offset", "Int64", -1) >= 0:
            raise ValueError("only checkpoints have external data")
        if tensor.data_type == TensorProto.STRING:
            tensor.string_data.extend(table.strings("string_data"))
        elif data := table.data("raw_data"):
            tensor.raw_data = bytes(data) if self._whole or len(data) < LARGE else stand_in(data, self.set_aside)


def _type(table: FlatTable, type: TypeProto, depth: int) -> None:
    kind = table.number("kind", "Uint8")
    if kind not in (_TENSOR, _SEQUENCE, _MAP) or depth > _DEEPEST_TYPE:
        raise ValueError("the format has no such type")
    _copy_text(table, type, "denotation")
    if kind == _SEQUENCE:
        sequence = table.required("value", "sequence type")
        _type(sequence.required("elem_type", "type"), type.sequence_type.elem_type, depth + 1)
    elif kind == _MAP:
        mapping = table.required("value", "map type")
        type.map_type.key_type = mapping.number("key_type", "Int32")
        _type(mapping.required("value_type", "type"), type.map_type.value_type, depth + 1)
    else:
        tensor = table.required("value", "tensor type")
        type.tensor_type.elem_type = tensor.number("elem_type", "Int32")
        if shape := tensor.table("shape", "shape"):
            type.tensor_type.shape.SetInParent()
            for dimension in shape.tables("dim", "dimension"):
                _dimension(dimension, type.tensor_type.shape.dim.add())


def _dimension(table: FlatTable, dimension: Any) -> None:
    _copy_text(table, dimension, "denotation")
    if size := table.table("size", "size"):
        kind = size.number("kind", "Int8")
        if kind == _NUMBER:
            dimension.dim_value = size.number("dim_value", "Int64")
        elif kind == _NAME:
            _copy_text(size, dimension, "dim_param")


def _copy_text(table: FlatTable, message: Any, *fields: str) -> None:
    for field in fields:
        if content := table.string(field):
            setattr(message, field, content.decode())
