"""Decodes attributes, and the values of Constant nodes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from jitort.graph.file.tensors import TensorReader, weight_of
from jitort.graph.model import Weight
from jitort.graph.standard import AttributeProto
from jitort.graph.value_types import text, type_text
from jitort.ir import dtypes, errors

_CONSTANT_TYPES = {
    AttributeProto.FLOAT: dtypes.FLOAT32,
    AttributeProto.FLOATS: dtypes.FLOAT32,
    AttributeProto.INT: dtypes.INT64,
    AttributeProto.INTS: dtypes.INT64,
    AttributeProto.STRING: dtypes.STRING,
    AttributeProto.STRINGS: dtypes.STRING,
}


def attribute_value(proto: AttributeProto, tensors: TensorReader, place: str) -> Any:
    """The value of any attribute but a graph."""
    match proto.type:
        case AttributeProto.INT:
            return proto.i
        case AttributeProto.INTS:
            return proto.ints[:]
        case AttributeProto.FLOAT:
            return proto.f
        case AttributeProto.FLOATS:
            return proto.floats[:]
        case AttributeProto.STRING:
            return text(proto.s)
        case AttributeProto.STRINGS:
            items = proto.strings[:]
            texts = {item: text(item) for item in set(items)}  # A forest repeats a few, very often.
            return [*map(texts.__getitem__, items)]
        case AttributeProto.TENSOR:
            return tensors.read(proto.t, place).load()
        case AttributeProto.TENSORS:
            return [tensors.read(item, place).load() for item in proto.tensors]
        case AttributeProto.SPARSE_TENSOR:
            return tensors.read(proto.sparse_tensor, place).load()
        case AttributeProto.SPARSE_TENSORS:
            return [tensors.read(item, place).load() for item in proto.sparse_tensors]
        case AttributeProto.TYPE_PROTO:
            return type_text(proto.tp)
        case AttributeProto.TYPE_PROTOS:
            return [type_text(item) for item in proto.type_protos]
        case AttributeProto.GRAPHS:
            raise errors.NotImplemented(f"{place}: the attribute {proto.name!r} is a list of graphs")
    raise errors.InvalidGraph(f"{place}: the attribute {proto.name!r} has no type")


def constant_value(attributes: Mapping[str, AttributeProto], tensors: TensorReader, name: str) -> Weight:
    if len(attributes) != 1:
        raise errors.InvalidGraph(f"The Constant {name!r} must have exactly one attribute, and has {len(attributes)}")
    (proto,) = attributes.values()
    if proto.type == AttributeProto.TENSOR:
        return tensors.read(proto.t, name)
    if proto.type == AttributeProto.SPARSE_TENSOR:
        return tensors.read(proto.sparse_tensor, name)
    dtype = _CONSTANT_TYPES[proto.type]
    return weight_of(np.array(attribute_value(proto, tensors, name), dtype.numpy), dtype)
