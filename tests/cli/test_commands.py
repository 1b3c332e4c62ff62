"""`jitort run` and `jitort bench`, and what all commands share. Nothing here depends on a time."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import assert_same, model, rand
from systems import CTRL_C, OWN_CONSOLE, needs_onnxruntime

import jitort
from jitort.cli import COMMANDS, main
from jitort.tools.benchmark.race import Entrant
from jitort.tools.benchmark.worker import Runner
from jitort.tools.feeds.inputs import Feeder
from jitort.tools.models import model_source

SUBTRACTION = "(float[n, 2] a, float[n, 2] b) => (y) { y = Sub(a, b) }"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model(SUBTRACTION), "m.onnx")


def made_up(inputs, dims, given=None):
    source = model(f"({inputs}) => (y) {{ y = Constant<value_int = 1>() }}").SerializeToString()
    return Feeder(source).feed(dims, given or {})


def test_run_reads_files_and_saves_outputs(capsys):
    a, b = rand(3, 2), rand(3, 2)
    np.save("b.npy", b)
    onnx.save_tensor(onnx.numpy_helper.from_array(a), "first.pb")
    assert main(["run", "m.onnx", "--inputs", "b.npy", "--inputs", "first.pb", "--save", "out.npz", "--json"]) == 0
    assert_same(np.load("out.npz")["y"], a - b)
    described = json.loads(capsys.readouterr().out)["outputs"]["y"]
    assert (described["type"], described["shape"], described["max"]) == ("float", [3, 2], (a - b).max())


def test_made_up_inputs_suit_a_decoder():
    inputs = """int64[batch, sequence] input_ids, int64[batch, total] attention_mask,
        int64[batch, sequence] position_ids, float[batch, 3, past, 8] past_key,
        int64[batch, sequence] token_type_ids, bool[1] use_cache_branch"""
    feed = made_up(inputs, {"sequence": 2, "past": 5})
    assert feed["attention_mask"].tolist() == [[1] * 7] and feed["position_ids"].tolist() == [[5, 6]]
    assert feed["past_key"].shape == (1, 3, 5, 8) and feed["use_cache_branch"] and not feed["token_type_ids"].any()
    prompt = made_up(inputs, {})
    assert prompt["past_key"].size == 0 and prompt["attention_mask"].shape == prompt["input_ids"].shape == (1, 64)
    assert 0 <= prompt["input_ids"].min() < prompt["input_ids"].max() < 30


def test_made_up_inputs_follow_given_ones_and_repeat():
    inputs, given = "float[n] x, string[n, 1] text, float16[n, ?] h", {"x": rand(5)}
    feed, again = made_up(inputs, {"h:1": 3}, given), made_up(inputs, {"h:1": 3}, given)
    assert feed["text"].shape == (5, 1) and len(feed["text"][0, 0].split()) > 1 and feed["h"].shape == (5, 3)
    assert_same(list(feed.values()), list(again.values()))


@pytest.mark.parametrize(
    ("call", "shapes"),
    [
        ("Conv<pads=[1,1,1,1]>(float[n,2,5,5], const float[4,2,3,3])", [(1, 4, 5, 5)]),
        ("Split(float[5], int64[2] {2, 3})", [(2,), (3,)]),
        ("Clip(float[3], , float {0.5})", [(3,)]),
    ],
)
def test_a_call_stands_for_a_model(call, shapes):
    session = jitort.InferenceSession(model_source(call))
    assert [y.shape for y in session.run(None, Feeder(model_source(call)).feed({}, {}))] == shapes


def test_names_and_odd_values_are_printed_safely(capsys):
    proto = model("(float[2] x) => (y) { y = Div(x, zero) }", zero=np.float32(0))
    proto.graph.node[0].output[0] = proto.graph.output[0].name = "\x1b[2J"
    onnx.save(proto, "m.onnx")
    assert main(["run", "m.onnx"]) == 0
    assert "\\x1b[2J" in capsys.readouterr().out
    assert main(["run", "m.onnx", "--json"]) == 0
    outputs = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)["outputs"]
    assert outputs["\x1b[2J"]["first"][0] in ("inf", "-inf")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "missing.onnx"], "missing.onnx"),
        (["check", "junk.pb"], "not an ONNX model"),
        (["bench", "m.onnx", "--dim", "k=1"], "no open dimension 'k'"),
        (["bench", "m.onnx", "--warmup", "-1"], "0 or more"),
        (["run", "m.onnx", "--dim", "n=999999999999999999"], "does not fit in memory"),
        (["run", "m.onnx", "--inputs", "wide.npy"], "invalid dimensions"),
        (["run", "m.onnx", "--inputs", "a.npy", "--inputs", "b=a.npy", "--dim", "n=4"], "the inputs make it 3"),
        (["run", "m.onnx", "--inputs", "c=a.npy"], "Invalid input name: c"),
        (["run", "m.onnx", "--inputs", "a.npy", "--inputs", "b=a.npy", "--inputs", "wide.npy"], "no input left"),
        (["run", "m.onnx", "--inputs", "junk.pb"], "no valid TensorProto"),
        (["run", "m.onnx", "--inputs", "pickled.npy"], "Cannot read pickled.npy"),
        (["run", "m.onnx", "--inputs", "."], "no files named like input_0.pb"),
        (["run", "m.onnx", "--inputs", "missing"], "no such file or folder"),
        (["run", "m.onnx", "--inputs", "a="], "no such file or folder"),
        (["run", "m.onnx", "--output", "z"], "Invalid output name"),
        (["run", "Nonesuch(float[2])"], "no operator named 'Nonesuch'"),
        (["run", "Split<num_outputs=2.5>(float[4])"], "how many outputs"),
        (["run", "Relu(real[2])"], "'real[2]' is not like"),
        (["run", "Softmax<axis=>(float[2])"], "text syntax"),
        (["run", "Add(float[n], const float[n])"], "cannot have an open dimension"),
        (["run", "Add(float[n], float[3])", "--dim", "n=2"], "(with n=2)"),
    ],
)
def test_a_mistake_gets_one_line(capsys, arguments, cause):
    np.save("a.npy", rand(3, 2))
    np.save("wide.npy", rand(3, 4))
    np.save("pickled.npy", np.array([{}]))
    with open("junk.pb", "w") as file:
        file.write("junk")
    assert main(arguments) == 1
    out, err = capsys.readouterr()
    assert not out and cause in err and err.count("\n") == 1


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(capsys, command):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert command in ("exec", "library") or "--json" in capsys.readouterr().out


@pytest.mark.parametrize("counts", ["1,99999", "1,,2", "many"])
def test_an_absurd_number_of_threads_is_refused(capsys, counts):
    with pytest.raises(SystemExit, match="2"):
        main(["bench", "missing.onnx", "--threads", counts])
    assert "from 1 to 1024" in capsys.readouterr().err


def test_warmup_and_cache_write_json(capsys):
    assert main(["warmup", "m.onnx", "--dim", "n=3", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == [{"model": "m.onnx", "stages_compiled": 2}]
    for action, stages in ("clear", 2), ("info", 0):
        assert main(["cache", action, "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["kinds"]["stages"]["entries"] == stages


@pytest.mark.parametrize("module", ["nonesuch", "nonesuch.inner", "os.inner", ".inner"])
def test_exec_names_a_missing_module(module):
    done = subprocess.run([sys.executable, "-m", "jitort", "exec", "-m", module], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, f"jitort exec: there is no module {module!r}\n")


@pytest.mark.parametrize(
    ("script", "missing"),
    [("nonesuch.py", "'nonesuch.py', and no such command"), (".", repr(os.path.join(".", "__main__.py")))],
)
def test_exec_names_a_missing_script(script, missing):
    done = subprocess.run([sys.executable, "-m", "jitort", "exec", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, f"jitort exec: there is no script {missing}\n")


def test_bench_has_its_own_cache_where_compiling_is_forbidden(monkeypatch, cache_dir):
    monkeypatch.setenv("JITORT_CACHE_ONLY", "1")
    assert main(["bench", "m.onnx", "--seconds", "0"]) == 0
    assert not os.listdir(cache_dir)


def test_benchmark_sweeps():
    timings = jitort.benchmark("Relu(float[n])", {"n": [1, 8]}, threads=[1], seconds=0, progress=False)
    assert [(t.engine, t.dims, t.threads) for t in timings] == [("jitort", {"n": 1}, 1), ("jitort", {"n": 8}, 1)]
    assert all(t.runs == 7 and t.p10_ms <= t.median_ms <= t.p90_ms and t.compile_ms and t.peak_bytes for t in timings)


@needs_onnxruntime
def test_bench_gives_no_speedup_for_other_outputs(capsys):
    call = "RandomNormalLike<seed=1.0>(float[64])"
    assert main(["bench", call, "--against", "onnxruntime", "--threads", "1", "--seconds", "0"]) == 1
    _, ours, theirs, message = capsys.readouterr().out.splitlines()
    assert "jitort" in ours and "onnxruntime" in theirs and theirs.endswith(" -") and "differ" in message


def test_a_burst_of_many_runs_does_not_outweigh_the_others():
    entrant = Entrant("jitort", "", {}, bursts=[[1.0] * 100, [5.0], [6.0]])
    assert (entrant.percentile(10), entrant.median(), entrant.percentile(90)) == (1, 5, 6)


def test_an_engine_that_dies_is_an_error():
    runner = Runner()
    runner._process.kill()
    with pytest.raises(jitort.Fail, match=r"status (-9|1)$"):
        runner.ask("peak_bytes")
    runner.close()


INTERRUPTED = f"""
import sys, threading
from jitort.cli import main
from jitort.tools.benchmark.worker import Runner

def ask(runner, method, *arguments, ask=Runner.ask):
    if method == "burst" and arguments[0]:
        engines.append(runner._process)
        threading.Timer(0.2, exec, [{CTRL_C!r}, {{}}]).start()
    return ask(runner, method, *arguments)

Runner.ask, engines = ask, []
print(main(["bench", "m.onnx", "--seconds", "1000"]), [engine.returncode is not None for engine in engines])
"""


def test_ctrl_c_is_quiet_and_leaves_no_engine_running():
    done = subprocess.run(
        [sys.executable, "-c", INTERRUPTED], capture_output=True, text=True, timeout=90, **OWN_CONSOLE
    )
    assert (done.stdout, done.stderr) == ("130 [True]\n", "")
