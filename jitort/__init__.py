"""jitort: a JIT compiler and runtime for ONNX models on CPUs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jitort import ops
from jitort.api import InferenceSession
from jitort.compat import install_as_onnxruntime
from jitort.ir.errors import Error, Fail, InvalidArgument, InvalidGraph, InvalidProtobuf, NoSuchFile, NotImplemented
from jitort.runtime.execution.dispatch import CacheInfo
from jitort.runtime.execution.entropy import set_seed
from jitort.runtime.logs import set_default_logger_severity, set_default_logger_verbosity
from jitort.runtime.memory.allocators import Allocator, OrtArenaCfg
from jitort.runtime.memory.prepacked import PrepackedWeightsContainer
from jitort.runtime.options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from jitort.runtime.session.binding import IOBinding
from jitort.runtime.session.environment import (
    create_and_register_allocator,
    disable_telemetry_events,
    enable_telemetry_events,
    preload_dlls,
    register_allocator,
    set_global_thread_pool_sizes,
    unregister_allocator,
)
from jitort.runtime.session.metadata import ModelMetadata, NodeArg
from jitort.runtime.session.providers import get_all_providers, get_available_providers, get_device
from jitort.runtime.session.streaming import Stream
from jitort.runtime.values.devices import OrtAllocatorType, OrtDevice, OrtMemoryInfo, OrtMemType
from jitort.runtime.values.ort_value import OrtValue
from jitort.runtime.values.sparse import OrtSparseFormat, SparseTensor
from jitort.runtime.version import __version__, get_build_info, get_version_string

if TYPE_CHECKING:
    from jitort.aot.warmup import warmup
    from jitort.tools.benchmark.timing import Timing, benchmark

# A session needs none of these, so they are imported when they are first used.
_LATE = {"warmup": "aot.warmup", "benchmark": "tools.benchmark.timing", "Timing": "tools.benchmark.timing"}


def __getattr__(name: str) -> Any:
    if name not in _LATE:
        raise AttributeError(f"module 'jitort' has no attribute {name!r}")
    return getattr(import_module(f"jitort.{_LATE[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_LATE]


__all__ = [
    "Allocator",
    "CacheInfo",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "Fail",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelMetadata",
    "NoSuchFile",
    "NodeArg",
    "NotImplemented",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtDevice",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtSparseFormat",
    "OrtValue",
    "PrepackedWeightsContainer",
    "RunOptions",
    "SessionOptions",
    "SparseTensor",
    "Stream",
    "Timing",
    "__version__",
    "benchmark",
    "create_and_register_allocator",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "install_as_onnxruntime",
    "ops",
    "preload_dlls",
    "register_allocator",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
    "unregister_allocator",
    "warmup",
]
