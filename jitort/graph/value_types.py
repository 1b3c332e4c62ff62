"""Translates between ONNX's descriptions of values and ours, in which a type is text such as `tensor(float)`."""

from __future__ import annotations

from jitort.graph.standard import TensorProto, TensorShapeProto, TypeProto
from jitort.ir import dtypes, errors
from jitort.ir.compiled.signature import Dimension, ValueInfo
from jitort.ir.dtypes import DType

_ELEMENT_NAMES = {code: name.lower() for name, code in TensorProto.DataType.items() if code}
_ELEMENT_CODES = {name: code for code, name in _ELEMENT_NAMES.items()}


def text(value: str | bytes) -> str:
    """Decodes without loss. Protobuf hands over even a string field as bytes if it is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="surrogateescape")


def element_type(code: int, name: str) -> DType:
    if code in dtypes.BY_CODE:
        return dtypes.BY_CODE[code]
    if code in _ELEMENT_NAMES:
        raise errors.NotImplemented(f"{name!r} has the element type {_ELEMENT_NAMES[code]}, which is not supported")
    raise errors.InvalidGraph(f"{name!r} has the invalid element type {code}")


def tensor_type(code: int) -> str:
    return f"tensor({_ELEMENT_NAMES[code]})" if code in _ELEMENT_NAMES else ""


def type_text(proto: TypeProto) -> str:
    """Empty if any part of the type is unknown."""
    match proto.WhichOneof("value"):
        case "tensor_type":
            return tensor_type(proto.tensor_type.elem_type)
        case "sparse_tensor_type":
            return tensor_type(proto.sparse_tensor_type.elem_type)
        case "sequence_type":
            item = type_text(proto.sequence_type.elem_type)
            return item and f"seq({item})"
        case "optional_type":
            item = type_text(proto.optional_type.elem_type)
            return item and f"optional({item})"
        case "map_type":
            key, item = _ELEMENT_NAMES.get(proto.map_type.key_type, ""), type_text(proto.map_type.value_type)
            return key and item and f"map({key},{item})"
    return ""


def value_info(name: str, proto: TypeProto) -> ValueInfo:
    info = ValueInfo(name, type_text(proto), denotation=text(proto.denotation))
    match kind := proto.WhichOneof("value"):
        case "sparse_tensor_type":
            sizes = tuple(map(_dimension, proto.sparse_tensor_type.shape.dim))
            return info._replace(shape=sizes, denotations=("",) * len(sizes), is_sparse=True)
        case "tensor_type" if proto.tensor_type.HasField("shape"):
            dimensions = proto.tensor_type.shape.dim
            denotations = tuple(text(dimension.denotation) for dimension in dimensions)
            return info._replace(shape=tuple(map(_dimension, dimensions)), denotations=denotations)
        case "sequence_type" | "optional_type":
            inner = value_info(name, getattr(proto, kind).elem_type)
            return info._replace(inner_shape=inner.inner_shape if inner.shape is None else inner.shape)
    return info


def _dimension(proto: TensorShapeProto.Dimension) -> Dimension:
    if proto.HasField("dim_value"):
        return proto.dim_value if proto.dim_value >= 0 else None
    return text(proto.dim_param) or None


def type_proto(type: str, shape: tuple[Dimension, ...] | None = None) -> TypeProto:
    from onnx import helper

    kind, _, inner = type.removesuffix(")").partition("(")
    match kind:
        case "tensor":
            sizes = shape and [None if isinstance(size, str) and not size.isprintable() else size for size in shape]
            return helper.make_tensor_type_proto(_ELEMENT_CODES[inner], sizes)
        case "seq":
            return helper.make_sequence_type_proto(type_proto(inner))
        case "optional":
            return helper.make_optional_type_proto(type_proto(inner))
        case "map":
            key, _, item = inner.partition(",")
            return helper.make_map_type_proto(_ELEMENT_CODES[key], type_proto(item))
    return TypeProto()
