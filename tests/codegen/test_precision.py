"""Float models in bfloat16 and int8: on this machine, on the code for other x86-64 targets, and on Arm under qemu."""

import json
import pickle

import intrinsics
import ml_dtypes
import numpy as np
import onnx
import pytest
from codegen.test_narrow_products import n_bits, whole_activations
from emulation import needs_qemu, run_emulated
from support import model_for, samples

import jitort
from jitort.cli import main
from jitort.compiler import Compiler
from jitort.ir.program import Settings
from jitort.runtime.execution.store import MemoryStore
from jitort.runtime.session.request import first_entry
from jitort.runtime.system import processor
from jitort.runtime.system.libraries import ARCHITECTURE

RUNNABLE = [target.name for target in processor.runnable_targets()]
HOST = processor.choose_target()
on_x86 = pytest.mark.skipif(ARCHITECTURE != "x86_64", reason="It runs x86-64 code")
INT8_CPUS = [
    pytest.param(RUNNABLE[-1], marks=pytest.mark.skipif(not HOST.multiplies_bytes, reason="It has no byte products")),
    *[pytest.param(name, marks=on_x86) for name in ("nehalem", "skylake-avx512", "znver4") if name != RUNNABLE[-1]],
    *[pytest.param(name, marks=needs_qemu) for name in ("neoverse-n1", "neoverse-v1") if name not in RUNNABLE],
]
BFLOAT16_CPUS = [pytest.param("znver4", marks=on_x86), pytest.param("neoverse-v1", marks=needs_qemu)]


@pytest.fixture
def random():
    return np.random.default_rng(7)


def opened(proto, precision, threads=1, cpu=""):
    options = jitort.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("jitort.precision", precision)
    options.add_session_config_entry("jitort.cpu", cpu)
    return jitort.InferenceSession(proto.SerializeToString(), options)


@pytest.fixture
def compute(monkeypatch):
    """The result of some nodes for each of several `x`."""

    def compute(cpu, precision, nodes, *xs, **weights):
        proto = model_for(nodes, {"x": xs[0]}, open_shapes=True, **weights)
        if cpu not in RUNNABLE and cpu.startswith("neoverse"):
            return [run_emulated(proto, {"x": x}, cpu, precision=precision)[0] for x in xs]
        with monkeypatch.context() as patch:
            if cpu not in RUNNABLE:
                intrinsics.pretend(patch, cpu)
            session = opened(proto, precision, cpu=cpu)
            return [session.run(None, {"x": x})[0] for x in xs]

    return compute


def normal(random, *shape):
    return random.standard_normal(shape, np.float32)


def error(got, want, axis=None):
    return np.linalg.norm(got - want, axis=axis) / np.linalg.norm(want, axis=axis)


def in_bfloat16(array):
    return array.astype(ml_dtypes.bfloat16).astype(np.float64)


def convolved(x, w, stride):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    return np.einsum("ncyxij,fcij->nfyx", windows[:, :, ::stride, ::stride], w, dtype=np.float64)


@pytest.mark.parametrize("cpu", INT8_CPUS)
def test_int8_meets_outliers_and_extremes(cpu, compute, random):
    w, x = normal(random, 1472, 70), normal(random, 14, 1472)
    w[:, 0], w[:, 1], x[0], x[1] = 1, np.sign(w[:, 1]), 1, w[:, 2]  # Their sums are the largest that can be.
    x[2], x[3], x[4] = x[2] * 1e30, x[3] * 1e-25, -np.abs(x[4])
    x[5, 100] = 1e4
    x[:, 7], w[7] = x[:, 7] * 1e3, w[7] / 1e3  # a channel that is always large
    x[:, 300], w[300] = 1e6, 0  # and one that is ignored
    w[:, 3] *= 1e-6
    many, one = compute(cpu, "int8", "y = MatMul(x, w)", x, x[:1], w=w)
    want = x.astype(np.float64) @ w
    errors = error(many, want, 1)
    assert 1e-4 < np.delete(errors, [2, 3]).max() < 0.015
    assert errors[2:4].max() < 0.03  # Squares of these would leave float32's range, so their steps are cautious.
    assert error(many[6:, 3], want[6:, 3]) < 0.03
    np.testing.assert_array_equal(one, many[:1])


@pytest.mark.parametrize("cpu", INT8_CPUS)
def test_int8_convolution_with_a_ragged_run(cpu, compute, random):
    w, x = normal(random, 40, 58, 3, 3), normal(random, 2, 58, 7, 9)
    (y,) = compute(cpu, "int8", "r = Relu(x)  y = Conv<pads=[1,1,1,1], strides=[2,2]>(r, w)", x, w=w)
    assert 1e-4 < error(y, convolved(np.maximum(x, 0), w, 2)) < 0.012


@pytest.mark.parametrize(("precision", "most"), [("int8", 0.015), ("bfloat16", 0.003)])
def test_a_deep_product_of_one_row_adds_each_panel_once(random, precision, most):
    """Its depth has several blocks, and each number of threads leaves some streams short."""
    w, feeds = normal(random, 9600, 16 * 37), {"x": normal(random, 1, 9600)}
    proto = model_for("y = MatMul(x, w)", feeds, w=w)
    first, *others = (opened(proto, precision, threads).run(None, feeds)[0] for threads in (1, 2, 7))
    assert error(first, np.float64(feeds["x"]) @ w) < most
    assert all(np.array_equal(first, other) for other in others)


def test_int8_keeps_what_a_vocabulary_shares_in_float32(compute, random):
    w, x = normal(random, 64, 700), normal(random, 6, 64)
    shared = w + 300 * normal(random, 64, 1)
    (y,) = compute(HOST.name, "int8", "y = MatMul(x, w)", x, w=shared)
    assert np.linalg.norm(y - np.float64(x) @ shared) < 0.015 * np.linalg.norm(x @ w)


@pytest.mark.parametrize("place", [np.s_[5, 0], np.s_[:, 0]], ids=["weight", "column"])
def test_int8_keeps_a_large_weight_from_the_other_columns(compute, random, place):
    w, x = normal(random, 128, 128), normal(random, 16, 128)
    w[place] *= 1e4
    (y,) = compute(HOST.name, "int8", "y = MatMul(x, w)", x, w=w)
    assert error(y, np.float64(x) @ w, 0).max() < 0.025


def test_int8_leaves_columns_that_lack_the_shared_part_alone(compute, random):
    w, x = normal(random, 64, 400), normal(random, 32, 64)
    w[:, :240] += 300 * normal(random, 64, 1)
    w[:, -2:] *= np.float32([1e-4, 0])
    (y,) = compute(HOST.name, "int8", "y = MatMul(x, w)", x, w=w)
    assert error(y[:, :-1], np.float64(x) @ w[:, :-1], 0).max() < 0.025
    assert not y[:, -1].any()


def test_what_is_not_finite_spoils_only_its_row_or_column(compute, random):
    w, x = normal(random, 64, 40), normal(random, 5, 64)
    w[3, 1], w[9, 2], x[0, 5], x[1, 40], x[2] = np.inf, np.nan, np.nan, np.inf, 0
    for precision in "int8", "bfloat16":
        (y,) = compute(HOST.name, precision, "y = MatMul(x, w)", x, w=w)
        with np.errstate(invalid="ignore"):
            want = (x[:, :, None] * w).sum(1)
        np.testing.assert_array_equal(np.isfinite(y), np.isfinite(want))
        np.testing.assert_allclose(y[2:, 3:], want[2:, 3:], atol=0.4)
        assert not y[2, 3:].any()


@pytest.mark.parametrize("cpu", INT8_CPUS)
@pytest.mark.parametrize("zero_points", [False, True])
def test_int8_rounds_the_activations_of_four_bit_weights(cpu, compute, random, zero_points):
    nodes, weights, matrix = n_bits(random, 200, 37, 32, 4, 0, zero_points)
    x = whole_activations(random, 8, 200)
    (y,) = compute(cpu, "int8", nodes, x + np.float32(0.25) * (np.abs(x) < 127), **weights)
    np.testing.assert_array_equal(y, x @ matrix)


@pytest.mark.parametrize("cpu", BFLOAT16_CPUS)
def test_bfloat16_rounds_both_operands_and_sums_in_float32(cpu, compute, random):
    w, x = normal(random, 301, 70), normal(random, 15, 301)
    for got, rows in zip(compute(cpu, "bfloat16", "y = MatMul(x, w)", x, x[:1], w=w), (x, x[:1])):
        assert error(got, in_bfloat16(rows) @ in_bfloat16(w)) < 1e-5
    w, x = normal(random, 40, 33, 3, 3), normal(random, 2, 33, 7, 9)
    (y,) = compute(cpu, "bfloat16", "y = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w)", x, w=w)
    assert error(y, convolved(in_bfloat16(x), in_bfloat16(w), 2)) < 1e-5


@on_x86
def test_without_dot_products_only_large_weights_are_narrowed(compute, random):
    x, large, small = normal(random, 9, 512), normal(random, 512, 300), normal(random, 512, 40)
    for w, stored in (large, in_bfloat16(large)), (small, small):
        for y, rows in zip(compute("x86-64", "bfloat16", "y = MatMul(x, w)", x, x[:1], w=w), (x, x[:1])):
            assert error(y, rows @ stored) < 1e-5


@pytest.mark.parametrize(
    ("cpu", "precision", "instruction", "is_used"),
    [
        ("znver4", "bfloat16", "vdpbf16ps", True),
        ("znver5", "int8", "vpdpbusd", True),
        ("sapphirerapids", "bfloat16", "vdpbf16ps", False),
        ("neoverse-v1", "bfloat16", "bfmmla", True),
        ("neoverse-v1", "int8", "smmla", True),
    ],
)
def test_instructions(cpu, precision, instruction, is_used, random, monkeypatch, tmp_path):
    monkeypatch.setenv("JITORT_DUMP", str(tmp_path))
    monkeypatch.setattr(MemoryStore, "reuse_kernel", lambda self, key: None)
    feeds = {"x": normal(random, 12, 64)}
    proto = model_for("y = MatMul(x, w)", feeds, w=normal(random, 64, 32))
    compiler = Compiler(proto.SerializeToString(), Settings(cpu, precision=precision))
    compiler.stage(first_entry(compiler.signature, feeds), samples(feeds), MemoryStore())
    assert (instruction in "".join(path.read_text() for path in tmp_path.glob("*.s"))) == is_used


@pytest.fixture
def layer(random):
    feeds = {"x": normal(random, 50, 512)}
    return model_for(
        "m = MatMul(x, w)  y = Softmax(m)", feeds, open_shapes=True, w=normal(random, 512, 300) / 20
    ), feeds


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_the_precision_is_in_the_key_and_the_pickle_and_threads_change_no_bit(precision, layer, monkeypatch, tmp_path):
    proto, feeds = layer
    onnx.save(proto, path := tmp_path / "layer.onnx")
    (wide,) = jitort.InferenceSession(path).run(None, feeds)
    monkeypatch.setenv("JITORT_PRECISION", precision)
    (narrow,) = jitort.InferenceSession(path).run(None, feeds)
    assert 0 < error(narrow, wide) < 0.03 or (precision == "int8" and not HOST.multiplies_bytes)
    np.testing.assert_array_equal(opened(proto, "float32").run(None, feeds)[0], wide)
    monkeypatch.delenv("JITORT_PRECISION")
    for threads in 2, 7, 16:
        session = pickle.loads(pickle.dumps(opened(proto, precision, threads)))
        np.testing.assert_array_equal(session.run(None, feeds)[0], narrow)


def test_another_precision_is_refused(layer, monkeypatch):
    with pytest.raises(jitort.InvalidArgument, match=r"jitort\.precision is 'fp16'.*float32, bfloat16, int8"):
        opened(layer[0], "fp16")
    monkeypatch.setenv("JITORT_PRECISION", "INT8")
    with pytest.raises(jitort.InvalidArgument, match=r"JITORT_PRECISION is 'INT8'.*float32, bfloat16, int8"):
        opened(layer[0], "")


def test_check_and_bench_give_the_error_beside_the_gain(layer, tmp_path, capsys):
    proto, feeds = layer
    onnx.save(proto, path := tmp_path / "layer.onnx")
    np.savez(inputs := tmp_path / "inputs.npz", **feeds)
    want = error(*[opened(proto, precision).run(None, feeds)[0] for precision in ("bfloat16", "float32")])
    common = [str(path), "--inputs", str(inputs), "--precision", "bfloat16", "--threads", "1"]
    assert main(["check", *common, "--json"]) == 0
    checked = json.loads(capsys.readouterr().out)
    assert checked["outputs"]["y"]["rms"] == pytest.approx(want, 1e-3)
    assert min(checked["median_ms"], checked["float32_ms"]) > 0
    assert main(["check", *common, "--tolerance", "1e-6"]) == 1
    assert "a speedup of" in capsys.readouterr().out
    narrow, wide = jitort.benchmark(path, inputs=feeds, precision="bfloat16", threads=1, seconds=0, progress=False)
    assert (narrow.precision, wide.engine) == ("bfloat16", "jitort-float32")
    assert wide.difference == pytest.approx(want, 1e-2)
