"""Makes the pickles in tests/data, and holds the functions that they name.

With a checkout of jitort 0.1.0 (aee1232) and this folder on PYTHONPATH, in an empty working directory:

    python -c "import released_pickles; released_pickles.write()"
"""

import pickle
from pathlib import Path

import numpy as np
import onnx
from support import model

import jitort

DATA = Path(__file__).parent / "data"
W = np.arange(12, dtype=np.float32).reshape(4, 3)
PRODUCT = "(float[n,4] x) => (float[n,3] y) { y = MatMul(x, w) }"
PATH = "/proc/self/cwd/m.onnx"  # absolute, and yet the same on every machine


def running_sum(x):
    return np.cumsum(x)


def same_shape(shape):
    return [shape]


def scaled(x, factor=2.0, shift: int = 1):
    return x * factor + shift


def with_custom_operators():
    proto = model("(float[n] x) => (float[n] y) { s = my.own.Sum(x) y = my.own.Scaled<factor = 3.0>(s) }")
    proto.opset_import.append(onnx.helper.make_opsetid("my.own", 1))
    options = jitort.SessionOptions()
    options.register_array_operator("my.own", "Sum", running_sum, same_shape)
    options.register_scalar_operator("my.own", "Scaled", scaled)
    return jitort.InferenceSession(proto.SerializeToString(), options)


def with_options():
    options = jitort.SessionOptions()
    options.intra_op_num_threads, options.logid, options.check_finite = 2, "pickled", True
    options.graph_optimization_level = jitort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_mode = jitort.ExecutionMode.ORT_PARALLEL
    options.add_free_dimension_override_by_name("n", 2)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_initializer("w", -W)
    return jitort.InferenceSession(model(PRODUCT, w=W).SerializeToString(), options)


def by_path():
    onnx.save(model(PRODUCT, w=W), PATH)
    return jitort.InferenceSession(PATH)


def write():
    for make in with_custom_operators, with_options, by_path:
        (DATA / f"{make.__name__}.pickle").write_bytes(pickle.dumps(make()))
