"""Every call passes here. The gate checks its arguments, and hands it to a native function or to Python."""
# mypy: disable-error-code="empty-body"

from __future__ import annotations

from jitort.capi.layout import IN_PYTHON, THROWN, Check, Code, Handle, Slot
from jitort.capi.native.handles import failure
from jitort.capi.native.system import (
    Py_AddPendingCall,
    PyErr_Clear,
    PyErr_ExceptionMatches,
    PyErr_Fetch,
    PyErr_Restore,
    PyGILState_Ensure,
    PyGILState_Release,
    PyLong_AsLongLong,
    PyObject_CallFunction,
    calloc,
    python_is_running,
    shared,
)
from jitort.capi.table import ALL_SLOTS
from jitort.codegen.driver.binding import Py_DecRef
from jitort.codegen.driver.primitives import free, from_int32
from jitort.codegen.llvm.translator import call_address, written_in_llvm
from jitort.ir.compiled.structs import WORD, Words


def enter(number: int, arguments: Words) -> int:
    """Every library that has been made calls this, so its signature never changes."""
    slot = shared().slots[number] if number >= ALL_SLOTS.start and number < ALL_SLOTS.stop else Slot(0)
    if not slot:
        return call_python(number, arguments, 0, True)
    for n in range(slot.count):
        if not admit(slot.checks[n], arguments[n:]):
            return call_python(number, arguments, n + 1, True) if slot.gives_status else 0
    if slot.function:
        a = arguments
        result = call_address(slot.function, a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7])
        if result != IN_PYTHON or not slot.gives_status:
            return result
    return call_python(number, arguments, 0, slot.gives_status)


def admit(check: int, argument: Words) -> int:
    match check:
        case Check.NONE:
            return True
        case Check.INT:
            argument[0] = from_int32(argument[0])
            return True
        case Check.BOOL:
            argument[0] &= 0xFF
            return True
        case Check.NOT_NULL:
            return argument[0]
    return Handle(argument[0]).kind == abs(check) if argument[0] else check < 0


def call_python(number: int, arguments: Words, refused: int, gives_status: int) -> int:
    """`refused` counts from 1 to the argument that has failed its check, if one has."""
    if not python_is_running():
        return failure(Code.FAIL, b"The Python of this process has shut down") if gives_status else 0
    state = PyGILState_Ensure()
    answer = PyObject_CallFunction(shared().bridge, b"LLL", number, arguments.address, refused)
    if answer:
        result = PyLong_AsLongLong(answer)
        Py_DecRef(answer)
    else:
        put_exception_off()
        result = failure(Code.FAIL, b"The call was interrupted") if gives_status else 0
    PyGILState_Release(state)
    return result


def put_exception_off() -> None:
    """A KeyboardInterrupt or SystemExit comes from a Python host's signal handler. The host gets it after the call."""
    parts = Words(0 if from_int32(PyErr_ExceptionMatches(shared().exception)) else calloc(3, WORD))
    if parts:
        PyErr_Fetch(parts, parts[1:], parts[2:])
        Py_AddPendingCall(raise_again, parts)
    PyErr_Clear()


def raise_again(parts: Words) -> int:
    PyErr_Restore(parts[0], parts[1], parts[2])
    free(parts.address)
    return -1


def call_for_each(catching: int, argument: int, count: int, function: int, mark: Words) -> int:
    """`catching` is the next function, which must keep a frame of its own."""
    for n in range(count):
        exception = call_address(catching, argument, n, 0, 0, function, mark)
        if mark[0] == THROWN:
            return exception
    return 0


@written_in_llvm("""%pointer = inttoptr i64 %function to ptr
                    %both = call {i64, i64} %pointer(i64 %a, i64 %b, i64 %c, i64 %d)
                    %first = extractvalue {i64, i64} %both, 0
                    %second = extractvalue {i64, i64} %both, 1
                    %place = inttoptr i64 %mark to ptr
                    store i64 %second, ptr %place
                    ret i64 %first""")
def call_catching(a: int, b: int, c: int, d: int, function: int, mark: Words) -> int:
    """It also keeps the second register of results: see `capi.guard`."""
