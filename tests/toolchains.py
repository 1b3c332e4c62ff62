"""Builds C programs against our libraries and runs them, natively or under qemu-user."""

import shutil
import subprocess
import sys
from typing import NamedTuple

import pytest

from jitort.ir.target import TARGETS
from jitort.runtime.system.libraries import ARCHITECTURE

BASELINES = {"x86_64": TARGETS["x86-64"], "aarch64": TARGETS["armv8"]}


class Toolchain(NamedTuple):
    compiler: str
    emulator: tuple[str, ...] = ()

    @property
    def needed(self):
        """A mark for the tests that use it."""
        programs = [self.compiler, "readelf", *self.emulator[:1]]
        is_there = sys.platform == "linux" and all(map(shutil.which, programs))
        return pytest.mark.skipif(not is_there, reason=f"It needs Linux, with {' and '.join(programs)}")

    def compile(self, *arguments, **options):
        output_of(self.compiler, "-Wall", "-Wextra", "-Werror", "-Wl,--fatal-warnings", *arguments, **options)

    def build(self, source, folder, *libraries):
        """The program lies in the folder, and finds its libraries there."""
        (folder / "main.c").write_text(source)
        linked = [f"-l{name}" for name in libraries]
        self.compile(folder / "main.c", "-o", folder / "main", f"-L{folder}", *linked, "-Wl,-rpath,$ORIGIN")
        return folder / "main"

    def run(self, *command, **options):
        return output_of(*self.emulator, *command, **options)

    def describe(self, library):
        return output_of("readelf", "--all", "--wide", "--lint", library).decode()


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, timeout=120, check=False, **options)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    return done.stdout


NATIVE = Toolchain("gcc")
TOOLCHAINS = {"aarch64": Toolchain("aarch64-linux-gnu-gcc", ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"))}
TOOLCHAINS[ARCHITECTURE] = NATIVE
each_toolchain = pytest.mark.parametrize(
    "architecture", [pytest.param(name, marks=tools.needed) for name, tools in TOOLCHAINS.items()]
)
