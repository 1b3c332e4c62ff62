"""Providers, devices and memory infos, of which there is only the CPU. Also lists of keys and values."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any

from jitort.capi.core import NATIVE, SHARED, for_ever, function_at
from jitort.capi.handles import new_handle, raise_status
from jitort.capi.layout import NOT_THE_CPU, Allocator, Handle, Kind, MemoryInfo
from jitort.capi.memory import Texts, write_words
from jitort.capi.table import OTHER_APIS, VERSION, stub_name
from jitort.ir.compiled.structs import Words
from jitort.ir.errors import InvalidArgument
from jitort.runtime.session.hardware import OrtEpDevice, OrtHardwareDevice, get_ep_devices
from jitort.runtime.session.providers import CPU
from jitort.runtime.version import get_build_info

_GPU = 1
_STATISTICS_SINCE = 23  # the version of OrtAllocator that has GetStats
_CONSTANTS: Texts = for_ever(Texts())


class Pairs:
    def __init__(self, items: Mapping[str, str]) -> None:
        self.items, self.texts = dict(items), Texts()


def require_cpu(info: MemoryInfo) -> None:
    if info.device_type:
        raise InvalidArgument(NOT_THE_CPU.decode())


def CreateMemoryInfo(name: str, allocator_type: int, id: int, memory_type: int) -> MemoryInfo:
    is_cpu = name == "Cpu" or name.endswith(("Pinned", "Shared"))
    info = CreateMemoryInfo_V2(name, 0 if is_cpu else _GPU, 0, id, 0, 0, allocator_type)
    info.memory_type = memory_type
    return info


def CreateMemoryInfo_V2(
    name: str, device_type: int, vendor: int, id: int, memory_type: int, alignment: int, allocator_type: int
) -> MemoryInfo:
    device = {"device_type": device_type, "vendor": vendor, "id": id, "device_memory_type": memory_type}
    texts = Texts()
    return new_handle(
        MemoryInfo, Kind.MemoryInfo, texts, 0, name=texts.address(name), **device, allocator_type=allocator_type
    )


def CompareMemoryInfo(a: MemoryInfo, b: MemoryInfo) -> int:
    fields = "allocator_type", "id", "memory_type", "device_type", "device_memory_type", "vendor"
    return 0 if all(getattr(a, name) == getattr(b, name) for name in fields) else -1


def AllocatorGetStats(allocator: Allocator) -> Handle | Pairs:
    if allocator.version & 0xFFFF_FFFF < _STATISTICS_SINCE or not allocator.get_stats:
        return Pairs({})
    out = Words.new([0])
    raise_status(function_at(allocator.get_stats, 2)(allocator.address, out.address), "GetStats")
    return Handle(out[0])


def GetAvailableProviders() -> tuple[Words, int]:
    return _CONSTANTS.array([CPU]), 1


def ReleaseAvailableProviders(names: int, count: int) -> None:
    """The list is a constant."""


def GetBuildInfoString() -> int:
    return _CONSTANTS.address(f"ORT Build Info: onnxruntime {VERSION} is served by {get_build_info()}")


def GetTrainingApi(version: int) -> None:
    """As in onnxruntime's own builds for inference."""


@cache
def GetCompileApi() -> Words:
    """The C# wrapper reads this table when it starts."""
    return for_ever(Words.new([NATIVE[stub_name(OTHER_APIS)]] * 256))


GetModelEditorApi = GetEpApi = GetInteropApi = GetCompileApi


def CreateKeyValuePairs() -> Pairs:
    return Pairs({})


def AddKeyValuePair(pairs: Pairs, key: str, value: str) -> None:
    if key:
        pairs.items[key] = value


def RemoveKeyValuePair(pairs: Pairs, key: str) -> None:
    pairs.items.pop(key, None)


def GetKeyValue(pairs: Pairs, key: str) -> int:
    return pairs.texts.address(pairs.items[key]) if key in pairs.items else 0


def GetKeyValuePairs(pairs: Pairs) -> tuple[Words, Words, int]:
    return pairs.texts.array(list(pairs.items)), pairs.texts.array(list(pairs.items.values())), len(pairs.items)


@cache
def ep_devices() -> Words:
    return for_ever(Words.new([new_handle(Handle, Kind.EpDevice, device) for device in get_ep_devices()]))


@cache
def _lent_pairs(*items: tuple[str, str]) -> Handle:
    return new_handle(Handle, Kind.KeyValuePairs, Pairs(dict(items)))


def GetEpDevices(environment: Any) -> tuple[Words, int]:
    return ep_devices(), 1


def GetNumHardwareDevices(environment: Any) -> int:
    return 1


def GetHardwareDevices(environment: Any, devices: int, room: int) -> None:
    write_words(devices, min(room, 1), [EpDevice_Device(get_ep_devices()[0]).address], "devices")


@cache
def EpDevice_Device(device: OrtEpDevice) -> Handle:
    return new_handle(Handle, Kind.HardwareDevice, device.device)


def EpDevice_EpName(device: OrtEpDevice) -> int:
    return _CONSTANTS.address(device.ep_name)


def EpDevice_EpVendor(device: OrtEpDevice) -> int:
    return _CONSTANTS.address(device.ep_vendor)


def EpDevice_EpMetadata(device: OrtEpDevice) -> Handle:
    return _lent_pairs(*device.ep_metadata.items())


def EpDevice_EpOptions(device: OrtEpDevice) -> Handle:
    return _lent_pairs(*device.ep_options.items())


def EpDevice_MemoryInfo(device: OrtEpDevice, memory_type: int) -> MemoryInfo | None:
    return None if memory_type else SHARED.info


def HardwareDevice_Type(device: OrtHardwareDevice) -> int:
    return device.type


def HardwareDevice_VendorId(device: OrtHardwareDevice) -> int:
    return device.vendor_id


def HardwareDevice_Vendor(device: OrtHardwareDevice) -> int:
    return _CONSTANTS.address(device.vendor)


def HardwareDevice_DeviceId(device: OrtHardwareDevice) -> int:
    return device.device_id


def HardwareDevice_Metadata(device: OrtHardwareDevice) -> Handle:
    return _lent_pairs(*device.metadata.items())
