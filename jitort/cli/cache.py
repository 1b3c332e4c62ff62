"""Show what the cache holds, or empty it."""

from __future__ import annotations

import argparse

from jitort.ir.errors import Fail
from jitort.runtime.cache.configuration import CACHE_DIR, cache_folder
from jitort.runtime.cache.folder import KINDS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["info", "clear"])
    parser.add_argument("--cache-dir", metavar="DIR", default="")


def run(arguments: argparse.Namespace) -> None:
    folder = cache_folder({CACHE_DIR: arguments.cache_dir})
    entries = folder.entries()
    total = _megabytes(sum(entry.size for entry in entries))
    if arguments.action == "clear":
        try:
            folder.trim(0)
        except OSError as error:
            raise Fail(f"Cannot clear the cache in {folder.path}: {error.strerror}") from None
        print(f"Removed {len(entries)} entries, {total}, from {folder.path}")
        return
    print(f"{folder.path}: {total} of at most {_megabytes(folder.limit)}")
    for kind in KINDS:
        sizes = [entry.size for entry in entries if entry.kind == kind]
        print(f"{kind:8} {len(sizes):6} entries {_megabytes(sum(sizes)):>12}")


def _megabytes(size: int) -> str:
    return f"{size / (1 << 20):,.1f} MB"
