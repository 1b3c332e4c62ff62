"""The options of sessions and of runs."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jitort.capi import layout
from jitort.capi.functions.devices import Pairs
from jitort.capi.functions.environment import Environment, Threading, client_logger
from jitort.capi.handles import attach, handles_at, object_of
from jitort.capi.layout import Kind, Value
from jitort.capi.memory import Texts, address_in, array_at, encode, fill_text, texts_at, words_at
from jitort.capi.values import tensor_of
from jitort.ir import errors
from jitort.runtime.options import ExecutionMode, GraphOptimizationLevel, RunOptions
from jitort.runtime.session.providers import CPU
from jitort.runtime.system.locks import Lock
from jitort.runtime.values.adapters import AdapterFormat, LoraAdapter

_VERBOSE = 0
_lock = Lock()


@dataclass
class Domain:
    """Custom operators may still join it after it has been added to options."""

    name: str
    definitions: list[int] = field(default_factory=list)
    library: str = ""


@dataclass
class Options(Threading):
    domains: list[Domain] = field(default_factory=list)


class FlaggedRunOptions(RunOptions):
    """Its flag is the handle's, which native code sets and reads."""

    __slots__ = "_handle", "_tag", "_texts"

    def __init__(self, handle: layout.RunOptions) -> None:
        self._handle, self._texts, self._tag = handle, Texts(), b""
        super().__init__()

    @property
    def terminate(self) -> bool:
        return bool(self._handle.terminate)

    @terminate.setter
    def terminate(self, _: bool) -> None:
        """A new object must leave the flag as it finds it."""


def run_options_of(handle: layout.RunOptions) -> FlaggedRunOptions:
    """Most never need an object, so it is made on demand."""
    if not handle.object:
        with _lock:
            if not handle.object:
                attach(handle, FlaggedRunOptions(handle))
    return object_of(handle)


def _setter(name: str, convert: Callable[..., Any]) -> Callable[..., None]:
    return lambda wrapped, *given: setattr(wrapped.options, name, convert(*given))


DisableProfiling = _setter("enable_profiling", lambda: False)
EnableMemPattern = _setter("enable_mem_pattern", lambda: True)
DisableMemPattern = _setter("enable_mem_pattern", lambda: False)
EnableCpuMemArena = _setter("enable_cpu_mem_arena", lambda: True)
DisableCpuMemArena = _setter("enable_cpu_mem_arena", lambda: False)
DisablePerSessionThreads = _setter("use_per_session_threads", lambda: False)
SetOptimizedModelFilePath = _setter("optimized_model_filepath", str)
SetSessionExecutionMode = _setter("execution_mode", ExecutionMode)
SetSessionGraphOptimizationLevel = _setter("graph_optimization_level", GraphOptimizationLevel)
SetSessionLogId = _setter("logid", str)
SetSessionLogVerbosityLevel = _setter("log_verbosity_level", int)
SetSessionLogSeverityLevel = _setter("log_severity_level", int)
SetUserLoggingFunction = _setter("_logger", client_logger)
SetIntraOpNumThreads = _setter("intra_op_num_threads", int)
SetInterOpNumThreads = _setter("inter_op_num_threads", int)
SetDeterministicCompute = _setter("use_deterministic_compute", bool)
SessionOptionsSetLoadCancellationFlag = _setter("_is_load_cancelled", bool)
SessionOptionsSetEpSelectionPolicy = _setter("_policy", int)


def CreateSessionOptions() -> Options:
    return Options()


def CloneSessionOptions(wrapped: Options) -> Options:
    return Options(copy(wrapped.options), copy(wrapped.hooks), list(wrapped.domains))


def EnableProfiling(wrapped: Options, prefix: str) -> None:
    wrapped.options.enable_profiling, wrapped.options.profile_file_prefix = True, prefix


def GetMemPatternEnabled(wrapped: Options) -> bool:
    return wrapped.options.enable_mem_pattern


def GetSessionExecutionMode(wrapped: Options) -> int:
    return wrapped.options.execution_mode


def AddFreeDimensionOverride(wrapped: Options, denotation: str, size: int) -> None:
    wrapped.options.add_free_dimension_override_by_denotation(denotation, size)


def AddFreeDimensionOverrideByName(wrapped: Options, name: str, size: int) -> None:
    wrapped.options.add_free_dimension_override_by_name(name, size)


def AddSessionConfigEntry(wrapped: Options, key: str, value: str) -> None:
    wrapped.options.add_session_config_entry(key, value)


def HasSessionConfigEntry(wrapped: Options, key: str) -> bool:
    return key in wrapped.options._config


def GetSessionConfigEntry(wrapped: Options, key: str, buffer: int, room: int) -> None:
    fill_text(buffer, room, wrapped.options.get_session_config_entry(key))


def GetSessionOptionsConfigEntries(wrapped: Options) -> Pairs:
    return Pairs(wrapped.options._config)


def AddInitializer(wrapped: Options, name: str, value: Value) -> None:
    wrapped.options.add_initializer(name, tensor_of(value))


def AddExternalInitializers(wrapped: Options, names: int, values: int, count: int) -> None:
    tensors = [tensor_of(Value(each)) for each in handles_at(values, count, Kind.Value, "initializers")]
    wrapped.options.add_external_initializers(texts_at(names, count, "names"), tensors)


def AddExternalInitializersFromFilesInMemory(wrapped: Options, names: int, files: int, sizes: int, count: int) -> None:
    lengths = words_at(sizes, count, "lengths")
    buffers = [array_at(*each, np.uint8, "bytes") for each in zip(words_at(files, count, "buffers"), lengths)]
    wrapped.options.add_external_initializers_from_files_in_memory(texts_at(names, count, "names"), buffers, lengths)


def SessionOptionsSetCustomCreateThreadFn(wrapped: Options, function: int) -> None:
    wrapped.hooks.create = function


def SessionOptionsSetCustomThreadCreationOptions(wrapped: Options, argument: int) -> None:
    wrapped.hooks.argument = argument


def SessionOptionsSetCustomJoinThreadFn(wrapped: Options, function: int) -> None:
    wrapped.hooks.join = function


def OrtSessionOptionsAppendExecutionProvider_CPU(wrapped: Options, use_arena: int) -> None:
    wrapped.options.enable_cpu_mem_arena = bool(use_arena)
    wrapped.options.add_provider(CPU, {})


def SessionOptionsAppendExecutionProvider(wrapped: Options, name: str, *provider_options: int) -> None:
    if name not in ("CPU", CPU):
        raise errors.NotImplemented(f"The execution provider {name} is not in jitort, which has only {CPU}")
    wrapped.options.add_provider(CPU, {})


def SessionOptionsAppendExecutionProvider_V2(
    wrapped: Options, environment: Environment, devices: int, count: int, *provider_options: int
) -> None:
    chosen = [object_of(layout.Handle(each)) for each in handles_at(devices, count, Kind.EpDevice, "devices")]
    wrapped.options.add_provider_for_devices(chosen, {})


def RunOptionsSetRunLogVerbosityLevel(handle: layout.RunOptions, level: int) -> None:
    run_options_of(handle).log_verbosity_level = level


def RunOptionsGetRunLogVerbosityLevel(handle: layout.RunOptions) -> int:
    return run_options_of(handle).log_verbosity_level


def RunOptionsSetRunLogSeverityLevel(handle: layout.RunOptions, level: int) -> None:
    options = run_options_of(handle)
    options.log_severity_level = level
    handle.needs_python = level not in (-1, 1, 2, 3, 4) or bool(options._adapters)  # It logs each run, or refuses.


def RunOptionsGetRunLogSeverityLevel(handle: layout.RunOptions) -> int:
    return run_options_of(handle).log_severity_level


def RunOptionsSetRunTag(handle: layout.RunOptions, tag: str) -> None:
    options = run_options_of(handle)
    options.logid, options._tag = tag, encode(tag)


def RunOptionsGetRunTag(handle: layout.RunOptions) -> int:
    return address_in(run_options_of(handle)._tag)


def AddRunConfigEntry(handle: layout.RunOptions, key: str, value: str) -> None:
    run_options_of(handle).add_run_config_entry(key, value)
    if key == "memory.enable_memory_arena_shrinkage":
        handle.shrinks = "cpu" in value


def GetRunConfigEntry(handle: layout.RunOptions, key: str) -> int:
    options = run_options_of(handle)
    return options._texts.address(options._config[key]) if key in options._config else 0


def CreateLoraAdapter(path: str, allocator: object) -> LoraAdapter:
    adapter = LoraAdapter()
    adapter.Load(path)
    return adapter


def CreateLoraAdapterFromArray(address: int, size: int, allocator: object) -> LoraAdapter:
    adapter = LoraAdapter()
    adapter._take(AdapterFormat._read(array_at(address, size, np.uint8, "bytes").tobytes, "in memory"))
    return adapter


def RunOptionsAddActiveLoraAdapter(handle: layout.RunOptions, adapter: LoraAdapter) -> None:
    run_options_of(handle).add_active_adapter(adapter)
    handle.needs_python = True
