import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import assert_same, model, rand

import jitort
from jitort.cli import main
from jitort.ir.compiled.stage import Sample
from jitort.runtime.system.processor import choose_target

WEIGHT = rand(8, 8)

# Its guards tell apart sizes that are 1, and equal or not.
BROADCASTING = """(float[batch, sequence, 8] x, float[other, 8] z) => (y) {
    product = MatMul(x, w) sum = Add(product, z) y = Softmax(sum) }"""
DATA_DEPENDENT = "(float[n] x) => (y) { found = NonZero(x) y = Neg(found) }"


def saved(folder, graph):
    onnx.save(model(graph, w=WEIGHT), folder / "m.onnx")
    return str(folder / "m.onnx")


def never_compiling(path):
    options = jitort.SessionOptions()
    options.add_session_config_entry("jitort.cache_only", "1")
    return jitort.InferenceSession(path, options)


FIFTY_SHAPES = """
import sys, numpy as np, jitort
session, weight, random = jitort.InferenceSession(sys.argv[1]), np.load(sys.argv[2]), np.random.default_rng(0)
for n, sequence in enumerate([1, 2, 100, *random.choice(range(3, 100), 47, replace=False)]):
    x = random.standard_normal((1 + n % 4, sequence, 8), np.float32)
    z = random.standard_normal((sequence if n % 3 else 1, 8), np.float32)
    powers = np.exp(x @ weight + z)
    np.testing.assert_allclose(session.run(None, {"x": x, "z": z})[0], powers / powers.sum(-1, keepdims=True), 1e-4)
assert session.cache_info().compilations == 0 and "jitort.compiler" not in sys.modules
"""


def test_a_warmed_range_serves_another_process_from_a_moved_folder(tmp_path):
    path = saved(tmp_path, BROADCASTING)
    dims = ["--dim", "batch=1:4", "--dim", "sequence=1:100", "--dim", "other=1:100"]
    assert main(["warmup", path, *dims, "--cache-dir", str(tmp_path / "here")]) == 0
    os.rename(tmp_path / "here", tmp_path / "there")
    np.save(tmp_path / "w.npy", WEIGHT)
    environment = os.environ | {"JITORT_CACHE_DIR": str(tmp_path / "there")}
    subprocess.run([sys.executable, "-c", FIFTY_SHAPES, path, tmp_path / "w.npy"], env=environment, check=True)


def test_listed_sizes_get_their_own_stages_which_sessions_prefer(tmp_path):
    path = saved(tmp_path, "(float[batch, 8] x) => (y) { y = MatMul(x, w) }")
    assert jitort.warmup(path, {"batch": range(1, 20)}, progress=False) >= 1
    assert jitort.warmup(path, {"batch": [4, 8]}, progress=False) == 2
    assert jitort.warmup(path, {"batch": 8}, progress=False) == 0
    session = never_compiling(path)
    for batch in 5, 8, 6, 4, 8:
        x = rand(batch, 8)
        assert_same(session.run(None, {"x": x}), [x @ WEIGHT])
        dispatcher = session._runner.request(None, {"x": x}).invocation.dispatcher
        assert bool(session._program.provide(dispatcher, [Sample.of(x)]).stage.symbols) == (batch not in (4, 8))


def test_sample_inputs_reach_later_stages(tmp_path):
    path = saved(tmp_path, DATA_DEPENDENT)
    np.savez(tmp_path / "sample.npz", x=np.array([0, 1, 1], np.float32))
    assert main(["warmup", path, "--dim", "n=1:40", "--inputs", str(tmp_path / "sample.npz")]) == 0
    x = np.maximum(rand(33), 0)
    assert_same(never_compiling(path).run(None, {"x": x}), [-np.array(x.nonzero())])


def test_targets_lie_side_by_side_even_if_they_cannot_run_here(tmp_path):
    foreign = "armv8" if choose_target().architecture == "x86_64" else "haswell"
    path = saved(tmp_path, "(float[?, 8] x) => (y) { y = MatMul(x, w) }")
    counts = [jitort.warmup(path, {"x:0": 2}, cpu=cpu, progress=False) for cpu in (foreign, None, foreign, None)]
    assert counts[0] == counts[1] > 0 and counts[2:] == [0, 0]
    assert jitort.warmup(saved(tmp_path, DATA_DEPENDENT), cpu=foreign, progress=False) >= 2
    behind_python = "(string[n] x) => (y) { f = Cast<to=1>(x)  y = Neg(f) }"
    options = {"inputs": {"x": np.array(["1", "2"])}, "cpu": foreign, "progress": False}
    assert jitort.warmup(saved(tmp_path, behind_python), **options) == 2
    with pytest.raises(jitort.Fail, match="only a run can reach"):
        jitort.verify_warmup(saved(tmp_path, behind_python), **options)


def test_stages_are_compiled_before_any_run_reaches_them(tmp_path, monkeypatch):
    path = saved(
        tmp_path,
        """(float[n] x, bool flag) => (y) { s = ReduceSum<keepdims=0>(x)  z = Sub(s, s)
        above = Greater(s, z)
        a = If(above) <then_branch = t () => (p) { p = NonZero(x) }, else_branch = e () => (q) { q = Shape(x) }>
        y = If(flag) <then_branch = t () => (u) { u = Neg(a) }, else_branch = e () => (v) { v = Abs(a) }> }""",
    )
    with monkeypatch.context() as patch:
        patch.setattr("jitort.aot.warmup.runnable_targets", list)
        jitort.warmup(path, {"n": range(1, 50)}, progress=False)
    session = never_compiling(path)
    for x in np.float32([0, 2, 3]), np.float32([1]), -np.ones(9, np.float32):
        for flag in False, True:
            want = np.array(x.nonzero() if x.sum() > 0 else x.shape) * (-1 if flag else 1)
            assert_same(session.run(None, {"x": x, "flag": np.array(flag)}), [want])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--dim", "size=1"], "no open dimension 'size'"),
        (["--dim", "batch=5:2"], "at least one size"),
        (["--dim", "sequence=2", "--dim", "other=3"], "At the sizes"),
        (["--cpu", "abacus"], "abacus"),
        (["--inputs", "missing.npz"], "missing.npz"),
        (["--output", "q"], "Invalid output name"),
    ],
)
def test_mistakes_are_named(tmp_path, capsys, arguments, cause):
    assert main(["warmup", saved(tmp_path, BROADCASTING), *arguments]) == 1
    assert cause in capsys.readouterr().err


def test_info_and_clear(tmp_path, cache_dir, capsys):
    jitort.warmup(saved(tmp_path, DATA_DEPENDENT), progress=False)
    assert main(["cache", "info"]) == 0
    assert ["models", "4"] in [line.split()[:2] for line in capsys.readouterr().out.splitlines()]
    with open(f"{cache_dir}/models/mine.onnx", "w"):
        assert main(["cache", "clear"]) == 0
    assert sorted(name for _, _, names in os.walk(cache_dir) for name in names) == ["jitort-usage", "mine.onnx"]


def test_named_outputs_are_covered_where_the_others_do_not_fit(tmp_path):
    path = saved(
        tmp_path, "(float[n] x) => (a, b) { a = Neg(x)  s = Constant<value_ints=[-1, 2]>()  b = Reshape(x, s) }"
    )
    jitort.warmup(path, {"n": range(1, 9)}, outputs=["a"], progress=False)
    session = never_compiling(path)
    for x in map(rand, range(1, 9)):
        assert_same(session.run(["a"], {"x": x}), [-x])
