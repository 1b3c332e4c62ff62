"""Weights that came in memory reach the cache only on request."""

import os
import pickle
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import assert_same, model, rand
from systems import needs_proc, not_on_windows, on_linux

import jitort
from jitort.cli import main
from jitort.ir.model_files import DATA_FOLDER
from jitort.runtime.system.libraries import C_LIBRARY

# It has weights that are mapped and that are bundled, a table of strings, a host step, metadata and a second stage.
GRAPH = """(float[n,600] x, string[1] s) => (y, joined, found) {
    product = MatMul(x, w) y = Add(product, b) joined = StringConcat(s, word)
    at = NonZero(x) found = Neg(at) }"""
W, B = rand(600, 600), rand(600)
PROTO = model(GRAPH, w=W, b=B, word=np.array(["confidential"], object))
PROTO.metadata_props.add(key="vocabulary", value="confidential")
CONTENT = PROTO.SerializeToString()
WAYS = [
    "bytes",
    "initializer",
    "external initializers",
    pytest.param("pipe", marks=not_on_windows("Windows has no pipes in folders")),
    *(pytest.param(way, marks=needs_proc) for way in ("memfd", "unlinked")),
    *(pytest.param(way, marks=on_linux("Only Linux has /dev/shm")) for way in ("shm", "data in shm")),
]


@pytest.fixture(params=WAYS)
def given(request, tmp_path):
    """A function that gives a model and options, anew for each session."""

    def give(**config):
        options, path = jitort.SessionOptions(), tmp_path / "m.onnx"
        for key, value in config.items():
            options.add_session_config_entry(f"jitort.{key}", value)
        match request.param:
            case "bytes":
                return CONTENT, options
            case "initializer":
                options.add_initializer("b", B)
            case "external initializers":
                options.add_external_initializers(["w"], [W])
            case "pipe":
                os.mkfifo(path := Path(stack.enter_context(tempfile.TemporaryDirectory()), "pipe"))
                threading.Thread(target=path.write_bytes, args=[CONTENT], daemon=True).start()
                return path, options
            case "memfd":
                stack.callback(os.close, descriptor := C_LIBRARY.memfd_create(b"model", 1))
                path = Path(f"/proc/self/fd/{descriptor}")
            case "unlinked":
                stack.callback(os.close, descriptor := os.open(path, os.O_CREAT | os.O_RDWR))
                path.unlink()
                path = Path(f"/proc/self/fd/{descriptor}")
            case "shm":
                path = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")), "m.onnx")
            case "data in shm":
                folder, proto = stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")), model(GRAPH)
                proto.CopyFrom(PROTO)
                onnx.save(proto, f"{folder}/m.onnx", save_as_external_data=True, location="w.bin")
                options.add_session_config_entry(DATA_FOLDER, folder)
                path.write_bytes(Path(folder, "m.onnx").read_bytes())
                return path, options
        path.write_bytes(CONTENT)
        return path, options

    with ExitStack() as stack:
        yield give


def compilations(session):
    x = rand(3, 600)
    y, joined, _ = session.run(None, {"x": x, "s": np.array(["a "], object)})
    assert_same(y, x @ W + B, atol=1e-3)
    assert joined.tolist() == ["a confidential"]
    return session.cache_info().compilations


def test_only_machine_code_is_stored(given, cache_dir):
    session = jitort.InferenceSession(*given())
    assert compilations(session) == compilations(pickle.loads(pickle.dumps(session))) > 0
    assert sorted(os.listdir(cache_dir)) == ["jitort-usage", "kernels"]
    assert not any(b"confidential" in path.read_bytes() for path in Path(cache_dir, "kernels").iterdir())
    with pytest.raises(jitort.Fail, match=r"came in memory.*warmup.*jitort\.cache_weights"):
        jitort.InferenceSession(*given(cache_only="1"))


@pytest.mark.parametrize("asked_by", ["entry", "variable", "warmup"])
def test_a_warm_start_on_request(given, monkeypatch, asked_by):
    with monkeypatch.context() as patch:
        if asked_by == "variable":
            patch.setenv("JITORT_CACHE_WEIGHTS", "1")
        source, options = given(cache_weights="1") if asked_by == "entry" else given()
        if asked_by == "warmup":
            jitort.warmup(source, {"n": 3}, sess_options=options, progress=False)
        else:
            compilations(jitort.InferenceSession(source, options))
    assert compilations(jitort.InferenceSession(*given(cache_only="1"))) == 0


@pytest.mark.parametrize("command", [["run"], ["check"], ["bench", "--seconds", "0"]], ids=lambda words: words[0])
@needs_proc
def test_commands_read_a_pipe_once(cache_dir, command):
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe:
        pipe.write(model("(float[2] x) => (float[2] y) { y = Add(x, w) }", w=rand(2)).SerializeToString())
    with open(reading, "rb"):
        assert main([*command, f"/proc/self/fd/{reading}"]) == 0
    assert set(os.listdir(cache_dir)) <= {"jitort-usage", "kernels"}
