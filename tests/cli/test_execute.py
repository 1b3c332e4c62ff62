"""`jitort exec` runs console scripts, and onnxruntime's own tools."""

import os
import subprocess
import sys

import numpy as np
import onnx
from support import model, rand
from systems import needs_onnxruntime

QUANTIZE = """
import numpy as np
from onnxruntime.quantization import CalibrationDataReader, quantize_static

class Reader(CalibrationDataReader):
    feeds = iter([{"x": x} for x in np.random.default_rng(0).standard_normal((3, 2, 8), np.float32)])

    def get_next(self):
        return next(self.feeds, None)

quantize_static("m.onnx", "q.onnx", Reader())
"""
OTHERS = """
import onnxruntime.backend, onnxruntime.datasets, onnxruntime.tools.onnx_model_utils, sys
from onnxruntime.capi._pybind_state import OrtValueVector, SessionIOBinding, quantize_matmul_4bits
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

assert onnxruntime.backend.prepare(onnxruntime.datasets.get_example("mul_1.onnx"))
assert not [name for name, each in sys.modules.items() if "pybind11_state." in str(getattr(each, "__file__", ""))
            and not each.__file__.endswith(".py")]
print(onnxruntime.InferenceSession.__module__)
"""


def execute(folder, *arguments, **variables):
    command, variables = [sys.executable, "-m", "jitort", "exec", *arguments], os.environ | variables
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=120)


@needs_onnxruntime
def test_quantize_static_gives_onnxruntimes_scales(tmp_path, monkeypatch):
    def parameters():
        tensors = onnx.load("q.onnx").graph.initializer
        return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}

    monkeypatch.chdir(tmp_path)
    graph = "(float[2,8] x) => (float[2,8] y) { p = MatMul(x, w)  t = Tanh(p)  y = MatMul(t, v) }"
    onnx.save(model(graph, w=rand(8, 8), v=rand(8, 8)), "m.onnx")
    (tmp_path / "quantize.py").write_text(QUANTIZE + OTHERS)
    finished = execute(tmp_path, "quantize.py")
    assert finished.stdout == "jitort.api\n", finished.stderr
    ours = parameters()
    exec(QUANTIZE, {})
    theirs = parameters()
    assert ours.keys() == theirs.keys() >= {"x_scale", "p_scale", "t_scale", "y_scale"}
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-5, err_msg=name)


def test_console_scripts_and_other_commands(tmp_path):
    (tmp_path / "serve").mkdir()
    (tmp_path / "app-1.dist-info").mkdir()
    (tmp_path / "app-1.dist-info/METADATA").write_text("Name: app\nVersion: 1\n")
    (tmp_path / "app-1.dist-info/entry_points.txt").write_text("[console_scripts]\nserve = app:main\n")
    show = "import onnxruntime, sys; print(onnxruntime.InferenceSession.__module__, sys.argv[1:])"
    (tmp_path / "app.py").write_text(f"def main():\n    {show}\n    return 3")
    finished = execute(tmp_path, "serve", "--port", PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path]))
    assert (finished.returncode, finished.stdout) == (3, "jitort.api ['--port']\n"), finished.stderr
    folder, name = os.path.split(sys.executable)
    finished = execute(tmp_path, name, "-c", f"{show}; sys.exit(4)", "a b", PATH=folder)
    assert (finished.returncode, finished.stdout) == (4, "jitort.api ['a b']\n"), finished.stderr
