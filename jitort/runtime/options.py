"""The options of a session and of a run. docs/api.md says what each of them does."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import TYPE_CHECKING, Any

import numpy as np

from jitort.ir.errors import Fail, InvalidArgument
from jitort.runtime.custom import CustomOperator, ShapeRule, array_operator, scalar_operator
from jitort.runtime.values.ort_value import OrtValue

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class _Checked:
    """An option takes only values of the type of its default."""

    __slots__ = ()

    def __setattr__(self, name: str, value: Any) -> None:
        kind = type(getattr(self, name, None))
        if kind in (int, bool) and hasattr(value, "__index__"):
            value = kind(value)
        elif kind is not type(None) and not name.startswith("_") and not isinstance(value, kind):
            raise TypeError(f"The option {name} must be of type {kind.__name__}, and {value!r} is not")
        object.__setattr__(self, name, value)


@dataclass(slots=True, eq=False)
class SessionOptions(_Checked):
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    check_finite: bool = False
    _config: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _sizes_by_name: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _sizes_by_denotation: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _initializers: dict[str, np.ndarray] = field(default_factory=dict, init=False, repr=False)
    _operators: dict[str, CustomOperator] = field(default_factory=dict, init=False, repr=False)

    def __copy__(self) -> SessionOptions:
        """Later changes to either leave the other alone. Added initializers are not copied."""
        twin = SessionOptions()
        for option in fields(self):
            setattr(twin, option.name, copy(getattr(self, option.name)))
        return twin

    def _freeze_initializers(self) -> None:
        """Take copies, so that the caller's later changes reach neither a compilation nor a pickle."""
        self._initializers = {name: np.array(array, order="C") for name, array in self._initializers.items()}
        for array in self._initializers.values():
            array.flags.writeable = False

    def add_initializer(self, name: str, value: OrtValue | np.ndarray) -> None:
        """Use this tensor in place of the model's initializer of that name."""
        if name in self._initializers:
            raise RuntimeError(f"An initializer named {name!r} has already been added")
        self._initializers[name] = OrtValue(value).numpy()

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue | np.ndarray]) -> None:
        """Like `add_initializer`. The files that the model names for these initializers need not exist."""
        if len(names) != len(values):
            raise RuntimeError(f"There are {len(names)} names for {len(values)} external initializers")
        for name, value in zip(names, values):
            self.add_initializer(name, value)

    def register_array_operator(
        self,
        domain: str,
        name: str,
        function: Callable[..., Any],
        output_shapes: ShapeRule,
        output_types: Sequence[DTypeLike] = (np.float32,),
    ) -> None:
        """Run such nodes as `function(*arrays, **attributes)`. Its results must fit the rule and the types."""
        self._register(array_operator(domain, name, function, output_shapes, output_types))

    def register_scalar_operator(
        self,
        domain: str,
        name: str,
        function: Callable[..., Any],
        input_types: Sequence[DTypeLike] = (np.float32,),
        output_type: DTypeLike = np.float32,
    ) -> None:
        """Apply `function(*elements, *attributes)`, compiled by numba, to each element within a fused kernel."""
        self._register(scalar_operator(domain, name, function, input_types, output_type))

    def _register(self, custom: CustomOperator) -> None:
        if self._operators.setdefault(custom.declaration.operator, custom) is not custom:
            raise InvalidArgument(f"The operator {custom.declaration.operator} is already registered")

    def register_custom_ops_library(self, path: str) -> None:
        raise Fail(f"jitort cannot load {path}, which is built for onnxruntime. Custom operators are written in Python")

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes_by_name[name] = _dimension(name, size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._sizes_by_denotation[denotation.lower()] = _dimension(denotation, size)

    def add_session_config_entry(self, key: str, value: str) -> None:
        _add_entry(self._config, key, value)

    def get_session_config_entry(self, key: str) -> str:
        return _get_entry(self._config, key)


@dataclass(slots=True, eq=False)
class RunOptions(_Checked):
    terminate: bool = False
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    only_execute_path_to_fetches: bool = False
    _config: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        _add_entry(self._config, key, value)

    def get_run_config_entry(self, key: str) -> str:
        return _get_entry(self._config, key)


def _dimension(name: str, size: int) -> int:
    if operator.index(size) < 0:
        raise InvalidArgument(f"The dimension {name!r} cannot have the negative size {size}")
    return operator.index(size)


def _add_entry(config: dict[str, str], key: str, value: str) -> None:
    if not isinstance(key, str) or not isinstance(value, str):
        raise TypeError(f"A config entry's key and value must be strings, and are {key!r} and {value!r}")
    if not key:
        raise RuntimeError("A config entry's key cannot be empty")
    config[key] = value


def _get_entry(config: dict[str, str], key: str) -> str:
    if key not in config:
        raise RuntimeError(f"There is no config entry with the key {key!r}")
    return config[key]
