"""Joins the driver to Python, as an extension module would. This is native code: see `llvm.translator`.

It turns numpy's arrays into the driver's values and back. Its functions are called with the GIL held, and return a new
reference, or 0 with an exception set. The driver itself knows nothing of it.
"""
# mypy: disable-error-code="empty-body"

from __future__ import annotations

from jitort.codegen.driver.interpreter import abandon, begin, drive
from jitort.codegen.driver.primitives import float_mode, free, swap_float_mode
from jitort.codegen.driver.values import new_value, set_value
from jitort.codegen.llvm.translator import external
from jitort.ir.compiled.abi import OPAQUE, SHARED, Python, PythonRun, Request, Run, Status, Value, Values
from jitort.ir.compiled.script import HEADER
from jitort.ir.compiled.structs import Struct, Words
from jitort.ir.dtypes import BY_CODE

_TYPE_COUNT = max(BY_CODE) + 1
_C_CONTIGUOUS, _WRITEABLE = 0x1, 0x400
_BIG_ENDIAN = ord(">")
_INT = 0xFFFF_FFFF  # the part of a word that holds a C `int`


class ArrayFields(Struct):
    """What follows the header of a numpy array. It is part of numpy's ABI."""

    data: int
    rank: int
    shape: Words
    strides: Words
    base: int
    dtype: int
    flags: int


class DTypeFields(Struct):
    scalar: int  # its class
    letters: int  # The third is the byte order.


@external
def Py_IncRef(object: int) -> None: ...


@external
def Py_DecRef(object: int) -> None: ...


@external
def PyErr_NoMemory() -> int: ...


@external
def PyEval_SaveThread() -> int: ...


@external
def PyEval_RestoreThread(state: int) -> None: ...


@external
def PyTuple_Size(tuple: int) -> int: ...


@external
def PyTuple_GetItem(tuple: int, position: int) -> int: ...


@external
def PyTuple_New(length: int) -> int: ...


@external
def PyTuple_SetItem(tuple: int, position: int, item: int) -> None: ...


@external
def PyLong_FromLongLong(number: int) -> int: ...


@external
def PyList_New(length: int) -> int: ...


@external
def PyList_SetItem(list: int, position: int, item: int) -> None: ...


@external
def PyObject_CallOneArg(function: int, argument: int) -> int: ...


@external
def PyCapsule_New(pointer: int, name: int, destructor: object) -> int: ...


@external
def PyCapsule_GetPointer(capsule: int, name: int) -> int: ...


@external
def PyArray_NewFromDescr(
    type: int, dtype: int, rank: int, shape: Words, strides: Words, data: int, flags: int, template: int
) -> int: ...


@external
def PyArray_SetBaseObject(array: int, base: int) -> int: ...


def start(state: PythonRun, request: Request, arguments: int, workspace: int, workspace_bytes: int) -> int:
    """Begin a run on a tuple of arguments, and go on as `resume` does."""
    run = state.run
    run.wanted, run.workspace, run.workspace_bytes = request.wanted, workspace, workspace_bytes
    state.output_count, state.is_running, state.own_mode = request.output_count, True, swap_float_mode(float_mode(0))
    frame = begin(run, request.dispatch, PyTuple_Size(arguments), state.outputs)
    if not frame:
        return PyErr_NoMemory()
    for n in range(frame.argument_count):
        frame.values[n] = wrap(state.python, PyTuple_GetItem(arguments, n))
        if not frame.values[n]:
            return PyErr_NoMemory()
    return resume(state, request)


def resume(state: PythonRun, request: Request) -> int:
    """Drive the run without the GIL.

    It gives the list of outputs, or a tuple for a host step, or None if `state.status` asks for something else.
    """
    thread = PyEval_SaveThread()
    state.status = drive(state.run)
    PyEval_RestoreThread(thread)
    if state.status != Status.DONE:
        drop_released(state.run)
        return host_call(state) if state.status == Status.NEEDS_HOST else new_reference(state.python.none)
    outputs = collect(state, request)
    if outputs:
        clear(state)
    return outputs


def host_call(state: PythonRun) -> int:
    """The address of the stage's script, the step's number, and its inputs."""
    frame, at = state.run.frame, state.run.instruction[HEADER:]
    call = PyTuple_New(2 + at[1])
    for n in range(2 + at[1] if call else 0):
        if n < 2:
            item = PyLong_FromLongLong(at[0] if n else frame.script.address)
        else:
            item = get_object(state, frame.values[at[n]] if at[n] >= 0 else Value(0))
        if not item:
            Py_DecRef(call)
            return 0
        PyTuple_SetItem(call, n, item)
    return call


def resume_with(state: PythonRun, request: Request, outputs: int, are_new: int) -> int:
    """After a host step, which has given this tuple. What shares nothing with anything else need not be copied."""
    run, at = state.run, state.run.instruction[HEADER:]
    positions = at[2 + at[1] :]
    for n in range(min(PyTuple_Size(outputs), run.instruction[1] - HEADER - 2 - at[1])):
        if positions[n] >= 0:
            set_value(run, run.frame.values, positions[n], wrap(state.python, PyTuple_GetItem(outputs, n)))
            if not run.frame.values[positions[n]]:
                return PyErr_NoMemory()
            run.frame.values[positions[n]].claim = 0 if are_new else SHARED
    return resume(state, request)


def clear(state: PythonRun) -> None:
    """Release all that the run holds, finished or not."""
    abandon(state.run)
    drop_values(state, state.outputs, state.output_count)
    if state.is_running:
        state.is_running = False
        swap_float_mode(state.own_mode)


def put_object(state: PythonRun, values: Values, position: int, object: int) -> int:
    value = wrap(state.python, object)
    set_value(state.run, values, position, value)
    drop_released(state.run)
    return new_reference(state.python.none) if value else PyErr_NoMemory()


def drop_values(state: PythonRun, values: Values, count: int) -> None:
    for n in range(count):
        set_value(state.run, values, n, Value(0))
    drop_released(state.run)


def get_object(state: PythonRun, value: Value) -> int:
    """A tensor that the driver has made gets an array, which from then on owns its memory."""
    if not value:
        return new_reference(state.python.none)
    if not value.owner:
        value.owner = new_array(state.python, value)
    return new_reference(value.owner)


def new_reference(object: int) -> int:
    Py_IncRef(object)
    return object


def fields_of(python: Python, array: int) -> ArrayFields:
    return ArrayFields(array + python.header_bytes)


def type_of(python: Python, object: int) -> int:
    """ONNX's number, if the object is a plain array of a type that has been met. A header ends in the class."""
    if Words(object + python.header_bytes)[-1] != python.array_type:
        return OPAQUE
    dtype = DTypeFields(fields_of(python, object).dtype + python.header_bytes)
    for type in range(1, 0 if dtype.letters >> 16 & 0xFF == _BIG_ENDIAN else _TYPE_COUNT):
        if python.dtypes[type] and DTypeFields(python.dtypes[type] + python.header_bytes).scalar == dtype.scalar:
            return type
    return OPAQUE


def wrap(python: Python, object: int) -> Value:
    type, array = type_of(python, object), fields_of(python, object)
    value = new_value(type, 0 if type == OPAQUE else array.rank & _INT)
    if value:
        value.owner, value.claim = new_reference(object), SHARED
        if type != OPAQUE:
            value.data, value.type = array.data, type if array.flags & _C_CONTIGUOUS else -type
            for axis in range(value.rank):
                value.shape[axis] = array.shape[axis]
    return value


def new_array(python: Python, value: Value) -> int:
    dtype = new_reference(python.dtypes[abs(value.type)])
    strides = fields_of(python, value.base.owner).strides if value.type < 0 else Words(0)
    array = PyArray_NewFromDescr(python.array_type, dtype, value.rank, value.shape, strides, value.data, _WRITEABLE, 0)
    if not array:
        return 0
    base = new_reference(value.base.owner) if value.base else PyCapsule_New(value.memory, 0, free_capsule)
    if base:
        value.memory = 0
        if not PyArray_SetBaseObject(array, base) & _INT:
            return array
    Py_DecRef(array)
    return 0


def free_capsule(capsule: int) -> None:
    free(PyCapsule_GetPointer(capsule, 0))


def collect(state: PythonRun, request: Request) -> int:
    """The outputs share no memory with the arguments, or with each other."""
    outputs = PyList_New(request.asked_count)
    for position in range(request.asked_count if outputs else 0):
        number = request.asked[position]
        value = state.outputs[number]
        item = get_object(state, value)
        if item and value.claim and value.claim != number + 1:
            original, item = item, PyObject_CallOneArg(request.unshared, item)
            Py_DecRef(original)
        elif item:
            value.claim = SHARED
        if not item:
            Py_DecRef(outputs)
            return 0
        PyList_SetItem(outputs, position, item)
    return outputs


def drop_released(run: Run) -> None:
    while run.released:
        value, run.released = run.released, run.released.next
        Py_DecRef(value.owner)
        free(value.address)
