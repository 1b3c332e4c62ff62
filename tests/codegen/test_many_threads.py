"""Kernels make tasks for the threads that there are, and no bit depends on their number."""

import numpy as np
import pytest
from support import assert_same, i64, model_for, rand, session

import jitort

CASES = {
    "one row": ("y = MatMul(x, w)", (1, 256), dict(w=(256, 1024))),
    "a few rows": ("y = MatMul(x, w)", (49, 2100), dict(w=(2100, 512))),
    "a small image": ("y = Conv<pads=[1,1,1,1]>(x, w)", (1, 128, 14, 14), dict(w=(256, 128, 3, 3))),
    "a whole sum": ("y = ReduceSum(x)", (1, 3, 500, 401), {}),
    "a whole maximum": ("y = ReduceMax(x)", (600_001,), {}),
}


@pytest.mark.parametrize("open_shapes", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_sixteen_threads_each_get_a_task(case, open_shapes, monkeypatch):
    monkeypatch.setattr("jitort.tools.explain.explanation.Limits", FixedLimits)
    nodes, shape, weights = CASES[case]
    feeds = {"x": rand(*shape)}
    proto = model_for(nodes, feeds, open_shapes=open_shapes, **{name: rand(*each) for name, each in weights.items()})
    first, *others = (session(proto, threads=threads).run(None, feeds) for threads in (1, 2, 7, 16))
    assert_same(others, [first] * 3, rtol=0, atol=0)
    report = jitort.explain(proto.SerializeToString(), inputs=feeds, threads=16, runs=1, progress=False)
    assert max(report.steps, key=lambda step: step.operations).tasks >= 16


class FixedLimits:
    def __init__(self, *_):
        self.flops_per_second = self.bytes_per_second = lambda *_: 1e9


def test_long_reductions_miss_no_element():
    nodes = "s = ReduceSum(x)  r = ReduceSum(x, last)  m = ReduceMin(x)  f = Cast<to=1>(x)  y = ReduceMean(f)"
    for open_shapes, lengths in (True, [0, 5, 16384, 70_001]), (False, [140_001]):
        sample = {"x": np.zeros((2, lengths[-1]), np.int64)}
        opened = session(model_for(nodes, sample, "s r m y", open_shapes=open_shapes, last=i64([1])), threads=2)
        for length in lengths:
            x = np.random.default_rng(length).integers(1, 50, (2, length))
            total, rows, least, mean = opened.run(None, {"x": x})
            assert (total.item(), rows.ravel().tolist()) == (x.sum(), x.sum(1).tolist())
            if length:
                assert (least.item(), mean.item()) == (x.min(), pytest.approx(x.mean()))
