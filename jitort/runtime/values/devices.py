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


class OrtMemoryInfo(NamedTuple):
    name: str = "Cpu"
    allocator_type: OrtAllocatorType = OrtAllocatorType.ORT_ARENA_ALLOCATOR
    device_id: int = 0
    mem_type: OrtMemType = OrtMemType.DEFAULT


class OrtDevice:
    def __eq__(self, other: object) -> bool:
        return isinstance(other, OrtDevice)

    def __hash__(self) -> int:
        return 0

    @staticmethod
    def make(ort_device_name: str, device_id: int = 0, vendor_id: int = -1) -> OrtDevice:
        require_cpu(ort_device_name)
        return OrtDevice()

    def device_type(self) -> int:
        return 0

    def device_id(self) -> int:
        return 0


def require_cpu(device: str) -> None:
    if device.lower() != "cpu":
        raise RuntimeError(f"jitort has memory only on the device 'cpu', and {device!r} was asked for")
