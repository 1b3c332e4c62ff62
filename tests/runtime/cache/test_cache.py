import os
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import assert_same, model, rand
from systems import delete, needs_modes

import jitort
from jitort.ir.compiled.signature import ValueInfo
from jitort.ir.compiled.stage import Entry, HostStep
from jitort.runtime.cache import keys, records
from jitort.runtime.cache.folder import KINDS, Folder

WIDTH = 600  # The weight is then large enough to be mapped, and its file to be copied.


def save_layer(folder, weight, external=False):
    graph = "(float[n, k] x) => (y) { product = MatMul(x, w) y = Add(product, b) }"
    proto = model(graph, w=weight, b=np.ones(weight.shape[1], np.float32))
    (folder / "w.bin").unlink(missing_ok=True)
    onnx.save(proto, folder / "m.onnx", save_as_external_data=external, location="w.bin")
    return folder / "m.onnx"


def open_with(source, **config):
    options = jitort.SessionOptions()
    options.intra_op_num_threads = 1
    for key, value in config.items():
        options.add_session_config_entry(f"jitort.{key}", value)
    return jitort.InferenceSession(source, options)


def check_layer(session, weight):
    x = rand(3, len(weight))
    assert_same(session.run(None, {"x": x}), [x @ weight + 1], atol=1e-3)
    return session.cache_info().compilations


def files_in(folder):
    return [path for path in Path(folder).rglob("*") if path.is_file()]


def python(code, *arguments, **options):
    return subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)], text=True, **options)


@pytest.mark.parametrize("external", [False, True])
def test_the_key_follows_the_contents(tmp_path, external):
    first, second = rand(WIDTH, WIDTH), rand(WIDTH, WIDTH)
    for weight, compilations in (first, 1), (first, 0), (second, 1), (first, 0):
        assert check_layer(open_with(save_layer(tmp_path, weight, external)), weight) == compilations


def test_the_key_follows_options_and_versions(tmp_path, monkeypatch):
    weight, other = rand(8, 8), rand(8, 8)
    path = save_layer(tmp_path, weight)
    assert check_layer(open_with(path), weight) == 1
    unfused, replaced = jitort.SessionOptions(), jitort.SessionOptions()
    unfused.graph_optimization_level = jitort.GraphOptimizationLevel.ORT_DISABLE_ALL
    replaced.add_initializer("w", other)
    replaced.add_session_config_entry("jitort.cache_weights", "1")
    for compilations in 1, 0:
        assert check_layer(jitort.InferenceSession(path, unfused), weight) == compilations
        assert check_layer(jitort.InferenceSession(path, replaced), other) == compilations
    monkeypatch.setattr(keys, "_versions", lambda: "ed17ed00")
    assert check_layer(open_with(path), weight) == 1


def test_the_version_follows_the_source_files(tmp_path, monkeypatch):
    monkeypatch.setattr(keys, "PACKAGE", str(tmp_path))
    (tmp_path / "lower").mkdir()
    versions = []
    for text in "x = 1", "x = 2", "x = 1":
        (tmp_path / "lower/file.py").write_text(text)
        versions.append(keys._hash_sources())
    assert versions[0] == versions[2] != versions[1]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("harm", ["delete", "halve", "flip"])
def test_a_harmed_entry_is_made_again(tmp_path, cache_dir, kind, harm):
    weight = rand(WIDTH, WIDTH)
    path = save_layer(tmp_path, weight, external=True)
    check_layer(open_with(path), weight)
    harmed = files_in(f"{cache_dir}/{kind}")
    assert harmed
    if kind == "sources":  # Only a compilation reads them.
        Folder(cache_dir, 0).trim(0, lambda entry: entry.kind in ("stages", "weights"))
    for file in harmed:
        content = bytearray(file.read_bytes())
        delete(file)
        content[len(content) // 2] ^= 0x40
        if harm != "delete":
            file.touch(0o600)
            file.write_bytes(content if harm == "flip" else content[: len(content) // 2])
    assert check_layer(open_with(path), weight) == (kind not in ("models", "kernels"))  # A stage has its own code.
    assert check_layer(open_with(path, cache_only="1"), weight) == 0


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize("size", ["0", "1G"])
def test_a_session_outlives_its_files(tmp_path, cache_dir, external, warm, size):
    weight = rand(WIDTH, WIDTH)
    path = save_layer(tmp_path, weight, external)
    if warm:
        open_with(path, cache_size=size)
    session = open_with(path, cache_size=size)
    for file in files_in(tmp_path):
        file.write_bytes(bytes(file.stat().st_size))
        file.unlink()
    Folder(cache_dir, 0).trim(0)
    assert check_layer(session, weight) == 1


def test_a_file_in_the_way_is_left_alone(tmp_path):
    weight = rand(WIDTH, WIDTH)
    path = save_layer(tmp_path, weight)
    content = path.read_bytes()
    for place in path, path / "cache":
        assert check_layer(open_with(path, cache_dir=str(place)), weight) == 1
        with pytest.raises(jitort.Fail, match="Cannot write to the cache"):
            jitort.warmup(path, {"k": WIDTH}, cache_dir=place, progress=False)
    assert path.read_bytes() == content


@needs_modes
def test_entries_are_private_and_others_are_distrusted(tmp_path):
    weight, folder = rand(8, 8), tmp_path / "cache"
    path = save_layer(tmp_path, weight)
    check_layer(open_with(path, cache_dir=str(folder)), weight)
    assert all(stat.S_IMODE(each.stat().st_mode) & 0o077 == 0 for each in (folder, *folder.rglob("*")))
    for file in files_in(folder / "stages"):
        file.chmod(0o666)
    assert check_layer(open_with(path, cache_dir=str(folder)), weight) == 1


def test_the_least_recently_used_entries_go_first(cache_dir):
    folder, names = Folder(cache_dir, 100 << 12), [f"weights/{n:032x}" for n in range(30)]
    for age, name in enumerate(names):
        assert folder.write(name, [bytes(40_000)], 40_000)
        os.utime(f"{cache_dir}/{name}", (age, age))
        assert folder.read(names[0])
        assert sum(entry.size for entry in folder.entries()) <= folder.limit
    kept = folder.names("weights")
    assert len(kept) >= 8 and kept == [names[0], *names[1 - len(kept) :]]


def test_a_miss_can_be_an_error(tmp_path):
    weight = rand(8, 8)
    path = save_layer(tmp_path, weight)
    with pytest.raises(jitort.Fail, match=r"forbidden.*m\.onnx"):
        open_with(path, cache_only="1")
    open_with(path)
    with pytest.raises(jitort.Fail, match=r"forbidden.*\[3, 8\]"):
        check_layer(open_with(path, cache_only="1"), weight)


@pytest.mark.parametrize("config", [{"cache_size": "lots"}, {"cache_only": "yes"}, {"cache_weights": "on"}])
def test_bad_settings_are_refused(tmp_path, config):
    with pytest.raises(jitort.InvalidArgument, match=next(iter(config.values()))):
        open_with(save_layer(tmp_path, rand(2, 2)), **config)


def test_records_keep_types_and_values():
    entry = Entry((ValueInfo("x\udcff\n", "tensor(float)", (1, "n", None)),), ("y",), ((3, True),))
    attributes = {
        "body": entry,
        "plain": [1, 1.0, True, None, float("inf"), float("nan"), 1 << 63, b"\n\0", {2: ("tuple",)}],
        "arrays": [rand(2, 3).T, np.array([["a", "\0"]], object), np.zeros((0, 2), np.int8), np.float16(0.1)],
    }
    step = HostStep("Op", ("x",), ("y",), attributes, "here")
    assert repr(records.decode(records.encode(step))) == repr(step)
    with pytest.raises(TypeError):
        records.encode(print)


def test_later_stages_and_host_steps_are_cached():
    graph = """(float[n] x, string[m] s, int64 trips) => (y, joined, grown) {
        found = NonZero(x) y = Cast <to = 1> (found) joined = StringConcat(s, s)
        grown = Loop(trips, "", x) <body = b (int64 i, bool go, float[] a) => (bool on, float[] twice) {
            on = Identity(go) twice = Concat <axis = 0> (a, a) }> }"""
    source = model(graph).SerializeToString()
    feed = {"x": np.array([0, 2, 3], np.float32), "s": np.array(["a", "é"], object), "trips": np.array(2)}
    want = [np.array([[1, 2]], np.float32), np.array(["aa", "éé"], object), np.tile(feed["x"], 4)]
    for cache_only in "01":
        assert_same(open_with(source, cache_only=cache_only, cache_weights="1").run(None, feed), want)


WORKER = """
import sys, numpy as np, jitort

def proportional_kb():
    return int(open("/proc/self/smaps_rollup").read().split("Pss:")[1].split()[0])

def report(number):
    print(number, flush=True)
    input()

report(0)
before = proportional_kb()
report(0)
session = jitort.InferenceSession(sys.argv[1])
session.run(None, {"x": np.ones((3, int(sys.argv[2])), np.float32)})
assert not {"onnx", "ml_dtypes", "numba", "llvmlite"} & set(sys.modules)
assert not {"jitort.compiler", "jitort.lower", "jitort.graph.reader"} & set(sys.modules)
report(0)
report(proportional_kb() - before)
"""


def memory_of_workers(count, path, width):
    """The workers move in step, as each one's share depends on what the others have mapped."""
    workers = [python(WORKER, path, width, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(count)]
    for _ in range(4):
        total = sum(int(worker.stdout.readline()) for worker in workers)
        for worker in workers:
            print(file=worker.stdin, flush=True)
    for worker in workers:
        worker.communicate()
    return total


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_warm_processes_import_no_compiler_and_share_one_copy_of_the_weights(tmp_path):
    weight = rand(4096, 4096)
    path = save_layer(tmp_path, weight)
    jitort.warmup(path, {"n": 3, "k": 4096}, progress=False)
    one, four = (memory_of_workers(count, path, 4096) for count in (1, 4))
    assert 0.9 < one * 1024 / weight.nbytes < 1.4
    assert four < 1.5 * one
