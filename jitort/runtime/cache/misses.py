"""Finds out why a folder lacks something, and what would cure that."""

from __future__ import annotations

import os

from jitort.runtime.cache.catalog import About, in_words, models_in, warmups_of
from jitort.runtime.cache.configuration import CACHE_WEIGHTS
from jitort.runtime.cache.folder import Folder

WARM_AGAIN = "Run `jitort warmup` again"
IN_MEMORY = (
    "Weights that came in memory are stored only on request: by `jitort.warmup` with the same model and options, or by "
    f"a session with {CACHE_WEIGHTS} or JITORT_CACHE_WEIGHTS set to 1"
)


def why_model_is_missing(folder: Folder, wanted: About, may_be_stored: bool) -> str:
    """Of a model's digests, only the first need be known."""
    held = list(models_in(folder))
    if trouble := trouble_in(folder):
        return trouble
    same = [about for about in held if about.digests[0] == wanted.digests[0]]
    if not may_be_stored and not same:
        return IN_MEMORY
    if not os.path.isdir(folder.path):
        return "There is no such folder. Set JITORT_CACHE_DIR to the one that `jitort warmup` filled"
    if same:
        if differences := min((_differences(about, wanted) for about in same), key=len):
            cure = "Warm it up as it is served" if may_be_stored else IN_MEMORY
            return f"It holds the model only {' and '.join(differences)}. {cure}"
        return f"An entry has been evicted or removed. {WARM_AGAIN}"
    if any(about.name == wanted.name for about in held):
        return f"It holds a {wanted.name} with other contents. {WARM_AGAIN}"
    return "The model has not been warmed up there. `jitort warmup` adds it"


def why_stage_is_missing(folder: Folder, key: str, lacks_weights: bool) -> str:
    if trouble := trouble_in(folder):
        return trouble
    if lacks_weights:
        return f"Its weights have been evicted or removed. {WARM_AGAIN}"
    if warmups := warmups_of(folder, key):
        return (
            f"The model was warmed up for {in_words(warmups)}. Unless it refuses these inputs, widen --dim or give "
            "--inputs like them. If they lie within the sizes, `jitort warmup --verify` lists entries that have gone"
        )
    return "The model has not been warmed up. `jitort warmup MODEL --dim NAME=LOW:HIGH` compiles ahead of time"


def trouble_in(folder: Folder) -> str:
    if folder.ignored:
        return folder.ignored
    return f"The entry {folder.damaged} is damaged. {WARM_AGAIN}" if folder.damaged else ""


def _differences(held: About, wanted: About) -> list[str]:
    found = [f"for the CPU {held.target}"] * (held.target != wanted.target)
    for name, version in wanted.versions.items():
        if held.versions.get(name) != version:
            found.append(f"from {name} {held.versions.get(name, 'of no known version')}, where this is {version}")
    found += ["with other session options or initializers, or in another precision"] * (held.options != wanted.options)
    return found + ["with other external data"] * (len(wanted.digests) > 1 and held.digests != wanted.digests)
