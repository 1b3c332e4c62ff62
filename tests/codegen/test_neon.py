"""The code for aarch64, executed under qemu-user and compared with onnxruntime or with exact arithmetic."""

import numpy as np
import onnxruntime
import pytest
from codegen.test_narrow_products import codes, n_bits, whole_activations
from codegen.test_schedules import attention_feeds, attention_model
from emulation import PROCESSORS, needs_qemu, run_emulated
from lower.ops.ml.test_trees import forest, regressor, samples
from support import assert_same, each, i64, model_for, rand, session

import jitort

pytestmark = [needs_qemu, pytest.mark.parametrize("cpu", PROCESSORS)]


@pytest.fixture
def random():
    return np.random.default_rng(7)


def model_agrees(cpu, proto, feeds, rtol=1e-4, atol=1e-4):
    assert_same(run_emulated(proto, feeds, cpu), session(proto, onnxruntime).run(None, feeds), rtol, atol)


def agrees(cpu, nodes, x, outputs="y", open_shapes=False, rtol=1e-4, atol=1e-4, **weights):
    model_agrees(cpu, model_for(nodes, {"x": x}, outputs, 21, open_shapes, **weights), {"x": x}, rtol, atol)


def gives(cpu, nodes, x, want, **weights):
    proto = model_for(nodes, {"x": x}, open_shapes=True, **weights)
    assert_same(run_emulated(proto, {"x": x}, cpu), [want], rtol=0, atol=0)


@pytest.mark.parametrize("rows", [1, 13])
def test_matmul(cpu, rows):
    nodes = "m = MatMul(x, w)  s = Add(m, b)  y = Relu(s)"
    agrees(cpu, nodes, rand(rows, 301), open_shapes=True, w=rand(301, 49), b=rand(49))


def test_convolutions(cpu):
    nodes = """c = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w)  d = Conv<pads=[1,1,1,1], group=10>(c, v)
               y = MaxPool<kernel_shape=[2,2]>(d)"""
    agrees(cpu, nodes, rand(2, 3, 13, 18), w=rand(10, 3, 3, 3), v=rand(10, 1, 3, 3))


def test_winograd(cpu, monkeypatch, tmp_path):
    monkeypatch.setenv("JITORT_DUMP", str(tmp_path))
    agrees(cpu, "y = Conv<pads=[1,1,1,1]>(x, w)", rand(1, 40, 13, 18), w=rand(42, 40, 3, 3) / 19)
    assert any("Winograd" in path.read_text() for path in tmp_path.glob("*.loops"))


@pytest.mark.parametrize(("queries", "keys"), [(17, 130), (1, 9)])
def test_attention(cpu, queries, keys):
    model_agrees(cpu, attention_model(), attention_feeds(queries, keys), atol=1e-5)


def test_rows(cpu):
    nodes, outputs = each(["Softmax(x)", "LayerNormalization(x, g, g)", "ArgMax<axis=1>(x)"])
    agrees(cpu, nodes, rand(5, 39), outputs, open_shapes=True, atol=1e-6, g=rand(39))


def test_vector_maths(cpu):
    nodes, outputs = each([f"{f}(x)" for f in ("Exp", "Log", "Tanh", "Erf", "Sigmoid", "Sqrt", "Round", "Relu", "Sin")])
    x = np.float32([*np.linspace(-20, 20, 201), -0.0, 1e-30, 2.5, 88, -np.inf, np.inf, np.nan])
    agrees(cpu, nodes, x, outputs, rtol=2e-6, atol=2e-7)


@pytest.mark.parametrize("rows", [1, 13])
def test_integer_products_are_exact_at_full_range(cpu, random, rows):
    x, w, zeros = codes(random, np.uint8, rows, 1501), codes(random, np.int8, 1501, 37), codes(random, np.int8, 37)
    x[0], w[:, 0], zeros[0] = 0, -128, 127
    want = (x.astype(np.int32) - 255) @ (w.astype(np.int32) - zeros)
    gives(cpu, "y = MatMulInteger(x, w, a, b)", x, want, w=w, a=np.uint8(255), b=zeros)


def test_quantised_convolution_is_exact(cpu, random):
    nodes = "q, s, z = DynamicQuantizeLinear(x)  y = ConvInteger<pads=[1,1,1,1]>(q, w, z)"
    agrees(cpu, nodes, rand(1, 6, 9, 8), w=codes(random, np.uint8, 10, 6, 3, 3))


@pytest.mark.parametrize("level", [0, 4])
def test_four_bit_products_are_exact_at_full_range(cpu, random, level):
    nodes, weights, matrix = n_bits(random, 1000, 37, 32, 4, level, zero_points=True)
    for x in whole_activations(random, 11, 1000), whole_activations(random, 1, 1000):
        gives(cpu, nodes, x, (x @ matrix).astype(np.float32), **weights)


def test_float16(cpu):
    w = rand(100, 19, dtype=np.float16)
    w[0, :3] = 1e-7, np.inf, np.nan
    agrees(cpu, "b = Cast<to=1>(w)  y = MatMul(x, b)  h = Cast<to=10>(x)", rand(9, 100), "y h", w=w)


def test_tree_ensemble(cpu):
    x = samples(70)
    model_agrees(cpu, regressor(x, **forest()), {"x0": x}, rtol=0, atol=0)


def test_threads_share_the_trips_of_a_loop(cpu):
    nodes = """y = Loop(n, "", x) <body = b (int64 i, bool go, float[70,96] v) => (bool go, float[70,96] u) {
               m = MatMul(v, w)  u = Tanh(m) }>"""
    feeds = {"x": rand(70, 96), "n": i64(4)}
    proto = model_for(nodes, feeds, w=rand(96, 96) / 10)
    one, three = (run_emulated(proto, feeds, cpu, threads) for threads in (1, 3))
    assert_same(three, session(proto, onnxruntime).run(None, feeds))
    assert_same(three, one, rtol=0, atol=0)


def test_a_bad_index_is_reported(cpu):
    with pytest.raises(jitort.InvalidArgument, match=r"Gather.*index 7 is"):
        gives(cpu, "y = Gather(w, x)", i64([1, 7]), None, w=rand(7, 5))
