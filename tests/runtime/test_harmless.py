"""Compiling leaves the program that it runs in as it was, wherever in that program it happens."""

import io
import os
import subprocess
import sys
import threading

import onnx
import pytest
from support import assert_same, model, rand, session

import jitort
from jitort.codegen import progress
from jitort.codegen.llvm import backend
from jitort.runtime.system.locks import COMPILING
from jitort.runtime.system.processes import start_helper
from jitort.runtime.system.processor import choose_target

NEGATE = "(float[?,3] x) => (float[?,3] y) { s = Softmax(x)  y = Neg(s) }"
FUNCTION = "define i64 @f() #0 {\n  ret i64 7\n}"
START = """
import gc, os, sys, threading
import numpy as np
import jitort
from jitort.runtime.system.libraries import ARCHITECTURE

def first_run():
    (y,) = jitort.InferenceSession("m.onnx").run(None, {"x": np.zeros((2, 3), np.float32)})
    assert np.allclose(y, -1 / 3)
    print("right", flush=True)
"""
HOSTS = {
    "it is left as it was": """
disable, gc.disable, sys.setswitchinterval = gc.disable, None, None
first_run()
gc.disable = disable
assert not {"onnx", "ml_dtypes", "numba", "tqdm"} & set(sys.modules)  # Each would be a large part of a first run.
assert "llvmlite.binding" not in sys.modules or not jitort.loader.prebuilt_driver(ARCHITECTURE)
assert threading.active_count() == 1
assert sys.platform != "linux" or not open(f"/proc/self/task/{os.getpid()}/children").read()
""",
    "a small stack": """
threading.stack_size(64 << 10 if sys.version_info < (3, 14) else 128 << 10)  # Later ones import nothing in less.
threading.Thread(target=first_run).start()
""",
    "after the main thread": """
threading.Thread(target=lambda: (threading.main_thread().join(), first_run())).start()
""",
    "a fork meanwhile": """
import concurrent.futures.thread, warnings
warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
(thread := threading.Thread(target=first_run)).start()
while thread.is_alive():
    if (child := os.fork()) == 0:
        sys.stdout = open(os.devnull, "w")
        first_run()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
""",
    "a frozen program": """
sys.frozen = True
first_run()
assert "llvmlite.binding" in sys.modules
""",
}


@pytest.mark.parametrize("script", HOSTS.values(), ids=HOSTS)
def test_a_first_run(script, tmp_path):
    if "os.fork" in script and not hasattr(os, "fork"):
        pytest.skip("This system has no fork")
    onnx.save(model(NEGATE), tmp_path / "m.onnx")
    done = subprocess.run([sys.executable, "-c", START + script], cwd=tmp_path, capture_output=True, timeout=100)
    assert (done.returncode, done.stdout.split(), done.stderr) == (0, [b"right"], b"")


def test_a_cached_model_does_not_wait_for_the_compiler(tmp_path):
    onnx.save(model("(float[?] x) => (y) { y = Neg(x) }"), path := tmp_path / "m.onnx")
    x, results = rand(3), []
    jitort.InferenceSession(path).run(None, {"x": x})
    with COMPILING:
        thread = threading.Thread(target=lambda: results.extend(jitort.InferenceSession(path).run(None, {"x": x})))
        thread.start()
        thread.join(30)
        assert_same(results, [-x])


def compile_with(start, count=1):
    target = choose_target()
    text = backend.module_text([FUNCTION], [], target)
    with backend.Batch(backend.Workers(start)) as batch:
        for _ in range(count):
            batch.submit(text, target, reduce_strength=True)
        assert batch.results() == [backend.object_code(text, target)] * count


@pytest.fixture
def dying(monkeypatch, tmp_path):
    monkeypatch.setattr(backend, "_idle", [])
    (script := tmp_path / "abort.py").write_text("import os; os._exit(134)")
    return lambda *_: start_helper(str(script), [])


def test_a_worker_that_has_ended_is_replaced(dying):
    backend._idle.append((os.getpid(), dying()))
    compile_with(start_helper, count=3)


def test_a_worker_that_keeps_dying_is_an_error(dying):
    with pytest.raises(jitort.Fail, match="LLVM's process"):
        compile_with(dying)


def test_a_worker_ends_with_its_input(monkeypatch):
    monkeypatch.setattr(backend, "_idle", [])
    compile_with(start_helper)
    ((_, process),) = backend._idle
    process.input.close()
    assert process.output.read() == b""


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_is_only_for_a_terminal(is_terminal, monkeypatch):
    stream = type("Stream", (io.StringIO,), {"isatty": lambda _: is_terminal})()
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_PATIENCE", -1)
    session(model(NEGATE)).run(None, {"x": rand(2, 3)})
    assert ("compiling" in stream.getvalue(), bool(stream.getvalue())) == (is_terminal, is_terminal)
