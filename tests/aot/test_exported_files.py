"""The files of an export: C programs build against them, and they may be moved, replaced or damaged."""

import importlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from exported import Library, Refused, Session, assert_same_bits, needs_linux
from support import model, rand, session
from systems import needs_onnxruntime
from toolchains import NATIVE, TOOLCHAINS, output_of

import jitort
from jitort.cli import main
from jitort.runtime.system import libraries
from jitort.runtime.system.processor import CPU_ENTRY, runnable_targets

EXAMPLES = Path(__file__).parents[2] / "examples"
DENSE = model("(float[N, 300] x) => (y) { p = MatMul(x, w) y = Tanh(p) }", w=rand(300, 2000) / 16)
SMALL = model("(float[N] x) => (y) { y = Mul(x, w) }", w=rand(1))
LOOP = """(float[N, 300] x) => (y) {
    p = MatMul(x, w)  positive = Greater(p, zero)  at = NonZero(positive)  z = Cast <to = 1> (at)
    y = Loop(three, , z) <body = body (int64 i, bool go, float[2, M] a) => (bool on, float[2, K] b) {
        on = Identity(go)  negated = Neg(a)  b = Concat <axis = 1> (a, negated) }> }"""

# It takes five rows of 300 floats, and writes the output's.
FILTER = """#include <stdio.h>
#include <unistd.h>
#include "net.h"
int main(void) {
    static float data[5][300];
    jitort_tensor x = {data, 1, 2, {5, 300}}, y;
    net_session *session = chdir("/") ? NULL : net_open(2);
    if (!session) return puts(net_error(NULL)) < 0;
    if (!fread(data, sizeof data, 1, stdin) || net_run(session, &x, &y)) return 1;
    fwrite(y.data, sizeof(float), y.shape[0] * y.shape[1], stdout);
    net_close(session);
    return 0;
}"""


def export(proto, folder, name="net", **options):
    return jitort.export(proto, name, folder, progress=False, **options)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"It needs {program}")


def needs_target(name):
    return pytest.mark.skipif(name not in [each.name for each in runnable_targets()], reason=f"It needs {name}")


@NATIVE.needed
@pytest.mark.parametrize("checker", ["", pytest.param("valgrind", marks=[needs("valgrind"), needs_target("haswell")])])
def test_the_example_reads_digits(checker, tmp_path, capsys):
    arguments = ["export", str(EXAMPLES / "digits.onnx"), "--name", "digits", "--output-dir", str(tmp_path)]
    assert main(arguments + ["--cpu", "haswell"] * bool(checker)) == 0
    assert "libdigits.so" in capsys.readouterr().out
    program = NATIVE.build((EXAMPLES / "digits.c").read_text(encoding="utf-8"), tmp_path, "digits")
    checks = ["valgrind", "-q", "--error-exitcode=9", "--leak-check=full", "--show-leak-kinds=all"] * bool(checker)
    answers = re.findall(rb"This is a (\d)", output_of(*checks, program))
    assert [*map(int, answers)] == np.load(EXAMPLES / "digits.npz")["labels"][:2].tolist()
    described = NATIVE.describe(tmp_path / "libdigits.so")
    assert re.findall(r"Shared library: \[(\w+)", described) == ["libm", "libpthread", "libc"]


@NATIVE.needed
@needs("g++")
def test_two_models_with_hostile_names_live_in_one_program(tmp_path):
    proto, hostile = model("(float[N] x) => (y) { y = Neg(x) }"), "*/ #error \\\n/* ??/\n%s%n \u202e\u00e9\r\\"
    proto.graph.input[0].name = proto.graph.node[0].input[0] = hostile
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = hostile + "*/"
    proto.graph.output[0].name = proto.graph.node[0].output[0] = "/*/"
    export(proto, tmp_path, "a")
    export(SMALL, tmp_path, "A")
    (tmp_path / "main.c").write_text("""#include <stdio.h>
        #include "a.h"
        #include "A.h"
        #include "a.h"
        int main(void) {
            float three = 3;
            jitort_tensor x = {0, 1, 1, {1}}, y[a_output_count], z[A_output_count];
            a_session *one = a_open(1);
            A_session *other = A_open(1);
            if (a_run(one, &x, y)) puts(a_error(one));
            x.data = &three;
            return a_run(one, &x, y) || A_run(other, y, z) || printf("%.4f", *(float *)z[0].data) < 0;
        }\n""")
    for language in ["-xc", "-std=c89"], ["-xc++", "-std=c++11"]:
        NATIVE.compile(*language, "-pedantic", "-trigraphs", "main.c", "-L.", "-la", "-lA", "-o", "main", cwd=tmp_path)
        said = output_of("./main", cwd=tmp_path, env={"LD_LIBRARY_PATH": "."}).decode()
        product = session(SMALL).run(None, {"x": np.float32([-3])})[0]
        assert said == f"The input {hostile!r} has NULL for its data\n{product[0]:.4f}"


@NATIVE.needed
def test_the_folder_may_be_moved_linked_to_and_named_relatively(tmp_path):
    export(DENSE, tmp_path / "first")
    NATIVE.build(FILTER, tmp_path / "first", "net")
    moved, x = (tmp_path / "first").rename(tmp_path / "d\u00e9j\u00e0 vu"), rand(5, 300)
    (moved / "main").rename(tmp_path / "main")
    want = session(DENSE).run(None, {"x": x})[0].tobytes()
    assert output_of("./main", cwd=tmp_path, env={"LD_LIBRARY_PATH": moved.name}, input=x.tobytes()) == want
    (tmp_path / "libnet.so").symlink_to(moved / "libnet.so")
    assert output_of(tmp_path / "main", input=x.tobytes()) == want


@NATIVE.needed
def test_a_forked_child_runs_on_threads_of_its_own_and_none_takes_a_signal(tmp_path):
    export(DENSE, tmp_path)
    source = """#include <signal.h>
        #include <sys/stat.h>
        #include <sys/wait.h>
        #include <unistd.h>
        #include "net.h"
        static int threads(void) { struct stat s; return stat("/proc/self/task", &s) ? -1 : (int)s.st_nlink - 2; }
        int main(void) {
            static float data[50][300];
            jitort_tensor x = {data, 1, 2, {50, 300}}, y;
            net_session *session = net_open(3), *unused = net_open(2);
            int status;
            sigset_t signals;
            sigemptyset(&signals), sigaddset(&signals, SIGUSR1), sigprocmask(SIG_BLOCK, &signals, 0);
            if (net_run(session, &x, &y) || kill(getpid(), SIGUSR1) || sigwait(&signals, &status)) return 1;
            if (!fork()) {
                status = net_run(session, &x, &y) || threads() != 3;
                net_close(session), net_close(unused);
                _exit(status);
            }
            return wait(&status) < 0 || status || net_run(session, &x, &y);
        }"""
    NATIVE.run(NATIVE.build(source, tmp_path, "net"))


@needs_linux
def test_missing_or_damaged_weights_are_told_and_may_be_put_right(tmp_path):
    files, x = export(DENSE, tmp_path), rand(2, 300)
    library, whole = Library(files.library, "net"), files.weights.read_bytes()

    def flipped(at):
        return whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]

    files.weights.unlink()
    with pytest.raises(Refused, match=rf"Cannot open the weights in {re.escape(str(files.weights))}: No such file"):
        Session(library)
    for content in b"", whole[:-1], whole + b"\0", *map(flipped, (0, 64, 2**20 - 1, 2**20, len(whole) - 1)):
        files.weights.write_bytes(content)
        with pytest.raises(Refused, match=r"net\.weights are damaged"):
            Session(library, threads=2)
    files.weights.write_bytes(whole)
    with Session(library) as one, Session(library) as other:
        assert library.error(None) == b""
        assert Path("/proc/self/maps").read_text().count(str(files.weights)) == 1
        export(SMALL, tmp_path)  # Open sessions keep the older files.
        assert_same_bits(one.run(x) + other.run(x), 2 * session(DENSE).run(None, {"x": x}))
    assert str(files.weights) not in Path("/proc/self/maps").read_text()


@needs_linux
def test_a_failed_export_leaves_the_earlier_one_whole(tmp_path, monkeypatch):
    export(SMALL, tmp_path)
    before, replace = contents(tmp_path), os.replace
    with pytest.raises(jitort.NotImplemented):
        export(model("(string[N] s) => (y) { y = Identity(s) }"), tmp_path)
    assert contents(tmp_path) == before
    for failing in range(6):
        calls = iter(range(100))

        def interrupted(*paths, calls=calls, failing=failing):
            replace(*paths)
            if next(calls) == failing:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(os, "replace", interrupted)
            export(model("(float[2] x) => (y) { y = Mul(x, w) }", w=rand(2)), tmp_path)
        assert contents(tmp_path) == before
    export(SMALL, tmp_path)
    assert contents(tmp_path) == before  # The same model gives the same files.


@needs_linux
def test_bad_requests_are_refused(tmp_path, cache_dir):
    (tmp_path / "taken.h").mkdir()
    for name, options, cause in [
        *((name, {}, "must be a letter") for name in ("", "my-net", "../net", "1st", "n\u00e9t", "net\n", "n" * 300)),
        *((name, {}, "clash") for name in ("sem", "aio", "gai", "svc")),
        ("taken", {}, "is a folder"),
        ("net", {"cpu": "haswell,armv8"}, "one architecture"),
        ("net", {"cpu": ["pentium"]}, "'pentium' is unknown"),
        ("net", {"outputs": ["z"]}, "Invalid output name: z"),
        ("net", {"dims": {"M": 3}}, "no open dimension 'M'"),
    ]:
        with pytest.raises(jitort.InvalidArgument, match=cause):
            export(SMALL, tmp_path, name, **options)
    assert os.listdir(tmp_path) == ["taken.h"] and not os.listdir(cache_dir)


def test_other_systems_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(libraries, "SYSTEM", "darwin")
    with pytest.raises(jitort.NotImplemented, match="cannot write those of macOS"):
        export(SMALL, tmp_path)


@NATIVE.needed
@needs("qemu-x86_64")
@needs_target("haswell")
def test_the_best_target_that_can_run_is_taken(tmp_path):
    export(DENSE, tmp_path, cpu=["nehalem", "icelake", "haswell"])
    program, x = NATIVE.build(FILTER, tmp_path, "net"), rand(5, 300)

    def under(cpu):
        return subprocess.run(["qemu-x86_64", "-cpu", cpu, program], input=x.tobytes(), capture_output=True).stdout

    def jit(target):
        options = jitort.SessionOptions()
        options.add_session_config_entry(CPU_ENTRY, target)
        return jitort.InferenceSession(DENSE.SerializeToString(), options).run(None, {"x": x})[0].tobytes()

    assert under("Haswell") == jit("haswell") != jit("nehalem") == under("Nehalem") == under("Haswell,-xsave")
    assert re.search(rb"too old .* nehalem\. It lacks popcnt, sse4\.1, sse4\.2\.", under("core2duo"))


@TOOLCHAINS["aarch64"].needed
def test_a_model_that_is_exported_for_arm_runs_there(tmp_path):
    tools, random = TOOLCHAINS["aarch64"], np.random.default_rng(0)
    x, w = (random.integers(-3, 4, shape).astype(np.float32) for shape in [(5, 300), (300, 40)])  # Sums are exact.
    proto = model(LOOP, w=w, zero=np.float32(0), three=np.int64(3))
    export(proto, tmp_path, cpu="armv8,neoverse-n1")
    program, want = tools.build(FILTER, tmp_path, "net"), session(proto).run(None, {"x": x})[0].tobytes()
    for cpu in "cortex-a53", "neoverse-n1":
        assert tools.run(program, input=x.tobytes(), env=os.environ | {"QEMU_CPU": cpu}) == want
    if tools.emulator:
        export(DENSE, tmp_path, cpu="neoverse-n1")
        assert b"It lacks dotprod" in tools.run(program, env=os.environ | {"QEMU_CPU": "cortex-a53"})


@NATIVE.needed
@needs_onnxruntime
def test_the_benchmark_runs_both_programs(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES.with_name("bench"))
    bench, feeds = importlib.import_module("export"), {"images": rand(2, 1, 8, 8)}
    monkeypatch.setattr(bench, "BURST_SECONDS", 0)
    cells = bench.measure(EXAMPLES / "digits.onnx", feeds, 1e-4, threads=1, rounds=1)
    assert len(cells) == len(bench.HEADINGS) and float(cells[0]) < 1000
    with pytest.raises(bench.NoFigure, match="differ from onnxruntime's"):
        bench.measure(EXAMPLES / "digits.onnx", feeds, -1, threads=1, rounds=1)
