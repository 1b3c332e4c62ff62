"""The driver as Python calls it: see `ir.compiled.abi`, and `codegen.driver.binding`."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from jitort.ir import dtypes
from jitort.ir.compiled.abi import Frame, Python, PythonRun, Run, Value, Values
from jitort.ir.compiled.image import Image
from jitort.ir.compiled.structs import Words
from jitort.ir.dtypes import DType
from jitort.runtime.system.loading import LoadedImage

_WORD, _OBJECT = ctypes.c_int64, ctypes.py_object
_TENSORS = np.ndarray, np.generic
_NUMPY_API = {"PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}  # by their places in its table

_drivers: dict[bytes, Driver] = {}


class Driver:
    """Each function is called with the GIL held. Those that start or resume a run release it meanwhile."""

    def __init__(self, image: Image) -> None:
        self._image = LoadedImage(image, python_functions(image))
        self.serve = self._image.address("serve")
        self.begin = self._function("begin", _WORD, _WORD, _WORD, _WORD, _WORD)
        self.drive = self._function("drive", _WORD, _WORD)
        self.abandon = self._function("abandon", None, _WORD)
        self.free_frames = self._function("free_frames", None, _WORD)
        self.publish = self._function("publish", None, _WORD, _WORD)
        self.start = self._function("start", _OBJECT, _WORD, _WORD, _OBJECT, _WORD, _WORD)
        self.resume = self._function("resume", _OBJECT, _WORD, _WORD)
        self.resume_with = self._function("resume_with", _OBJECT, _WORD, _WORD, _OBJECT, _WORD)
        self.clear = self._function("clear", None, _WORD)
        self.get_object = self._function("get_object", _OBJECT, _WORD, _WORD)
        self.put_object = self._function("put_object", _OBJECT, _WORD, _WORD, _WORD, _OBJECT)
        self.drop_values = self._function("drop_values", None, _WORD, _WORD, _WORD)
        self._dtypes = Words.new([0] * (max(dtypes.BY_CODE) + 1))
        self._known: set[int] = set()
        known = {"header_bytes": object.__basicsize__, "array_type": id(np.ndarray), "none": id(None)}
        self.python = Python.new(dtypes=self._dtypes, **known)
        for dtype in dtypes.BY_CODE.values():
            if hasattr(np, dtype.numpy_name):
                self.learn(dtype)

    def learn(self, dtype: DType) -> None:
        """Let it take and make arrays of a type. Those that numpy lacks are slow to import, and wait until needed."""
        self._dtypes[dtype.code] = id(dtype.numpy)
        self._known.add(id(dtype.numpy))

    def plain(self, value: Any, keep_strides: bool = False) -> Any:
        """A tensor as an array that the driver can read, and any other value as it is."""
        if type(value) is np.ndarray and id(value.dtype) in self._known and value.flags.c_contiguous:
            return value
        if not isinstance(value, _TENSORS):
            return value
        dtype = dtypes.STRING if value.dtype.kind == "U" else dtypes.from_numpy(value.dtype)
        if dtype is None:
            return value
        self.learn(dtype)
        array = np.asarray(value, dtype.numpy, order=None if keep_strides else "C")
        return array if array.dtype.type is dtype.numpy.type else array.view(dtype.numpy)

    def _function(self, name: str, result: Any, *parameters: Any) -> Any:
        return ctypes.PYFUNCTYPE(result, *parameters)(self._image.address(name))


class NativeRun:
    """The driver's state for one run at a time. It keeps its frames from run to run."""

    def __init__(self, driver: Driver, output_count: int, **fields: Any) -> None:
        self._driver, self.run = driver, Run.new(**fields)
        self.state = PythonRun.new(run=self.run, python=driver.python, outputs=Values.new([0] * output_count))
        self.address = self.state.address

    def __del__(self) -> None:
        self._driver.free_frames(self.run.address)

    @property
    def frame(self) -> Frame:
        return self.run.frame

    def get(self, value: Value) -> Any:
        return self._driver.get_object(self.address, value.address)

    def put(self, values: Values, position: int, content: Any) -> None:
        self._driver.put_object(self.address, values.address, position, content)

    def drop(self, values: Values, count: int) -> None:
        self._driver.drop_values(self.address, values.address, count)


def load_driver(image: Image) -> Driver:
    """It is never unloaded: workers run in it, and arrays that it has made call it when they go."""
    if image.content not in _drivers:
        ctypes.pythonapi.Py_IncRef(_OBJECT(driver := Driver(image)))  # It outlives even this module.
        _drivers.setdefault(image.content, driver)
    return _drivers[image.content]


def python_functions(image: Image) -> dict[str, int]:
    """The addresses of those that the image imports."""
    return {name: _python_function(name) for _, name in image.imports if name.startswith("Py")}


def _python_function(name: str) -> int:
    if name not in _NUMPY_API:
        return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
    pointer_of = ctypes.PYFUNCTYPE(_WORD, _OBJECT, _WORD)(("PyCapsule_GetPointer", ctypes.pythonapi))
    return Words(pointer_of(np._core._multiarray_umath._ARRAY_API, 0))[_NUMPY_API[name]]  # type: ignore[attr-defined]
