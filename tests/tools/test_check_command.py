"""`jitort check` passes sound models, and finds faults that are planted in the compiler."""

import json
import math

import numpy as np
import onnx
import pytest
from support import model, rand
from systems import needs_onnxruntime

from jitort import compiler
from jitort.cli import main
from jitort.lower import ops, registry
from jitort.tools.differences import overall_difference, worst_difference

CHAIN = """(float[n, 8] x) => (y) {
    product = MatMul(x, w) shifted = Add(product, x) wave = Sin(shifted) flipped = Neg(wave) y = Exp(flipped) }"""


@pytest.fixture
def check(tmp_path, capsys):
    def verdict(proto, *arguments, **saving):
        onnx.save(proto, tmp_path / "m.onnx", **saving)
        status = main(["check", str(tmp_path / "m.onnx"), "--threads", "1", "--json", *arguments])
        report = json.loads(capsys.readouterr().out)
        assert status == (not report["agrees"])
        return report

    return verdict


@pytest.fixture
def sine_is_cosine(monkeypatch):
    ops.register_all()
    monkeypatch.setitem(registry.LOWERINGS, "Sin", registry.LOWERINGS["Cos"])


@pytest.mark.parametrize("peer", [pytest.param("onnxruntime", marks=needs_onnxruntime), "reference"])
def test_a_sound_model_with_external_data_and_unsorted_nodes_agrees(check, peer):
    proto = model(CHAIN, w=rand(8, 8))
    if peer == "onnxruntime":
        proto.graph.node.reverse()
    verdict = check(proto, "--against", peer, save_as_external_data=True, size_threshold=0)
    assert verdict["agrees"] and verdict["compared"] == 5 and list(verdict["outputs"]) == ["y"]


def test_unsupported_operators_are_listed(check):
    verdict = check(model("(float[2] x) => (y) { a = com.microsoft.Odd(x) y = com.microsoft.Even(a) }"))
    assert not verdict["supported"] and "Odd" in verdict["failure"] and "Even" in verdict["failure"]


def test_a_wrong_node_is_named_even_if_the_outputs_hide_it(check, sine_is_cosine):
    verdict = check(model("(float[8] x) => (y) { a = Neg(x) wave = Sin(a) y = Less(wave, two) }", two=np.float32(2)))
    assert verdict["outputs"] == {"y": 0}
    assert (verdict["first"]["kind"], verdict["first"]["node"]) == ("alone", "Sin node 'wave'")


def test_the_search_enters_branches_and_functions(check, sine_is_cosine):
    proto = model("""(float[8] x, bool mask) => (y) { a = Neg(x) y = If(mask) <
        then_branch = t () => (float[8] p) { p = com.microsoft.Wave(a) },
        else_branch = e () => (float[8] q) { q = Abs(a) }> }""")
    function = '<domain: "com.microsoft", opset_import: ["": 21]> Wave (i) => (o) { j = Abs(i) o = Sin(j) }'
    proto.functions.append(onnx.parser.parse_function(function))
    first = check(proto)["first"]
    assert first["node"].startswith("Sin") and first["inside"] == ["If node 'y'", "Wave node 'p'"]


def test_a_fault_of_fusion_is_narrowed_to_its_nodes(check, monkeypatch):
    """Neg is wrong only with fusion on, when it reads a Sin whose result nobody asks for."""
    lower_stage = compiler.lower_stage

    def faulty(read, entry, values, settings):
        inlined = any(node.operator == "Sin" for node in read.graphs[0].nodes) and "wave" not in entry.wanted
        with monkeypatch.context() as patch:
            if settings.fuse and inlined:
                patch.setitem(registry.LOWERINGS, "Neg", registry.LOWERINGS["Abs"])
            return lower_stage(read, entry, values, settings)

    monkeypatch.setattr(compiler, "lower_stage", faulty)
    first = check(model(CHAIN, w=rand(8, 8)))["first"]
    assert (first["kind"], first["node"], first["fused_with"]) == ("fused", "Neg node 'flipped'", ["Sin node 'wave'"])


def test_magnified_rounding_is_not_blamed_on_a_node(check):
    graph = "(float[999] x) => (y) { soft = Tanh(x) large = Mul(soft, huge) y = Sin(large) }"
    first = check(model(graph, huge=np.float32(1e7)))["first"]
    assert (first["kind"], first["node"]) == ("accumulated", "Sin node 'y'")


def test_random_numbers_are_shared_with_the_peer(check):
    verdict = check(model("(float[8] x) => (y) { noise = RandomNormalLike(x) y = Add(x, noise) }"))
    assert verdict["agrees"] and list(verdict["skipped"]) == ["RandomNormalLike node 'noise'"]


def test_nothing_compared_is_no_agreement(check):
    verdict = check(model("(float[8] x) => (y) { y = com.microsoft.QuickGelu(x) }"), "--against", "reference")
    assert verdict["supported"] and not verdict["agrees"] and "the whole model" in verdict["skipped"]


def test_the_finding_is_told_in_words(sine_is_cosine, capsys):
    assert main(["check", "Sin(float[1] {0})"]) == 1
    assert "element [0] is 1.0, and should be 0.0" in capsys.readouterr().out


@pytest.mark.parametrize("difference", [overall_difference, worst_difference])
def test_what_is_infinitely_different(difference):
    ones, odd = np.ones(4, np.float32), np.array([np.nan, np.inf, -np.inf, 1])
    for wrong in [ones], [ones, ones[:2]], [ones, ones.astype(np.float64)], [ones, ones * np.nan], None:
        assert difference(wrong, [ones, ones]) == math.inf
    assert difference(np.array(["a"], object), np.array(["b"], object)) == math.inf
    assert difference([odd, {"a": 1.0}, None], [odd.copy(), {"a": 1.0}, None]) == 0


def test_the_two_measures():
    ones, counts = np.ones(10_000, np.float32), np.arange(100)
    assert overall_difference([ones, 1.5 * ones], [ones, ones]) == 0.5
    one_wrong = np.append(ones[1:], np.float32(2))
    assert (overall_difference(one_wrong, ones), worst_difference(one_wrong, ones)) == (0.01, 0.5)
    assert worst_difference(counts + 1, counts) == math.inf
    assert worst_difference(counts.astype(np.int8) + 1, counts.astype(np.int8)) == 0
