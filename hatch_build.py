"""Compiles the driver for each platform when the package is built, so that no first run has to."""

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


class BuildDrivers(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        sys.path.insert(0, self.root)
        from jitort.codegen.driver.build import build_driver
        from jitort.runtime.cache.prebuilt import path_of_driver
        from jitort.runtime.cache.records import encode

        folder = Path(path_of_driver("", "")).parent
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for architecture, system, in_triples in PLATFORMS:
            Path(path_of_driver(architecture, system)).write_bytes(encode(build_driver(architecture, in_triples)))
        build_data["artifacts"].append("/jitort/prebuilt")
