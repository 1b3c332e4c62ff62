"""What needs a process of its own: standing in for onnxruntime, and measuring memory."""

import os
import subprocess
import sys
import textwrap

import onnx
import pytest
from support import model, rand
from systems import needs_onnxruntime

PROGRAM = """
import importlib.metadata, importlib.util, subprocess, sys
import numpy as np
import onnxruntime as ort
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, RuntimeException
from onnxruntime.transformers.io_binding_helper import TypeHelper

assert importlib.util.find_spec("onnxruntime").submodule_search_locations == ort.__path__
assert importlib.metadata.version("onnxruntime") == ort.__version__ == ort.get_version_string() == "1.32.0"
session = ort.InferenceSession("m.onnx", providers=ort.get_available_providers())
x = np.ones(2, TypeHelper.ort_type_to_numpy_type(session.get_inputs()[0].type))
try:
    session.run(["other"], {"x": x})
except InvalidArgument:
    print(type(session).__module__, session.run(None, {"x": x})[0], sys.argv[1:])
"""


def python(folder, *arguments):
    return subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True, timeout=120)


def output_of(folder, *arguments):
    finished = python(folder, *arguments)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.strip()


@pytest.fixture
def folder(tmp_path):
    onnx.save(model("(float[2] x) => (float[2] y) { y = Neg(x) }"), tmp_path / "m.onnx")
    (tmp_path / "program.py").write_text(PROGRAM)
    return tmp_path


@pytest.mark.parametrize("program", [["program.py"], ["-m", "program"]])
def test_exec(folder, program):
    assert (
        output_of(folder, "-m", "jitort", "exec", *program, "-m", "--help") == "jitort.api [-1. -1.] ['-m', '--help']"
    )


def test_exec_reaches_children_and_passes_on_the_status(folder):
    parent = "import subprocess, sys; subprocess.run([sys.executable, 'program.py'], check=True); sys.exit(7)"
    (folder / "parent.py").write_text(parent)
    finished = python(folder, "-m", "jitort", "exec", "parent.py")
    assert (finished.returncode, finished.stdout) == (7, "jitort.api [-1. -1.] []\n")


@pytest.mark.parametrize("arguments", [[], ["other"], ["exec"], ["exec", "absent.py"], ["exec", "-m", "absent.part"]])
def test_a_wrong_command_gets_one_line(folder, arguments):
    finished = python(folder, "-m", "jitort", *arguments)
    assert finished.returncode != 0
    assert finished.stderr.startswith("jitort") and finished.stderr.count("\n") == 1


@needs_onnxruntime
def test_install_after_the_real_package(folder):
    script = "import onnxruntime, jitort; jitort.install_as_onnxruntime(); import program"
    finished = python(folder, "-c", script)
    assert finished.stdout == "jitort.api [-1. -1.] []\n"
    assert "already imported" in finished.stderr


def test_install_without_the_real_package(folder):
    script = """
        import importlib.util, sys, sysconfig, jitort
        sys.path = [path for path in sys.path if path not in sysconfig.get_paths().values() or "packages" not in path]
        assert importlib.util.find_spec("onnxruntime") is None
        jitort.install_as_onnxruntime()
        import importlib.metadata, onnxruntime
        print(importlib.metadata.version("onnxruntime"), onnxruntime.InferenceSession is jitort.InferenceSession)
    """
    assert output_of(folder, "-c", textwrap.dedent(script)) == "1.32.0 True"


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="It reads Linux's account of memory")
def test_a_second_session_in_a_container_adds_little_memory(tmp_path):
    weights = {f"w{n}": rand(1024, 1024) / 32 for n in range(22)}  # 92 MB
    layers = " ".join(f"v{n + 1} = MatMul(v{n}, w{n})" for n in range(22))
    for name, last in ("first.onnx", "Relu"), ("other.onnx", "Neg"):
        onnx.save(
            model(f"(float[N,1024] v0) => (float[N,1024] y) {{ {layers}  y = {last}(v22) }}", **weights),
            tmp_path / name,
        )
    script = """
        import mmap, numpy as np, jitort
        container, sessions, results = jitort.PrepackedWeightsContainer(), [], []
        for path, rows in ("first.onnx", 4), ("first.onnx", 9), ("other.onnx", 4):
            sessions.append(jitort.InferenceSession(path, prepacked_weights_container=container))
            results.append(sessions[-1].run(None, {"v0": np.ones((rows, 1024), np.float32)})[0][0])
            print(int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE)
        assert results[0].any() and np.allclose(results[0], results[1], atol=1e-4)
        assert np.allclose(results[0], np.maximum(-results[2], 0), atol=1e-4)
        assert len(container) == 22
    """
    first, second, other = map(int, output_of(tmp_path, "-c", textwrap.dedent(script)).split())
    assert second - first < 10e6
    assert other - second < 10e6
