"""The library that `jitort library` makes, in the processes that use it."""

import os
import sys
from pathlib import Path

import onnx
import pytest
from c_client import jitort_library, needs_elf
from c_header import write_header
from support import model
from toolchains import NATIVE, output_of

import jitort
from jitort.capi import library
from jitort.cli import main
from jitort.runtime.system import libraries

ROOT = Path(__file__).parents[2]
needs_libpython = pytest.mark.skipif(not library.python_library()[1], reason="This Python has no shared library")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With a host that GNU ld has linked, and its model."""
    folder = tmp_path_factory.mktemp("host")
    write_header(folder)
    onnx.save(model("(float[n] x) => (float[n] y) { y = Add(x, x) }"), folder / "模型.onnx")
    build(Path(__file__).with_name("host.c"), folder / "host")
    return folder


def build(source, program):
    linked = f"-L{os.path.dirname(jitort_library())}", "-lonnxruntime", "-pthread"
    NATIVE.compile(f"-I{program.parent}", source, "-o", program, *linked)


def host(folder, scenario, library_folder=None, **variables):
    variables["LD_LIBRARY_PATH"] = library_folder or os.path.dirname(jitort_library())
    return output_of(folder / "host", scenario, folder / "模型.onnx", env=os.environ | variables).decode()


@needs_elf
def test_the_command_prints_only_the_path(tmp_path, capfd):
    for _ in range(2):
        assert main(["library", "--output-dir", str(tmp_path / "new")]) == 0
        assert capfd.readouterr().out == f"{tmp_path}/new/libonnxruntime.so.1\n"
    assert sorted(os.listdir(tmp_path / "new")) == ["libonnxruntime.so", "libonnxruntime.so.1"]
    assert main(["library", "--output-dir", str(tmp_path / "new" / "libonnxruntime.so")]) == 1
    assert "Cannot write the library" in capfd.readouterr().err


@needs_elf
def test_by_default_it_lies_in_the_environment_and_in_the_stand_in(tmp_path, capfd, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setattr(library, "SITE", str(tmp_path))
    monkeypatch.setattr("jitort.runtime.system.embedding.python_library", lambda: ("libpython9.so", False))
    (tmp_path / "onnxruntime" / "capi").mkdir(parents=True)
    for _ in range(2):
        assert main(["library"]) == 0
        printed = capfd.readouterr()
        assert printed.out == f"{tmp_path}/lib/jitort/libonnxruntime.so.1\n" and "no libpython9.so" in printed.err
    assert (tmp_path / "onnxruntime" / "capi" / "libonnxruntime.so.1").samefile(printed.out.strip())


@pytest.mark.parametrize(("system", "name"), [("win32", "Windows"), ("darwin", "macOS")])
def test_other_systems_are_refused(system, name, tmp_path, capfd, monkeypatch):
    monkeypatch.setattr(libraries, "SYSTEM", system)
    assert main(["library", "--output-dir", str(tmp_path / "new")]) == 1
    printed = capfd.readouterr()
    assert name in printed.err and not printed.out and not os.listdir(tmp_path)


@NATIVE.needed
def test_it_has_the_names_of_onnxruntime():
    described = NATIVE.describe(jitort_library())
    for text in "[libonnxruntime.so.1]", "VERS_1.11.0", "VERS_1.32.0", "OrtSessionOptionsAppendExecutionProvider_CUDA":
        assert text in described


@NATIVE.needed
@needs_libpython
def test_the_host_keeps_its_signals_locale_and_exit(folder):
    assert host(folder, "manners", PYTHONHOME="/nowhere", PYTHONFAULTHANDLER="1", LANG="C.UTF-8") == "done\n"


@NATIVE.needed
@needs_libpython
def test_an_exit_handler_is_kept_from_a_compiler_that_has_been_destroyed(folder):
    assert host(folder, "late").startswith("The process is exiting")


@NATIVE.needed
@needs_libpython
def test_eight_threads_share_a_session(folder):
    assert host(folder, "threads") == "done\n"


@NATIVE.needed
@needs_libpython
def test_a_forked_child_goes_on(folder):
    assert host(folder, "fork") == "done\ndone\n"


@NATIVE.needed
@needs_libpython
def test_memory_is_flat_over_100000_runs_and_1000_sessions(folder):
    runs, sessions, _ = host(folder, "memory").split()
    assert int(runs) < 512 and int(sessions) < 1024  # kilobytes


@NATIVE.needed
@needs_libpython
def test_a_missing_environment_is_a_status(folder, tmp_path, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(library, "python_library", lambda: (str(tmp_path / "libpython.so"), True))
        library.write_library(tmp_path)
    assert host(folder, "once", tmp_path).startswith("1: jitort's libonnxruntime cannot load Python: ")
    (tmp_path / "jitort.py").write_text("raise ImportError('half uninstalled')")
    monkeypatch.setattr(library, "_import_path", lambda: [str(tmp_path)])
    library.write_library(tmp_path)
    assert "ImportError('half uninstalled')" in host(folder, "once", tmp_path)


@NATIVE.needed
@needs_libpython
def test_it_runs_whichever_jitort_is_installed(folder, tmp_path, monkeypatch):
    """So it outlives an upgrade."""
    monkeypatch.setattr(library, "_import_path", lambda: [str(tmp_path), *sys.path])
    library.write_library(tmp_path)
    (tmp_path / "jitort").mkdir()
    package = Path(jitort.__file__)
    upgrade = f"print('upgraded', flush=True)\n__path__ = [{str(package.parent)!r}]\n{package.read_text()}"
    (tmp_path / "jitort" / "__init__.py").write_text(upgrade)
    assert host(folder, "once", tmp_path) == "upgraded\ndone\n"


@needs_elf
def test_a_python_host_may_call_while_it_shuts_down_and_after():
    script = f"""
import ctypes, sys
library = ctypes.CDLL({jitort_library()!r})
library.OrtGetApiBase.restype = ctypes.POINTER(ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int))
table = (ctypes.c_void_p * 200).from_address(library.OrtGetApiBase()[0](11))
function = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
create, release = function(table[10]), function(table[100])
assert "jitort" not in sys.modules
first, second = ctypes.c_void_p(), ctypes.c_void_p()
assert not create(ctypes.addressof(first)) and not create(ctypes.addressof(second))
ctypes.cdll.LoadLibrary("libc.so.6")["__cxa_atexit"](release, second, None)

class Late:
    def __del__(self, place=ctypes.addressof(first), calls=(create, release, function(table[1]), print), first=first):
        create, release, code, write = calls
        release(first)
        write(code(create(place)), flush=True)

late = Late()
"""
    assert output_of(sys.executable, "-c", script) == b"1\n"


@NATIVE.needed
@needs_libpython
def test_the_benchmark(tmp_path):
    """Its model here has only the signature of silero_vad."""
    pytest.importorskip("onnxruntime")
    graph = """(float[1, 576] input, float[2, 1, 128] state, int64 sr) => (output, stateN) {
        output = ReduceMax(input) stateN = Add(state, output) }"""
    onnx.save(model(graph), path := tmp_path / "vad.onnx")
    printed = output_of(sys.executable, ROOT / "bench" / "c_api.py", "--model", path, "--rounds", "1", "--steps", "9")
    assert printed.endswith(b"times as fast\n")


@NATIVE.needed
@needs_libpython
def test_the_example(folder):
    build(ROOT / "examples" / "digits_api.c", folder / "digits")
    variables = os.environ | {"LD_LIBRARY_PATH": os.path.dirname(jitort_library())}
    assert output_of(folder / "digits", ROOT / "examples" / "digits.onnx", env=variables).startswith(b"It is a 7")
