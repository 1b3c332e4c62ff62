"""Descriptions of where memory lies. In jitort that is always the CPU."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple


class OrtAllocatorType(IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtDeviceMemoryType(IntEnum):
    DEFAULT = 0
    HOST_ACCESSIBLE = 5


class OrtMemoryInfoDeviceType(IntEnum):
    CPU = 0
    GPU = 1
    FPGA = 2
    NPU = 3


class OrtMemoryInfo(NamedTuple):
    name: str = "Cpu"
    allocator_type: OrtAllocatorType = OrtAllocatorType.ORT_ARENA_ALLOCATOR
    device_id: int = 0
    mem_type: OrtMemType = OrtMemType.DEFAULT
    device_mem_type: OrtDeviceMemoryType = OrtDeviceMemoryType.DEFAULT
    device_vendor_id: int = 0

    @staticmethod
    def create_v2(
        name: str,
        device_type: OrtMemoryInfoDeviceType,
        vendor_id: int,
        device_id: int,
        memory_type: OrtDeviceMemoryType,
        alignment: int,
        allocator_type: OrtAllocatorType,
    ) -> OrtMemoryInfo:
        require_cpu(OrtMemoryInfoDeviceType(device_type).name)
        return OrtMemoryInfo(name, allocator_type, device_id, OrtMemType.DEFAULT, memory_type, vendor_id)


class OrtDevice:
    """The CPU. It is made by `make`, or like onnxruntime's native class: from a type, a kind of memory and numbers."""

    def __init__(self, device_type: int = 0, *memory_and_numbers: int) -> None:
        if device_type != self.cpu():
            require_cpu(f"type {device_type}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OrtDevice)

    def __hash__(self) -> int:
        return 0

    @staticmethod
    def make(ort_device_name: str, device_id: int = 0, vendor_id: int = -1) -> OrtDevice:
        require_cpu(ort_device_name)
        return OrtDevice()

    @staticmethod
    def cpu() -> int:
        return OrtMemoryInfoDeviceType.CPU.value

    @staticmethod
    def cuda() -> int:
        return OrtMemoryInfoDeviceType.GPU.value

    @staticmethod
    def default_memory() -> int:
        return OrtDeviceMemoryType.DEFAULT.value

    def device_type(self) -> int:
        return self.cpu()

    def device_id(self) -> int:
        return 0

    def device_vendor_id(self) -> int:
        return 0

    def device_mem_type(self) -> int:
        return self.default_memory()

    def _get_c_device(self) -> OrtDevice:
        return self

    gpu, vendor_id, mem_type = cuda, device_vendor_id, device_mem_type


def require_cpu(device: str | OrtDevice) -> None:
    if not isinstance(device, OrtDevice) and device.lower() != "cpu":
        raise RuntimeError(f"jitort has memory only on the device 'cpu', and {device!r} was asked for")
