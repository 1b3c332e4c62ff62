"""The code of the library itself. The first call finds the process's Python or starts one, and runs `script` in it.

If that fails, every function gives a status that says why. Python's functions are looked up by name, since it may not
be there when the library is loaded. `library.py` supplies the data that is named here.
"""
# mypy: disable-error-code="empty-body"

from __future__ import annotations

from jitort.capi.layout import Code
from jitort.capi.table import SLOT_OF
from jitort.codegen.driver.primitives import atomic_load, from_int32, publish, store_int32
from jitort.codegen.llvm.translator import address_named, address_of, call_address, external, written_in_llvm
from jitort.ir.compiled.structs import Struct, Words

FAILURE_BYTES, CONFIG_BYTES = 2048, 4096
_NOW_AND_GLOBAL = 0x102  # numpy's modules look for Python's symbols among the global ones.
_UTF8_MODE = 28  # its offset in PyPreConfig
_FILE_INPUT = 257
_PYTHON_FORKS = -1
_GET_CODE = SLOT_OF["GetErrorCode"]


class State(Struct):
    gate: int  # the installed jitort's `enter`
    has_failed: int


class PyStatus(Struct):
    type: int  # a C int, which is 0 for success
    function: int
    message: int
    exit_code: int


@external
def dlopen(path: int, flags: int) -> int: ...


@external
def dlsym(library: int, name: bytes) -> int: ...


@external
def dlerror() -> int: ...


@external
def strlen(text: int) -> int: ...


@external
def strncmp(a: int, b: int, length: int) -> int: ...


@external
def snprintf(to: int, size: int, format: bytes, *arguments: int) -> int: ...


@external
def pthread_mutex_lock(mutex: int) -> None: ...


@external
def pthread_mutex_unlock(mutex: int) -> None: ...


@external
def __register_atfork(before: object, in_parent: object, in_child: object, library: int) -> None: ...


@written_in_llvm("""%pointer = inttoptr i64 %function to ptr
                    %result = inttoptr i64 %status to ptr
                    call void %pointer(ptr sret([4 x i64]) %result, i64 %a, i64 %b, i64 %c)
                    ret i64 0""")
def call_for_struct(function: int, status: PyStatus, a: int, b: int, c: int) -> None: ...


def get_api_base() -> int:
    return address_named("api_base")


def enter(number: int, arguments: Words) -> int:
    state = State(address_named("state"))
    gate = atomic_load(address_of(state.gate)) or connect(state)
    if gate:
        return call_address(gate, number, arguments)
    return Code.FAIL if number == _GET_CODE else address_named("failure")  # The status is its own message.


def connect(state: State) -> int:
    """The script runs outside the mutex, which the holder of Python's lock may be waiting for."""
    pthread_mutex_lock(address_named("mutex"))
    has_python = not state.has_failed and ensure_python(state)
    pthread_mutex_unlock(address_named("mutex"))
    if has_python:
        held = call_address(python(b"PyGILState_Ensure"))
        run_script(state, address_named("script"))
        call_address(python(b"PyGILState_Release"), held)
    return atomic_load(address_of(state.gate))


def python(name: bytes) -> int:
    return dlsym(0, name)


def ensure_python(state: State) -> int:
    if not python(b"Py_IsInitialized") and not dlopen(address_named("libpython"), _NOW_AND_GLOBAL):
        return fail(state, b"jitort's libonnxruntime cannot load Python: %s. Run `jitort library` again", dlerror())
    if from_int32(call_address(python(b"Py_IsInitialized"))):
        return True
    wanted, found = address_named("python_version"), call_address(python(b"Py_GetVersion"))
    if from_int32(strncmp(wanted, found, strlen(wanted))):
        return fail(state, b"jitort's libonnxruntime is for another Python than this program's, %s", found)
    return start_python(state)


def start_python(state: State) -> int:
    """An isolated Python leaves the locale and the C streams alone, and ignores PYTHONHOME. It is never finalised."""
    config, status = address_named("config"), PyStatus(address_named("status"))
    call_address(python(b"PyPreConfig_InitIsolatedConfig"), config)
    store_int32(config + _UTF8_MODE, True)
    call_for_struct(python(b"Py_PreInitialize"), status, config, 0, 0)
    if not from_int32(status.type):
        call_address(python(b"PyConfig_InitIsolatedConfig"), config)
        # From its program's path it finds its virtual environment.
        call_for_struct(python(b"PyConfig_SetBytesArgv"), status, config, 1, address_named("argv"))
    if not from_int32(status.type):
        call_for_struct(python(b"Py_InitializeFromConfig"), status, config, 0, 0)
    if from_int32(status.type):
        cause = status.message
        return fail(state, b"jitort's libonnxruntime cannot start Python: %s. Run `jitort library` again", cause)
    run_script(state, address_named("first_script"))
    call_address(python(b"PyEval_SaveThread"))
    __register_atfork(before_fork, after_fork_in_parent, after_fork_in_child, 0)
    return not state.has_failed


def run_script(state: State, script: int) -> None:
    """It may leave the gate's address in `gate`, or the cause of its failure in `failure`."""
    code, names = call_address(python(b"Py_CompileString"), script, b"<libonnxruntime>", _FILE_INPUT), new_names()
    if not code or not names or not call_address(python(b"PyEval_EvalCode"), code, names, names):
        call_address(python(b"PyErr_Clear"))
        fail(state, b"jitort's libonnxruntime failed to run its script in Python %sx", address_named("python_version"))
        return
    gate = call_address(python(b"PyDict_GetItemString"), names, b"gate")
    failure = call_address(python(b"PyDict_GetItemString"), names, b"failure")
    if failure:
        fail(state, b"%s", call_address(python(b"PyBytes_AsString"), failure))
    elif gate and not state.has_failed:
        publish(address_of(state.gate), call_address(python(b"PyLong_AsVoidPtr"), gate))


def new_names() -> int:
    names = call_address(python(b"PyDict_New"))
    if names:
        builtins = call_address(python(b"PyEval_GetBuiltins"))
        call_address(python(b"PyDict_SetItemString"), names, b"__builtins__", builtins)
    return names


def fail(state: State, format: bytes, detail: int) -> int:
    if not state.has_failed:
        snprintf(address_named("failure"), FAILURE_BYTES, format, detail)
        publish(address_of(state.has_failed), True)
    return False


# A host that is not Python forks without telling it, and the child would find locks held by threads that it lacks.


def before_fork() -> None:
    held = _PYTHON_FORKS
    if not from_int32(call_address(python(b"PyGILState_Check"))):
        held = from_int32(call_address(python(b"PyGILState_Ensure")))
        call_address(python(b"PyOS_BeforeFork"))
    Words(address_named("held_for_fork"))[0] = held


def after_fork_in_parent() -> None:
    after_fork(python(b"PyOS_AfterFork_Parent"))


def after_fork_in_child() -> None:
    after_fork(python(b"PyOS_AfterFork_Child"))


def after_fork(tell_python: int) -> None:
    held = Words(address_named("held_for_fork"))[0]
    if held != _PYTHON_FORKS:
        call_address(tell_python)
        call_address(python(b"PyGILState_Release"), held)
