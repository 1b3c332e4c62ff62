"""Make a libonnxruntime that runs on this environment's jitort, and print its path."""

from __future__ import annotations

import argparse
import os
import sys

from jitort.cli.printing import print_note
from jitort.ir.errors import Fail


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output-dir", metavar="DIR", help="default: lib/jitort in this Python environment")


def run(arguments: argparse.Namespace) -> None:
    from jitort.capi.library import default_folder, link_into_stand_in, write_library
    from jitort.runtime.system.embedding import python_library

    folder = arguments.output_dir or default_folder()
    try:
        path = write_library(folder)
    except OSError as error:
        raise Fail(f"Cannot write the library in {folder}: {error.strerror}. --output-dir names another") from None
    if not arguments.output_dir:
        try:
            link_into_stand_in(path)
        except OSError as error:
            print_note("library", f"Programs under `jitort exec` will not find it: {error}")
    name, is_there = python_library()
    if not is_there:
        print_note("library", f"This Python has no {name}. Until that is installed, only Python programs can use this")
    sys.stdout.flush()
    sys.stdout.buffer.write(os.fsencode(path) + b"\n")  # Scripts read it, so nothing is escaped.
