"""The devices that providers run on, as onnxruntime describes them. jitort has one."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple, NoReturn

from jitort.ir.errors import Fail
from jitort.runtime.session.providers import CPU
from jitort.runtime.values.devices import OrtDeviceMemoryType, OrtMemoryInfo
from jitort.runtime.version import __version__

_MOST_SELECTED = 8  # as onnxruntime tells a delegate


class OrtHardwareDeviceType(IntEnum):
    CPU = 0
    GPU = 1
    NPU = 2


class OrtExecutionProviderDevicePolicy(IntEnum):
    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


class OrtDeviceVendorId(IntEnum):
    NONE = 0
    AMD = 0x1002
    NVIDIA = 0x10DE
    ARM = 0x13B5
    MICROSOFT = 0x1414
    HUAWEI = 0x19E5
    QUALCOMM = 0x5143
    INTEL = 0x8086


@dataclass(frozen=True)
class OrtHardwareDevice:
    type: OrtHardwareDeviceType = OrtHardwareDeviceType.CPU
    vendor: str = ""
    vendor_id: int = OrtDeviceVendorId.NONE
    device_id: int = 0
    metadata: dict[str, str] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class OrtEpDevice:
    ep_name: str = CPU
    ep_vendor: str = "jitort"
    ep_metadata: dict[str, str] = field(default_factory=lambda: {"version": __version__}, hash=False)
    ep_options: dict[str, str] = field(default_factory=dict, hash=False)
    device: OrtHardwareDevice = field(default_factory=OrtHardwareDevice)

    def memory_info(self, memory_type: OrtDeviceMemoryType) -> OrtMemoryInfo | None:
        return OrtMemoryInfo() if memory_type == OrtDeviceMemoryType.DEFAULT else None

    def create_sync_stream(self) -> NoReturn:
        raise RuntimeError("The CPU has no streams")


class OrtEpAssignedNode(NamedTuple):
    name: str
    domain: str
    op_type: str


class OrtEpAssignedSubgraph(NamedTuple):
    nodes: tuple[OrtEpAssignedNode, ...]
    ep_name: str = CPU

    def get_nodes(self) -> list[OrtEpAssignedNode]:
        return list(self.nodes)


def get_ep_devices() -> list[OrtEpDevice]:
    return [OrtEpDevice()]


def get_hardware_devices() -> list[OrtHardwareDevice]:
    return [OrtHardwareDevice()]


def has_collective_ops() -> bool:
    return False


def register_execution_provider_library(name: str, path: str | os.PathLike[str]) -> NoReturn:
    raise Fail(f"jitort cannot load the provider {name!r} from {path}, which is built for onnxruntime")


def unregister_execution_provider_library(name: str) -> NoReturn:
    raise Fail(f"No library is registered as {name!r}")


def consult(delegate: Callable[..., Any], metadata: Mapping[str, str]) -> None:
    try:
        chosen = list(delegate(get_ep_devices(), dict(metadata), {}, _MOST_SELECTED))
    except Exception as error:
        raise Fail(f"The delegate that selects providers failed: {error}") from error
    if not 0 < len(chosen) <= _MOST_SELECTED or not all(isinstance(each, OrtEpDevice) for each in chosen):
        raise Fail(f"The delegate must select 1 to {_MOST_SELECTED} of the devices that it is given, and gave {chosen}")
