"""The ranks that a body is given, and the shapes that a loop of no trips gives."""

import numpy as np
import pytest
from support import assert_same, i64, model, rand, session

import jitort

# A carried sequence has Python drive the loop.
NATIVE = {"make": "s = Identity(x)", "type": "float[?,?]"}
HOSTED = {"make": "s = SequenceConstruct(x)", "type": "seq(float[?,?])"}


def loop(how, counter, condition, nodes, given="go"):
    return session(
        model(
            f"""(float[?,?] x, int64 n, bool go) => (y) {{ {how["make"]}
            t, y = Loop(n, {given}, s) <body = g ({counter} i, {condition} on, {how["type"]} old) => (more, new, row) {{
                more = Identity(on) new = Identity(old) {nodes} }}> }}"""
        )
    )


def run(opened, x, trips, go=True):
    return opened.run(None, {"x": x, "n": i64(trips), "go": np.array(go)})[0]


@pytest.mark.parametrize("how", [NATIVE, HOSTED])
@pytest.mark.parametrize("given", ["go", '""'])
def test_counter_and_condition_have_their_declared_rank(how, given):
    x = rand(5, 3)
    for trips in 4, 0:
        assert_same(run(loop(how, "int64[1]", "bool", "row = Gather(x, i)", given), x, trips), x[:trips, None])
        assert_same(run(loop(how, "int64", "bool[1]", "row = Not(on)", given), x, trips), np.zeros((trips, 1), bool))


@pytest.mark.parametrize("how", [NATIVE, HOSTED])
def test_no_trips_keep_shape_and_type(how):
    opened = loop(how, "int64", "bool", "r = Gather(x, i) row = Cast<to=10>(r)")
    for x, trips, go in (rand(3, 2), 0, True), (rand(3, 5), 2, False), (rand(0, 4), 0, True), (rand(3, 2), -1, True):
        assert_same(run(opened, x, trips, go), np.float16(x[:0]))


def test_body_that_never_runs_cannot_fail():
    opened = loop(NATIVE, "int64", "bool", "row = MatMul(x, x)")
    assert run(opened, rand(3, 3), 0).shape == (0, 3, 3)
    assert run(opened, rand(3, 4), 0).size == 0
    with pytest.raises(jitort.Error, match="MatMul"):
        run(opened, rand(3, 4), 1)


def test_scan_of_nothing():
    graph = """(float[?] s, float[?,?] x) => (t, y) {
        t, y = Scan<num_scan_inputs=1, scan_output_axes=[1], body = g (old, item) => (new, row) {
            new = Add(old, item) both = Concat<axis=0>(new, item) row = Cast<to=7>(both) }>(s, x) }"""
    s = rand(3)
    assert_same(session(model(graph)).run(None, {"s": s, "x": rand(0, 3)}), [s, np.zeros((6, 0), np.int64)])
