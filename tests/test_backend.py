import numpy as np
import pytest
from onnx import helper
from support import assert_same, model, rand

import jitort
from jitort import backend

NEGATE = model("(float[n] x) => (float[n] y) { y = Neg(x) }")


def test_inputs_come_alone_in_order_or_by_name():
    prepared, x = backend.prepare(NEGATE), rand(3)
    for inputs in x, [x], {"x": x}:
        outputs = prepared.run(inputs)
        assert_same([outputs[0], outputs["y"]], [-x, -x])
    with pytest.raises(jitort.InvalidArgument, match="takes 1 inputs"):
        prepared.run([x, x])


def test_a_node_runs_in_the_opset_that_is_asked_for():
    node, x = helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 4), np.float32)
    assert_same(backend.run_node(node, [x])[0], x + 1 / 4)
    assert_same(backend.run_node(node, [x], opset_version=11)[0], x + 1 / 8)


def test_the_only_device_is_the_cpu():
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA:0")
    with pytest.raises(jitort.InvalidArgument, match="CUDA"):
        backend.prepare(NEGATE, "CUDA")
