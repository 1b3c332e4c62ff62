"""After a warm-up nothing compiles, a verification proves it, and an operator is told of whatever spoils that."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import assert_same, i64, model, rand
from systems import delete

import jitort
from jitort.cli import main
from jitort.runtime.cache import keys
from jitort.runtime.system.processor import choose_target

ROOT = Path(__file__).parents[2]
LAYER = "(float[n, k] x) => (y) { y = MatMul(x, w) }"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(graph, path="m.onnx", **weights):
    onnx.save(model(graph, **weights), path)
    return path


def layer(path="m.onnx", width=8):
    saved(LAYER.replace("k", str(width)), path, w=(weight := rand(width, width)))
    return weight


def warm(path, dims=None, **options):
    return jitort.warmup(path, dims, progress=False, **options)


def missing(path, dims=None, **options):
    return jitort.verify_warmup(path, dims, progress=False, **options)


def never_compiling(path="m.onnx", options=None):
    options = options or jitort.SessionOptions()
    options.add_session_config_entry("jitort.cache_only", "1")
    return jitort.InferenceSession(path, options)


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*")}


@pytest.mark.parametrize("listed", [[1, 8], [1], [8]])
def test_listed_sizes_leave_no_holes(listed):
    weight = layer()
    warm("m.onnx", {"n": listed})
    session = never_compiling()
    for x in (rand(n, 8) for n in (1, 2, 3, 8, 50)):
        assert_same(session.run(None, {"x": x}), [x @ weight])


def test_columns_share_their_batch():
    saved("(float[?, 1] a, float[?, 1] b) => (y) { y = Concat<axis=1>(a, b) }")
    for dims in {"batch": [4]}, {"b:0": range(1, 9)}:
        warm("m.onnx", dims)
        a, b = rand(5, 1), rand(5, 1)
        assert_same(never_compiling().run(None, {"a": a, "b": b}), [np.hstack([a, b])])


def test_sizes_that_are_not_given_follow_the_graph():
    saved("(float[n, 4] x, float[m, k] state) => (y) { p = MatMul(state, w)  y = Add(x, p) }", w=(w := rand(64, 4)))
    warm("m.onnx", {"n": range(1, 9)})
    for x, state in (rand(5, 4), rand(5, 64)), (rand(5, 4), rand(1, 64)):
        assert_same(never_compiling().run(None, {"x": x, "state": state}), [x + state @ w], atol=1e-4)


def test_every_way_of_a_branch_on_an_integer():
    saved(
        """(float[n] x, int64 mode) => (y) { is_a = Equal(mode, a)
        y = If(is_a) <then_branch = t () => (p) { p = Neg(x) }, else_branch = e () => (q) { is_b = Equal(mode, b)
        q = If(is_b) <then_branch = t () => (u) { u = Abs(x) }, else_branch = e () => (v) { v = Add(x, x) }> }> }""",
        a=i64(16000),
        b=i64(-7),
    )
    warm("m.onnx", {"n": range(1, 9)})
    session, x = never_compiling(), rand(5)
    for mode, want in (16000, -x), (-7, abs(x)), (3, 2 * x):
        assert_same(session.run(None, {"x": x, "mode": i64(mode)}), [want])


BEHIND_PYTHON = """(string[n] x) => (y) { f = Cast<to=1>(x)  s = ReduceSum<keepdims=0>(f)  above = Greater(s, zero)
    y = If(above) <then_branch = t () => (p) { p = Neg(f) }, else_branch = e () => (q) { q = Add(f, f) }> }"""


@pytest.mark.parametrize("is_foreign", [False, True])
def test_both_ways_behind_a_step_in_python(monkeypatch, is_foreign):
    saved(BEHIND_PYTHON, zero=np.float32(0))
    with monkeypatch.context() as patch:
        if is_foreign:
            answers = iter([[], [choose_target()], [choose_target()], []])  # Only the guide's two passes can run.
            patch.setattr("jitort.aot.warmup.runnable_targets", lambda: next(answers, []))
        warm("m.onnx", {"n": range(1, 9)}, inputs={"x": np.array(["1", "2"])})
    session = never_compiling()
    for x, want in (["3", "4", "5"], [-3, -4, -5]), (["-3"], [-6]):
        assert_same(session.run(None, {"x": np.array(x)}), [np.float32(want)])
    assert not missing("m.onnx", {"n": range(1, 9)}, inputs={"x": np.array(["1", "2"])})


DECODER = """(float[1, sequence, 4] x, float[1, total] mask, float[1, past, 4] past_a, float[1, past, 4] past_b)
    => (y, b, a) { a = Concat<axis=1>(past_a, x)  negative = Neg(x)  b = Concat<axis=1>(past_b, negative)
    y = MatMul(mask, a) }"""


def decode(stream):
    tokens = np.zeros((1, 0, 4), np.float32)
    for count in 5, 1, 1, 3, 20, 1:
        tokens, mask = np.hstack([tokens, rand(1, count, 4)]), rand(1, tokens.shape[1] + count)
        assert_same(stream.run(None, {"x": tokens[:, -count:], "mask": mask})[:1], [mask @ tokens])


def test_a_stream_finds_its_stages_and_writes_in_place(caplog):
    saved(DECODER)
    dims = {"sequence": range(1, 30), "past": range(40)}
    warm("m.onnx", dims)
    session = jitort.InferenceSession("m.onnx")
    for carried in {"a": "past_a", "b": "past_b"}, {"b": "past_b", "a": "past_a"}:
        decode(stream := session.stream(carried))
        assert len(stream._buffers) == 2
    assert session.cache_info().compilations == 0 and not caplog.records and not missing("m.onnx", dims)


def test_a_form_that_was_not_foreseen_copies_and_says_so(caplog):
    saved(DECODER.replace("float[1, past, 4] past_b", "float[1, 0, 4] past_b").replace("(y, b, a)", "(y, a)"))
    dims = {"sequence": range(1, 30), "past": range(40)}
    for carried, warnings in ({}, 1), ({"a": "past_a"}, 0):
        warm("m.onnx", dims, carried=carried)
        caplog.clear()
        session = jitort.InferenceSession("m.onnx")
        stream = session.stream({"a": "past_a"})
        run = stream.run
        stream.run = lambda names, feed, run=run: run(names, feed | {"past_b": rand(1, 0, 4)})
        decode(stream)
        assert session.cache_info().compilations == 0
        assert ["--carry" in each.message for each in caplog.records] == [True] * warnings


def test_a_binding_onto_its_own_input_compiles_nothing():
    saved("(float[n] x) => (y) { y = Neg(x) }")
    warm("m.onnx", {"n": range(1, 9)})
    session, x = jitort.InferenceSession("m.onnx"), rand(5)
    binding, value = session.io_binding(), jitort.OrtValue.ortvalue_from_numpy(x.copy())
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", value)
    session.run_with_iobinding(binding)
    assert_same(value.numpy(), -x)
    assert session.cache_info().compilations == 0


def test_verify_misses_every_entry_that_serving_needs(cache_dir, capsys):
    saved(
        "(float[n, 128] x) => (y) { p = MatMul(x, w)  q = Add(p, b)  y = Compress<axis=1>(q, keep) }".replace(
            "x) =>", "x, bool[128] keep) =>"
        ),
        w=rand(128, 128),
        b=rand(128),
    )
    command = ["warmup", "m.onnx", "--dim", "n=2:6"]
    assert main([*command, "--verify"]) == 1 and not os.listdir(cache_dir)
    assert main(command) == 0
    before = snapshot(cache_dir)
    assert main([*command, "--verify"]) == 0 and snapshot(cache_dir) == before
    entries = [path for path in before if path.is_file() and path.parts[-2] not in ("kernels", Path(cache_dir).name)]
    assert {path.relative_to(cache_dir).parts[0] for path in entries} == {"models", "stages", "weights"}
    for path in entries:
        delete(path)
        capsys.readouterr()
        assert main([*command, "--verify"]) == 1 and "missing: " in capsys.readouterr().out
        assert main(command) == 0 and main([*command, "--verify"]) == 0
    assert main(["warmup", "m.onnx", "--dim", "n=4", "--verify", "--json"]) == 1


def test_a_warm_up_evicts_no_other(monkeypatch):
    monkeypatch.setenv("JITORT_CACHE_SIZE", "2400K")
    for name in "passing", "a", "b", "c":
        layer(name, 400)
    jitort.InferenceSession("passing").run(None, {"x": rand(3, 400)})
    dims = {"n": range(2, 9)}
    warm("a", dims)
    warm("b", dims)
    warm("passing", dims)
    with pytest.raises(jitort.Fail, match=r"c does not fit.*JITORT_CACHE_SIZE"):
        warm("c", dims)
    assert [bool(missing(name, dims)) for name in ("a", "b", "passing", "c")] == [False, False, False, True]
    assert main(["cache", "prune", "a"]) == 0
    jitort.InferenceSession("a").run(None, {"x": rand(3, 400)})
    warm("c", dims)  # It takes the room of a model that was only run.
    assert [bool(missing(name, dims)) for name in ("a", "b", "passing", "c")] == [True, False, False, False]


def test_a_late_compilation_warns_once(caplog):
    saved("(float[n] x, int64[?] shape) => (y) { y = Reshape(x, shape) }")
    session = jitort.InferenceSession("m.onnx")
    for shape in [6], [2, 3], [1, 2, 3]:
        session.run(None, {"x": rand(6), "shape": i64(shape)})
        assert len(caplog.records) == (len(shape) > 1)
    assert session.cache_info().compilations == 3
    assert re.search(r"'shape' \[2\].*has not been warmed up.*jitort warmup", caplog.text)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")
def test_ignored_entries_warn_once_with_the_cure(cache_dir, caplog):
    layer()
    warm("m.onnx", {"n": range(2, 9)})
    subprocess.run(["chmod", "-R", "g+w", cache_dir], check=True)
    assert "chmod -R go-w" in missing("m.onnx")[0]
    jitort.InferenceSession("m.onnx").run(None, {"x": rand(3, 8)})
    assert [f"chmod -R go-w {cache_dir}" in each.message for each in caplog.records] == [True]


def test_a_miss_gives_its_true_reason(cache_dir, monkeypatch):
    def reason(n=3, options=None, **environment):
        with monkeypatch.context() as patch, pytest.raises(jitort.Fail, match="forbidden") as raised:
            for name, value in environment.items():
                patch.setenv(name, value)
            never_compiling(options=options).run(None, {"x": rand(n, 128), "shape": i64([-1] + [1] * (n > 8))})
        return str(raised.value)

    def save():
        saved("(float[n, 128] x, int64[?] shape) => (y) { p = MatMul(x, w)  y = Reshape(p, shape) }", w=rand(128, 128))

    save()
    assert "not been warmed up" in reason()
    assert "no such folder" in reason(JITORT_CACHE_DIR="elsewhere")
    assert "its size is 0" in reason(JITORT_CACHE_SIZE="0")
    foreign = "armv8" if choose_target().architecture == "x86_64" else "haswell"
    sample = {"shape": i64([-1])}
    warm("m.onnx", {"n": range(2, 9)}, inputs=sample, cpu=foreign)
    assert f"only for the CPU {foreign}" in reason()
    warm("m.onnx", {"n": range(2, 9)}, inputs=sample)
    assert "warmed up for n=2:8" in reason(9)
    options = jitort.SessionOptions()
    options.check_finite = True
    assert "other session options" in reason(options=options)
    with monkeypatch.context() as patch:
        patch.setattr(keys, "_versions", lambda: "ed17ed00")
        patch.setattr(np, "__version__", "9.9")
        assert re.search(r"from numpy .*, where this is 9\.9", reason())
    for path in Path(cache_dir, "weights").iterdir():
        delete(path)
    assert "weights have been evicted" in reason()
    for path in Path(cache_dir, "stages").glob("*/*/*"):
        path.write_bytes(path.read_bytes()[1:])
    assert "is damaged" in reason()
    save()
    assert "other contents" in reason()


def test_info_and_prune(cache_dir, monkeypatch, capsys):
    def held():
        capsys.readouterr()
        assert main(["cache", "info", "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    weight = layer("a.onnx", 128)
    saved("(float[n, 128] x) => (y) { p = MatMul(x, w)  y = Neg(p) }", "b.onnx", w=weight)
    with monkeypatch.context() as patch:
        patch.setattr(keys, "_versions", lambda: "ed17ed00")
        warm("a.onnx", {"n": 2})
    dims = {"n": range(2, 9)}
    for path in "a.onnx", "b.onnx":
        warm(path, dims)
    assert held()["bytes_of_other_versions"] > weight.nbytes
    assert main(["cache", "prune"]) == 0
    report, target = held(), choose_target().name
    listed = [(each["name"], each["target"], each["warmups"]) for each in report["models"]]
    assert listed == [(name, target, [{"n": "2:8"}]) for name in ("a.onnx", "b.onnx")]
    assert not report["bytes_of_other_versions"]
    assert main(["cache", "info"]) == 0 and re.search(rf"b\.onnx .* {target} .* n=2:8", capsys.readouterr().out)
    assert main(["cache", "prune", "a.onnx"]) == 0 and main(["cache", "prune", "a.onnx"]) == 1
    assert missing("a.onnx", dims) and not missing("b.onnx", dims)
    assert main(["cache", "prune", report["models"][1]["hash"][:8]]) == 0
    assert not any(held()["kinds"][kind]["entries"] for kind in ("models", "stages", "weights"))


def public_python(prefix):
    """The environment for a copy of this interpreter, which may lie in root's home."""
    library = Path(os.__file__).parent
    unused = shutil.ignore_patterns("test", "site-packages", "config-*", "*.opt-?.pyc", "idlelib")
    shutil.copytree(library, prefix / "lib" / library.name, ignore=unused)
    for shared in library.parent.glob("libpython*.so*"):
        shutil.copy(shared, prefix / "lib")
    (prefix / "bin").mkdir()
    shutil.copy(sys.executable, prefix / "bin/python")
    (prefix / "bin/jitort").write_text('#!/bin/sh\nexec python -m jitort "$@"\n')
    for path in prefix, prefix / "bin/jitort":
        path.chmod(0o755)
    packages = os.pathsep.join(str(Path(module.__file__).parents[1]) for module in (jitort, np))
    places = {"PYTHONHOME": str(prefix), "PYTHONPATH": packages, "LD_LIBRARY_PATH": str(prefix / "lib")}
    return places | {"PATH": f"{prefix}/bin:{os.defpath}", "PYTHONDONTWRITEBYTECODE": "1"}


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="Only root can become another user")
def test_the_recipe_for_a_container():
    """Each line of the manual's Dockerfile, in a folder that stands for /app."""
    recipe = re.search(r"```dockerfile\n(.*?)```", (ROOT / "docs/cache.md").read_text(encoding="utf-8"), re.DOTALL)[1]
    user = 0

    def run(command):
        options = dict(shell=True, cwd=app, env=environment, user=user, group=user, extra_groups=[], text=True)
        return subprocess.run(command, capture_output=True, **options)

    with tempfile.TemporaryDirectory() as app, tempfile.TemporaryDirectory() as prefix:
        os.chmod(app, 0o755)
        environment = public_python(Path(prefix))
        for step, rest in re.findall(r"^([A-Z]+) (.*)$", recipe.replace("/app", app), re.MULTILINE):
            if step == "COPY" and rest.startswith("examples/"):
                for name in rest.split()[:-1]:
                    shutil.copy(ROOT / name, app)
            elif step == "ENV":
                environment |= dict(pair.split("=") for pair in rest.split())
            elif step == "USER":
                user = int(rest)
                if run("python -c 'import jitort'").returncode:
                    pytest.skip("Another user cannot read this installation")
            elif step in ("RUN", "CMD") and not rest.startswith("pip"):
                before, done = snapshot(app), run(rest)
                assert done.returncode == 0 and not done.stderr, done.stderr
                assert not user or snapshot(app) == before
        assert user and "probabilities" in done.stdout
        subprocess.run(["chmod", "-R", "go-r", environment["JITORT_CACHE_DIR"]], check=True)
        assert (
            done := run(re.search("RUN (.*--verify.*)", recipe)[1])
        ).returncode == 1 and "chmod -R go+rX" in done.stdout
