"""What may stand for a model, two models side by side, and the baseline's gate. Nothing here depends on a time."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import assert_same, model, rand
from systems import needs_proc

import jitort
from jitort.cli import main
from jitort.runtime.system.processor import processor_name
from jitort.tools.benchmark import timing
from jitort.tools.feeds.inputs import Feeder
from jitort.tools.models import model_source

SCALING = "(float[n, 4] x) => (y) { y = Mul(x, w) }"
QUICK = ["--threads", "1", "--seconds", "0"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model(SCALING, w=np.float32(2)), "a.onnx")
    onnx.save(model(SCALING, w=np.float32(2.02)), "b.onnx")


def run(stand_in):
    source = model_source(stand_in)
    feed = Feeder(source).feed({}, {})
    return feed, jitort.InferenceSession(source).run(None, feed)


def test_calls_nest_and_operands_repeat():
    feed, got = run("Add(Relu(MatMul(float[3,2] x, float[2,2] {1,2,3,4})), Clip(LeakyRelu<alpha=0.5>(x), , float {0}))")
    x = feed.pop("x")
    assert not feed
    assert_same(got, [np.maximum(x @ np.float32([[1, 2], [3, 4]]), 0) + np.minimum(x / 2, 0)])
    feed, got = run('Einsum<equation="ij,jk->ik">(Neg(float[2,3]), float[3,4])')
    assert_same(got, [-feed["input0"] @ feed["input1"]])


def test_a_model_may_be_text_or_a_proto():
    proto = onnx.load("a.onnx")
    for name in "m.onnxtxt", "m.textproto", "m.json":
        onnx.save(proto, name)
    Path("graph.txt").write_text("# Twice\ng (float[n] x) => (float[n] y) { y = Add(x, x) }", encoding="utf-8-sig")
    for stand_in in proto, "m.onnxtxt", "m.textproto", "m.json", Path("graph.txt"):
        feed, got = run(stand_in)
        assert_same(got, [2 * feed["x"]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Relu(" * 200 + "float[2]" + ")" * 200, "nested 100 deep"),
        ("Add(float x, float x)", "Two"),
        ("bad.txt", "parse"),
    ],
)
def test_bad_stand_ins_are_named(text, cause):
    Path("bad.txt").write_text("g (float[n] x) => (float[n] y) { y = }")
    with pytest.raises(jitort.Error, match=cause):
        model_source(text)


def test_check_and_explain_in_python():
    call = "Relu(MatMul(float[n,32], const float[32,16]))"
    assert jitort.check(call, {"n": 3}, against="reference").agrees
    report = jitort.explain(call, {"n": 3}, threads=1, runs=1, html="page.html", progress=False)
    assert any({"MatMul", "Relu"} <= {node.split()[0] for node in step.nodes} for step in report.steps)
    assert Path("page.html").stat().st_size


def test_drift_between_two_models(capsys):
    drift = jitort.check("b.onnx", {"n": 3}, against="a.onnx")
    assert drift.outputs["y"].rms == pytest.approx(0.01, rel=1e-3) and not drift.agrees
    assert main(["check", "b.onnx", "--against", "a.onnx"]) == 1
    assert "1.0e-02" in capsys.readouterr().out
    assert main(["check", "b.onnx", "--against", "a.onnx", "--tolerance", "0.02", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["agrees"]


def test_drift_across_types_and_names():
    half = model("(float16[n, 4] image) => (z) { z = Add(image, image) }")
    assert 0 < jitort.check("a.onnx", inputs={"x": rand(9, 4)}, against=half).outputs["y"].rms < 1e-3
    with pytest.raises(jitort.InvalidArgument, match="needs an input"):
        jitort.check("a.onnx", against="Add(float[n, 4], float[n, 4])")


def test_two_models_are_timed_and_recorded(capsys):
    assert main(["bench", "a.onnx", "b.onnx", "--dim", "n=2", *QUICK, "--json"]) == 0
    a, b = json.loads(capsys.readouterr().out)
    assert (a["model"], b["model"], a["dims"]) == ("a.onnx", "b.onnx", {"n": 2}) and a["model_hash"] != b["model_hash"]
    assert a["processor"] == processor_name() and a["versions"]["numpy"] == np.__version__


@needs_proc
def test_generations_of_one_name_are_told_apart(tmp_path):
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/cpuinfo").write_text("cpu family\t: 25\nmodel\t\t: 1\nmodel name\t: AMD EPYC\n")
    assert processor_name(tmp_path) == "AMD EPYC, cpu family 25, model 1"


@pytest.fixture
def gate(monkeypatch, capsys):
    """The command's status, where the baseline and each later race have these times."""

    def status(baseline, *races, edit=None, dim="n=2"):
        pending = [baseline, baseline, *races]  # A second race confirms the baseline.

        def race(entrants, **_):
            times = pending.pop(0) if len(pending) > 1 else pending[0]
            for entrant in entrants:
                entrant.bursts, entrant.start_seconds, entrant.probe_seconds = [[each] for each in times], 1, 1

        monkeypatch.setattr(timing, "race", race)
        capsys.readouterr()
        assert main(["bench", "a.onnx", "--dim", "n=2", "--json"]) == 0
        Path("base.json").write_text(
            json.dumps([json.loads(capsys.readouterr().out)[0] | (edit or {})]), encoding="utf-16"
        )
        return main(["bench", "b.onnx", "--dim", dim, "--baseline", "base.json", "--max-slowdown", "1.1"])

    return status


def test_the_gate_fails_only_beyond_the_limit_and_the_noise(gate):
    steady, slow = [1, 1.01, 1.02, 1.5], [1.3, 1.31, 1.32, 1.4]
    assert gate(steady, [1.05, 1.06, 1.07, 2]) == 0
    assert gate(steady, slow) == 1
    assert gate(steady, slow, slow, steady) == 0  # A slow spell has passed.
    assert gate(steady, slow, edit={"probe_ms": 800}) == 0  # The clock was faster then.
    assert gate([1, 1.4, 1.5, 1.6], slow) == 0


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"edit": {"processor": "Abacus"}}, "another processor, Abacus"),
        ({"edit": {"fastest_ms": None}}, "is not what"),
        ({"dim": "n=3"}, "no time for"),
    ],
)
def test_a_baseline_that_says_nothing_is_refused(gate, capsys, changes, cause):
    assert gate([1, 1, 1], **changes) == 2
    assert cause in capsys.readouterr().err
