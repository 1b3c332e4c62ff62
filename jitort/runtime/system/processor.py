"""What this machine offers: the best target that it can run, and how many threads."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

from jitort.ir.errors import Fail, InvalidArgument
from jitort.ir.target import TARGETS, Target
from jitort.runtime.system.features import host_features
from jitort.runtime.system.libraries import ARCHITECTURE, SYSTEM, system_number, system_text

CPU_ENTRY = "jitort.cpu"  # the config entry that does for one session what JITORT_CPU does for all


def choose_target(name: str | None = None) -> Target:
    """The one of that name, or the one that JITORT_CPU names, or else the best."""
    name = name or os.environ.get("JITORT_CPU")
    if not name:
        return _best_target()
    target = named_target(name)
    if target.architecture != ARCHITECTURE:
        raise InvalidArgument(f"JITORT_CPU={name} is for {target.architecture}, and this machine is {ARCHITECTURE}")
    if lacking := target.features - host_features():
        raise InvalidArgument(f"JITORT_CPU={name} cannot run here: this processor lacks {', '.join(sorted(lacking))}")
    return target


def named_target(name: str) -> Target:
    if name not in TARGETS:
        raise InvalidArgument(f"The CPU {name!r} is unknown. JITORT_CPU may be one of: {', '.join(TARGETS)}")
    return TARGETS[name]


def runnable_targets() -> list[Target]:
    """From the least capable to the most."""
    return [t for t in TARGETS.values() if t.architecture == ARCHITECTURE and t.features <= host_features()]


@cache
def _best_target() -> Target:
    if not (targets := runnable_targets()):
        raise Fail(f"jitort generates code for x86_64 and aarch64, and this machine is {ARCHITECTURE}")
    return targets[-1]


def processor_name(root: Path = Path("/")) -> str:
    """With its model's numbers, since virtual machines give several generations one name."""
    if SYSTEM == "darwin":
        return system_text("machdep.cpu.brand_string") or ARCHITECTURE
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", _read(root / "proc/cpuinfo"), re.MULTILINE))
    numbers = [
        f"{key} {fields[key]}" for key in ("cpu family", "model", "CPU implementer", "CPU part") if key in fields
    ]
    if not numbers:
        import platform

        return platform.processor() or ARCHITECTURE
    return ", ".join([fields.get("model name", ARCHITECTURE), *numbers])


def default_threads(root: Path = Path("/")) -> int:
    """One for each physical core that the process may use, and no more than its container's quota pays for."""
    if SYSTEM == "linux":
        return max(min([_allowed_cores(root), *_quotas(root)]), 1)
    return (SYSTEM == "darwin" and _performance_cores()) or _physical_cores()


def _physical_cores() -> int:
    try:
        import psutil
    except ImportError:  # jitort was copied, and not installed.
        return os.cpu_count() or 1
    allowed: list[int] = getattr(psutil.Process(), "cpu_affinity", list)()  # macOS has none.
    return min(filter(None, [psutil.cpu_count(logical=False), psutil.cpu_count(), len(allowed)]), default=1)


def _performance_cores() -> int:
    """A kernel would wait for its chunk on an efficiency core, which psutil cannot tell from the others."""
    levels = [f"hw.perflevel{n}" for n in range(system_number("hw.nperflevels"))]  # the fastest first
    counted = levels[:1] + [level for level in levels[1:] if system_text(f"{level}.name") == "Performance"]
    return sum(system_number(f"{level}.physicalcpu") for level in counted)


def _allowed_cores(root: Path) -> int:
    """psutil counts the whole machine's, and cannot tell which of a container's processors share a core."""
    allowed = os.sched_getaffinity(0)  # type: ignore[attr-defined, unused-ignore]
    return len({_read(root / f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list") or n for n in allowed})


def _quotas(root: Path) -> Iterator[int]:
    """The limits, in processors, of the process's control groups and their parents, in both versions of cgroups."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        for top, mount in _mounts(root, controllers):
            is_below = PurePosixPath(path).is_relative_to(top)
            group = PurePosixPath(path).relative_to(top) if is_below else PurePosixPath()
            for level in (group, *group.parents):
                folder = root / mount.lstrip("/") / level
                words = " ".join(_read(folder / name) for name in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"))
                match words.split():
                    case [quota, period] if quota.isdigit() and period.isdigit() and int(period):
                        yield math.ceil(int(quota) / int(period))


def _mounts(root: Path, controllers: str) -> list[tuple[str, str]]:
    """Each mount of the controllers' hierarchy: the group at its top, and its folder. Version 2 names none."""
    found = []
    for line in _read(root / "proc/self/mountinfo").splitlines():
        mount, _, system = line.partition(" - ")
        kind, options = system.partition(" ")[0], system.rpartition(" ")[2].split(",")
        if (kind == "cgroup" and "cpu" in options) if controllers else kind == "cgroup2":
            top, folder = map(_unescaped, mount.split(" ")[3:5])
            found.append((top, folder))
    usual = {controllers, "cpu", "cpu,cpuacct", "cpuacct,cpu"} if controllers else {""}
    return found or [("/", f"sys/fs/cgroup/{name}") for name in usual]


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
