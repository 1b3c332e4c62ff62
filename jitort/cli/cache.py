"""Show what the cache holds, drop a part of it, or empty it."""

from __future__ import annotations

import argparse
import os
from typing import Any

from jitort.cli.arguments import add_json
from jitort.cli.printing import megabytes, print_json, print_line, print_table
from jitort.ir.errors import Fail, InvalidArgument
from jitort.ir.model_files import MODEL, ModelFiles
from jitort.runtime.cache import catalog, pruning
from jitort.runtime.cache.catalog import About
from jitort.runtime.cache.configuration import CACHE_DIR, NO_FOLDER, cache_folder
from jitort.runtime.cache.folder import KINDS, Folder, Listed
from jitort.runtime.cache.keys import is_current, versions
from jitort.tools.terminal import working

_SHOWN_DIGITS = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["info", "prune", "clear"], help="show what is there, or remove some or all")
    about = "to prune: a file, or a name or hash that `info` shows (default: what other versions of jitort left)"
    parser.add_argument("models", nargs="*", metavar="MODEL", help=about)
    parser.add_argument("--cache-dir", metavar="DIR", default="", help="default: JITORT_CACHE_DIR, or the user's own")
    add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    if arguments.models and arguments.action != "prune":
        raise InvalidArgument(f"`{arguments.action}` takes no model. `jitort cache prune MODEL` drops one")
    folder = cache_folder({CACHE_DIR: arguments.cache_dir})
    if folder is None:
        if arguments.json:
            return print_json({"folder": None, "limit": 0, **_totals([]), "models": []})
        return print_line(f"There is no cache: {NO_FOLDER}")
    folder.may_change = False  # Looking at an entry is no use of it.
    if arguments.action == "info":
        return _show(folder, arguments.json)
    try:
        with working("removing"):
            removed = _remove(folder, arguments.action, arguments.models)
    except OSError as error:
        raise Fail(f"Cannot {arguments.action} the cache in {folder.path}: {error.strerror}") from None
    totals, in_use = _totals(removed), folder.sweep()
    if arguments.json:
        return print_json({"folder": folder.path, "limit": folder.limit, **totals, "bytes_in_use": in_use})
    print_line(f"Removed {len(removed)} entries, {megabytes(totals['bytes'])}, from {folder.path}")
    if in_use:
        print_line(f"{megabytes(in_use)} stay on disk while running programs use them. Run this again afterwards")


def _remove(folder: Folder, action: str, models: list[str]) -> list[Listed]:
    if action == "clear":
        return folder.trim(0)
    if not models:
        return pruning.drop_other_versions(folder)
    held = list(catalog.models_in(folder))
    return pruning.drop_models(folder, {about.key for model in models for about in _matches(held, model)})


def _matches(held: list[About], model: str) -> list[About]:
    """A file goes by its contents, since many are called model.onnx. One that has changed goes by its name."""
    digest = ModelFiles(model).digest(MODEL) if os.path.isfile(model) else model
    found = [about for about in held if len(digest) >= _SHOWN_DIGITS and about.digests[0].startswith(digest)]
    if not (found := found or [about for about in held if about.name == model]):
        raise InvalidArgument(f"The cache holds no model {model!r}. `jitort cache info` lists those that it does")
    if len(hashes := sorted({about.digests[0][:_SHOWN_DIGITS] for about in found})) > 1:
        raise InvalidArgument(f"Several models are called {model!r}. Name one by its hash: {', '.join(hashes)}")
    return found


def _show(folder: Folder, as_json: bool) -> None:
    entries = folder.entries()
    totals, sizes = _totals(entries), {entry.name: entry.size for entry in entries}
    models = [_model(folder, about, sizes) for about in sorted(catalog.models_in(folder), key=lambda each: each.name)]
    stale = sum(entry.size for entry in pruning.of_other_versions(folder))
    if as_json:
        report = {"folder": folder.path, "limit": folder.limit, **totals, "models": models}
        return print_json(report | {"bytes_of_other_versions": stale, "ignored": folder.ignored or None})
    print_line(f"{folder.path}: {megabytes(totals['bytes'])} of at most {megabytes(folder.limit)}")
    kinds = totals["kinds"].items()
    print_table(([kind, f"{each['entries']} entries", megabytes(each["bytes"])] for kind, each in kinds), "<>>")
    if models:
        print()
        print_table([["model", "hash", "target", "stages", "size", "warmed up for", ""], *map(_row, models)], "<<<>><<")
    if stale:
        print_line(f"Other versions left {megabytes(stale)}, which `jitort cache prune` removes")
    if folder.ignored:
        print_line(folder.ignored)


def _model(folder: Folder, about: About, sizes: dict[str, int]) -> dict[str, Any]:
    names = pruning.entries_of(folder, [about])
    return {
        "name": about.name,
        "hash": about.digests[0],
        "target": about.target,
        "stages": sum(name.startswith("stages/") for name in names),
        "bytes": sum(sizes.get(name, 0) for name in names),
        "warmups": catalog.warmups_of(folder, about.key),
        "versions": about.versions,
        "is_current": is_current(about.key),
    }


def _row(model: dict[str, Any]) -> list[object]:
    others = ", ".join(f"{name} {each}" for name, each in model["versions"].items() if versions().get(name) != each)
    figures = model["stages"], megabytes(model["bytes"])
    warmed = catalog.in_words(model["warmups"]) or "-"
    return [
        model["name"],
        model["hash"][:_SHOWN_DIGITS],
        model["target"],
        *figures,
        warmed,
        others and f"from {others}",
    ]


def _totals(entries: list[Listed]) -> dict[str, Any]:
    sizes = {kind: [entry.size for entry in entries if entry.kind == kind] for kind in KINDS}
    kinds = {kind: {"entries": len(each), "bytes": sum(each)} for kind, each in sizes.items()}
    return {"bytes": sum(entry.size for entry in entries), "kinds": kinds}
