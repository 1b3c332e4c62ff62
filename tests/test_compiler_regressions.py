"""Graphs that the compiler once got wrong."""

import pytest
from support import agrees, rand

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
