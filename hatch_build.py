"""Compiles the driver and the C API for each platform, and the routines for each target when the package is built."""

import shutil
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# An architecture, Python's name for a system, and LLVM's.
PLATFORMS = (
    ("x86_64", "linux", "linux"),
    ("aarch64", "linux", "linux"),
    ("x86_64", "win32", "windows"),
    ("aarch64", "darwin", "darwin"),
)


class Prebuild(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        sys.path.insert(0, self.root)
        from jitort.capi.native.build import build_core
        from jitort.codegen.driver.build import build_driver
        from jitort.codegen.kernels import build_routines
        from jitort.ir.target import TARGETS
        from jitort.runtime.cache.prebuilt import FOLDER, path_of
        from jitort.runtime.cache.records import encode

        shutil.rmtree(FOLDER, ignore_errors=True)
        Path(FOLDER).mkdir()
        for architecture, system, in_triples in PLATFORMS:
            Path(path_of(f"driver-{architecture}-{system}")).write_bytes(encode(build_driver(architecture, in_triples)))
            if system == "linux":
                Path(path_of(f"capi-{architecture}-{system}")).write_bytes(encode(build_core(architecture, in_triples)))
        for name, target in TARGETS.items():
            Path(path_of(f"routines-{name}")).write_bytes(encode(build_routines(target)))
        build_data["artifacts"].append("/jitort/prebuilt")
