"""The benchmarks run, count their work rightly, and give no credit for a wrong answer. Nothing here is timed."""

import importlib
import json
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from support import model
from systems import needs_onnxruntime, needs_proc

from jitort.codegen.llvm.backend import assembly
from jitort.ir.target import TARGETS
from jitort.tools import peaks

BENCH = Path(__file__).parents[1] / "bench"


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(BENCH)
    return importlib.import_module


def script(name, *arguments):
    return subprocess.run([sys.executable, BENCH / name, *arguments], capture_output=True, text=True)


@needs_onnxruntime
def test_a_kernel_run_becomes_a_chart_and_a_table(tmp_path):
    report, svg = tmp_path / "run.json", tmp_path / "run.svg"
    done = script("kernels.py", "matmul_few_rows", "call", "--rounds", "1", "--json", report, "--engines", "jitort")
    assert done.returncode == 0, done.stdout + done.stderr
    cases = json.loads(report.read_text())["cases"]
    assert list(cases) == ["matmul_few_rows", "tiny_model"]
    assert cases["matmul_few_rows"]["jitort"]["difference"] < 1e-5

    assert "| tiny_model |" in script("chart.py", report, "--svg", svg).stdout
    assert "tiny_model" in ElementTree.parse(svg).getroot().itertext()


def test_an_unknown_name_is_refused():
    done = script("models.py", "nonesuch")
    assert done.returncode == 2 and "no case or group is called nonesuch" in done.stderr


@needs_onnxruntime
def test_different_outputs_get_no_time(bench, tmp_path):
    path = tmp_path / "random.onnx"
    onnx.save(model("(float[64] x) => (float[64] y) { y = RandomNormalLike<seed = 1.0>(x) }"), path)
    comparison = bench("engines").Comparison(["jitort"], threads=1, rounds=1, burst_seconds=0)
    results = comparison.measure(path, {"x": np.zeros(64, np.float32)}, 1e-4)
    assert "ms" in results["onnxruntime"]
    assert "differ" in results["jitort"]["failure"] and bench("results").speedup(results) is None


@needs_proc
@needs_onnxruntime
def test_a_start_is_measured_cold_and_warm_and_only_if_it_is_right(bench, tmp_path):
    startup, path, feeds = bench("startup"), tmp_path / "m.onnx", {"x": np.ones(64, np.float32)}
    onnx.save(model("(float[64] x) => (float[64] y) { y = Neg(x) }"), path)
    costs = startup.measure(path, feeds, 0, threads=1, rounds=1)
    assert list(costs) == ["onnxruntime", "cold", "warm"]
    assert costs["warm"].megabytes < costs["cold"].megabytes  # It never loads the compiler.

    onnx.save(model("(float[64] x) => (float[64] y) { y = RandomNormalLike<seed = 1.0>(x) }"), path)
    with pytest.raises(startup.NoFigure, match="cold start's outputs differ"):
        startup.measure(path, feeds, 1e-4, threads=1, rounds=1)


def test_starts_are_compared_with_onnxruntimes(bench):
    startup = bench("startup")
    cost = startup.Cost
    small = {"onnxruntime": cost(1, 100), "cold": cost(2, 300), "warm": cost(1, 50)}
    large = {"onnxruntime": cost(2, 200), "cold": cost(16, 600), "warm": cost(0.5, 100)}
    assert startup.mean_ratios([small, large]) == pytest.approx([1, 4, 0.5, 1, 3, 0.5])


def test_the_table_compares_with_the_faster_peer_and_hides_no_failure(bench):
    fast = {"onnxruntime": {"ms": 6.0}, "openvino": {"ms": 4.0}, "jitort": {"ms": 2.0}}
    broken = fast | {"jitort": {"failure": "wrong"}}
    report = {"threads": 1, "versions": dict.fromkeys(fast, "1"), "cases": {"fast": fast, "broken": broken}}
    assert bench("chart").table([report]).splitlines()[2:] == [
        "| fast | 6.00 | 4.00 | 2.00 | 2.00x |",
        "| broken | 6.00 | 4.00 | fails | - |",
        "| geometric mean |  |  |  | - |",
    ]


@pytest.mark.parametrize(("name", "register"), [("haswell", "ymm"), ("icelake", "zmm")])
def test_the_peak_loop_keeps_independent_chains_in_registers(name, register):
    target = TARGETS[name]
    code = assembly(peaks.fma_loop(target), target)
    sums = re.findall(rf"vfmadd\w+\s+%{register}\d+, %{register}\d+, %({register}\d+)", code)
    assert len(sums) == len(set(sums)) == peaks.fma_chains(target)


def test_work_is_counted_from_the_shapes(bench):
    workloads = bench("workloads")
    assert workloads.matmul(2, 3, 5).flops() == 2 * 2 * 3 * 5
    assert workloads.matmul(2, 3, 5).bytes() == 4 * (6 + 15 + 10)
    assert workloads.conv((1, 4, 8, 8), 6, 3, stride=2, groups=2).flops() == 2 * (6 * 4 * 4) * (2 * 3 * 3)
    assert workloads.conv_transposed((1, 4, 10), 6, 4, stride=2).flops() == 2 * (4 * 10) * (6 * 4)
    assert workloads.attention(1, 2, 3, 5, 8).flops() == 2 * 2 * (2 * 3 * 5 * 8)
    assert all(workload.bytes() > 0 for workload in workloads.WORKLOADS.values())


def test_a_model_is_made_once_and_never_left_half_made(bench, monkeypatch, tmp_path):
    recipes = bench("recipes")
    assert {case.model for case in bench("cases").CASES.values()} == set(recipes.RECIPES)

    def interrupted(path):
        path.write_text("half")
        raise OSError("no network")

    monkeypatch.setitem(recipes.RECIPES, "m", interrupted)
    with pytest.raises(OSError, match="no network"):
        recipes.obtain("m", tmp_path)
    assert not list(tmp_path.iterdir())
    (tmp_path / "m.onnx").write_text("whole")
    assert recipes.obtain("m", tmp_path).read_text() == "whole"


def test_new_shapes_are_timed_beside_repeated_ones(bench):
    new, repeated = bench("new_shapes").measure(layers=2, lengths=range(2, 6))
    assert new > 0 and repeated > 0
