"""Graphs that the compiler once got wrong."""

import numpy as np
import onnx
import pytest
from fuzz.guard_pages import guard_pages
from support import agrees, i64, rand

from jitort.runtime.machine import runnable_targets


@pytest.fixture(params=list({target.vector_bytes: target.name for target in runnable_targets()}.values()))
def each_vector_width(request, monkeypatch):
    monkeypatch.setenv("JITORT_CPU", request.param)


def test_local_is_read_under_a_condition_that_unrolling_settles(each_vector_width):
    nodes = "c = Conv<group = 40, pads = [0, 0, 0, 2], strides = [1, 3]>(x, w) y = Concat<axis = -1>(a, a, c, c)"
    agrees(nodes, {"x": rand(2, 40, 2, 9)}, w=rand(120, 1, 1, 3), a=rand(2, 120, 2, 3))


def test_inlining_drops_the_only_read_of_a_tensor():
    feeds = {"x": rand(3, 17) > 0, "z": rand(17, 3) > 0}
    agrees("a = And(x, never) t = Transpose(a) y = Xor(t, z)", feeds, never=[[False]])


@pytest.mark.parametrize("rows", [1, 2, 4, 9])
def test_open_row_count_that_is_known_to_be_less_than_a_tile(rows):
    with guard_pages():
        nodes = "s = Slice(x, zero, four) r = Relu(s) y = MatMul(r, w)"
        agrees(nodes, {"x": rand(rows, 6)}, zero=i64([0]), four=i64([4]), w=rand(6, 9))


@pytest.mark.parametrize("dtype", [np.float16, np.int8, np.uint16, np.int32])
def test_last_lane_of_a_narrowed_vector_is_stored_narrow(each_vector_width, dtype):
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    with guard_pages():
        agrees(f"y = Cast<to = {code}>(x)", {"x": np.arange(65)})
        agrees("y = Transpose<perm = [1, 0, 2]>(x)", {"x": np.ones((65, 17, 1), dtype)})
