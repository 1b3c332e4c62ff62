"""Calls a libonnxruntime through ctypes, by the table's signatures. onnxruntime's own shows that those are right."""

import ctypes
import os
from ctypes import CFUNCTYPE, c_char_p, c_float, c_int32, c_int64, c_void_p
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from systems import on_linux

from jitort.capi.layout import Kind
from jitort.capi.table import FUNCTIONS, SLOT_OF
from jitort.ir import dtypes

needs_elf = on_linux("Only Linux has the C API")

OK, FAIL, INVALID_ARGUMENT, NO_SUCHFILE, INVALID_PROTOBUF, NOT_IMPLEMENTED = 0, 1, 2, 3, 7, 9
FLOAT, INT64, STRING = 1, 7, 8
TENSOR, SEQUENCE, MAP, SPARSE_TENSOR, OPTIONAL = 1, 2, 3, 5, 6


@cache
def jitort_library():
    from jitort.capi.library import write_library

    return write_library(os.path.join(os.path.dirname(os.environ["JITORT_CACHE_DIR"]), "library"))


def onnxruntime_library():
    spec = find_spec("onnxruntime")
    found = [*Path(spec.origin).parent.glob("capi/libonnxruntime.so.*")] if spec else []
    return str(found[0]) if found else pytest.skip("onnxruntime's own library is not installed")


class Refused(Exception):
    def __init__(self, code, message):
        super().__init__(code, message)
        self.code, self.message = code, message


def words(items):
    return np.array(items, np.int64)


def words_at(address, count):
    return (c_int64 * count).from_address(address)[:] if count else []


def text_at(address):
    return ctypes.string_at(address).decode()


def texts(items):
    return (c_char_p * len(items))(*[item.encode() for item in items])


def _word(argument):
    match argument:
        case np.ndarray():
            return argument.ctypes.data
        case None | int():
            return argument or 0
    return ctypes.cast(argument, c_void_p).value


def _converted(argument):
    if isinstance(argument, list):
        return texts(argument) if argument and isinstance(argument[0], str) else words(argument)
    return os.fsencode(argument) if isinstance(argument, str | Path) else argument


class Client:
    """`client.Name(...)` leaves out the places for results, returns those, and raises a status as `Refused`.

    On jitort, each function's first call is also made with each of its pointers null, and with handles of wrong kinds.
    """

    def __init__(self, path):
        self.library, self.is_jitort = ctypes.CDLL(path), path == jitort_library()
        self.library.OrtGetApiBase.restype = c_int64
        self.base = words_at(self.library.OrtGetApiBase(), 2)
        self.api = self.get_api(29)
        self.called_well, self.called_badly, self._made = set(), set(), []
        self.allocator = self.GetAllocatorWithDefaultOptions()
        self.cpu = self.CreateCpuMemoryInfo(1, 0)

    def get_api(self, version):
        return CFUNCTYPE(c_int64, c_int32)(self.base[0])(version)

    def raw(self, slot, *arguments):
        slot = SLOT_OF.get(slot, slot)
        prototype = CFUNCTYPE(c_int64, *[c_int64] * len(arguments))
        function = prototype((FUNCTIONS[slot].name, self.library) if slot < 0 else words_at(self.api + 8 * slot, 1)[0])
        return function(*arguments)

    def check(self, status):
        if status:
            refusal = Refused(self.raw("GetErrorCode", status) & 0xFF, text_at(self.raw("GetErrorMessage", status)))
            self.raw("ReleaseStatus", status)
            raise refusal

    def __getattr__(self, name):
        function = FUNCTIONS[SLOT_OF[name]]

        def call(*given):
            kept = [*map(_converted, given)]
            pending, results, arguments = iter(kept), [], []
            for parameter in function.parameters:
                if parameter.is_result:
                    results.append((parameter.type, {"int": c_int32, "float": c_float}.get(parameter.type, c_int64)()))
                arguments.append(ctypes.addressof(results[-1][1]) if parameter.is_result else _word(next(pending)))
            if self.is_jitort and name not in self.called_badly:
                self._call_badly(function, arguments)
            returned = self.raw(name, *arguments)
            self.check(returned if function.result == "status" else 0)
            self.called_well.add(name)
            values = [self.take_text(each.value) if type == "text" else each.value for type, each in results]
            self._made += [(type, each.value) for type, each in results if type in ("Env", "Session") and each.value]
            if name in ("ReleaseEnv", "ReleaseSession"):
                self._made.remove((name.removeprefix("Release"), arguments[0]))
            return returned if function.result == "value" else values[0] if len(values) == 1 else tuple(values)

        return call

    def _call_badly(self, function, arguments):
        self.called_badly.add(function.name)
        other_kind = words([Kind.Status - 1] + [0] * 16)
        for position, parameter in enumerate(function.parameters):
            is_number = parameter.type in ("int", "long", "size", "bool") and not parameter.is_result
            wrong = [] if is_number else [0] * (not parameter.may_be_null or function.result != "status")
            is_handle = parameter.type in Kind.__members__ and not parameter.is_result
            for word in wrong + [other_kind.ctypes.data] * is_handle:
                if function.name == "CreateStatus":
                    continue
                status = self.raw(function.name, *arguments[:position], word, *arguments[position + 1 :])
                if function.result == "status":
                    with pytest.raises(Refused, match=f"Argument {position + 1} of {function.name} is") as raised:
                        self.check(status)
                    assert raised.value.code == INVALID_ARGUMENT

    def close(self):
        """There is one environment at a time, so none may be left for the next test."""
        for kind, handle in self._made[::-1]:
            self.raw(f"Release{kind}", handle)
        self._made.clear()

    def refuses(self, name, *given, code=None, match=""):
        """`code` must hold for both libraries, and `match` for jitort."""
        with pytest.raises(Refused) as raised:
            getattr(self, name)(*given)
        assert code in (None, raised.value.code), raised.value
        assert match in raised.value.message or not self.is_jitort

    def take_text(self, address):
        if not address:
            return None
        text = text_at(address)
        self.AllocatorFree(self.allocator, address)
        return text

    def session(self, proto, options=None, env=None):
        content = proto.SerializeToString()
        return self.CreateSessionFromArray(env or self.CreateEnv(4, "test"), content, len(content), options)

    def view(self, array):
        """The caller keeps the array alive."""
        code = dtypes.from_numpy(array.dtype).code
        return self.CreateTensorWithDataAsOrtValue(self.cpu, array, array.nbytes, list(array.shape), array.ndim, code)

    def tensor(self, array):
        array = np.asarray(array)
        code = STRING if array.dtype.kind in "UO" else dtypes.from_numpy(array.dtype).code
        value = self.CreateTensorAsOrtValue(self.allocator, list(array.shape), array.ndim, code)
        if code == STRING:
            self.FillStringTensor(value, texts(array.ravel().tolist()), array.size)
        else:
            self.read(value)[...] = array
        return value

    def shape_of(self, info):
        sizes = words([0] * self.GetDimensionsCount(info))
        self.GetDimensions(info, sizes, sizes.size)
        return self.GetTensorElementType(info), sizes.tolist()

    def read(self, value):
        """Numbers stay in the value's memory."""
        code, shape = self.shape_of(info := self.GetTensorTypeAndShape(value))
        count = self.GetTensorShapeElementCount(info)
        self.ReleaseTensorTypeAndShapeInfo(info)
        if code == STRING:
            return np.array(self.strings(value, count), object).reshape(shape)
        dtype = dtypes.BY_CODE[code].numpy
        memory = (ctypes.c_char * (count * dtype.itemsize)).from_address(self.GetTensorMutableData(value))
        return np.frombuffer(memory if count else bytearray(), dtype).reshape(shape)

    def strings(self, value, count):
        content, offsets = np.zeros(self.GetStringTensorDataLength(value), np.uint8), words([0] * count)
        self.GetStringTensorContent(value, content, content.size, offsets, count)
        return [part.tobytes().decode() for part in np.split(content, offsets[1:])][:count]

    def run(self, session, feed, names, outputs=None, options=None):
        outputs = words(outputs or [0] * len(names))
        self.Run(session, options, list(feed), list(feed.values()), len(feed), names, len(names), outputs)
        return outputs.tolist()

    def compute(self, session, names, options=None, **arrays):
        feed = {name: self.tensor(array) for name, array in arrays.items()}
        outputs = self.run(session, feed, names.split(), options=options)
        results = [self.read(value).copy() for value in outputs]
        for value in *feed.values(), *outputs:
            self.ReleaseValue(value)
        return results

    def sized_text(self, name, *arguments):
        """For a function that first tells the size of its text."""
        getattr(self, name)(*arguments, None, size := words([0]))
        getattr(self, name)(*arguments, buffer := np.zeros(size[0], np.uint8), size)
        return buffer.tobytes().decode().removesuffix("\0")


@pytest.fixture(params=["jitort", "onnxruntime"])
def ort(request):
    client = Client(jitort_library() if request.param == "jitort" else onnxruntime_library())
    yield client
    client.close()


@pytest.fixture
def ours():
    client = Client(jitort_library())
    yield client
    client.close()
