"""The `jitort` command. Each subcommand is a module with a docstring, `add_arguments(parser)` and `run(arguments)`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from typing import NoReturn

from jitort.cli import cache, execute, warmup
from jitort.ir.errors import Error

COMMANDS = {"exec": execute, "warmup": warmup, "cache": cache}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see `{self.prog} --help`)\n")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="jitort", description="A JIT compiler and runtime for ONNX models on CPUs.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    arguments = parser.parse_args(argv)
    try:
        COMMANDS[arguments.command].run(arguments)
    except Error as error:
        if arguments.command == "exec":  # The program's own failure keeps its traceback.
            raise
        print(f"jitort {arguments.command}: {error.cause}", file=sys.stderr)
        return 1
    return 0
