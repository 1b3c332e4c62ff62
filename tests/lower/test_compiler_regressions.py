"""Graphs that the compiler once got wrong."""

import numpy as np
import onnx
import pytest
from fuzz.guard_pages import guard_pages
from support import RANDOM, agrees, assert_same, i64, model, rand, session

from jitort.ir.expr import as_index
from jitort.ir.sizes import greatest, least
from jitort.lower.tensor import compute, from_array
from jitort.lower.tensor.folding import fold
from jitort.runtime.system.processor import runnable_targets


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


@pytest.mark.parametrize("channels", [16, 80])
def test_integer_winograd_on_an_open_channel_count_that_is_known_to_be_even(monkeypatch, channels):
    monkeypatch.setenv("JITORT_CPU", runnable_targets()[0].name)  # The least has no instruction that beats Winograd.
    x, w = (RANDOM.integers(0, 64, shape, np.uint8) for shape in [(1, channels, 24, 24), (32, 2 * channels, 3, 3)])
    agrees("c = Concat<axis = 1>(x, x) y = ConvInteger<pads = [1, 1, 1, 1]>(c, w)", {"x": x}, w=w)


@pytest.mark.parametrize("dtype", [np.float64, np.int32])
def test_softmax_between_products_of_two_types(dtype):
    feeds = {"q": rand(2, 20, 8, dtype=dtype), "k": rand(2, 8, 20, dtype=dtype), "v": rand(2, 20, 8)}
    agrees("s = MatMul(q, k) f = Cast<to = 1>(s) p = Softmax(f) y = MatMul(p, v)", feeds)


def test_open_depth_of_whole_blocks_that_turns_out_empty():
    proto = model('(float[n, 5, 700] x, float[n, 700, 9] w) => (y) { y = Einsum<equation = "bak,bkc->ac">(x, w) }')
    with guard_pages():
        compiled = session(proto)
        for count in 2, 0:
            x, w = rand(count, 5, 700), rand(count, 700, 9)
            assert_same(compiled.run(None, {"x": x, "w": w}), [np.einsum("bak,bkc->ac", x, w)], atol=1e-3)


def test_open_depth_whose_estimate_is_zero():
    nodes = 's = Slice(x, start, end, last) y = Einsum<equation = "bak,bck->ac">(s, s)'
    agrees(nodes, {"x": rand(3, 5, 104)}, start=i64([100]), end=i64([1000]), last=i64([-1]))


def test_folding_reads_where_a_clamped_constant_points():
    table, position = from_array(rand(5, 3)), from_array(i64([1, 2])).sum()
    row = compute((3,), lambda j: table[least(greatest(as_index(position[()]), 0), 4), j])
    assert_same(fold(row), fold(table)[3])


def test_masked_load_under_a_masked_multiply_add_keeps_its_mask(each_vector_width):
    with guard_pages():
        agrees("y = Conv<pads = [1, 1]>(x, w, b)", {"x": rand(100, 1, 3)}, w=rand(1, 1, 3), b=rand(1))
        agrees("m = Mul(x, c) y = GlobalAveragePool(m)", {"x": rand(1, 2, 130)}, c=rand(1))


@pytest.mark.parametrize(
    ("node", "shape", "weight"),
    [
        ("Conv<pads = [1, 1, 1, 1]>(e, w)", [2, 32, 16, 16], (32, 32, 3, 3)),
        ("Conv(w, e)", [32, 32, 3, 3], (2, 32, 16, 16)),
        ("Conv<group = 32>(e, w)", [2, 32, 16, 16], (32, 1, 3, 3)),
        ("ConvTranspose(e, w)", [2, 32, 8, 8], (32, 16, 3, 3)),
        ("MatMul(w, e)", [40, 50], (1, 40)),
        ("MatMul(w, e)", [40, 50], (30, 40)),
        ("MatMul(e, w)", [30, 40], (40, 50)),
    ],
)
def test_an_operand_of_a_product_may_be_one_fed_scalar(node, shape, weight):
    feeds = {"x": np.array(0.25, np.float32)}
    agrees(f"e = Expand(x, shape) y = {node}", feeds, shape=i64(shape), w=rand(*weight))
