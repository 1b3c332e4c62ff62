"""Input files as people save them, and made-up inputs that suit the graph."""

import json
import os

import numpy as np
import onnx
import pytest
from support import assert_same, i64, model, rand

import jitort
from jitort.cli import main
from jitort.tools.feeds.files import read_inputs
from jitort.tools.feeds.inputs import Feeder

PAIR = "float[n, 2] a, float[n, 2] b"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def feeder(graph, **weights):
    return Feeder(model(graph, **weights).SerializeToString())


def read(inputs, *sources):
    signature, notes = feeder(f"({inputs}) => (y) {{ y = Constant<value_int = 1>() }}").signature, []
    return read_inputs(signature, sources, notes.append), "\n".join(notes)


def test_every_way_of_naming_an_input():
    a, b = rand(3, 2), rand(3, 2)
    os.mkdir("set")
    os.mkdir("lr=0.1")
    np.savez("both.npz", b=b, a=a)
    np.savez("lone.npz", a)
    for number, (name, value) in enumerate({"a": a, "b": b}.items()):
        np.save(f"lr=0.1/{number}.npy", value)
        onnx.save_tensor(onnx.numpy_helper.from_array(value), f"set/input_{number}.pb")
        onnx.save_tensor(onnx.numpy_helper.from_array(value, name), f"{number}.pb")
    for sources in (
        ["both.npz"],
        ["set"],
        ["set/input_1.pb", "set/input_0.pb"],
        ["b=lr=0.1/1.npy", "a=lr=0.1/0.npy"],
        ["lr=0.1/1.npy", "a=lone.npz"],
        ["1.pb", "0.pb"],
    ):
        feed, _ = read(PAIR, *sources)
        assert_same([feed["a"], feed["b"]], [a, b])


@pytest.mark.parametrize("sources", [["p.npy", "q.npy"], ["both.npz"]])
def test_values_that_could_be_swapped_are_refused(sources):
    np.save("p.npy", p := rand(3, 2))
    np.save("q.npy", q := rand(3, 2))
    np.savez("both.npz", p, q)
    with pytest.raises(jitort.InvalidArgument, match="Cannot tell which inputs"):
        read(PAIR, *sources)


def test_values_that_fit_one_input_each_go_there_in_any_order():
    np.save("p.npy", p := rand(3, 2).astype(float))
    np.save("q.npy", q := np.arange(6).reshape(3, 2))
    np.save("r.npy", r := rand(3, 5))
    feed, notes = read("float[n, 5] wide, float[n, 2] x, int32[n, 2] ids", "q.npy", "p.npy", "r.npy")
    assert_same([feed["x"], feed["ids"], feed["wide"]], [p.astype(np.float32), q.astype(np.int32), r])
    assert "q.npy is taken for the input 'ids'" in notes and "from int64 to int32" in notes


def test_a_data_set_is_converted_and_its_label_left_out(capsys):
    onnx.save(model("(float[?, 1] age, string[?, 1] town) => (y) { y = Neg(age) }"), "m.onnx")
    np.savez("set.npz", age=[30.5, 41], town=["a", "b"], label=np.array([{}, {}]))
    np.save("table.npy", np.rec.fromarrays([[30.5, 41], ["a", "b"], [0, 1]], names="age,town,label"))
    for file in "set.npz", "table.npy":
        assert main(["run", "m.onnx", "--inputs", file, "--save", "out.npz"]) == 0
        assert_same(np.load("out.npz")["y"], np.float32([[-30.5], [-41]]))
        notes = capsys.readouterr().err
        assert "from float64 to float32 and reshaped from [2] to [2, 1]" in notes
        assert f"'label' in {file} is left out" in notes


def test_features_are_found_beside_labels_under_any_name():
    np.savez("set.npz", labels=np.arange(3), features=(x := rand(3, 4)))
    np.save("row.npy", x[0])
    feed, notes = read("float[n, 4] x", "set.npz")
    assert_same(feed["x"], x)
    assert "'labels' in set.npz is left out" in notes
    assert_same(read("float[n, 4] x", "row.npy")[0]["x"], x[:1])
    with pytest.raises(jitort.InvalidArgument, match=r"set\.npz"):
        read("float[n, 7] x", "set.npz")


@pytest.mark.parametrize(
    ("type", "value"),
    [("float", 1e300), ("int32", 2**40), ("int64", 0.5), ("int64", np.nan), ("uint64", -1), ("bool", 2)],
)
def test_a_value_that_would_change_is_refused(type, value):
    np.save("x.npy", [1, value])
    with pytest.raises(jitort.InvalidArgument, match="cannot hold the value"):
        read(f"{type}[n] x", "x.npy")


COLUMNS = "(float[?, 1] a, float[?, 1] b, float[m, 1] c) => (y) { %s y = Concat<axis=1>(a, b, c) }"


@pytest.mark.parametrize("before", ["", "z = Mul(a, b)  a2 = Identity(z)"])
@pytest.mark.parametrize("name", ["batch", "b:0", "m"])
def test_dimensions_that_must_be_equal_are_one(name, before):
    graph = (COLUMNS % before).replace("(a, b, c) }", "(a2, a, b, c) }" if before else "(a, b, c) }")
    assert {value.shape for value in feeder(graph).feed({name: 5}, {}).values()} == {(5, 1)}
    assert {value.shape for value in feeder(graph).feed({}, {"b": rand(7, 1)}).values()} == {(7, 1)}


def test_a_column_that_passes_through_python_shares_the_batch():
    one = feeder("(float[?, 1] a, string[?, 1] text) => (y) { f = Cast<to=1>(text)  y = Concat<axis=1>(a, f) }")
    assert one.feed({"a:0": 5}, {})["text"].shape == (5, 1)


def test_dimensions_that_may_differ_stay_apart():
    feed = feeder("(float[n, 2] a, float[m, 2] b) => (y) { y = Add(a, b) }").feed({"n": 5}, {})
    assert (len(feed["a"]), len(feed["b"])) == (5, 1)
    feed = feeder("(float[n, k] a, float[j, m] b) => (y) { y = MatMul(a, b) }").feed({"k": 5, "m": 3}, {})
    assert (feed["a"].shape, feed["b"].shape) == ((1, 5), (5, 3))


def test_one_dimension_under_two_names_is_swept_once():
    proto, dims = model(COLUMNS % ""), {"a:0": [2, 3], "m": [2, 3]}
    timings = jitort.benchmark(proto, dims, threads=1, seconds=0, progress=False)
    assert [timing.dims for timing in timings] == [{"a:0": 2, "m": 2}, {"a:0": 3, "m": 3}]


@pytest.mark.parametrize(
    ("nodes", "limit"),
    [
        ("y = Gather(w, at)", 1000),
        ("y = Gather<axis=1>(w, at)", 20),
        ("c = Cast<to=6>(at)  t = Transpose(c)  v = Relu(w)  y = Gather(v, t)", 1000),
        ("y = Gather(x, at)", 300),
        ("a = Gather(w, at)  b = Gather(x, at)  y = Add(a, b)", 300),
        ("y = GatherND(w, at)", 20),
        ("a = Gather(w, at)  s = Add(at, shift)  b = Gather(w, s)  y = Add(a, b)", 2),
    ],
)
def test_made_up_indices_span_their_table(nodes, limit):
    graph = f"(int64[n, 2] at, float[rows, 20] x) => (y) {{ {nodes} }}"
    one = feeder(graph, w=rand(1000, 20), shift=i64(998))
    feed = one.feed({"n": 500, "rows": 300}, {})
    assert feed["at"].min() >= 0 and 0.9 * (limit - 1) <= feed["at"].max() < limit
    jitort.InferenceSession(one.source).run(None, feed)


def test_a_list_of_maps_is_a_table_and_nans_are_counted(capsys):
    proto = model('(float[n, 2] x) => (y) { y = ai.onnx.ml.ZipMap<classlabels_strings = ["no", "yes"]>(x) }')
    proto.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 1))
    onnx.save(proto, "m.onnx")
    np.save("x.npy", x := np.float32([[1, 2], [np.nan, 6], [np.nan, 3]]))
    assert main(["run", "m.onnx", "--inputs", "x.npy", "--save", "out.npz", "--json"]) == 0
    saved = dict(np.load("out.npz"))
    assert saved.pop("y.keys").tolist() == ["no", "yes"] and list(saved) == ["y"]
    np.testing.assert_array_equal(saved["y"], x)
    for side in json.loads(capsys.readouterr().out).values():
        (about,) = side.values()
        assert [about[key] for key in ("shape", "nans", "min", "mean", "max")] == [[3, 2], 2, 1, 3, 6]
