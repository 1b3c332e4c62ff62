"""The processor's features, the choice of a target, and the number of threads."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from llvmlite import binding
from support import model

import jitort
from jitort.ir.target import TARGETS
from jitort.runtime.system import features, processor
from jitort.runtime.system.libraries import ARCHITECTURE


def test_every_feature_of_a_target_is_looked_for():
    needed = {name for target in TARGETS.values() for name in target.features}
    assert needed <= {*features.X86_FEATURES, "neon", *features.ARM_FEATURES}


@pytest.mark.skipif(ARCHITECTURE != "x86_64", reason="It needs an x86-64 processor")
def test_x86_features_are_those_that_llvm_finds():
    found = binding.get_host_cpu_features()
    assert features.host_features() == {name for name in features.X86_FEATURES if found[name]}


@pytest.mark.skipif((ARCHITECTURE, sys.platform) != ("aarch64", "linux"), reason="It needs Linux on Arm")
def test_arm_features_are_those_that_linux_lists():
    """LLVM overlooks the dot products."""
    names = {"asimd": "neon", "asimddp": "dotprod", "i8mm": "i8mm", "bf16": "bf16"}
    listed = Path("/proc/cpuinfo").read_text().split()
    assert features.host_features() == {names[word] for word in listed if word in names}


@pytest.mark.parametrize(("found", "best"), [({"neon"}, "armv8"), ({"neon", "dotprod"}, "neoverse-n1")])
def test_the_best_target_follows_the_features(monkeypatch, found, best):
    monkeypatch.setattr(processor, "ARCHITECTURE", "aarch64")
    monkeypatch.setattr(processor, "host_features", lambda: found)
    assert processor.runnable_targets()[-1].name == best


@pytest.mark.parametrize(("name", "cause"), [("pentium9", "haswell"), ("armv8", "aarch64"), ("icelake", "avx512f")])
def test_an_unusable_cpu_is_an_error(monkeypatch, name, cause):
    monkeypatch.setenv("JITORT_CPU", name)
    monkeypatch.setattr(processor, "ARCHITECTURE", "x86_64")
    monkeypatch.setattr(processor, "host_features", lambda: {"sse2"})
    with pytest.raises(jitort.InvalidArgument, match=cause):
        jitort.InferenceSession(model("(float[2] x) => (y) { y = Neg(x) }").SerializeToString())


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({}, 8),
        ({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/b/cpu.max": "max 100000"}, 8),
        ({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/cpu.max": "250000 100000"}, 3),
        (
            {
                "proc/self/cgroup": "2:cpu,cpuacct:/a",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "50000",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000",
            },
            1,
        ),
        *[
            (
                {
                    "proc/self/cgroup": f"3:cpuset:/\n2:{controllers}:{group}\n0::/",
                    "proc/self/mountinfo": mount and f"30 20 0:26 {mount} rw shared:9 - cgroup cgroup rw,{controllers}",
                    f"{folder}/cpu.cfs_quota_us": "200000",
                    f"{folder}/cpu.cfs_period_us": "100000",
                },
                2,
            )
            for controllers, group, mount, folder in [
                ("cpuacct,cpu", "/a", "", "sys/fs/cgroup/cpu,cpuacct"),
                ("cpu,cpuacct", "/a", "", "sys/fs/cgroup/cpu/a"),
                ("cpuacct,cpu", "/pod/a", "/pod /sys/fs/cgroup/cpu,cpuacct", "sys/fs/cgroup/cpu,cpuacct/a"),
                ("cpu", "/", "/pod /my\\040groups", "my groups"),
            ]
        ],
        (
            {
                "proc/self/cgroup": "0::/a",
                "proc/self/mountinfo": "1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:2 / /groups rw - cgroup2 none rw",
                "groups/a/cpu.max": "400000 100000",
            },
            4,
        ),
        ({f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}" for n in range(8)}, 4),
    ],
)
def test_default_threads(monkeypatch, tmp_path, files, threads):
    monkeypatch.setattr(processor, "SYSTEM", "linux")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)), raising=False)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert processor.default_threads(tmp_path) == threads


@pytest.mark.parametrize(("cores", "allowed", "threads"), [(4, 8, 4), (4, 2, 2), (None, 8, 8), (4, 0, 4)])
def test_default_threads_on_windows(monkeypatch, cores, allowed, threads):
    """The affinity is empty where the process spans several groups of processors."""
    psutil = SimpleNamespace(
        cpu_count=lambda logical=True: 8 if logical else cores,
        Process=lambda: SimpleNamespace(cpu_affinity=lambda: [*range(allowed)]),
    )
    monkeypatch.setattr(processor, "SYSTEM", "win32")
    monkeypatch.setitem(sys.modules, "psutil", psutil)
    assert processor.default_threads() == threads
