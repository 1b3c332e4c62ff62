"""jitort: a JIT compiler and runtime for ONNX models on CPUs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jitort import ops
from jitort.api import InferenceSession
from jitort.compat import install_as_onnxruntime
from jitort.ir.errors import (
    Error,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    ModelLoadCanceled,
    NoSuchFile,
    NotImplemented,
)
from jitort.runtime.execution.dispatch import CacheInfo
from jitort.runtime.execution.entropy import set_seed
from jitort.runtime.logs import set_default_logger_callback, set_default_logger_severity, set_default_logger_verbosity
from jitort.runtime.memory.allocators import Allocator, OrtArenaCfg
from jitort.runtime.memory.prepacked import PrepackedWeightsContainer
from jitort.runtime.options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from jitort.runtime.session.binding import IOBinding, SessionIOBinding
from jitort.runtime.session.environment import (
    create_and_register_allocator,
    create_and_register_allocator_v2,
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
from jitort.runtime.values.devices import (
    OrtAllocatorType,
    OrtDevice,
    OrtDeviceMemoryType,
    OrtMemoryInfo,
    OrtMemoryInfoDeviceType,
    OrtMemType,
)
from jitort.runtime.values.ort_value import OrtValue, OrtValueVector, copy_tensors
from jitort.runtime.values.sparse import OrtSparseFormat, SparseTensor
from jitort.runtime.version import __version__, get_build_info, get_version_string

if TYPE_CHECKING:
    from jitort.aot.export.exporting import export
    from jitort.aot.warmup import verify_warmup, warmup
    from jitort.compat.model_compiler import ModelCompiler, OrtCompileApiFlags, OrtExternalInitializerInfo
    from jitort.runtime.session.hardware import (
        OrtDeviceVendorId,
        OrtEpAssignedNode,
        OrtEpAssignedSubgraph,
        OrtEpDevice,
        OrtExecutionProviderDevicePolicy,
        OrtHardwareDevice,
        OrtHardwareDeviceType,
        get_ep_devices,
        get_hardware_devices,
        has_collective_ops,
        register_execution_provider_library,
        unregister_execution_provider_library,
    )
    from jitort.runtime.values.adapters import AdapterFormat, LoraAdapter
    from jitort.tools.benchmark.timing import Timing, benchmark
    from jitort.tools.check.checking import check
    from jitort.tools.explain.explanation import explain

# A session needs none of these, so they are imported when they are first used.
_LATE = {
    "warmup": "aot.warmup",
    "export": "aot.export.exporting",
    "Timing": "tools.benchmark.timing",
    "benchmark": "tools.benchmark.timing",
    "check": "tools.check.checking",
    "explain": "tools.explain.explanation",
    "verify_warmup": "aot.warmup",
    "ModelCompiler": "compat.model_compiler",
    "OrtCompileApiFlags": "compat.model_compiler",
    "OrtExternalInitializerInfo": "compat.model_compiler",
    "AdapterFormat": "runtime.values.adapters",
    "LoraAdapter": "runtime.values.adapters",
    "OrtDeviceVendorId": "runtime.session.hardware",
    "OrtEpAssignedNode": "runtime.session.hardware",
    "OrtEpAssignedSubgraph": "runtime.session.hardware",
    "OrtEpDevice": "runtime.session.hardware",
    "OrtExecutionProviderDevicePolicy": "runtime.session.hardware",
    "OrtHardwareDevice": "runtime.session.hardware",
    "OrtHardwareDeviceType": "runtime.session.hardware",
    "get_ep_devices": "runtime.session.hardware",
    "get_hardware_devices": "runtime.session.hardware",
    "has_collective_ops": "runtime.session.hardware",
    "register_execution_provider_library": "runtime.session.hardware",
    "unregister_execution_provider_library": "runtime.session.hardware",
}


def __getattr__(name: str) -> Any:
    if name not in _LATE:
        raise AttributeError(f"module 'jitort' has no attribute {name!r}")
    return getattr(import_module(f"jitort.{_LATE[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_LATE]


__all__ = [
    "AdapterFormat",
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
    "LoraAdapter",
    "ModelCompiler",
    "ModelLoadCanceled",
    "ModelMetadata",
    "NoSuchFile",
    "NodeArg",
    "NotImplemented",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtCompileApiFlags",
    "OrtDevice",
    "OrtDeviceMemoryType",
    "OrtDeviceVendorId",
    "OrtEpAssignedNode",
    "OrtEpAssignedSubgraph",
    "OrtEpDevice",
    "OrtExecutionProviderDevicePolicy",
    "OrtExternalInitializerInfo",
    "OrtHardwareDevice",
    "OrtHardwareDeviceType",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtMemoryInfoDeviceType",
    "OrtSparseFormat",
    "OrtValue",
    "OrtValueVector",
    "PrepackedWeightsContainer",
    "RunOptions",
    "SessionIOBinding",
    "SessionOptions",
    "SparseTensor",
    "Stream",
    "Timing",
    "__version__",
    "benchmark",
    "check",
    "copy_tensors",
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "explain",
    "export",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_ep_devices",
    "get_hardware_devices",
    "get_version_string",
    "has_collective_ops",
    "install_as_onnxruntime",
    "ops",
    "preload_dlls",
    "register_allocator",
    "register_execution_provider_library",
    "set_default_logger_callback",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
    "unregister_allocator",
    "unregister_execution_provider_library",
    "verify_warmup",
    "warmup",
]
