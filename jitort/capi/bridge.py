"""Takes the calls that native code leaves to Python. Importing it makes the C API ready."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from jitort.capi.core import NATIVE, SHARED, for_ever
from jitort.capi.functions import devices, environment, kernels, operators, options, running, sessions, sparse, values
from jitort.capi.handles import new_handle, new_status, object_of
from jitort.capi.layout import (
    Allocator,
    Check,
    Code,
    Handle,
    IoBinding,
    Kind,
    MemoryInfo,
    RunOptions,
    Slot,
    Slots,
    Status,
    TypeInfo,
    Value,
)
from jitort.capi.memory import copy_out_text, text_at
from jitort.capi.table import ALL_SLOTS, FUNCTIONS, OTHER_APIS, Function, Parameter
from jitort.ir import dtypes
from jitort.ir.compiled.structs import WORD, Pointer, Words
from jitort.ir.errors import Error
from jitort.runtime.options import SessionOptions

GATE = NATIVE["enter"]  # what a library looks for here

_MODULES = devices, environment, kernels, operators, options, running, sessions, sparse, values
PYTHON_FUNCTIONS: dict[str, Callable[..., Any]] = {
    function.name: vars(module)[function.name]
    for module in _MODULES
    for function in FUNCTIONS.values()
    if function.name in vars(module)
}
# These come as their structs. Any other handle comes as its object.
_STRUCTS = {struct.__name__: struct for struct in (Allocator, IoBinding, MemoryInfo, RunOptions, TypeInfo, Value)}
_CHECKS = {"int": Check.INT, "bool": Check.BOOL, "long": Check.NONE, "size": Check.NONE}
_NARROW: dict[str, Any] = {"int": ctypes.c_int32, "float": ctypes.c_float}
_OTHER_API = "This function of OrtCompileApi, OrtModelEditorApi, OrtEpApi or OrtInteropApi"
_MISTAKES = RuntimeError, TypeError, ValueError, OverflowError  # as the Python API refuses an argument


def register_library(target: SessionOptions, path: str) -> None:
    """For Python's `register_custom_ops_library`."""
    operators.RegisterCustomOpsLibrary_V2(wrapped := options.Options(target), path)
    operators.register_domains(wrapped.domains, target)


def native_function(function: Function) -> int:
    """Its address, or 0."""
    releases = function.name.startswith("Release") and function.parameters and function.parameters[0].type
    return NATIVE["drop"] if releases in Kind.__members__ else NATIVE.get(function.name, 0)


def _take_call(slot: int, arguments: int, refused: int) -> int:
    function = FUNCTIONS.get(slot) or Function(_OTHER_API if slot == OTHER_APIS else f"The function in slot {slot}")
    try:
        if function.parameters is None:
            return _failed(function, Code.NOT_IMPLEMENTED, f"{function.name} is not implemented in jitort")
        words = Words(arguments).first(len(function.parameters))
        if refused:
            cause = f"no Ort{function.parameters[refused - 1].type}" if words[refused - 1] else "null"
            return _failed(function, Code.INVALID_ARGUMENT, f"Argument {refused} of {function.name} is {cause}")
        return _call(function, list(zip(function.parameters, words)))
    except Error as error:
        return _failed(function, error.code, error.cause)
    except MemoryError as error:
        return _failed(function, Code.FAIL, f"{function.name}: {str(error) or 'cannot allocate memory'}")
    except Exception as error:
        code = Code.INVALID_ARGUMENT if isinstance(error, _MISTAKES) else Code.RUNTIME_EXCEPTION
        return _failed(function, code, f"{function.name}: {str(error) or type(error).__name__}")


def _failed(function: Function, code: int, message: str) -> int:
    return new_status(code, message) if function.result == "status" else 0


def _call(function: Function, arguments: list[tuple[Parameter, int]]) -> int:
    given = [_read(parameter.type, word) for parameter, word in arguments if not parameter.is_result]
    places = [(parameter.type, word) for parameter, word in arguments if parameter.is_result]
    for type, place in places:
        if type in Kind.__members__:
            Words(place)[0] = 0  # A client may release it even if the call fails.
    returned = PYTHON_FUNCTIONS[function.name](*given)
    if function.result == "value":
        return returned.address if isinstance(returned, Pointer) else returned or 0
    for (type, place), result in zip(places, returned if len(places) > 1 else [returned]):
        if type in _NARROW:
            _NARROW[type].from_address(place).value = result
        elif type == "text" and result is not None:
            Words(place)[0] = copy_out_text(next(each for each in given if isinstance(each, Allocator)), result)
        elif type in Kind.__members__ and not isinstance(result, Pointer | None):
            Words(place)[0] = new_handle(Handle, Kind[type], result).address
        else:
            Words(place)[0] = result or 0
    return Code.OK


def _read(type: str, word: int) -> Any:
    if type in _STRUCTS:
        return _STRUCTS[type](word)
    if type == "Session":
        return sessions.session_of(Handle(word))
    if type in Kind.__members__:
        return object_of(Handle(word)) if word else None
    if type == "text":
        return text_at(word) if word else ""
    return word


def _slot(function: Function) -> Slot:
    checks = [*map(_check, function.parameters or ())]
    gives_status, native = function.result == "status", native_function(function)
    return Slot.new(function=native, gives_status=gives_status, count=len(checks), checks=Words.new(checks))


def _check(parameter: Parameter) -> int:
    if parameter.is_result:
        return Check.NOT_NULL
    if parameter.type in Kind.__members__:
        return -Kind[parameter.type] if parameter.may_be_null else Kind[parameter.type]
    return _CHECKS.get(parameter.type, Check.NONE if parameter.may_be_null else Check.NOT_NULL)


def _share() -> None:
    slots = for_ever({number: _slot(function) for number, function in FUNCTIONS.items()})
    table = for_ever(Words.new([slots.get(number, 0) for number in ALL_SLOTS]))
    SHARED.slots, SHARED.bridge = Slots(table.address - ALL_SLOTS.start * WORD), id(for_ever(_take_call))
    SHARED.exception = id(Exception)
    SHARED.out_of_memory = Status(new_status(Code.FAIL, "Cannot allocate memory"))
    SHARED.type_count = max(dtypes.BY_CODE) + 1
    SHARED.element_bits = for_ever(Words.new([0] * SHARED.type_count))
    for code, dtype in dtypes.BY_CODE.items():
        SHARED.element_bits[code] = {dtypes.STRING: 0, dtypes.BOOL: 8}.get(dtype, dtype.bits)
    SHARED.info = devices.CreateMemoryInfo("Cpu", 0, 0, 0)
    alloc, free, info = (NATIVE[name] for name in ("allocate_aligned", "free_aligned", "default_info"))
    SHARED.allocator = for_ever(Allocator.new(version=18, alloc=alloc, free=free, info=info, reserve=alloc))


_share()
