"""The `jitort` command.

Each subcommand is a module with a docstring, `add_arguments(parser)` and `run(arguments)`, which may return a status.
"""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from jitort.cli import bench, cache, check, execute, explain, export, library, run, warmup
from jitort.cli.printing import print_note
from jitort.ir.errors import Error
from jitort.runtime.system.files import is_unread
from jitort.runtime.version import __version__
from jitort.tools.engines import reason
from jitort.tools.terminal import printable

_INTERRUPTED, _UNREAD = 130, 141  # as shells report SIGINT and SIGPIPE

COMMANDS = {
    "run": run,
    "bench": bench,
    "check": check,
    "explain": explain,
    "exec": execute,
    "warmup": warmup,
    "cache": cache,
    "export": export,
    "library": library,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)} (see `{self.prog} --help`)\n")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="jitort", description="A JIT compiler and runtime for ONNX models on CPUs.")
    parser.add_argument("--version", action="version", version=f"jitort {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    arguments = parser.parse_args(argv)
    try:
        if arguments.command == "exec":  # The program's own failure keeps its traceback.
            execute.run(arguments)
            return 0
        return _run(arguments)
    except KeyboardInterrupt:
        return _INTERRUPTED


def _run(arguments: argparse.Namespace) -> int:
    try:
        status = COMMANDS[arguments.command].run(arguments)
        sys.stdout.flush()
        return status or 0
    except (Error, OSError, MemoryError) as error:
        if isinstance(error, OSError) and is_unread(error):  # As after `| head`.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again on exit.
            return _UNREAD
        print_note(arguments.command, reason(error))
        return 1
