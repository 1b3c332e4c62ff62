"""What the C API needs of the C library and of Python, beside what the driver does."""
# mypy: disable-error-code="empty-body"

from __future__ import annotations

from jitort.capi.layout import Shared
from jitort.codegen.driver.primitives import from_int32
from jitort.codegen.llvm.translator import address_named, external
from jitort.ir.compiled.structs import Words


@external
def calloc(count: int, size: int) -> int: ...


@external
def aligned_alloc(alignment: int, size: int) -> int: ...


@external
def strlen(text: int) -> int: ...


@external
def strcmp(a: int, b: int) -> int: ...


@external
def Py_IsInitialized() -> int: ...


@external
def PyGILState_Ensure() -> int: ...


@external
def PyGILState_Release(state: int) -> None: ...


@external
def PyObject_CallFunction(function: int, format: bytes, *arguments: int) -> int: ...


@external
def PyLong_AsLongLong(number: int) -> int: ...


@external
def PyErr_ExceptionMatches(kind: int) -> int: ...


@external
def PyErr_Clear() -> None: ...


@external
def PyErr_Fetch(kind: Words, value: Words, traceback: Words) -> None: ...


@external
def PyErr_Restore(kind: int, value: int, traceback: int) -> None: ...


@external
def Py_AddPendingCall(function: object, argument: Words) -> None: ...


def shared() -> Shared:
    return Shared(address_named("shared_state"))


def python_is_running() -> int:
    """A Python host may call while it shuts down, or after."""
    return from_int32(Py_IsInitialized())


def same_text(a: int, b: int) -> int:
    return a == b or (a and b and not from_int32(strcmp(a, b)))
