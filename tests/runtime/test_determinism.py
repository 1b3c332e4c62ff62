"""No bit of a result depends on threads, the cache, the process's float mode, or numpy's choice of instructions."""

import ctypes
import os
import subprocess
import sys
from collections import OrderedDict
from contextlib import contextmanager

import numpy as np
import onnx
import pytest
from codegen.test_narrow_products import codes, n_bits
from support import each, i64, model_for, rand, run, session

from jitort.codegen.linker import link
from jitort.codegen.llvm.backend import object_code
from jitort.runtime.system.libraries import ARCHITECTURE
from jitort.runtime.system.loading import LoadedImage
from jitort.runtime.system.processor import choose_target

on_x86 = pytest.mark.skipif(ARCHITECTURE != "x86_64", reason="it knows the registers and libraries of x86")

# Every schedule, each with enough work to be shared among threads.
NODES = """
    winograd = Conv<pads=[1,1,1,1]>(image, filters)
    product = MatMul(x, u)  rows = Softmax(product)  columns = ReduceSum(product, first)  total = ReduceSum(product)
    keys = Transpose(x)  scores = MatMul(x, keys)  shares = Softmax(scores)  attention = MatMul(shares, x)
    q, scale, zero = DynamicQuantizeLinear(x)  integers = MatMulInteger(q, bytes, zero)
"""
OUTPUTS = "winograd rows columns total attention integers y"


def test_equal_bits_for_any_threads_from_a_cold_or_a_warm_cache(monkeypatch, tmp_path):
    random, feeds = np.random.default_rng(0), {"image": rand(1, 32, 25, 30), "x": rand(301, 64)}
    four_bits, weights, _ = n_bits(random, 64, 200, 32, 4, 4, zero_points=False)
    weights |= {"filters": rand(48, 32, 3, 3), "first": i64([0]), "bytes": codes(random, np.int8, 64, 200)}
    proto = model_for(NODES + four_bits, feeds, OUTPUTS, u=rand(64, 700), **weights)

    def bits(threads, folder, compilations):
        monkeypatch.setenv("JITORT_CACHE_DIR", str(tmp_path / folder))
        monkeypatch.setattr("jitort.runtime.execution.store._shared_code", OrderedDict())  # as in a new process
        opened = session(proto, threads=threads)
        results = opened.run(None, feeds)
        assert opened.cache_info().compilations == compilations
        return [result.tobytes() for result in results]

    monkeypatch.setenv("JITORT_CACHE_WEIGHTS", "1")
    cold = bits(1, "first", compilations=1)
    for threads in 1, 2, 5:
        assert bits(threads, "first", compilations=0) == cold
    assert bits(5, "second", compilations=1) == cold


@contextmanager
def float_mode(bits):
    """With these bits set in MXCSR. It gives a function that tells whether they still are."""
    text = """define i32 @swap(i32 %new) {
        %slot = alloca i32  call void @llvm.x86.sse.stmxcsr(ptr %slot)  %old = load i32, ptr %slot
        store i32 %new, ptr %slot  call void @llvm.x86.sse.ldmxcsr(ptr %slot)  ret i32 %old }
        declare void @llvm.x86.sse.stmxcsr(ptr)  declare void @llvm.x86.sse.ldmxcsr(ptr)"""
    image = LoadedImage(link([object_code(text, choose_target())], [], ARCHITECTURE))
    swap = ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_uint32)(image.address("swap"))
    own = swap(0x1F80 | bits)
    try:
        yield lambda: swap(0x1F80 | bits) & bits == bits
    finally:
        swap(own)


@on_x86
@pytest.mark.parametrize("bits", [0x8040, 0x6000], ids=["flushing denormals", "rounding to zero"])
def test_the_callers_float_mode_changes_nothing(bits, monkeypatch, tmp_path):
    nodes = """square = Mul(x, x)  third = Div(tiny, three)  sum = Add(square, third)  log = Log(sum)
               parsed = Cast<to=1>(text)  y = Identity(listed)"""
    feeds = dict(x=rand(512, 1024) * np.float32(1e-20), text=np.array(["1e-40", "0.1"], object), listed=rand(2))
    proto = model_for(nodes, feeds, "square log parsed y", tiny=np.float32(1e-40), three=np.float32(3))

    def results(folder):
        monkeypatch.setenv("JITORT_CACHE_DIR", str(tmp_path / folder))
        monkeypatch.setattr("jitort.runtime.execution.store._shared_code", OrderedDict())
        opened = session(proto, threads=2)
        return {b"".join(y.tobytes() for y in opened.run(None, feeds | dict(listed=[1e-40, 0.1]))) for _ in range(5)}

    with float_mode(bits) as is_kept:
        unusual = results("first")
        assert is_kept()
    assert unusual == results("first") == results("second") and len(unusual) == 1


@on_x86
def test_constants_do_not_depend_on_the_instructions_that_numpy_picks(tmp_path):
    nodes = "e = Exp(c)  l = Log(e)  t = Tanh(c)  w = Exp(d)  y = Conv(x, filters)"
    x, weights = np.ones((1, 32, 20, 20), np.float32), dict(c=rand(5000), d=rand(5000, dtype=float))
    onnx.save(model_for(nodes, dict(x=x), "e l t w y", filters=rand(32, 32, 3, 3), **weights), tmp_path / "m.onnx")
    script = """import sys, numpy, jitort
outputs = jitort.InferenceSession(sys.argv[1]).run(None, dict(x=numpy.ones((1, 32, 20, 20), "f")))
sys.stdout.buffer.write(b"".join(y.tobytes() for y in outputs))"""

    def bits(**variables):
        environment = os.environ | variables | {"JITORT_CACHE_SIZE": "0"}
        return subprocess.check_output([sys.executable, "-c", script, tmp_path / "m.onnx"], env=environment)

    optional = " ".join(np.show_config("dicts")["SIMD Extensions"].get("found", ()))
    assert bits() == bits(NPY_DISABLE_CPU_FEATURES=optional, OPENBLAS_CORETYPE="Nehalem")


@pytest.mark.skipif(not choose_target().has_fma, reason="constants are folded with fused multiply-adds")
def test_functions_fold_to_what_kernels_compute():
    x = np.concatenate([rand(20_000) * 10, np.float32([0, -0.0, np.inf, -np.inf, 1e-40, -100, 100])])
    nodes, outputs = each([f"{name}(x)" for name in ("Exp", "Log", "Tanh", "Erf")])
    np.testing.assert_array_equal(run(nodes, {}, outputs, x=x), run(nodes, dict(x=x), outputs))


@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_a_float_out_of_range_casts_to_one_answer(source):
    x = np.array([np.nan, np.inf, -np.inf, 1e20, 2.0**63 + 2.0**40, 3e9, -3e9, 300.5, -1.5], source)
    low, lowest = -(2**31), -(2**63)
    through = {32: [low] * 7 + [300, -1], 64: [lowest] * 5 + [3 * 10**9, -3 * 10**9, 300, -1]}
    types = dict(int8=32, uint8=32, int16=32, uint16=32, int32=32, uint32=64, int64=64, uint64=64)
    wanted = [np.array(through[bits], np.int64).astype(name) for name, bits in types.items()]
    wanted[-1][4] = 2**63 + 2**40
    nodes, outputs = each([f"Cast<to={onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name))}>(x)" for name in types])
    alone = session(model_for(nodes, dict(x=x[:1]), outputs))
    singly = [*map(np.concatenate, zip(*[alone.run(None, dict(x=x[n : n + 1])) for n in range(len(x))]))]
    for results in run(nodes, dict(x=x), outputs), run(nodes, {}, outputs, x=x), singly:
        for got, want in zip(results, wanted):
            np.testing.assert_array_equal(got, want, strict=True)
