"""Show what the cache holds, or empty it."""

from __future__ import annotations

import argparse

from jitort.cli.arguments import add_json
from jitort.cli.printing import megabytes, print_json, print_line, print_table, working
from jitort.ir.errors import Fail
from jitort.runtime.cache.configuration import CACHE_DIR, NO_FOLDER, cache_folder
from jitort.runtime.cache.folder import KINDS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["info", "clear"], help="show what is there, or remove it")
    parser.add_argument("--cache-dir", metavar="DIR", default="", help="default: JITORT_CACHE_DIR, or the user's own")
    add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    folder = cache_folder({CACHE_DIR: arguments.cache_dir})
    if folder is None:
        if arguments.json:
            kinds = {kind: {"entries": 0, "bytes": 0} for kind in KINDS}
            return print_json({"folder": None, "limit": 0, "bytes": 0, "kinds": kinds})
        return print_line(f"There is no cache: {NO_FOLDER}")
    entries = folder.entries()
    total = sum(entry.size for entry in entries)
    sizes = {kind: [entry.size for entry in entries if entry.kind == kind] for kind in KINDS}
    if arguments.action == "clear":
        try:
            with working("clearing"):
                folder.trim(0)
        except OSError as error:
            raise Fail(f"Cannot clear the cache in {folder.path}: {error.strerror}") from None
    if arguments.json:
        kinds = {kind: {"entries": len(each), "bytes": sum(each)} for kind, each in sizes.items()}
        print_json({"folder": folder.path, "limit": folder.limit, "bytes": total, "kinds": kinds})
    elif arguments.action == "clear":
        print_line(f"Removed {len(entries)} entries, {megabytes(total)}, from {folder.path}")
    else:
        print_line(f"{folder.path}: {megabytes(total)} of at most {megabytes(folder.limit)}")
        print_table(([kind, f"{len(each)} entries", megabytes(sum(each))] for kind, each in sizes.items()), "<>>")
