"""A long serial task pauses, so that it can be stopped, and its pauses change no bit."""

import numpy as np
import pytest
from support import assert_same, i64, model_for, rand, session
from test_interruption import ctrl_c_within

from jitort.ir.calling import pauses
from jitort.ir.compiled.abi import Status
from jitort.runtime.execution.hosting import Host

PRODUCTS = "p = Mul(x, z)  s = Sin(p)  "
SHORT = {"x": rand(30, 1), "z": rand(1, 200)}
SERIAL = {
    "determinants": ("y = Det(x)", {"x": rand(5, 23, 23)}),
    "scans": ("y = CumSum(x, one)", {"x": rand(3, 501)}),
    "sorts": ("y, at = TopK(x, k)", {"x": rand(3, 301)}),
    "distinct values": ("y = Unique(x)", {"x": rand(400).round(1)}),
    "a sum": ("y = ReduceSum(x)", {"x": rand(10_007)}),
    "nested loops": (PRODUCTS + "y = ReduceSum(s)", SHORT),
    "several passes": ("y = Softmax(x)", {"x": rand(10_007)}),
}


def test_ctrl_c_stops_a_reduction_to_one_number():
    opened = session(model_for(PRODUCTS + "y = ReduceMax(s)", SHORT, open_shapes=True))
    before = opened.run(None, SHORT)
    with ctrl_c_within("serve"), pytest.raises(KeyboardInterrupt):
        opened.run(None, {"x": np.zeros((1 << 26, 1), np.float32), "z": rand(1, 1 << 15)})
    assert_same(opened.run(None, SHORT), before, rtol=0, atol=0)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("nodes", "feeds"), SERIAL.values(), ids=SERIAL)
def test_pauses_change_no_bit(nodes, feeds, threads, monkeypatch):
    def opened(**unused):
        return session(model_for(nodes, feeds, open_shapes=True, one=i64(1), k=i64([200]), **unused), threads=threads)

    whole, statuses, answer = opened().run(None, feeds), [], Host._answer
    monkeypatch.setattr(Host, "_answer", lambda host, status: statuses.append(status) or answer(host, status))
    monkeypatch.setattr(pauses, "_OF_A_PROCEDURE", 50)
    monkeypatch.setattr(pauses, "_OF_A_REDUCTION", 50)
    assert_same(opened(other=i64(0)).run(None, feeds), whole, rtol=0, atol=0)  # Another model is compiled afresh.
    assert statuses.count(Status.PAUSED) > 5
