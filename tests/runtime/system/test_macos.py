"""The branches for macOS run, against a stand-in for its system library."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import model, rand

from jitort.runtime.system.libraries import ARCHITECTURE

COMPILER = f"{ARCHITECTURE}-linux-gnu-gcc"
AS_ON_A_MAC = """
import ctypes, subprocess, sys
import llvmlite.binding as llvm, numpy as np

ctypes.CDLL("./apple.so", ctypes.RTLD_GLOBAL)
sys.platform, sys.frozen, llvm.get_process_triple = "darwin", True, lambda: "arm64-apple-darwin"
import jitort
from jitort.runtime.system import features, libraries, processor, usage

assert (processor.default_threads(), processor.processor_name()) == (10, "Apple M99") and usage.peak_memory()
assert [*filter(features._has_arm_feature, features.ARM_FEATURES)] == ["dotprod", "bf16"]
features._has_arm_feature = lambda name: False  # The real processor may lack them.
options, x = jitort.SessionOptions(), np.ones((64, 128), "f")
options.intra_op_num_threads = 3
for compilations in 1, 0:
    session = jitort.InferenceSession("m.onnx", options)
    assert np.allclose(session.run(None, {"x": x})[0], np.tanh(x @ np.load("w.npy")), atol=1e-4)
    assert session.cache_info().compilations == compilations
    del session
try:
    libraries.require_elf("export")
except jitort.NotImplemented as error:
    print(error)
"""


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which(COMPILER), reason="It needs Linux, with gcc")
def test_a_session_on_a_stand_in(tmp_path):
    source = Path(__file__).with_name("apple.c")
    subprocess.run([COMPILER, "-shared", "-fPIC", source, "-o", tmp_path / "apple.so"], check=True)
    np.save(tmp_path / "w.npy", w := rand(128, 128) / 10)
    onnx.save(model("(float[n, 128] x) => (y) { p = MatMul(x, w)  y = Tanh(p) }", w=w), tmp_path / "m.onnx")
    done = subprocess.run([sys.executable, "-c", AS_ON_A_MAC], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "cannot write those of macOS" in done.stdout, done.stderr
