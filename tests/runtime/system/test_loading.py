"""Loaded images, and the functions that they import."""

import ctypes
import math
import subprocess
import sys
from pathlib import Path

import pytest

from jitort import Fail
from jitort.codegen.linker import link
from jitort.codegen.llvm.backend import object_code
from jitort.runtime.system.functions import allocate_zeros, free, function_address
from jitort.runtime.system.libraries import ARCHITECTURE
from jitort.runtime.system.loading import LoadedImage
from jitort.runtime.system.processor import choose_target

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="It uses /proc or prctl")

LOAD = """
import ctypes
from jitort.codegen.linker import link
from jitort.codegen.llvm.backend import object_code
from jitort.runtime.system.loading import LoadedImage
from jitort.runtime.system.processor import choose_target

def load(text):
    target = choose_target()
    return LoadedImage(link([object_code(text, target)], ["f"], target.architecture))
"""


def image(*words):
    return link([object_code("define i64 @f() { ret i64 7 }", choose_target())], words, ARCHITECTURE)


def test_words_get_their_addresses():
    linked = image(5, "f", "free", "malloc", "given")
    loaded = LoadedImage(linked, {"given": 123, "malloc": 456})
    words = (ctypes.c_uint64 * 5).from_address(loaded.start + linked.data_start)
    assert list(words) == [5, loaded.address("f"), function_address("free"), 456, 123]


def test_unknown_names_are_errors():
    with pytest.raises(Fail, match="no_such_function"):
        LoadedImage(image("no_such_function"))
    with pytest.raises(Fail, match="define g"):
        LoadedImage(image()).address("g")


@on_linux
def test_code_is_not_writable_and_goes_with_its_object():
    def permissions(address):
        for line in Path("/proc/self/maps").read_text().splitlines():
            low, high = (int(each, 16) for each in line.split()[0].split("-"))
            if low <= address < high:
                return line.split()[1]
        return ""

    loaded = LoadedImage(image())
    start = loaded.start
    assert permissions(start) == "r-xp"
    del loaded
    assert "x" not in permissions(start)


def test_code_outlives_the_interpreter():
    script = """
class Late:
    def __del__(self, write=__import__("os").write):
        del self.image
        write(1, b"%d" % self.function())

late = Late()
late.image = load("define i32 @f() { ret i32 7 }")
late.function = ctypes.CFUNCTYPE(ctypes.c_int)(late.image.address("f"))
"""
    assert subprocess.check_output([sys.executable, "-c", LOAD + script]) == b"7"


@on_linux
@pytest.mark.parametrize(("change", "printed"), [("", "7"), ("loading._memory_file = refuse", "executable")])
def test_where_memory_may_not_become_executable(change, printed):
    script = f"""
import jitort
from jitort.runtime.system import loading

def refuse(name):
    raise PermissionError(13, "Permission denied")

if ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):  # PR_SET_MDWE
    raise SystemExit
{change}
try:
    image = load("define i32 @f() {{ ret i32 7 }}")
    print(ctypes.CFUNCTYPE(ctypes.c_int)(image.address("f"))())
except jitort.Fail as error:
    print(error)
"""
    if not (output := subprocess.check_output([sys.executable, "-c", LOAD + script], text=True)):
        pytest.skip("This kernel lacks PR_SET_MDWE")
    assert printed in output.split()


@pytest.mark.parametrize("name", ["exp", "log1p", "expm1", "erf", "tan", "asin", "asinh", "atanh", "cosh", "floor"])
def test_maths_functions(name):
    for suffix, kind in ("", ctypes.c_double), ("f", ctypes.c_float):
        function = ctypes.CFUNCTYPE(kind, kind)(function_address(name + suffix))
        assert function(0.5) == pytest.approx(getattr(math, name)(0.5))


def test_generated_code_shares_the_heap():
    address = allocate_zeros(100)
    assert ctypes.string_at(address, 100) == bytes(100)
    ctypes.memset(address, 1, 100)
    grow = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(function_address("realloc"))
    address = grow(address, 1 << 20)
    assert ctypes.string_at(address, 100) == b"\1" * 100
    free(address)
    for size in 1 << 62, 1 << 64, -1:
        with pytest.raises(MemoryError):
            allocate_zeros(size)
