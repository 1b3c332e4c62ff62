"""Calls an exported library through ctypes, as a C program would."""

import ctypes
import itertools
import math
import sys
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_void_p

import numpy as np
import pytest

import jitort
from jitort.ir import dtypes

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="Export writes Linux's libraries")

_numbers = itertools.count()


class Tensor(ctypes.Structure):
    _fields_ = ("data", c_void_p), ("type", c_int32), ("rank", c_int32), ("shape", c_int64 * 8)

    @classmethod
    def of(cls, array):
        return cls(array.ctypes.data, dtypes.from_numpy(array.dtype).code, array.ndim, array.shape)

    def array(self):
        dtype, shape = dtypes.BY_CODE[self.type].numpy, self.shape[: self.rank]
        return np.frombuffer(ctypes.string_at(self.data, math.prod(shape) * dtype.itemsize), dtype).reshape(shape)


class Refused(Exception):
    def __init__(self, code, message):
        super().__init__(message)
        self.code = code


class Library:
    def __init__(self, path, name):
        library = ctypes.CDLL(str(path))
        self.open, self.run, self.error, self.close = (
            library[f"{name}_{x}"] for x in ("open", "run", "error", "close")
        )
        self.open.restype, self.open.argtypes = c_void_p, [c_int]
        self.run.argtypes, self.close.argtypes = [c_void_p, POINTER(Tensor), POINTER(Tensor)], [c_void_p]
        self.error.restype, self.error.argtypes = c_char_p, [c_void_p]


class Session:
    def __init__(self, library, threads=1):
        self.library, self.handle = library, library.open(threads)
        if not self.handle:
            raise Refused(None, library.error(None).decode())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.library.close(self.handle)

    def call(self, *tensors):
        outputs = (Tensor * 128)()
        if code := self.library.run(self.handle, (Tensor * len(tensors))(*tensors), outputs):
            raise Refused(code, self.library.error(self.handle).decode())
        return list(itertools.takewhile(lambda tensor: tensor.type, outputs))

    def run(self, *arrays):
        arrays = [np.asarray(array, order="C") for array in arrays]
        return [tensor.array() for tensor in self.call(*map(Tensor.of, arrays))]


def exported(model, folder, *arguments, **options):
    """Each has a name of its own, since a process loads a path only once."""
    name = f"net{next(_numbers)}"
    return Library(jitort.export(model, name, folder, *arguments, progress=False, **options).library, name)


def assert_same_bits(got, want):
    assert [(each.dtype, each.shape) for each in got] == [(each.dtype, each.shape) for each in want]
    assert [each.tobytes() for each in got] == [each.tobytes() for each in want]
