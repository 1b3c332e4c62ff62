"""Kernels that differ only in where they start are one kernel."""

import numpy as np
import pytest
from support import assert_same, i64, model_for, rand, session


def unrolled(count):
    step = "x{0} = Gather<axis=1>(x, i{0})  a{0} = MatMul(x{0}, w)  b{0} = MatMul(h{0}, w)  "
    step += "s{0} = Add(a{0}, b{0})  h{1} = Tanh(s{0})  "
    nodes = "".join(step.format(n, n + 1) for n in range(count)) + f"y = Neg(h{count})"
    x, w, h = rand(4, count, 8), rand(8, 8) / 8, rand(1, 8)
    weights = {"w": w, "h0": h} | {f"i{n}": i64(n) for n in range(count)}
    for n in range(count):
        h = np.tanh(x[:, n] @ w + h @ w)
    return nodes, x, weights, [-h]


def parts(operation, expected, axis):
    def make(count):
        x = rand(*np.roll([count, 5], axis))
        nodes = " ".join(f"x{n} = Gather<axis={axis}>(x, i{n})  y{n} = {operation.format(n)}" for n in range(count))
        weights = {"zero": i64(0)} | {f"i{n}": i64(n) for n in range(count)}
        return nodes, x, weights, [expected(x.take(n, axis)) for n in range(count)]

    return make


CASES = {
    "steps": unrolled,
    "columns": parts("Tanh(x{})", np.tanh, 1),
    "rows of an open length": parts("Neg(x{})", np.negative, 0),
    "procedures": parts("CumSum(x{}, zero)", np.cumsum, 0),
}


@pytest.mark.parametrize("make", CASES.values(), ids=CASES)
def test_more_parts_take_no_more_kernels(make):
    def kernels(count):
        nodes, x, weights, expected = make(count)
        outputs = "y" if len(expected) == 1 else " ".join(f"y{n}" for n in range(count))
        opened = session(model_for(nodes, {"x": x}, outputs=outputs, open_shapes=True, **weights))
        assert_same(opened.run(None, {"x": x}), expected)
        return opened.cache_info().kernels

    assert kernels(60) <= kernels(6) <= 5
