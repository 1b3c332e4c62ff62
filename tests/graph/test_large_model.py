"""A model beyond protobuf's 2 GB. It needs 10 GB of temporary files, so it runs only with JITORT_TEST_LARGE=1."""

import os
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import assert_same, i64, model

import jitort

pytestmark = pytest.mark.skipif(not os.environ.get("JITORT_TEST_LARGE"), reason="JITORT_TEST_LARGE is not set")

ROWS, WIDTH, COLUMNS = 530_000, 1024, 50_000  # The table alone is over 2³¹ bytes, and the matrix lies beyond it.


def add_external(proto, file, name, shape, block):
    """A weight whose rows are those of `block`, over and over, with the number of the repeat added."""
    tensor = proto.graph.initializer.add(name=name, dims=shape, data_type=onnx.TensorProto.FLOAT)
    tensor.data_location, offset = onnx.TensorProto.EXTERNAL, file.tell()
    for repeat in range(shape[0] // len(block)):
        file.write(block + np.float32(repeat))
    for key, value in ("location", Path(file.name).name), ("offset", offset), ("length", file.tell() - offset):
        tensor.external_data.add(key=key, value=str(value))


def test_external_data_over_two_gigabytes_runs_cold_and_warm():
    random = np.random.default_rng(0)
    block, ids = random.integers(-3, 4, (1000, WIDTH)).astype(np.float32), i64([0, 262_144, 524_288, ROWS - 1])
    proto = model("(int64[N] ids) => (rows, y) { rows = Gather(table, ids)  y = Gemm<transB=1>(rows, matrix) }")
    rows = block[ids % 1000] + np.float32(ids // 1000)[:, None]
    y = np.concatenate([np.float64(rows) @ (block + repeat).T for repeat in range(COLUMNS // 1000)], axis=1)
    with tempfile.TemporaryDirectory() as folder:  # pytest would keep its own.
        with open(Path(folder, "weights.bin"), "wb") as file:
            add_external(proto, file, "table", (ROWS, WIDTH), block)
            add_external(proto, file, "matrix", (COLUMNS, WIDTH), block)
        onnx.save(proto, path := Path(folder, "model.onnx"))
        for compilations in 1, 0:
            opened = jitort.InferenceSession(path)
            assert_same(opened.run(None, {"ids": ids}), [rows, np.float32(y)])
            assert opened.cache_info().compilations == compilations
