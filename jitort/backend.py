"""The standard `onnx.backend` interface. The module itself is the backend, as `onnx.backend.test` expects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from onnx import ModelProto, NodeProto, TypeProto, ValueInfoProto, helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from jitort.api import InferenceSession
from jitort.graph.schemas import NEWEST_OPSETS
from jitort.ir.errors import InvalidArgument
from jitort.runtime.options import RunOptions, SessionOptions

__all__ = ["is_compatible", "prepare", "run", "run_model", "run_node", "supports_device"]

Options = TypeVar("Options", SessionOptions, RunOptions)

# As in onnxruntime, a keyword can neither have a file written nor stop a run.
_FORBIDDEN = "enable_profiling", "optimized_model_filepath", "profile_file_prefix", "terminate"


class _PreparedModel(BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._input_names = [info.name for info in session.get_inputs()]
        self._outputs = namedtupledict("Outputs", [info.name for info in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes the inputs by name, in order, or one array alone. The outputs are indexed by position or name."""
        options = _with(RunOptions(), kwargs) if kwargs else None
        return self._outputs(*self._session.run(None, _by_name(inputs, self._input_names), options))


class _Backend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str | None = "CPU", **kwargs: Any) -> bool:
        return cls.supports_device(device or "CPU")

    @classmethod
    def prepare(cls, model: Any, device: str | None = "CPU", **kwargs: Any) -> BackendRep:
        """Takes a ModelProto, a path, bytes or a session. Keywords set the session's options of their names."""
        if not cls.supports_device(device or "CPU"):
            raise InvalidArgument(f"The device {device!r} is not supported: the only one is 'CPU'")
        if isinstance(model, _PreparedModel):
            return model
        if isinstance(model, InferenceSession):
            return _PreparedModel(model)
        source = model.SerializeToString() if isinstance(model, ModelProto) else model
        return _PreparedModel(InferenceSession(source, _with(SessionOptions(), kwargs)))

    @classmethod
    def run_model(cls, model: Any, inputs: Any, device: str | None = "CPU", **kwargs: Any) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs, **kwargs)

    @classmethod
    def run_node(
        cls, node: NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Runs the node as a model of its own, in the operator set `opset_version` or else the newest."""
        feeds = _by_name(inputs, [name for name in node.input if name])
        graph = helper.make_graph(
            [node],
            node.op_type,
            [helper.make_value_info(name, _type_of(value)) for name, value in feeds.items()],
            [ValueInfoProto(name=name) for name in node.output if name],
        )
        newest = NEWEST_OPSETS.get(node.domain, 1)
        opsets = {"": NEWEST_OPSETS[""], node.domain: kwargs.get("opset_version", newest)}
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()])
        return cls.run_model(model, feeds, device)


def _with(options: Options, keywords: Mapping[str, Any]) -> Options:
    for name, value in keywords.items():
        if hasattr(options, name) and not name.startswith("_"):
            if name in _FORBIDDEN:
                raise RuntimeError(f"The option {name!r} is not permitted as a keyword of the backend")
            setattr(options, name, value)
    return options


def _by_name(inputs: Any, names: Sequence[str]) -> dict[str, Any]:
    if not isinstance(inputs, Mapping):
        values = inputs if isinstance(inputs, list | tuple) else [inputs]
        if len(values) != len(names):
            raise InvalidArgument(f"The model takes {len(names)} inputs, and is given {len(values)}")
        inputs = dict(zip(names, values))
    return {name: np.asarray(value) if isinstance(value, np.generic) else value for name, value in inputs.items()}


def _type_of(value: np.ndarray | list[np.ndarray]) -> TypeProto:
    if isinstance(value, list):
        if not value:
            raise InvalidArgument("The type of an empty sequence cannot be told: run a model that declares it")
        return helper.make_sequence_type_proto(_type_of(value[0]))
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), None)


is_compatible = _Backend.is_compatible
prepare = _Backend.prepare
run = run_model = _Backend.run_model
run_node = _Backend.run_node
supports_device = _Backend.supports_device
