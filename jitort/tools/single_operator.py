"""Runs one operator without a model, by making the model."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from onnx import AttributeProto, NodeProto, ValueInfoProto, defs, helper, numpy_helper

from jitort.api import InferenceSession
from jitort.graph.model import is_internal
from jitort.graph.schemas import NEWEST_OPSETS, find_schema
from jitort.graph.value_types import type_proto
from jitort.ir import dtypes
from jitort.ir.errors import InvalidArgument
from jitort.lower import ops, registry
from jitort.runtime.options import SessionOptions

_MOST_SESSIONS = 256
_Kind = tuple[str, str, int | None]  # an input's name, type and rank


@cache
def domains() -> dict[str, str]:
    """The domain of each operator. Where two have one name, the standard's counts."""
    ops.register_all()
    public = [operator.rpartition(".") for operator in registry.LOWERINGS if not is_internal(operator)]
    lowered = {name: domain for domain, _, name in public}
    schemas = sorted(defs.get_all_schemas(), key=lambda schema: schema.domain, reverse=True)
    return lowered | {schema.name: schema.domain for schema in schemas}


class Operator:
    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __repr__(self) -> str:
        return f"jitort.ops.{self.__name__}"

    def __call__(
        self, *inputs: Any, outputs: int = 0, domain: str | None = None, opset: int = 0, **attributes: Any
    ) -> Any:
        """One value, or a tuple if the node has several outputs. None stands for an input that is left out."""
        domain = domains()[self.__name__] if domain is None else domain
        opset = opset or NEWEST_OPSETS.get(domain, 1)
        schema = find_schema(domain, self.__name__, opset)
        definition = schema.definition if schema else None
        names = ["" if value is None else f"input{n}" for n, value in enumerate(inputs)]
        feeds = {name: value for name, value in zip(names, _as_values(inputs, definition)) if name}
        count = outputs or output_count(definition, inputs, attributes)
        node = helper.make_node(self.__name__, names, [f"output{n}" for n in range(count)], self.__name__, None, domain)
        node.attribute.extend(
            _attribute(*pair, definition) for pair in sorted(attributes.items()) if pair[1] is not None
        )
        kinds = tuple(_kind(name, value) for name, value in feeds.items())
        results = session_for(node.SerializeToString(), opset, kinds).run(None, feeds)
        return results[0] if count == 1 else tuple(results)


@lru_cache(maxsize=_MOST_SESSIONS)
def session_for(serialized_node: bytes, opset: int, kinds: tuple[_Kind, ...]) -> InferenceSession:
    node = NodeProto.FromString(serialized_node)
    inputs = [
        helper.make_value_info(name, type_proto(type, None if rank is None else (None,) * rank))
        for name, type, rank in kinds
    ]
    graph = helper.make_graph([node], node.op_type, inputs, [ValueInfoProto(name=name) for name in node.output])
    opsets = {"": NEWEST_OPSETS[""], node.domain: opset}
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(*pair) for pair in opsets.items()])
    options = SessionOptions()
    options.use_per_session_threads = False
    options.log_severity_level = 3  # A new shape may compile, and there is no model to warm up.
    return InferenceSession(model.SerializeToString(), options)


def _as_values(inputs: Sequence[Any], definition: defs.OpSchema | None) -> list[Any]:
    """Python's numbers take the type of an array that they must match, and are otherwise float32 or int64."""
    formals = [formal.type_str for formal in definition.inputs] if definition else []
    variables = [formals[min(n, len(formals) - 1)] if formals else n for n in range(len(inputs))]
    bound = {key: x.dtype for key, x in zip(variables, inputs) if isinstance(x, np.ndarray | np.generic)}
    return [_as_value(value, bound.get(key)) for key, value in zip(variables, inputs)]


def _as_value(value: Any, matched: np.dtype | None) -> Any:
    if value is None or (isinstance(value, list) and value and all(isinstance(x, np.ndarray) for x in value)):
        return value
    array = np.asarray(value)
    if isinstance(value, np.generic) or not isinstance(value, int | float | list | tuple) or array.dtype.kind == "U":
        return array
    if matched is None:
        return array.astype(np.int64 if array.size == 0 else np.float32 if array.dtype.kind == "f" else array.dtype)
    if array.size and array.dtype.kind == "f" and matched.kind in "biu":
        raise InvalidArgument(f"The input {value!r} must match another of type {matched}")
    return np.array(value, matched)


def _kind(name: str, value: np.ndarray | list[np.ndarray]) -> _Kind:
    array = value[0] if isinstance(value, list) else value
    dtype = dtypes.STRING if array.dtype.kind in "OUST" else dtypes.from_numpy(array.dtype.newbyteorder("="))
    if dtype is None:
        raise InvalidArgument(f"ONNX has no element type for {array.dtype}")
    return (name, f"seq(tensor({dtype}))", None) if isinstance(value, list) else (name, f"tensor({dtype})", array.ndim)


def output_count(definition: defs.OpSchema | None, inputs: Sequence[Any], attributes: dict[str, Any]) -> int:
    """The required outputs, or all if none is required."""
    if definition is None:
        return 1
    if definition.name == "Split":
        parts = inputs[1] if len(inputs) > 1 and inputs[1] is not None else attributes.get("split", ())
        return len(parts) or attributes.get("num_outputs", 1)
    return definition.min_output or len(definition.outputs)


def _attribute(name: str, value: Any, definition: defs.OpSchema | None) -> AttributeProto:
    declared: Any = definition.attributes.get(name) if definition else None
    expected: Any = int(declared.type) if declared else None
    if isinstance(value, np.dtype | type):
        value = helper.np_dtype_to_tensor_dtype(np.dtype(value))
    elif expected == AttributeProto.TENSOR:
        value = numpy_helper.from_array(np.asarray(value))
    elif expected in (AttributeProto.FLOAT, AttributeProto.FLOATS):
        value = np.asarray(value, np.float64).tolist()
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    try:
        return helper.make_attribute(name, value, attr_type=expected)
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"The attribute {name!r} cannot be {value!r}: {error}") from None
