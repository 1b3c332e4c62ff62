"""`jitort explain` tells the truth about kernels, work, guards and memory. No assertion depends on a time."""

import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from support import i64, model, rand, session

from jitort.cli import main

HOSTILE = '</pre></title><script>alert(1)</script><img src="x.png"> &amp; \x1b[2J'


class SteadyLimits:
    """A machine of 100 GFLOP/s, with 100 GB/s within a megabyte and 10 GB/s beyond."""

    def __init__(self, target, threads):
        pass

    def flops_per_second(self):
        return 1e11

    def bytes_per_second(self, working_set):
        return 1e11 if working_set < 2**20 else 1e10


@pytest.fixture
def explain(tmp_path, capsys, monkeypatch):
    """Runs the command, and gives what it prints."""
    monkeypatch.setattr("jitort.tools.explain.explanation.Limits", SteadyLimits)

    def run(proto, *arguments, status=0, **inputs):
        (tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
        np.savez(tmp_path / "inputs.npz", **inputs)
        common = ["--threads", "1", "--runs", "2", "--inputs", str(tmp_path / "inputs.npz")]
        assert main(["explain", str(tmp_path / "model.onnx"), *common, *map(str, arguments)]) == status
        return capsys.readouterr()[bool(status)]

    return run


@pytest.fixture
def report(explain):
    return lambda proto, *arguments, **inputs: json.loads(explain(proto, "--json", *arguments, **inputs))


def steps_of(report):
    return [step for stage in report["stages"] for step in stage["steps"]]


def operators(places):
    return [place.split()[0] for place in places]


def layers():
    nodes = "a = MatMul(x, u)  r = Relu(a)  b = MatMul(r, v)  c = MatMul(b, v)  d = MatMul(c, v)  y = Softmax(d)"
    return model(f"(float[n,32] x) => (float[n,64] y) {{ {nodes} }}", u=rand(32, 64), v=rand(64, 64))


def test_nodes_kernels_and_declined_fusions(report):
    session(layers()).run(None, {"x": rand(8, 32)})  # Kernels that the process knows already are explained too.
    steps = steps_of(report(layers(), "--dim", "n=8"))
    assert [(step["kind"], operators(step["nodes"]), step["readers"], step["declined"]) for step in steps] == [
        ("contraction", ["MatMul", "Relu"], [2], "it is needed in memory"),
        ("contraction", ["MatMul"], [3], "it is needed in memory"),
        ("contraction", ["MatMul"], [4], "it is needed in memory"),
        ("contraction", ["MatMul"], [5], "it has several readers"),
        ("rows", ["Softmax"], [], "it is a result of the stage"),
    ]
    assert all(step["calls"] == 1 and step["seconds"] > 0 and step["writes"] == ["float[8, 64]"] for step in steps)
    assert steps[0]["kernel"] != steps[1]["kernel"] == steps[2]["kernel"]


def test_the_memory_plan_is_the_sessions(report):
    memory = report(layers(), "--dim", "n=8")["stages"][0]["memory"]
    assert memory["workspace_bytes"] == session(layers()).workspace_size({"x": (8, 32)})
    assert memory["weight_bytes"] == 4 * (32 * 64 + 64 * 64)
    lives = [[(each["first"], each["last"]) for each in block["temporaries"]] for block in memory["blocks"]]
    assert lives == [[(1, 2), (3, 4)], [(2, 3), (4, 5)]]
    assert [block["bytes"] for block in memory["blocks"]] == [4 * 8 * 64] * 2


@pytest.mark.parametrize(
    ("inputs", "nodes", "weights", "operations", "size"),
    [
        ("float[5,32] x", "m = MatMul(x, w)  y = Relu(m)", (32, 64), 5 * 64 * (2 * 32 + 1), 4 * (160 + 2048 + 320)),
        ("double[5,7] x", "y = Add(x, x)", (), 2 * 35, 8 * 70),
        ("float[5,7] x", "y = ReduceSum(x)", (), 35, 4 * 36),
        ("float[5,7] x, float[7] z", "n = Neg(z)  y = Mul(x, n)", (), 7 + 35, 4 * (14 + 77)),
        ("float[1,8,6,6] x", "y = Conv<strides=[2,2]>(x, w)", (64, 8, 2, 2), 2 * 9 * 64 * 32, 4 * (288 + 2048 + 576)),
    ],
)
def test_work_is_counted_from_the_kernels(report, inputs, nodes, weights, operations, size):
    steps = steps_of(report(model(f"({inputs}) => (y) {{ {nodes} }}", w=rand(*weights))))
    heaviest = steps if "Conv" not in nodes else [step for step in steps if step["kind"] == "contraction"]
    assert sum(step["operations"] for step in heaviest) == operations
    assert sum(step["bytes"] for step in heaviest) == size


def test_winograd_counts_the_products_that_it_does(report):
    (*_, step, _) = steps_of(
        report(model("(float[1,64,26,26] x) => (y) { c = Conv(x, w)  y = ReduceSum(c) }", w=rand(64, 64, 3, 3)))
    )
    assert step["kind"] == "winograd"
    assert step["operations"] == 2 * 64 * 64 * (24 // 4) ** 2 * (4 + 2) ** 2


def test_kernels_that_take_turns_move_nothing_between_them(report):
    nodes = "d = Conv<group=64>(x, u)  y = Conv(d, w)"
    proto = model(f"(float[1,64,96,96] x) => (y) {{ {nodes} }}", u=rand(64, 1, 3, 3), w=rand(64, 64, 1, 1))
    (step,) = [step for step in steps_of(report(proto)) if step["kind"] == "rows + contraction"]
    assert step["operations"] == 2 * 94 * 94 * 64 * (9 + 64)
    assert step["bytes"] == 4 * 64 * (96 * 96 + 94 * 94 + 9 + 64)


def test_a_lookup_moves_only_its_rows(report):
    (step,) = steps_of(report(model("(int64[3] i) => (y) { y = Gather(w, i) }", w=rand(1000, 16))))
    assert step["bytes"] == 3 * 8 + 2 * 3 * 16 * 4


def test_a_weight_that_is_read_once_comes_from_beyond_the_others(report):
    nodes = "a = MatMul(x, u)  y = MatMul(a, v)"
    first, _ = steps_of(report(model(f"(float[1,64] x) => (y) {{ {nodes} }}", u=rand(64, 64), v=rand(64, 8192))))
    assert first["bound"] == "memory"
    assert first["floor_seconds"] == pytest.approx(4 * 64 * 64 / 1e10 + 4 * 128 / 1e11)
    first, _ = steps_of(report(model(f"(float[99,64] x) => (y) {{ {nodes} }}", u=rand(64, 64), v=rand(64, 64))))
    assert (first["bound"], first["floor_seconds"]) == ("arithmetic", pytest.approx(2 * 99 * 64 * 64 / 1e11))


def test_every_node_is_accounted_for(report):
    nodes = """t = Transpose<perm=[0,2,1]>(k)  s = MatMul(q, t)  p = Softmax(s)  a = MatMul(p, k)
               c = Neg(w)  y = Mul(a, c)  n = Shape(q)  f = Reshape(q, n)  z = Transpose(f)"""
    found = report(model(f"(float[2,24,16] q, float[2,24,16] k) => (z, y) {{ {nodes} }}", w=rand(16)))
    told = {step["kind"]: (operators(step["nodes"]), operators(step["absorbed"])) for step in steps_of(found)}
    assert told == {
        "attention": (["MatMul", "Mul"], ["Transpose", "MatMul", "Softmax"]),
        "rows": (["Transpose"], ["Reshape"]),
    }
    assert found["without_kernel"] == {"constants": ["Neg node 'c'"], "shape arithmetic": ["Shape node 'n'"]}


def test_guards_and_assertions(report):
    proto = model("(float[n] x, float[m] z) => (y) { s = Add(x, z)  y = Reshape(s, w) }", w=i64([2, 3]))
    (stage,) = report(proto, x=rand(6), z=rand(6))["stages"]
    assert stage["symbols"][1] == {"name": "s1", "value": 6, "source": "dimension 0 of 'z'"}
    conditions = {frozenset(guard["condition"].split(" == ")): guard["error"] for guard in stage["guards"]}
    assert conditions[frozenset({"s0", "s1"})] is None
    assert conditions[frozenset({"s0", "6"})] == "Reshape node 'y': the shape [s0] cannot be reshaped to [2, 3]"


def test_a_size_from_data_begins_a_stage(report):
    proto = model("(float[5] x) => (y) { i = NonZero(x)  y = Neg(i) }")
    first, second = report(proto, x=np.array([1, 0, 2, 0, 3], np.float32))["stages"]
    assert (first["role"], second["role"]) == ("from the model's inputs", "after stage 1")
    assert (3, "element 0 of a value that an earlier stage computed") in [
        (each["value"], each["source"]) for each in second["symbols"]
    ]
    assert second["steps"][0]["number"] == len(first["steps"]) + 1
    assert (second["steps"][-1]["writes"], second["steps"][-1]["operations"]) == (["int64[1, 3]"], 3)


def loop(step):
    body = f"g (int64 i, bool go, float[k] s) => (bool on, float[j] t) {{ on = Identity(go)  {step} }}"
    return model(f"(int64 trips, bool start, float[4] x) => (y) {{ y = Loop<body = {body}>(trips, start, x) }}")


def test_a_native_loop_counts_every_trip(report):
    steps = steps_of(report(loop("t = Mul(s, s)"), trips=i64(7), start=np.array(True)))
    (step,) = [step for step in steps if "Mul" in operators(step["nodes"])]
    assert (step["calls"], step["operations"], step["bytes"]) == (7, 7 * 4, 7 * 32)


def test_an_unfused_loop_counts_each_trip_at_its_own_size(report):
    proto = loop("d = Concat<axis=0>(s, s)  t = Neg(d)")
    outer, *bodies = report(proto, trips=i64(3), start=np.array(True))["stages"]
    assert "python" not in [step["kind"] for step in outer["steps"]]
    assert {stage["role"] for stage in bodies} == {"the body of Loop node 'y'"}
    negations = [step for stage in bodies for step in stage["steps"] if "Neg" in operators(step["nodes"])]
    assert [sum(step[key] for step in negations) for key in ("calls", "operations")] == [3, 8 + 16 + 32]


def hostile():
    proto = layers()
    proto.graph.input[0].name = proto.graph.node[0].input[0] = HOSTILE
    for node in proto.graph.node:
        node.name = HOSTILE + node.output[0]
    return proto


def test_the_text_has_every_part_and_no_control_character(explain):
    text = explain(hostile(), "--dim", "n=8")
    for part in "100 GFLOP/s", "not fused  it has several readers", "s0 = 8", "in 2 blocks", "of limit", r"\x1b[2J":
        assert part in text
    assert text.replace("\n", "").isprintable()


def test_a_page_that_cannot_be_written_is_one_line(explain, tmp_path):
    error = explain(layers(), "--html", tmp_path / "missing" / "page.html", status=1)
    assert re.fullmatch(r"jitort explain: Cannot write the page to .*: No such file or directory\n", error)


def test_the_real_limits_are_measured(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr("jitort.tools.explain.roofs.BEYOND_CACHES", 2**22)
    (tmp_path / "model.onnx").write_bytes(layers().SerializeToString())
    assert main(["explain", str(tmp_path / "model.onnx"), "--json", "--threads", "2", "--runs", "1"]) == 0
    machine = json.loads(capsys.readouterr().out)["machine"]
    assert machine["threads"] == 2 and machine["operations_per_second"] > 0
    assert len(machine["bandwidths"]) > 1 and all(each["bytes_per_second"] > 0 for each in machine["bandwidths"])


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def in_chromium(path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync dump-dom" + " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [chromium, *[f"--{flag}" for flag in flags.split()], f"--user-data-dir={path.parent / 'profile'}"]
    return subprocess.run([*command, path.as_uri()], capture_output=True, text=True, check=True, timeout=120).stdout


@pytest.mark.parametrize("read", [lambda path: path.read_text(encoding="utf-8"), in_chromium], ids=["file", "chromium"])
def test_the_page_is_whole_and_names_stay_text(explain, tmp_path, read):
    session(layers()).run(None, {"x": rand(8, 32)})
    explain(hostile(), "--dim", "n=8", "--html", tmp_path / "page.html")
    page = Page(read(tmp_path / "page.html"))
    tags = [tag for tag, _ in page.elements]
    assert (tags.count("circle"), tags.count("pre")) == (5, 2 * 3)
    assert not {"script", "img", "link"} & set(tags) and not re.search(r"url\(|@import", page.text)
    anchors = {f"#{attributes['id']}" for _, attributes in page.elements if "id" in attributes}
    links = {attributes[key] for _, attributes in page.elements for key in ("href", "src") if key in attributes}
    assert links and links <= anchors
    for part in repr(HOSTILE + "a"), "Contraction:", "# scheduled", "parallel task", ".globl":
        assert part in page.text
