"""An exported library gives the JIT's bits and the JIT's errors, for shapes and data that the export never saw."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from exported import Refused, Session, Tensor, assert_same_bits, exported, needs_linux
from fuzz.generate import generate
from support import i64, model, rand, session

import jitort
from jitort.aot.export import exporter

pytestmark = needs_linux

DENSE = model("(float[N, 64] x) => (float[N, 256] y) { p = MatMul(x, w) y = Tanh(p) }", w=rand(64, 256))
GROWING = """(float[N] x, int64 n) => (y, counts) {
    y, counts = Loop(n, , x) <body = body (int64 i, bool go, float[M] a) => (bool on, float[K] b, int64[1] size) {
        on = Identity(go)  doubled = Add(a, a)  b = Concat <axis = 0> (a, doubled)  size = Shape(b) }> }"""
BRANCHING = """(float[N] x) => (y) {
    total = ReduceSum <keepdims = 0> (x)  is_positive = Greater(total, zero)
    y = If(is_positive) <then_branch = a () => (u) { u = Exp(x) },
                         else_branch = b () => (v) { v = Concat <axis = 0> (x, x) }> }"""
ZERO = np.float32(0)


def check(proto, folder, feeds, **options):
    jit = session(proto)
    with Session(exported(proto, folder, **options), threads=2) as native:
        for feed in feeds:
            names = [each.name for each in proto.graph.input]
            assert_same_bits(native.run(*feed), jit.run(None, dict(zip(names, map(np.asarray, feed)))))


@pytest.mark.parametrize("seed", range(17, 29))
def test_a_generated_graph(seed, tmp_path):
    case = generate(seed)
    feeds = [case.feed(call) for call in case.calls]
    check(case.model(), tmp_path, [feed.values() for feed in feeds], inputs=feeds[0])


CASES = {
    "broadcasts": (
        model("(float[A, B] x, float[C, D] z) => (y) { y = Add(x, z) }"),
        [
            (rand(*a), rand(*b))
            for a, b in [((3, 5), (3, 5)), ((1, 5), (7, 1)), ((0, 2), (1, 2)), ((40000, 3), (40000, 3))]
        ],
    ),
    "counts from data": (
        model("(float[N, D] x, bool[N] c) => (y, z) { k = Compress <axis = 0> (x, c) y = Softmax(k) z = NonZero(x) }"),
        [(rand(n, d), np.arange(n) < kept) for n, d, kept in [(9, 5, 4), (9, 5, 0), (1, 1, 1), (50000, 2, 49000)]],
    ),
    "fed sizes": (
        model("(float[N] x, int64[1] k, int64[2] shape) => (y, z) { y, i = TopK(x, k) z = Expand(x, shape) }"),
        [(rand(12), i64([k]), i64(shape)) for k, shape in [(3, [3, 1]), (0, [0, 12]), (1, [1, 1]), (12, [2, 12])]],
    ),
    "a branch": (model(BRANCHING, zero=ZERO), [(sign * abs(rand(n)),) for sign in (1, -1) for n in (1, 6)]),
    "a growing loop": (model(GROWING), [(rand(n), i64(trips)) for n, trips in [(3, 4), (1, 1), (5, 0), (2, 12)]]),
    "narrow types": (
        model("(float16[N] x) => (y, z) { y = Sqrt(x) z = Cast <to = 22> (x) }"),
        [(abs(rand(n, dtype=np.float16)),) for n in (1, 19)],
    ),
    "functions of libm": (
        model("(double[N] x) => (a, b, c, d) { a = Log(x) b = Pow(x, x) c = Acos(x) d = Mod <fmod = 1> (x, x) }"),
        [(np.array([-2.5, -1, 0, 0.3, 7, 1e300, np.inf, -np.inf, np.nan]),)],
    ),
    "an output twice": (model("(float[N] x) => (y, x, y, z) { y = Neg(x) z = Abs(x) }"), [(rand(3),)]),
    "a long window": (
        model("(float[B, 1, T] x, int64 sr) => (y) { y = Conv(x, w) }", w=rand(2, 1, 256)),
        [(rand(*shape), i64(16000)) for shape in [(1, 1, 256), (3, 1, 576)]],
    ),
    "no inputs": (model("() => (y) { y = Neg(w) }", w=rand(3)), [()]),
}


@pytest.mark.parametrize("case", CASES)
def test_with_no_sample(case, tmp_path):
    check(CASES[case][0], tmp_path, CASES[case][1])


def test_a_fed_shape_stays_open(tmp_path):
    proto, x = model("(float[N] x, int64[2] shape) => (y) { y = Reshape(x, shape) }"), rand(12)
    with pytest.raises(jitort.Fail, match="may need other --inputs"):
        exported(proto, tmp_path)
    feeds = [(x, i64(shape)) for shape in ([-1, 2], [12, 1], [2, -1], [0, 1])]
    check(proto, tmp_path, feeds, inputs={"x": rand(6), "shape": i64([2, 3])})


def test_a_loop_that_only_the_sample_ends_is_exported(tmp_path, monkeypatch):
    monkeypatch.setattr(exporter, "_PATIENCE", 1)
    graph = """(float[N] x) => (y) {
        y = Loop(, yes, x) <body = body (int64 i, bool go, float[M] a) => (bool on, float[K] b) {
            b = Slice(a, one, end)  left = Size(b)  is_done = Equal(left, two)  on = Not(is_done) }> }"""
    proto = model(graph, yes=True, one=i64([1]), two=i64(2), end=i64([2**40]))
    check(proto, tmp_path, [(rand(n),) for n in (3, 9)], inputs={"x": rand(5)})


def test_a_model_that_needs_a_program_for_each_size_gets_some_and_says_so(tmp_path, caplog):
    proto = model("(float[1] x, int64[R] shape) => (y) { y = Expand(x, shape) }")
    check(proto, tmp_path, [(rand(1), i64([2, 3])), (rand(1), i64([4]))], inputs={"shape": i64([5, 6])})
    assert "needs a program for each size of 'R'" in caplog.text


def test_listed_sizes_leave_the_others_open(tmp_path):
    with Session(exported(DENSE, tmp_path, {"N": [1, 8]})) as native:
        for x in rand(1, 64), rand(8, 64), rand(5, 64), rand(300, 64):
            np.testing.assert_allclose(*native.run(x), *session(DENSE).run(None, {"x": x}), atol=1e-5)


@pytest.mark.parametrize(("key", "value"), [("jitort.precision", "int8"), ("session.set_denormal_as_zero", "1")])
def test_options_hold(key, value, tmp_path):
    options, x = jitort.SessionOptions(), rand(70, 64) * np.float32([[1], [1e-40]] * 35)
    options.add_session_config_entry(key, value)
    with Session(exported(DENSE, tmp_path, sess_options=options), threads=2) as native:
        got = native.run(x)
    assert got[0].tobytes() != session(DENSE).run(None, {"x": x})[0].tobytes()
    assert_same_bits(got, jitort.InferenceSession(DENSE.SerializeToString(), options).run(None, {"x": x}))
    assert np.float32(1e-40) * np.float32(2) > 0


def test_chosen_outputs_come_in_the_models_order_and_spare_the_rest(tmp_path):
    proto = model("(float[N] x) => (a, string[N] text, b) { a = Neg(x) text = Cast <to = 8> (x) b = Abs(x) }")
    with Session(exported(proto, tmp_path, outputs=["b", "a"])) as native:
        assert_same_bits(native.run(x := rand(4)), [-x, abs(x)])


def test_a_sample_gives_a_rank_and_overrides_a_default(tmp_path):
    proto = model("(float[N] x, float[1] w) => (y) { y = Mul(x, w) }", w=rand(1))
    proto.graph.input[0].type.tensor_type.ClearField("shape")
    with Session(exported(proto, tmp_path, inputs={"x": rand(2, 3), "w": rand(1)})) as native:
        assert_same_bits(native.run(x := rand(4, 5), w := rand(1)), [x * w])


def test_outputs_may_be_fed_back_and_never_lie_in_the_callers_memory(tmp_path):
    proto = model("(float[N] x) => (y, x) { y = Concat <axis = 0> (x, x) }")
    with Session(exported(proto, tmp_path)) as native:
        y, same = native.call(Tensor.of(x := rand(3)))
        assert same.data != x.ctypes.data
        for _ in range(16):
            y, same = native.call(y)
        with pytest.raises(Refused):
            native.run(rand(2, 2))
        assert_same_bits([y.array(), same.array()], [np.tile(x, 2**17), np.tile(x, 2**16)])


def test_each_session_and_each_run_draws_other_random_numbers(tmp_path):
    library = exported(model("(float[N] x) => (y) { y = RandomUniformLike(x) }"), tmp_path)
    with Session(library) as one, Session(library) as other:
        assert len({each.run(rand(8))[0].tobytes() for each in (one, one, other, other)}) == 4


def test_threads_open_run_and_close_sessions_at_once(tmp_path):
    library, x = exported(DENSE, tmp_path), rand(200, 64)
    want = session(DENSE).run(None, {"x": x})

    def work(threads):
        for _ in range(10):
            with Session(library, threads) as native:
                assert_same_bits(native.run(x), want)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_two_threads_in_one_session_are_told(tmp_path):
    x, refusals, is_over = rand(4000, 64), [], threading.Event()
    with Session(exported(DENSE, tmp_path)) as native:

        def work():
            for _ in range(2000):
                try:
                    is_over.is_set() or native.call(Tensor.of(x))
                except Refused as error:
                    refusals.append(str(error))
                    is_over.set()

        with ThreadPoolExecutor(2) as pool:
            pool.submit(work), pool.submit(work)
        assert "Two threads" in refusals[0]
        assert_same_bits(native.run(x), session(DENSE).run(None, {"x": x}))


CHANGING = """(float[N] x, int64 n) => (y) {
    last, y = Loop(n, , x) <body = body (int64 i, bool go, a) => (bool on, b, float[K] row) {
        on = Identity(go)  b = Neg(a)  end = Add(i, one)  row = Slice(x, zero, end) }> }"""
FAILURES = {
    "an index": (
        model("(int64[N] i) => (y) { y = Gather(w, i) }", w=rand(5, 3)),
        [i64([1])],
        [[i64([0, 5])], [i64([-(2**62)])]],
    ),
    "a rule": (
        model("(float[A, B] x, float[C, D] z) => (y) { y = MatMul(x, z) }"),
        [rand(2, 3), rand(3, 4)],
        [[rand(2, 3), rand(5, 4)]],
    ),
    "a result's size": (
        model("(int64[2] shape) => (y) { y = ConstantOfShape(shape) }"),
        [i64([2, 3])],
        [[i64([2**30, 2**30])], [i64([-4, 3])]],
    ),
    "a scan output": (model(CHANGING, one=i64([1]), zero=i64([0])), [rand(4), i64(1)], [[rand(4), i64(3)]]),
}


@pytest.mark.parametrize("case", FAILURES)
def test_a_failure_is_the_jits_and_leaves_the_session_usable(case, tmp_path):
    proto, good, bad = FAILURES[case]
    jit, names = session(proto), [each.name for each in proto.graph.input]
    want = jit.run(None, dict(zip(names, good)))
    with Session(exported(proto, tmp_path, inputs=dict(zip(names, good)))) as native:
        for feed in bad:
            with pytest.raises(jitort.Error) as expected:
                jit.run(None, dict(zip(names, feed)))
            with pytest.raises(Refused) as got:
                native.run(*feed)
            assert (got.value.code, str(got.value)) == (expected.value.code, expected.value.cause)
            assert_same_bits(native.run(*good), want)
            assert native.library.error(native.handle) == b""


def test_bad_arguments_are_refused_with_their_cause(tmp_path):
    library, x = exported(DENSE, tmp_path), rand(2, 64)
    data = x.ctypes.data
    with Session(library) as native:
        for tensor, cause in [
            (Tensor(data, 7, 2, (2, 64)), r"'x' has the wrong type: it is of int64, and must be float\[N, 64\]"),
            (Tensor(data, -1, 2, (2, 64)), r"wrong type: it is of \(type -1\)"),
            (Tensor(data, 14, 2, (2, 64)), r"wrong type: it is of \(type 14\)"),
            (Tensor(data, 1, 3, (1, 2, 64)), "wrong rank: it has 3"),
            (Tensor(data, 1, 2**31 - 1), "wrong rank"),
            (Tensor(data, 1, -1), "wrong rank: it has -1"),
            (Tensor(data, 1, 2, (2, 63)), r"wrong shape: it is float\[2, 63\]"),
            (Tensor(data, 1, 2, (-2, 64)), "wrong shape"),
            (Tensor(data, 1, 2, (2**62, 64)), "too large"),
            (Tensor(None, 1, 2, (2, 64)), "NULL"),
        ]:
            with pytest.raises(Refused, match=cause) as refusal:
                native.call(tensor)
            assert refusal.value.code == 2
        assert library.run(native.handle, None, Tensor()) == 2 and b"inputs is NULL" in library.error(native.handle)
        assert library.run(native.handle, Tensor.of(x), None) == 2 and b"outputs is" in library.error(native.handle)
        assert native.call(Tensor(None, 1, 2, (0, 64)))[0].shape[:2] == [0, 256]
    assert library.run(None, Tensor.of(x), Tensor()) == 2
    library.close(None)
    with pytest.raises(Refused, match="threads must be from 0 to 1024, and is -1"):
        Session(library, -1)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(library.error, None).result() == b""


def test_what_no_program_serves_is_refused(tmp_path):
    proto = model("(float[A, B, C, D, E] x, int64[3] axes) => (y) { y = ReduceSum(x, axes) }")
    x, axes = rand(2, 3, 4, 5, 6), i64([0, 1, 2])
    with Session(exported(proto, tmp_path, inputs={"x": x, "axes": axes})) as native:
        with pytest.raises(Refused, match=r"No exported program serves .* 'x' float\[2, 3, 4, 5, 6\], .*--inputs"):
            native.run(x, i64([-5, 4, -3]))
        assert native.run(x, axes)[0].shape == (1, 1, 1, 5, 6)


def test_too_many_dimensions_are_refused(tmp_path):
    with pytest.raises(jitort.NotImplemented, match="'x' has over 8 dimensions"):
        exported(model(f"(float{[1] * 9} x) => (y) {{ y = Neg(x) }}"), tmp_path)
    with pytest.raises(jitort.NotImplemented, match="'y' has over 8 dimensions"):
        exported(model("(float[N] x) => (y) { y = Unsqueeze(x, axes) }", axes=i64(range(8))), tmp_path)


@pytest.mark.parametrize(
    ("graph", "nodes"),
    [
        ("(string[N] s) => (n) { t = StringConcat(s, s) parts, n = StringSplit(t) }", ["'s' is a", "'t'", "'parts'"]),
        ("(float[N] x) => (y) { s = Cast <to = 8> (x) z = Cast <to = 1> (s) y = Neg(z) }", ["Cast node 's'", "'z'"]),
        ("(int64[N] i) => (y) { y = Gather(words, i) }", ["Gather node 'y'"]),
        ("(float[N] x) => (seq(float[1]) y) { y = SplitToSequence(x) }", ["SplitToSequence node 'y'"]),
        ("(seq(float[N]) s) => (y) { y = SequenceLength(s) }", ["'s' is a seq", "SequenceLength node 'y'"]),
        ("(float[N] x) => (y) { a = test.Twice(x) b = Neg(a) y = test.Twice(b) }", ["node 'a'", "node 'y'"]),
    ],
)
def test_what_needs_python_is_refused_with_its_nodes(graph, nodes, tmp_path):
    proto, options = model(graph, words=np.array(["a", "b"], object)), jitort.SessionOptions()
    proto.opset_import.append(onnx.helper.make_opsetid("test", 1))
    options.register_array_operator("test", "Twice", np.negative, output_shapes=lambda x: [x], output_types=["f4"])
    with pytest.raises(jitort.NotImplemented) as refusal:
        exported(proto, tmp_path, sess_options=options)
    assert all(node in str(refusal.value) for node in nodes) and "Neg" not in str(refusal.value)
    assert not list(tmp_path.iterdir())
