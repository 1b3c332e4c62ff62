"""Starts other programs. A helper leaves its parent as it was: with no child to reap, and no signal from it."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import weakref
from contextlib import suppress
from importlib.util import find_spec
from typing import Any, NoReturn

# Where it can, the script runs in a grandchild. It takes its arguments as the folders to import from.
_LAUNCHER = """
import os, sys
if hasattr(os, "fork") and os.fork():
    os._exit(0)
script, *folders = sys.argv[1:]
sys.path += folders
with open(script, "rb") as file:
    exec(compile(file.read(), script, "exec"))
"""
# LLVM spends a tenth of its time in malloc, unless that keeps what is freed.
_MALLOC = "glibc.malloc.tcache_count=1024:glibc.malloc.trim_threshold=268435456:glibc.malloc.mmap_threshold=33554432"


class Helper:
    """It must end when its input does."""

    def __init__(self, command: list[str]) -> None:
        hidden: dict[str, Any] = {"start_new_session": True}  # Ctrl-C is for the parent.
        if sys.platform == "win32":
            hidden = {"creationflags": subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP}
            hidden["cwd"] = os.path.dirname(sys.executable)  # Nobody can remove a process's working directory.
        pipe = subprocess.PIPE
        pipes: dict[str, Any] = {"stdin": pipe, "stdout": pipe, "stderr": subprocess.DEVNULL}
        self._process = subprocess.Popen(command, env={"GLIBC_TUNABLES": _MALLOC, **os.environ}, **pipes, **hidden)
        self.input: Any = self._process.stdin
        self.output: Any = self._process.stdout
        self.close = weakref.finalize(self, _close, self._process)

    def detach(self) -> None:
        """Waits until it is no child of this process."""
        if sys.platform != "win32":
            self._process.wait()


def _close(process: subprocess.Popen[bytes]) -> None:
    for pipe in filter(None, (process.stdin, process.stdout)):
        with suppress(OSError):
            pipe.close()
    process.wait()


def start_helper(script: str, packages: list[str]) -> Helper | None:
    """None where Python is frozen or embedded, or the system lets no process start."""
    is_python = os.path.basename(sys.executable or "").lower().startswith("python") and not hasattr(sys, "frozen")
    origins = [spec.origin for spec in map(find_spec, packages) if spec and spec.origin]
    if not is_python or len(origins) < len(packages) or not all(map(os.path.isfile, [script, *origins])):
        return None
    paths = [script, *(os.path.dirname(os.path.dirname(origin)) for origin in origins)]
    with suppress(OSError):
        return Helper([sys.executable, "-I", "-S", "-c", _LAUNCHER, *map(os.path.abspath, paths)])
    return None


def become(path: str, arguments: list[str]) -> NoReturn:
    """Runs a program in this one's place. Windows has no such thing, so there it waits, and exits as that does."""
    if sys.platform != "win32":
        os.execv(path, arguments)
    signal.signal(signal.SIGINT, lambda *_: None)  # The program gets Ctrl-C too, and decides.
    status = subprocess.call([path, *arguments[1:]])
    sys.exit(status - (status >> 31 << 32))  # Python takes it as a signed number.
