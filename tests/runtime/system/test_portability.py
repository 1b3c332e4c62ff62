"""What Windows does in its own way works on every system: paths, consoles, Ctrl-C, and files that are in use."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import assert_same, i64, model, model_for, rand
from systems import CTRL_C, IS_WINDOWS, OWN_CONSOLE

import jitort
from jitort.cli import main
from jitort.runtime.cache.folder import Folder
from jitort.runtime.system.files import open_shared

W, X = rand(600, 600), rand(3, 600)  # The weight is large enough to be mapped, and its file to be copied.
NAME = f"weights/{0:032x}"


def saved(folder, output="y"):
    proto = model("(float[n, 600] x) => (y) { y = MatMul(x, w) }", w=W)
    proto.graph.output[0].name = proto.graph.node[0].output[0] = output
    folder.mkdir(exist_ok=True)
    onnx.save(proto, folder / "m.onnx", save_as_external_data=True, location="w.bin")
    return folder / "m.onnx"


def compilations(session):
    assert_same(session.run(None, {"x": X}), [X @ W], atol=1e-3)
    return session.cache_info().compilations


def python(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, *map(str, arguments)], **pipes, **options)


def test_odd_and_long_paths(tmp_path, monkeypatch):
    path = saved(tmp_path / "plain")
    path = path.parent.rename(tmp_path / "Zoë's 模型 & 100%") / path.name
    cache = path.parent / ("deep " * 40)[: max(230 - len(str(path.parent)), 1)].strip()  # Its entries pass 260 letters.
    monkeypatch.setenv("JITORT_CACHE_DIR", str(cache))
    assert [compilations(jitort.InferenceSession(path)) for _ in range(2)] == [1, 0]
    assert main(["cache", "clear"]) == 0 and compilations(jitort.InferenceSession(path)) == 1


@pytest.mark.parametrize("command", ["run", "warmup"])
def test_a_console_that_lacks_a_name_s_letters(tmp_path, command):
    path = saved(tmp_path, output="é模").rename(tmp_path / "é模.onnx")
    process = python("-m", "jitort", command, path, env=os.environ | {"PYTHONIOENCODING": "cp437"})
    printed, errors = process.communicate()
    assert (process.returncode, errors) == (0, b"") and r"é\u6a21" in printed.decode("cp437")


def test_output_that_nobody_reads_is_no_error():
    with python("-m", "jitort", "cache", "info") as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_the_ctrl_c_key_stops_a_run_and_spares_the_session(tmp_path):
    loop = 'y = Loop(n, "", x) <body = b (int64 i, bool go, v) => (bool go, w) { w = Neg(v) }>'
    onnx.save(model_for(loop, {"x": rand(1), "n": i64(1)}), tmp_path / "m.onnx")
    script = f"""
import threading, numpy as np, jitort
session = jitort.InferenceSession("m.onnx")
run = lambda trips: session.run(None, dict(x=np.ones(1, "f"), n=np.array(trips)))[0].item()
run(2)
try:
    threading.Timer(0.2, exec, [{CTRL_C!r}, dict()]).start()
    run(2**60)
except KeyboardInterrupt:
    print(run(3))
"""
    process = python("-c", script, cwd=tmp_path, text=True, **OWN_CONSOLE)
    try:
        assert process.communicate(timeout=90) == ("-1.0\n", "")
    finally:
        process.kill()


def test_an_entry_in_use_is_replaced_and_removed(cache_dir):
    folder = Folder(cache_dir, 1 << 20)
    folder.write(NAME, [b"old"], 3)
    old = folder.map(NAME)
    with open_shared(f"{cache_dir}/{NAME}"):
        assert folder.write(NAME, [b"new"], 3)
    new = folder.map(NAME)
    assert [entry.name for entry in folder.trim(0)] == [NAME] and not folder.entries() and folder.read(NAME) is None
    assert (old.tobytes(), new.tobytes(), folder.failure) == (b"old", b"new", None)
    del old, new
    assert folder.sweep() == 0


def test_the_cache_is_cleared_under_a_session(tmp_path, capsys):
    session = jitort.InferenceSession(path := saved(tmp_path))
    compilations(session)
    assert main(["cache", "clear", "--json"]) == 0 and json.loads(capsys.readouterr().out)["bytes"] > 2 * W.nbytes
    assert main(["cache", "info", "--json"]) == 0 and json.loads(capsys.readouterr().out)["bytes"] == 0
    assert [compilations(each) for each in (session, jitort.InferenceSession(path))] == [1, 1]
    assert compilations(jitort.InferenceSession(path)) == 0


@pytest.mark.skipif(not IS_WINDOWS, reason="Only Windows refuses to delete a mapped file")
def test_what_cannot_be_deleted_goes_with_a_later_write(cache_dir, monkeypatch, capsys):
    def refuse(path):
        raise OSError(0, "Access is denied", path, 5)

    Folder(cache_dir, 1 << 30).write(NAME, [bytes(1 << 20)], 1 << 20)
    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", refuse)
        assert main(["cache", "clear"]) == 0 and "1.0 MB stay on disk" in capsys.readouterr().out
    Folder(cache_dir, 1 << 30).write(NAME, [b"new"], 3)
    assert not list(Path(cache_dir, "removed").iterdir())


def test_processes_fill_one_folder_while_it_is_cleared(tmp_path, cache_dir):
    path, folder = saved(tmp_path), Folder(cache_dir, 1 << 30)
    np.savez(tmp_path / "case.npz", x=X, y=X @ W)
    script = """
import numpy as np, jitort
case = np.load("case.npz")
for session in [jitort.InferenceSession("m.onnx") for _ in range(5)]:
    assert np.allclose(session.run(None, dict(x=case["x"]))[0], case["y"], atol=1e-3)
"""
    processes = [python("-c", script, cwd=tmp_path) for _ in range(3)]
    while any(process.poll() is None for process in processes):
        folder.trim(0)
        time.sleep(0.05)
    assert [(*process.communicate(), process.returncode) for process in processes] == [(b"", b"", 0)] * 3
    compilations(jitort.InferenceSession(path))
    assert compilations(jitort.InferenceSession(path)) == 0
