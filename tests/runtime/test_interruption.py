"""Ctrl-C stops a run that would take hours, and the session works as before."""

import signal
import sys
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest
from support import assert_same, i64, model_for, rand, session

LOOP = 'y = Loop(n, "", x) <body = b (int64 i, bool go, v) => (bool go, w) {{ {} }}>'
TRIPS = {"x": rand(4), "n": i64(3)}, {"n": i64(2**60)}
FROM_OPTIONAL = "l = OptionalGetElement(o)  c = ConcatFromSequence<axis=0>(l)  w = Sin(c)"
CASES = {
    "a native loop": (LOOP.format("w = Sin(v)"), *TRIPS),
    "a loop of stages": (LOOP.format("a = Unsqueeze(i, zero)  p = Slice(v, a, a)  w = Concat<axis=0>(v, p)"), *TRIPS),
    "a loop that calls Python": (LOOP.format("s = SequenceConstruct(v)  o = Optional(s)  " + FROM_OPTIONAL), *TRIPS),
    "one kernel": (
        "p = Mul(x, z)  s = Sin(p)  y = ReduceMax<axes=[1]>(s)",
        {"x": rand(300, 1), "z": rand(1, 200)},
        {"x": np.zeros((1 << 26, 1), np.float32), "z": rand(1, 1 << 15)},
    ),
}


@contextmanager
def ctrl_c_within(function):
    """Sends the signal once this thread is found in a function of that name."""
    thread, over = threading.get_ident(), threading.Event()

    def press():
        while not over.is_set():
            time.sleep(0.02)
            if sys._current_frames()[thread].f_code.co_name == function:
                return signal.raise_signal(signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    (presser := threading.Thread(target=press)).start()
    try:
        yield
    finally:
        over.set()
        presser.join()
        signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize(("nodes", "short", "long"), CASES.values(), ids=CASES)
def test_ctrl_c_stops_a_long_run(nodes, short, long):
    opened = session(model_for(nodes, short, opset=17, open_shapes=True, zero=i64([0])), threads=2)
    before = opened.run(None, short)
    with ctrl_c_within("serve"), pytest.raises(KeyboardInterrupt):
        opened.run(None, short | long)
    assert_same(opened.run(None, short), before, rtol=0, atol=0)
