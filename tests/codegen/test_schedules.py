"""Products, convolutions and attention against onnxruntime, with sizes around the tiles, on every kind of target."""

import re
from collections import OrderedDict
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from support import agrees, assert_same, i64, model_for, rand, samples, session

import jitort
from jitort.compiler import Compiler, build_driver
from jitort.ir.compiled.stage import Entry
from jitort.ir.program import Settings
from jitort.ir.target import TARGETS
from jitort.runtime.execution.store import MemoryStore
from jitort.runtime.system.libraries import ARCHITECTURE
from jitort.runtime.system.processor import runnable_targets

BASELINE, *_, BEST = [*runnable_targets(), *runnable_targets()[-1:]]
ATTENTION = """t = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, t)  c = Mul(s, scale)  m = Add(c, mask)
               p = Softmax(m)  y = MatMul(p, v)"""


@pytest.fixture(params=["best", "baseline", "wide"])
def target(request, monkeypatch):
    """ "wide" has the vectors and tiles of AVX-512, which LLVM splits up where the host lacks them."""
    wide = replace(BEST, name="wide", vector_bytes=64, registers=32)
    if request.param == "wide":
        monkeypatch.setitem(TARGETS, "wide", wide)
    monkeypatch.setenv("JITORT_CPU", {"best": BEST, "baseline": BASELINE, "wide": wide}[request.param].name)


def test_matmul_around_tile_sizes(target):
    for depth, columns in (1, 5), (37, 49), (1100, 200):
        w, b = rand(depth, columns) / depth**0.5, rand(columns)
        proto = model_for(
            "m = MatMul(x, w)  s = Add(m, b)  y = Relu(s)", dict(x=rand(1, depth)), "y", 21, True, w=w, b=b
        )
        opened = session(proto, threads=2)
        for rows in 0, 1, 4, 5, 6, 7, 13, 300:
            x = rand(rows, depth)
            assert_same(opened.run(None, dict(x=x)), [np.maximum(x @ w + b, 0)], atol=1e-4)
        assert opened.cache_info().programs == 1


def test_matmul_of_two_feeds(target):
    opened = session(model_for("y = MatMul(a, b)", dict(a=rand(1, 1, 1), b=rand(1, 1, 1)), open_shapes=True))
    for rows, depth, columns in (3, 0, 4), (7, 9, 17), (20, 1000, 70), (1, 3, 1):
        a, b = rand(2, rows, depth), rand(2, depth, columns)
        assert_same(opened.run(None, dict(a=a, b=b)), [a @ b], atol=1e-3)


@pytest.mark.parametrize(
    ("attributes", "x", "w"),
    [
        ("pads=[3,3,3,3], strides=[2,2]", (2, 3, 19, 18), (20, 3, 7, 7)),
        ("pads=[1,1,1,1]", (2, 40, 13, 18), (72, 40, 3, 3)),  # Winograd
        ("pads=[6,6], dilations=[3]", (1, 64, 150), (35, 64, 5)),  # Winograd
        ("pads=[2,2,2,2], group=20", (1, 20, 5, 17), (20, 1, 5, 5)),
        ("group=2, dilations=[1,2,1]", (1, 6, 4, 7, 5), (10, 3, 2, 2, 3)),
    ],
)
def test_convolution(target, attributes, x, w):
    weights = dict(w=rand(*w) / np.float32(np.prod(w[1:]) ** 0.5), b=rand(w[0]))
    agrees(f"n = Neg(x)  c = Conv<{attributes}>(n, w, b)  y = Relu(c)", dict(x=rand(*x)), atol=1e-4, **weights)


@pytest.mark.parametrize(
    ("attributes", "x", "w"),
    [
        ("strides=[2,2]", (1, 8, 5, 6), (8, 3, 2, 2)),
        ("strides=[4], pads=[2,2]", (2, 16, 9), (16, 8, 8)),
        ("strides=[3,2], dilations=[2,1], group=2, output_padding=[1,0], pads=[1,0,2,1]", (1, 4, 4, 3), (4, 3, 3, 2)),
    ],
)
def test_transposed_convolution(attributes, x, w):
    agrees(f"y = ConvTranspose<{attributes}>(x, w)", dict(x=rand(*x)), w=rand(*w))


@pytest.mark.parametrize("mark", [np.nan, np.inf, -9999, -1e20, np.finfo("f").min, 0])
@pytest.mark.parametrize(
    ("node", "x", "w"),
    [
        ("Conv<pads=[1,1,1,1]>", (1, 36, 21, 22), (72, 36, 3, 3)),
        ("Conv<pads=[8,0], dilations=[2]>", (2, 64, 150), (35, 64, 5)),
        ("ConvTranspose<strides=[2,3], dilations=[1,2]>", (1, 8, 14, 14), (8, 16, 3, 2)),
    ],
)
def test_an_output_feels_only_its_own_window(node, x, w, mark):
    x, w = rand(*x), rand(*w) / 24
    block = (0, slice(None), *[slice(5, 13 if mark == 0 else 6)] * (x.ndim - 2))
    marked = np.zeros_like(x)
    x[block], marked[block] = mark, 1

    def run(engine, x, w):
        return session(model_for(f"y = {node}(x, w)", dict(x=x), w=w), engine).run(None, dict(x=x))[0]

    got, want = run(jitort, x, w), run(onnxruntime, x, w)
    untouched, within = (run(onnxruntime, part, np.ones_like(w)) == 0 for part in (marked, 1 - marked))
    assert untouched.any() and not untouched.all()
    np.testing.assert_allclose(got[untouched], want[untouched], atol=1e-4, equal_nan=False)
    if not np.isfinite(mark):
        np.testing.assert_array_equal(got[~untouched], want[~untouched])
    assert mark != 0 or not got[within].any()


def test_an_infinite_weight_gives_infinities():
    w = rand(32, 32, 3, 3)
    w[3, 4, 1, 2] = np.inf
    agrees("y = Conv(x, w)", dict(x=rand(1, 32, 30, 30)), atol=1e-4, w=w)


def test_depthwise_and_pointwise_take_turns():
    nodes = "e = Conv(x, u)  d = Conv<group=24, pads=[1,1,1,1]>(e, w)  r = Relu(d)  p = Conv(r, u)  y = Add(p, x)"
    feeds, weights = dict(x=rand(2, 24, 130, 61)), dict(w=rand(24, 1, 3, 3), u=rand(24, 24, 1, 1) / 5)
    agrees(nodes, feeds, atol=1e-4, **weights)
    opened = session(model_for(nodes, feeds, **weights))
    opened.run(None, feeds)
    assert opened.cache_info().kernels == 2  # the three convolutions, and the result's transposition


def test_activation_joins_the_winograd_transform():
    nodes = "l = LeakyRelu(x)  c = Conv<pads=[1,1]>(l, w)  y = Add(c, x)"
    feeds, w = dict(x=rand(1, 64, 200)), rand(64, 64, 3) / 8
    agrees(nodes, feeds, atol=1e-4, w=w)
    opened = session(model_for(nodes, feeds, w=w))
    opened.run(None, feeds)
    assert opened.cache_info().kernels == 2  # The other transposes the result.


def attention_feeds(queries, keys):
    mask = np.where(rand(2, 1, queries, keys) > 1, -np.inf, 0).astype(np.float32)
    mask[0, :, :, : keys - 1] = -np.inf  # Whole blocks of keys are hidden before the first that counts.
    mask[..., -1] = 0
    return dict(q=rand(2, 3, queries, 20), k=rand(2, 3, keys, 20), v=rand(2, 3, keys, 28), mask=mask)


def attention_model():
    proto = model_for(ATTENTION, attention_feeds(5, 7), scale=np.float32(0.3))
    for info, axes in zip(proto.graph.input, ({2: "queries"}, {2: "keys"}, {2: "keys"}, {2: "queries", 3: "keys"})):
        for axis, name in axes.items():
            info.type.tensor_type.shape.dim[axis].dim_param = name
    return proto


def test_attention_is_one_stage_for_any_lengths(target):
    opened = session(attention_model(), threads=2)
    for queries, keys in (17, 200), (1, 130), (3, 2), (150, 97), (16, 96), (2, 300):
        feeds = attention_feeds(queries, keys)
        scores = np.float64(feeds["q"]) @ feeds["k"].swapaxes(2, 3) * np.float32(0.3) + feeds["mask"]
        weights = np.exp(scores - scores.max(3, keepdims=True))
        want = weights / weights.sum(3, keepdims=True) @ feeds["v"]
        assert_same(opened.run(None, feeds), [want.astype(np.float32)])
    assert opened.cache_info()[:2] == (2, 1)


def test_attention_clears_rows_that_are_all_masked():
    nodes = ATTENTION.replace("y = MatMul(p, v)", "n = IsNaN(p)  w = Where(n, zero, p)  y = MatMul(w, v)")
    for queries in 2, 20:
        feeds = attention_feeds(queries, 9)
        feeds["mask"][1, :, 1] = -np.inf
        agrees(nodes, feeds, scale=np.float32(0.3), zero=np.float32(0))


def test_one_hot_times_matrix():
    nodes = "e = Equal(x, counter)  h = Cast<to=1>(e)  y = MatMul(h, w)"
    x = i64([[0], [8], [-1], [9], [3]])
    agrees(nodes, dict(x=x), counter=np.arange(9), w=rand(9, 20))
    agrees(nodes, dict(x=x), counter=np.arange(9) % 4, w=rand(9, 20))
    agrees(nodes, dict(x=x), counter=np.arange(9), w=np.full((9, 20), np.inf, np.float32))


def test_threads_change_no_bit():
    weights = dict(w=rand(48, 32, 3, 3), u=rand(30, 700), last=i64([-1]))
    nodes = "c = Conv<pads=[1,1,1,1]>(x, w)  m = MatMul(c, u)  s = Softmax(m)  y = ReduceSum(m, last)"
    x = rand(2, 32, 25, 30)
    results = [
        session(model_for(nodes, dict(x=x), "s y", **weights), threads=n).run(None, dict(x=x)) for n in (1, 2, 5)
    ]
    assert len({b"".join(array.tobytes() for array in arrays) for arrays in results}) == 1


def test_no_division_reaches_the_innermost_loop(monkeypatch, tmp_path):
    monkeypatch.setattr("jitort.runtime.execution.store._shared_code", OrderedDict())
    monkeypatch.setenv("JITORT_DUMP", str(tmp_path))
    feeds = dict(x=rand(2, 9, 512))
    proto = model_for("y = MatMul(x, w)", feeds, open_shapes=True, w=rand(512, 512))
    compiler = Compiler(proto.SerializeToString(), Settings("znver3"))
    compiler.stage(Entry(compiler.signature.inputs, ("y",)), samples(feeds), MemoryStore())
    blocks = re.split(r"^(?=\.LBB)", "".join(path.read_text() for path in tmp_path.glob("*.s")), flags=re.MULTILINE)
    hottest = max(blocks, key=lambda block: block.count("vfmadd"))
    assert f"jne\t{hottest.partition(':')[0]}\n" in hottest and "div" not in hottest


@pytest.mark.parametrize(("name", "instruction"), [("icelake", "zmm"), ("haswell", "ymm"), ("armv8", "fmla")])
def test_every_family_of_targets_compiles(name, instruction, monkeypatch, tmp_path):
    monkeypatch.setattr("jitort.runtime.execution.store._shared_code", OrderedDict())  # What is recalled is not dumped.
    monkeypatch.setenv("JITORT_DUMP", str(tmp_path))
    compiler = Compiler(attention_model().SerializeToString(), Settings(name))
    compiler.stage(Entry(compiler.signature.inputs, ("y",)), samples(attention_feeds(5, 7)), MemoryStore())
    assert {path.suffix for path in tmp_path.iterdir()} == {".graph", ".script", ".loops", ".ll", ".s"}
    assert instruction in "".join(path.read_text() for path in tmp_path.glob("*.s"))
    assert build_driver(TARGETS[name].architecture).content


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.float64])
@pytest.mark.parametrize("shape", [(2, 64, 32), (1, 17, 130), (3, 70, 9)])
def test_change_of_layout(target, shape, dtype):
    agrees("n = Neg(x)  y = Transpose<perm=[0,2,1]>(n)", dict(x=(rand(*shape) * 30).astype(dtype)))


def test_a_loop_that_a_reshape_divides(target):
    nodes = "t = Transpose<perm=[1,0,2]>(x)  r = Reshape(t, joined)  m = ReduceMax(r, last)  y = Sub(r, m)"
    agrees(nodes, dict(x=rand(3, 5, 24)), joined=i64([0, 72]), last=i64([-1]))


def test_convolution_with_one_filter(target):
    nodes = "c = Conv(x, wide)  r = Relu(c)  y = Conv<pads=[3,3]>(r, w)"
    agrees(nodes, dict(x=rand(2, 3, 50)), atol=1e-4, wide=rand(40, 3, 1), w=rand(1, 40, 7))


@pytest.mark.parametrize("image", [(5, 7), (33,)])
def test_group_norm_as_exporters_spell_it(image):
    nodes = """c = Conv(x, w)  s = Shape(c)  g = Reshape(c, groups)  n = InstanceNormalization(g, gain, bias)
               back = Reshape(n, s)  y = Relu(back)"""
    weights = dict(w=rand(24, 3, *[1] * len(image)), groups=i64([0, 4, -1]), gain=rand(4), bias=rand(4))
    agrees(nodes, dict(x=rand(2, 3, *image) + 3), atol=1e-4, **weights)


@pytest.mark.parametrize("pool", ["AveragePool", "MaxPool"])
def test_pool_whose_kernel_is_far_larger_than_its_input(pool):
    agrees(f"y = {pool}<kernel_shape=[900,900], strides=[900,900], ceil_mode=1>(x)", dict(x=rand(2, 20, 7, 7)))


@pytest.mark.parametrize("stride", [1, 2])
def test_an_expansion_and_its_windows_overlap_on_strips(stride, monkeypatch):
    monkeypatch.setenv("JITORT_CPU", "x86-64" if ARCHITECTURE == "x86_64" else "armv8")
    nodes = f"""e = Conv(x, wide)  r = Relu(e)  d = Conv<group=24, pads=[1,1,1,1], strides=[{stride},{stride}]>(r, taps)
        y = Conv(d, narrow)"""
    feeds, weights = dict(x=rand(2, 4, 112, 60)), dict(wide=rand(24, 4, 1, 1), taps=rand(24, 1, 3, 3))
    weights["narrow"] = rand(8, 24, 1, 1)
    agrees(nodes, feeds, atol=1e-3, **weights)
    opened = session(model_for(nodes, feeds, **weights))
    opened.run(None, feeds)
    assert opened.cache_info().kernels == 2  # The other transposes the result.
