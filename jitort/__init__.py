"""jitort: a JIT compiler and runtime for ONNX models on CPUs."""

from jitort.api import InferenceSession
from jitort.ir.errors import Error, Fail, InvalidArgument, InvalidGraph, InvalidProtobuf, NoSuchFile, NotImplemented
from jitort.runtime.entropy import set_seed
from jitort.runtime.options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from jitort.runtime.program import CacheInfo
from jitort.runtime.signature import ModelMetadata, NodeArg

__all__ = [
    "CacheInfo",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "Fail",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelMetadata",
    "NoSuchFile",
    "NodeArg",
    "NotImplemented",
    "RunOptions",
    "SessionOptions",
    "set_seed",
]
