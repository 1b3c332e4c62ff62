"""Registers native custom operators, and runs them as host steps."""

from __future__ import annotations

import ctypes
import os
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jitort.capi.core import API, API_BASE, function_at
from jitort.capi.functions.kernels import Context, Node
from jitort.capi.functions.options import Domain, Options
from jitort.capi.guard import call_client
from jitort.capi.handles import Owned, new_handle, raise_status
from jitort.capi.layout import Handle, Kind
from jitort.capi.memory import text_at
from jitort.capi.values import content_of, element_type
from jitort.ir import dtypes
from jitort.ir.compiled.stage import HostStep
from jitort.ir.compiled.structs import Struct, Words
from jitort.ir.dtypes import DType
from jitort.ir.errors import Fail, InvalidArgument, InvalidGraph
from jitort.ir.program import CustomDeclaration
from jitort.runtime.custom import NativeNode, NativeOperator
from jitort.runtime.logs import Log
from jitort.runtime.options import SessionOptions
from jitort.runtime.session.providers import CPU
from jitort.runtime.system.embedding import global_function
from jitort.runtime.system.locks import Lock
from jitort.runtime.values.ort_value import element_type_of

_REQUIRED, _OPTIONAL, _VARIADIC = range(3)
_CHARACTERISTICS_SINCE, _STATUSES_SINCE, _VERSIONS_SINCE = 8, 16, 17
_INT = 0xFFFF_FFFF


class _CustomOp(Struct):
    """OrtCustomOp, as far as it is used. One of an old version ends early."""

    version: int
    create_kernel: int
    name: int
    provider: int
    input_type: int
    input_count: int
    output_type: int
    output_count: int
    compute: int
    destroy_kernel: int
    input_characteristic: int
    output_characteristic: int
    input_memory_type: int
    least_inputs: int
    inputs_are_alike: int
    least_outputs: int
    outputs_are_alike: int
    create_kernel_with_status: int
    compute_with_status: int
    infer_shapes: int
    start_version: int
    end_version: int

    def ask(self, function: int, *arguments: int) -> int:
        return call_client("A custom operator", function, self.address, *arguments)

    def since(self, version: int, field: str) -> int:
        return getattr(self, field) if self.version & _INT >= version else 0


class _Definition:
    """The types and the counts that an OrtCustomOp takes and gives. The type 0 stands for any."""

    def __init__(self, address: int) -> None:
        self.op = op = _CustomOp(address)
        self.inputs, self.outputs = self._formals("input"), self._formals("output")
        self.compute_with_status = op.since(_STATUSES_SINCE, "compute_with_status")
        start, end = (op.since(_VERSIONS_SINCE, field) for field in ("start_version", "end_version"))
        self.versions = range(op.ask(start) & _INT if start else 1, (op.ask(end) & _INT if end else _INT) + 1)

    def _formals(self, role: str) -> list[tuple[int, int]]:
        op, characteristic = self.op, self.op.since(_CHARACTERISTICS_SINCE, f"{role}_characteristic")
        return [
            (op.ask(getattr(op, f"{role}_type"), n) & _INT, characteristic and op.ask(characteristic, n) & _INT)
            for n in range(op.ask(getattr(op, f"{role}_count")))
        ]

    def takes(self, types: tuple[int, ...]) -> bool:
        """0 stands for an input that is left out."""
        formals = _extended(self.inputs, len(types))
        given = *types, *[0] * (len(formals) - len(types))
        return len(given) == len(formals) and all(
            type in (0, actual) if actual else characteristic != _REQUIRED
            for (type, characteristic), actual in zip(formals, given)
        )

    def output_types(self, types: tuple[int, ...], count: int) -> list[DType | None]:
        """One of any type has that of the first input of any type."""
        open_types = [actual for (type, _), actual in zip(_extended(self.inputs, len(types)), types) if not type]
        codes = [type or next(filter(None, open_types), 0) for type, _ in _extended(self.outputs, count)]
        return [element_type(code) if code else None for code in codes]


def _extended(formals: list[tuple[int, int]], count: int) -> list[tuple[int, int]]:
    return formals + formals[-1:] * (count - len(formals)) if formals and formals[-1][1] == _VARIADIC else formals


class _Kernel:
    """The client's own state for one node."""

    def __init__(self, definition: _Definition, types: tuple[int, ...], node: Node) -> None:
        self.types = types
        self._definition, self._node, op, place = definition, node, definition.op, node.step.place
        info = Owned(new_handle(Handle, Kind.KernelInfo, node))  # A kernel may keep it.
        if create := op.since(_STATUSES_SINCE, "create_kernel_with_status"):
            made = Words.new([0])
            raise_status(call_client(place, create, op.address, API.address, info.address, made.address), place)
            self._state = made[0]
        else:
            self._state = call_client(place, op.create_kernel, op.address, API.address, info.address)
        weakref.finalize(self, _destroy, op.destroy_kernel, self._state, info).atexit = False

    def run(self, inputs: list[Any]) -> list[Any]:
        step, definition, context = self._node.step, self._definition, Context(self._node, inputs)
        handle = Owned(new_handle(Handle, Kind.KernelContext, context))
        compute = definition.compute_with_status or definition.op.compute
        status = call_client(step.place, compute, self._state, handle.address)
        raise_status(status if definition.compute_with_status else 0, step.place)
        formals, made = _extended(definition.outputs, len(step.outputs)), context.outputs
        for n, (name, (_, characteristic)) in enumerate(zip(step.outputs, formals)):
            if name and n not in made and characteristic != _OPTIONAL:
                raise Fail(f"{step.place}: its kernel has not made the output {name!r}")
        return [content_of(made[n].handle) if name and n in made else None for n, name in enumerate(step.outputs)]


def _destroy(function: int, state: int, info: Owned[Handle]) -> None:
    if function:
        function_at(function, 1)(state)


class _Kernels:
    """Those of one operator in one session. A node whose types are open gets its kernel when it first runs."""

    def __init__(self, operator: NativeOperator, log: Log, config: Mapping[str, str]) -> None:
        self._addresses, self._log, self._config, self._lock = operator.definitions, log, config, Lock()
        self._nodes: dict[tuple[str, ...], NativeNode] = {}  # by their outputs, as the kernels are
        self._kernels: dict[tuple[str, ...], _Kernel] = {}

    def prepare(self, node: NativeNode) -> None:
        self._nodes[node.step.outputs], definitions = node, self._definitions(node)
        formals = _extended(definitions[0].inputs, len(node.step.inputs)) if len(definitions) == 1 else None
        if not definitions or (formals is not None and all(type for type, _ in formals)):
            types = [type for type, _ in formals or ()] + [0] * len(node.step.inputs)
            given = tuple(type if name else 0 for name, type in zip(node.step.inputs, types))
            self._kernels[node.step.outputs] = self._new_kernel(node, given)

    def run(self, step: HostStep, inputs: list[Any]) -> list[Any]:
        if not all(value is None or isinstance(value, np.ndarray) for value in inputs):
            raise InvalidArgument(f"{step.place}: the inputs of a custom operator must be tensors")
        types = tuple(0 if value is None else element_type_of(value.dtype).code for value in inputs)
        if step.outputs not in self._kernels:
            with self._lock:
                if step.outputs not in self._kernels:
                    node = self._nodes.get(step.outputs) or NativeNode(step, "", 0, {})
                    self._kernels[step.outputs] = self._new_kernel(node, types)
        if (kernel := self._kernels[step.outputs]).types != types:
            raise _misfit(step, 0, types)
        return kernel.run(inputs)

    def _definitions(self, node: NativeNode) -> list[_Definition]:
        """Those of the latest start that has come by the node's version."""
        found = [
            each for each in map(_Definition, self._addresses) if not node.version or node.version in each.versions
        ]
        return [
            each for each in found if not node.version or each.versions.start == max(it.versions.start for it in found)
        ]

    def _new_kernel(self, node: NativeNode, types: tuple[int, ...]) -> _Kernel:
        step, fitting = node.step, [each for each in self._definitions(node) if each.takes(types)]
        if len(fitting) != 1:
            raise _misfit(step, len(fitting), types)
        outputs = fitting[0].output_types(types, len(step.outputs))
        if any(step.outputs[len(outputs) :]):
            raise InvalidGraph(f"{step.place}: {len(step.outputs)} outputs are asked for, of {len(outputs)}")
        return _Kernel(
            fitting[0], types, Node(node, [*map(dtypes.BY_CODE.get, types)], outputs, self._log, self._config)
        )


def _misfit(step: HostStep, count: int, types: tuple[int, ...]) -> InvalidGraph:
    listed = [*map(dtypes.BY_CODE.get, types)]
    return InvalidGraph(f"{step.place}: {count} of the operator's definitions take the inputs {listed} in this version")


def register_domains(domains: Iterable[Domain], options: SessionOptions) -> None:
    for domain in domains:
        for op in map(_CustomOp, domain.definitions):
            if op.provider and (provider := op.ask(op.provider)) and text_at(provider) != CPU:
                continue
            name = text_at(op.ask(op.name))
            name = name if domain.name in ("", "ai.onnx") else f"{domain.name}.{name}"
            definitions: tuple[int, ...] = (op.address,)
            if isinstance(known := options._operators.get(name), NativeOperator):
                del options._operators[name]
                definitions = tuple(dict.fromkeys((*known.definitions, op.address)))
            options._register(NativeOperator(CustomDeclaration(name), definitions, _Kernels, domain.library))


def CreateCustomOpDomain(name: str) -> Domain:
    return Domain(name)


def CustomOpDomain_Add(domain: Domain, address: int) -> None:
    op = _CustomOp(address)
    can_create = op.create_kernel or op.since(_STATUSES_SINCE, "create_kernel_with_status")
    can_compute = op.compute or op.since(_STATUSES_SINCE, "compute_with_status")
    if not all([can_create, can_compute, op.name, op.input_type, op.input_count, op.output_type, op.output_count]):
        raise InvalidArgument("The custom operator lacks one of the functions that all must have")
    domain.definitions.append(address)


def AddCustomOpDomain(options: Options, domain: Domain) -> None:
    options.domains.append(domain)


def RegisterCustomOpsLibrary(options: Options, path: str) -> int:
    """The library's handle. It stays loaded unless the client closes that."""
    try:
        library = ctypes.cdll.LoadLibrary(path or "\0")
        function = ctypes.cast(library["RegisterCustomOps"], ctypes.c_void_p).value or 0
    except (OSError, AttributeError, ValueError) as error:
        raise Fail(f"Failed to load the library of custom operators {path!r}: {error}") from None
    count = len(options.domains)
    _register_with(function, options, path)
    for domain in options.domains[count:]:
        domain.library = os.path.abspath(path) if os.path.dirname(path) else path
    return library._handle


def RegisterCustomOpsLibrary_V2(options: Options, path: str) -> None:
    RegisterCustomOpsLibrary(options, path)


def RegisterCustomOpsUsingFunction(options: Options, name: str) -> None:
    _register_with(global_function(name), options, name)


def _register_with(function: int, options: Options, name: str) -> None:
    handle = Owned(new_handle(Handle, Kind.SessionOptions, options))
    raise_status(call_client(name, function, handle.address, API_BASE.address), name)
