"""What a native custom operator calls: its node's attributes, a run's inputs and outputs, and other operators."""

from __future__ import annotations

from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from jitort.capi.core import SHARED
from jitort.capi.functions.devices import Pairs, require_cpu
from jitort.capi.functions.environment import checked_severity
from jitort.capi.guard import call_client_for_each
from jitort.capi.handles import Owned, handles_at, new_handle, object_of
from jitort.capi.layout import Allocator, Handle, Kind, MemoryInfo, TypeInfo, Value
from jitort.capi.memory import address_in, allocate, array_at, copy_out_texts, decode, encode, fill, fill_text, texts_at
from jitort.capi.values import (
    new_type_info,
    new_value,
    new_zeros,
    shape_at,
    shape_of,
    tensor_of,
    write_into,
)
from jitort.ir.compiled.signature import ValueInfo
from jitort.ir.compiled.structs import Words
from jitort.ir.dtypes import DType
from jitort.ir.errors import Fail, InvalidArgument
from jitort.runtime.custom import NativeNode
from jitort.runtime.logs import LEVELS, Log

_WARNING = 2


class AttributeType(IntEnum):
    UNDEFINED, INT, INTS, FLOAT, FLOATS, STRING, STRINGS, GRAPH, TENSOR = range(9)


class Node:
    """The object of a kernel info."""

    def __init__(
        self,
        known: NativeNode,
        inputs: list[DType | None],
        outputs: list[DType | None],
        log: Log,
        config: Mapping[str, str],
    ) -> None:
        self.known, self.step = known, known.step
        self.input_types, self.output_types, self.config = inputs, outputs, config
        self.constants: dict[str, Owned[Value]] = {}  # those that the kernel has been lent
        self.logger = Owned(new_handle(Handle, Kind.Logger, log))


class Context:
    """One call of a kernel. It owns the values that the kernel is lent."""

    def __init__(self, node: Node, inputs: list[Any]) -> None:
        self.node, self.inputs = node, [None if array is None else Owned(new_value(array)) for array in inputs]
        self.outputs: dict[int, Owned[Value]] = {}


class Attribute(NamedTuple):
    name: bytes
    type: AttributeType
    value: Any


class Op(NamedTuple):
    name: str
    domain: str
    version: int
    attributes: dict[str, Any]


def _attribute(node: Node, name: str, kind: type, is_list: bool = False) -> Any:
    if name not in node.step.attributes:
        raise Fail(f"No attribute with name:'{name}' is defined")
    value = node.step.attributes[name]
    if isinstance(value, list) != is_list or not all(isinstance(x, kind) for x in (value if is_list else [value])):
        raise Fail(f"The attribute {name!r} is not {'a list of' if is_list else 'of the type'} {kind.__name__}")
    return value


def KernelInfoGetAttribute_float(node: Node, name: str) -> float:
    return _attribute(node, name, float)


def KernelInfoGetAttribute_int64(node: Node, name: str) -> int:
    return _attribute(node, name, int)


def KernelInfoGetAttribute_string(node: Node, name: str, buffer: int, room: int) -> None:
    fill_text(buffer, room, _attribute(node, name, str))


def KernelInfoGetAttribute_tensor(node: Node, name: str, allocator: Allocator) -> Value:
    return new_value(_attribute(node, name, np.ndarray).copy())


def KernelInfoGetAttributeArray_float(node: Node, name: str, buffer: int, room: int) -> None:
    fill(buffer, room, np.array(_attribute(node, name, float, True), np.float32).tobytes(), 4)


def KernelInfoGetAttributeArray_int64(node: Node, name: str, buffer: int, room: int) -> None:
    fill(buffer, room, np.array(_attribute(node, name, int, True), np.int64).tobytes(), 8)


def KernelInfoGetAttributeArray_string(node: Node, name: str, allocator: Allocator) -> tuple[int, int]:
    texts = _attribute(node, name, str, True)
    return copy_out_texts(allocator, texts), len(texts)


def _item(items: Any, position: int) -> Any:
    if position not in range(len(items)):
        raise InvalidArgument(f"The index {position} is out of range: the count is {len(items)}")
    return items[position]


def _type_info(dtype: DType | None) -> TypeInfo:
    if not dtype:
        raise InvalidArgument("The node has no type there")
    return new_type_info(ValueInfo("", f"tensor({dtype})"))


def KernelInfo_GetInputCount(node: Node) -> int:
    return len(node.step.inputs)


def KernelInfo_GetOutputCount(node: Node) -> int:
    return len(node.step.outputs)


def KernelInfo_GetInputName(node: Node, position: int, buffer: int, room: int) -> None:
    fill_text(buffer, room, _item(node.step.inputs, position))


def KernelInfo_GetOutputName(node: Node, position: int, buffer: int, room: int) -> None:
    fill_text(buffer, room, _item(node.step.outputs, position))


def KernelInfo_GetInputTypeInfo(node: Node, position: int) -> TypeInfo:
    return _type_info(_item(node.input_types, position))


def KernelInfo_GetOutputTypeInfo(node: Node, position: int) -> TypeInfo:
    return _type_info(_item(node.output_types, position))


def KernelInfo_GetNodeName(node: Node, buffer: int, room: int) -> None:
    fill_text(buffer, room, node.known.name)


def KernelInfo_GetOperatorDomain(node: Node, buffer: int, room: int) -> None:
    fill_text(buffer, room, node.step.operator.rpartition(".")[0])


def KernelInfo_GetOperatorType(node: Node, buffer: int, room: int) -> None:
    fill_text(buffer, room, node.step.operator.rpartition(".")[2])


def KernelInfo_GetConfigEntries(node: Node) -> Pairs:
    return Pairs(node.config)


def KernelInfo_GetLogger(node: Node) -> Handle:
    return node.logger.handle


def KernelInfoGetConstantInput_tensor(node: Node, position: int) -> tuple[bool, Value | None]:
    if not (load := node.known.constants.get(name := _item(node.step.inputs, position))):
        return False, None
    return True, (node.constants.get(name) or node.constants.setdefault(name, Owned(new_value(load())))).handle


def KernelInfoGetAllocator(node: Node, memory_type: int) -> Allocator:
    return SHARED.allocator


def CopyKernelInfo(node: Node) -> Node:
    return node


def KernelContext_GetInputCount(context: Context) -> int:
    return len(context.inputs)


def KernelContext_GetOutputCount(context: Context) -> int:
    return len(context.node.step.outputs)


def KernelContext_GetInput(context: Context, position: int) -> Value | None:
    value = context.inputs[position] if position in range(len(context.inputs)) else None
    return value.handle if value else None


def KernelContext_GetOutput(context: Context, position: int, sizes: int, rank: int) -> Value | None:
    if position not in range(min(len(context.node.step.outputs), len(context.node.output_types))):
        return None
    shape, dtype = shape_at(sizes, rank), context.node.output_types[position]
    if not dtype:
        raise Fail(f"The type of output {position} is not known: the operator must name it, or take an input of any")
    if position not in context.outputs:
        context.outputs[position] = Owned(new_zeros(dtype, shape))
    if (made := shape_of(value := context.outputs[position].handle)) != shape:
        raise InvalidArgument(f"Output {position} has been made with the shape {list(made)}, and not {list(shape)}")
    return value


def KernelContext_GetLogger(context: Context) -> Handle:
    return context.node.logger.handle


def KernelContext_GetAllocator(context: Context, info: MemoryInfo) -> Allocator:
    require_cpu(info)
    return SHARED.allocator


def KernelContext_GetScratchBuffer(context: Context, info: MemoryInfo, size: int) -> int:
    return allocate(KernelContext_GetAllocator(context, info), size)


def KernelContext_GetGPUComputeStream(context: Context, *resource: int) -> None:
    """The CPU has no stream, and no other resource."""


KernelContext_GetResource = KernelContext_GetSyncStream = KernelContext_GetGPUComputeStream


def KernelContext_ParallelFor(context: Context, function: int, total: int, batches: int, argument: int) -> None:
    call_client_for_each(context.node.step.place, function, argument, total)


def Logger_LogMessage(log: Log, severity: int, message: str, *origin: object) -> None:
    log.write(LEVELS[checked_severity(severity)], message)


def Logger_GetLoggingSeverityLevel(log: Log) -> int:
    return _WARNING if log.severity == -1 else log.severity


_NUMBERS = {
    AttributeType.INT: np.int64,
    AttributeType.INTS: np.int64,
    AttributeType.FLOAT: np.float32,
    AttributeType.FLOATS: np.float32,
}


def CreateOpAttr(name: str, data: int, count: int, type: int) -> Attribute:
    value: Any
    match kind := AttributeType(type):
        case AttributeType.INT | AttributeType.FLOAT:
            value = array_at(data, 1, _NUMBERS[kind], "numbers").item()
        case AttributeType.INTS | AttributeType.FLOATS:
            value = array_at(data, count, _NUMBERS[kind], "numbers").tolist()
        case AttributeType.STRING:
            value = decode(array_at(data, count, np.uint8, "bytes").tobytes())
        case AttributeType.STRINGS:
            value = texts_at(data, count, "strings")
        case _:
            raise InvalidArgument(f"An attribute of the type {kind.name} cannot be made")
    return Attribute(encode(name), kind, value)


def ReadOpAttr(attribute: Attribute, type: int, buffer: int, room: int, size: int) -> None:
    if type != attribute.type:
        raise InvalidArgument(f"The attribute has the type {attribute.type.name}, and not {AttributeType(type).name}")
    if attribute.type in _NUMBERS:
        content = np.array(attribute.value, _NUMBERS[attribute.type]).tobytes()
    elif attribute.type == AttributeType.STRING:
        content = encode(attribute.value)
    else:
        content = b"".join(encode(text) + b"\0" for text in attribute.value)
    Words(size)[0] = room
    fill(buffer, size, content)


def OpAttr_GetType(attribute: Attribute) -> int:
    return attribute.type


def OpAttr_GetName(attribute: Attribute) -> int:
    return address_in(attribute.name)


def CreateOp(node: Node, name: str, domain: str, version: int, *others: int) -> Op:
    """Its types follow from the inputs of each call."""
    address, count = others[3:5]
    attributes = [object_of(Handle(each)) for each in handles_at(address, count, Kind.OpAttr, "attributes")]
    named = {decode(attribute.name): attribute.value for attribute in attributes}
    return Op(name, "" if domain == "ai.onnx" else domain, version, named)


def InvokeOp(context: Context, operator: Op, inputs: int, input_count: int, outputs: int, count: int) -> None:
    from jitort.tools.single_operator import Operator

    given = handles_at(inputs, input_count, Kind.Value, "inputs", may_be_null=True)
    targets = [*map(Value, handles_at(outputs, count, Kind.Value, "outputs"))]
    results = Operator(operator.name)(
        *[tensor_of(Value(each)) if each else None for each in given],
        outputs=count,
        domain=operator.domain,
        opset=operator.version,
        **operator.attributes,
    )
    for target, result in zip(targets, results if count > 1 else [results]):
        if (old := tensor_of(target)).dtype != result.dtype or old.shape != result.shape:
            raise InvalidArgument(f"An output is {result.dtype}{list(result.shape)}, not {old.dtype}{list(old.shape)}")
        write_into(target, result)
