"""The options of a session and of a run. docs/api.md says what each of them does."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, fields
from enum import IntEnum
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from jitort.ir.errors import InvalidArgument
from jitort.runtime.custom import CustomOperator, ShapeRule, array_operator, scalar_operator
from jitort.runtime.logs import Callback, Log
from jitort.runtime.values.ort_value import OrtValue

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from jitort.runtime.values.adapters import LoraAdapter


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
    _files: dict[str, bytes] = field(default_factory=dict, init=False, repr=False)
    _providers: list[str] = field(default_factory=list, init=False, repr=False)
    _policy: int | Callable[..., Any] | None = field(default=None, init=False, repr=False)
    _is_load_cancelled: bool = field(default=False, init=False, repr=False)
    _logger: Callback | None = field(default=None, init=False, repr=False)

    def __copy__(self) -> SessionOptions:
        """Later changes to either leave the other alone. Added initializers are not copied."""
        twin = SessionOptions()
        for option in fields(self):
            setattr(twin, option.name, copy(getattr(self, option.name)))
        return twin

    def _log(self) -> Log:
        return Log(self.logid, self.log_severity_level, callback=self._logger)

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

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """The contents of files of external data, by the locations that the model gives. They are copied."""
        if not len(names) == len(buffers) == len(lengths):
            raise RuntimeError(f"There are {len(names)} names, {len(buffers)} buffers and {len(lengths)} lengths")
        for name, buffer, length in zip(names, buffers, lengths):
            content = buffer if isinstance(buffer, bytes) else memoryview(buffer).tobytes()
            if not 0 <= length <= len(content):
                raise RuntimeError(f"The buffer for {name!r} has {len(content)} bytes, and its length is {length}")
            if name in self._files:
                raise RuntimeError(f"A file named {name!r} has already been added")
            self._files[name] = content[:length]

    def set_load_cancellation_flag(self, value: bool) -> None:
        """Any thread may set it. Making a session with these options then raises ModelLoadCanceled."""
        self._is_load_cancelled = bool(value)

    def add_provider(self, provider_name: str, provider_options: Mapping[str, str]) -> None:
        self._providers.append(provider_name)

    def add_provider_for_devices(self, ep_devices: Sequence[Any], provider_options: Mapping[str, str]) -> None:
        if not ep_devices:
            raise InvalidArgument("At least one device must be given")
        self._providers += [device.ep_name for device in ep_devices]

    def set_provider_selection_policy(self, policy: int) -> None:
        """Every policy chooses the CPU."""
        self._policy = operator.index(policy)

    def set_provider_selection_policy_delegate(self, delegate: Callable[..., Any]) -> None:
        """`delegate(devices, model_metadata, runtime_metadata, most)` must choose the one device."""
        if not callable(delegate):
            raise TypeError(f"The delegate must be callable, and is a {type(delegate).__name__}")
        self._policy = delegate

    def has_providers(self) -> bool:
        return bool(self._providers) or self._policy is not None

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

    def register_custom_ops_library(self, path: str | os.PathLike[str]) -> None:
        """Load a native library of custom operators that was built for onnxruntime."""
        # By name, since the C API that it calls back into is built on these options.
        import_module("jitort.capi.bridge").register_library(self, os.fsdecode(path))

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
    _adapters: tuple[LoraAdapter, ...] = field(default=(), init=False, repr=False)

    def add_active_adapter(self, adapter: LoraAdapter) -> None:
        """Runs with these options are also fed the adapter's parameters."""
        if not hasattr(adapter, "_parameters"):
            raise TypeError(f"An active adapter must be a LoraAdapter, and this is a {type(adapter).__name__}")
        self._adapters += (adapter,)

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
