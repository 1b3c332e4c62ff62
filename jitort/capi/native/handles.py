"""The life of handles. Statuses, allocators, memory infos and run options."""

from __future__ import annotations

from jitort.capi.layout import (
    IN_PYTHON,
    Allocator,
    Code,
    Handle,
    IoBinding,
    Kind,
    MemoryInfo,
    RunOptions,
    Status,
    Value,
)
from jitort.capi.native.system import (
    PyGILState_Ensure,
    PyGILState_Release,
    aligned_alloc,
    calloc,
    python_is_running,
    same_text,
    shared,
    strlen,
)
from jitort.codegen.driver.binding import Py_DecRef
from jitort.codegen.driver.primitives import atomic_add, free, memmove, publish, store_int32
from jitort.codegen.llvm.translator import address_of, call_address
from jitort.ir.compiled.abi import ALIGNMENT, MOST_BYTES
from jitort.ir.compiled.structs import Words


def new_handle(kind: int, size: int) -> int:
    handle = Handle(calloc(1, size))
    if handle:
        handle.kind, handle.references = kind, 1
    return handle.address


def hold(handle: Handle) -> int:
    if handle:
        atomic_add(address_of(handle.references), 1)
    return handle.address


def drop(handle: Handle) -> None:
    """It serves for every Release function. Once Python has shut down, its objects are left alone."""
    if not handle or atomic_add(address_of(handle.references), -1) != 1:
        return
    if handle.kind == Kind.Value:
        value = Value(handle.address)
        if value.allocator and value.data:
            call_address(value.allocator.free, value.allocator, value.data)
        drop(value.info)
    elif handle.kind == Kind.IoBinding:
        binding = IoBinding(handle.address)
        ClearBoundInputs(binding)
        ClearBoundOutputs(binding)
        drop(binding.session)
    publish(address_of(handle.kind), 0)  # A stale handle is then refused, until its memory is used again.
    if handle.object and python_is_running():
        state = PyGILState_Ensure()
        Py_DecRef(handle.object)
        PyGILState_Release(state)
    free(handle.memory)
    free(handle.address)


def ClearBoundInputs(binding: IoBinding) -> None:
    for n in range(binding.call.input_count):
        drop(binding.call.inputs[n])
    binding.call.input_count = 0


def ClearBoundOutputs(binding: IoBinding) -> None:
    for n in range(binding.call.output_count):
        drop(binding.call.outputs[n])
    binding.call.output_count = 0


def give(out: Words, made: int) -> int:
    """The status of a function whose result has just been allocated."""
    out[0] = made
    return Code.OK if made else out_of_memory()


# Statuses


def CreateStatus(code: int, message: int) -> int:
    length = strlen(message) if message else 0
    status = Status(new_handle(Kind.Status, Status.SIZE + length + 1))
    if not status:
        return out_of_memory()
    status.code, status.message = code, status.address + Status.SIZE
    memmove(status.message, message, length)
    return status.address


def GetErrorCode(status: Status) -> int:
    return status.code if status else Code.OK


def GetErrorMessage(status: Status) -> int:
    return status.message if status else constant(b"")


def constant(text: bytes) -> int:
    return text  # type: ignore[return-value]


def failure(code: int, message: bytes) -> int:
    return CreateStatus(code, constant(message))


def invalid(message: bytes) -> int:
    return failure(Code.INVALID_ARGUMENT, message)


def out_of_memory() -> int:
    return hold(shared().out_of_memory)


# Allocators


def allocate_aligned(allocator: Allocator, size: int) -> int:
    """The default allocator. As with onnxruntime's, `free` takes its memory back too."""
    return aligned_alloc(ALIGNMENT, size + ALIGNMENT - 1 & -ALIGNMENT) if size > 0 and size <= MOST_BYTES else 0


def free_aligned(allocator: Allocator, address: int) -> None:
    free(address)


def default_info(allocator: Allocator) -> MemoryInfo:
    return shared().info


def GetAllocatorWithDefaultOptions(out: Words) -> None:
    out[0] = shared().allocator.address


def AllocatorAlloc(allocator: Allocator, size: int, out: Words) -> int:
    out[0] = call_address(allocator.alloc, allocator, size)
    return Code.OK if out[0] or not size else out_of_memory()


def AllocatorFree(allocator: Allocator, address: int) -> None:
    call_address(allocator.free, allocator, address)


def AllocatorGetInfo(allocator: Allocator, out: Words) -> None:
    out[0] = call_address(allocator.info, allocator)


def ReleaseAllocator(allocator: Allocator) -> None:
    """Each one that jitort gives is the default allocator."""


# Memory infos


def CreateCpuMemoryInfo(allocator_type: int, memory_type: int, out: Words) -> int:
    info = MemoryInfo(new_handle(Kind.MemoryInfo, MemoryInfo.SIZE))
    if info:
        info.name, info.allocator_type, info.memory_type = shared().info.name, allocator_type, memory_type
    return give(out, info.address)


def CreateMemoryInfo(name: int, allocator_type: int, id: int, memory_type: int, out: Words) -> int:
    is_cpu = not id and same_text(name, shared().info.name)
    return CreateCpuMemoryInfo(allocator_type, memory_type, out) if is_cpu else IN_PYTHON


def MemoryInfoGetName(info: MemoryInfo, out: Words) -> None:
    out[0] = info.name


def MemoryInfoGetId(info: MemoryInfo, out: int) -> None:
    store_int32(out, info.id)


def MemoryInfoGetMemType(info: MemoryInfo, out: int) -> None:
    store_int32(out, info.memory_type)


def MemoryInfoGetType(info: MemoryInfo, out: int) -> None:
    store_int32(out, info.allocator_type)


def MemoryInfoGetDeviceType(info: MemoryInfo, out: int) -> None:
    store_int32(out, info.device_type)


def MemoryInfoGetDeviceMemType(info: MemoryInfo) -> int:
    return info.device_memory_type


def MemoryInfoGetVendorId(info: MemoryInfo) -> int:
    return info.vendor


# Run options


def CreateRunOptions(out: Words) -> int:
    return give(out, new_handle(Kind.RunOptions, RunOptions.SIZE))


def RunOptionsSetTerminate(options: RunOptions) -> None:
    publish(address_of(options.terminate), True)


def RunOptionsUnsetTerminate(options: RunOptions) -> None:
    publish(address_of(options.terminate), False)
