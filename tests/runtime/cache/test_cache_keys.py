"""An entry is found only where its bytes mean the same."""

import os
import subprocess
import sys

import onnx
import pytest
from support import model

from jitort.codegen.llvm import backend
from jitort.ir.target import TARGETS

WORKER = """
import sys, numpy as np
{change}
import jitort
session = jitort.InferenceSession(sys.argv[1])
assert session.run(None, dict(x=np.float32([1, -2])))[0].tolist() == [-1, 2]
print(session.cache_info().compilations, "onnx" in sys.modules, "llvmlite" in sys.modules)
"""


@pytest.mark.parametrize("other", ["python", "system", "numpy", "onnx", "ml_dtypes", "llvmlite"])
def test_another_environment_shares_no_entry(tmp_path, cache_dir, other):
    def run(change=""):
        command = [sys.executable, "-c", WORKER.format(change=change), tmp_path / "m.onnx"]
        return subprocess.check_output(command, text=True).split()

    onnx.save(model("(float[2] x) => (float[2] y) { y = Neg(x) }"), tmp_path / "m.onnx")
    (tmp_path / f"{other}-99.0.dist-info").mkdir()
    change = {
        "python": "import llvmlite.binding; sys.version_info = (3, sys.version_info[1] + 1, 0, 'final', 0)",
        "system": "import jitort.runtime.cache.keys as keys; keys.SYSTEM = 'other'",
        "numpy": "np.__version__ += '.post1'",
    }.get(other, f"sys.path.insert(0, {str(tmp_path)!r})")
    assert run()[0] == "1"
    kernels = len(os.listdir(f"{cache_dir}/kernels"))
    assert run(change)[0] == "1"
    assert len(os.listdir(f"{cache_dir}/kernels")) == 2 * kernels  # The driver is among them.
    assert run() == ["0", "False", "False"]


# LLVM would use GFNI for the first, VBMI2 for the second, MOVBE for the third, and on Arm LSE for the last.
TEMPTING = """
define void @f(ptr %p, ptr %q, ptr %r, ptr %s) #0 {
  %a = load <32 x i8>, ptr %p
  %b = call <32 x i8> @llvm.bitreverse.v32i8(<32 x i8> %a)
  store <32 x i8> %b, ptr %p
  %c = load <8 x i32>, ptr %q
  %d = load <8 x i32>, ptr %s
  %e = call <8 x i32> @llvm.fshl.v8i32(<8 x i32> %c, <8 x i32> %d, <8 x i32> splat (i32 3))
  store <8 x i32> %e, ptr %q
  %f = load i32, ptr %r
  %g = call i32 @llvm.bswap.i32(i32 %f)
  store i32 %g, ptr %s
  %h = atomicrmw add ptr %r, i64 1 seq_cst
  ret void
}"""


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_code_uses_only_the_features_that_are_tested_for(target):
    listing = backend.assembly(backend.module_text([TEMPTING], [], target), target)
    needs = {"gf2p8": "gfni", "vpshld": "avx512vbmi2", "movbe": "movbe", "ldadd": "lse"}
    assert {feature for mnemonic, feature in needs.items() if mnemonic in listing} <= target.features
