"""The memory of a run's results serves the next run."""

import subprocess
import sys

import onnx
from support import model
from systems import on_linux

RUNS = """
import resource, sys
import numpy as np
import jitort

session, feeds = jitort.InferenceSession(sys.argv[1]), {"x": np.ones(25000, np.float32)}
for _ in range(10):
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    session.run(None, feeds)
print(resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before)
"""


@on_linux("It is about glibc's allocator")
def test_a_warm_process_faults_no_pages_in_for_its_results(tmp_path):
    """A process that compiles has freed large blocks, which has the same effect."""
    outputs = ", ".join(f"float[25000] y{n}" for n in range(40))
    nodes = "y0 = Neg(x) " + " ".join(f"y{n + 1} = Neg(y{n})" for n in range(39))
    onnx.save(model(f"(float[25000] x) => ({outputs}) {{ {nodes} }}"), path := tmp_path / "m.onnx")
    _, warm = (int(subprocess.check_output([sys.executable, "-c", RUNS, path])) for _ in range(2))
    assert warm < 100  # The results have 1,000 pages.
