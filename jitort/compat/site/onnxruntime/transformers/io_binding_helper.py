"""Translates the type of a NodeArg, such as `tensor(float)`, into the types of array libraries."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from jitort import InferenceSession, NodeArg
from jitort.ir import dtypes


class TypeHelper:
    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(name, ort_session.get_inputs())

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(name, ort_session.get_outputs())

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return _element_type(ort_type).numpy.type

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return _element_type(ort_type).code

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        found = getattr(import_module("torch"), _element_type(ort_type).numpy_name, None)
        if found is None:
            raise ValueError(f"torch has no type for {ort_type}")
        return found

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        values = ort_session.get_inputs() + ort_session.get_outputs()
        return {value.name: TypeHelper.ort_type_to_numpy_type(value.type) for value in values}


def _type_of(name: str, values: list[NodeArg]) -> str:
    types = {value.name: value.type for value in values}
    if name not in types:
        raise ValueError(f"{name!r} is not one of {list(types)}")
    return types[name]


def _element_type(ort_type: str) -> dtypes.DType:
    name = ort_type.removeprefix("tensor(").removesuffix(")")
    if name not in dtypes.BY_NAME:
        raise ValueError(f"{ort_type} is not the type of a tensor")
    return dtypes.BY_NAME[name]
