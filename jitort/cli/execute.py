"""Run a Python program with jitort in onnxruntime's place."""

from __future__ import annotations

import argparse
import os
import runpy
import shutil
import sys
import sysconfig
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec

from jitort.compat import SITE, install_as_onnxruntime
from jitort.runtime.system.processes import become


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", dest="is_module", action="store_true", help="SCRIPT is a module's name, as in python -m")
    parser.add_argument(
        "program", nargs=argparse.PARSER, metavar="SCRIPT", help="a script or a command, and its own arguments"
    )


def run(arguments: argparse.Namespace) -> None:
    script = arguments.program[0]
    sys.argv = arguments.program
    is_command = not arguments.is_module and _is_command(script)
    home = sysconfig.get_path("scripts") if is_command else os.path.dirname(os.path.realpath(script))
    sys.path[0] = os.getcwd() if arguments.is_module else home
    install_as_onnxruntime()
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [SITE, os.environ.get("PYTHONPATH")]))  # for its children
    if arguments.is_module:
        if not _is_module(script):
            sys.exit(f"jitort exec: there is no module {script!r}")
        runpy.run_module(script, run_name="__main__", alter_sys=True)
    elif is_command:
        _run_command(script)
    else:
        entry = os.path.join(script, "__main__.py") if os.path.isdir(script) else script
        if not os.path.exists(entry):
            sys.exit(f"jitort exec: there is no script {entry!r}")
        runpy.run_path(script, run_name="__main__")


def _is_command(name: str) -> bool:
    if os.path.isdir(name):  # A project's folder often has the name of its command.
        return not os.path.exists(os.path.join(name, "__main__.py")) and bool(_console_scripts(name))
    return not os.path.exists(name)


def _console_scripts(name: str) -> list[EntryPoint]:
    return list(entry_points(group="console_scripts", name=name))


def _run_command(name: str) -> None:
    """A console script of this environment runs in this process. Any other command finds jitort by PYTHONPATH."""
    if found := _console_scripts(name):
        sys.exit(found[0].load()())
    if not (path := shutil.which(name)):
        sys.exit(f"jitort exec: there is no script {name!r}, and no such command")
    become(path, sys.argv)


def _is_module(name: str) -> bool:
    try:
        return not name.startswith(".") and find_spec(name) is not None
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            return False
        raise  # Its package is there, and fails to import something else.
