"""Which entries belong to which model, and removing them by that."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from jitort.runtime.cache.catalog import About, models_in, stages_of, warmups_of
from jitort.runtime.cache.disk import kernel_name, weight_names
from jitort.runtime.cache.folder import Folder, Listed
from jitort.runtime.cache.keys import is_current
from jitort.runtime.cache.records import decode

_RECORD_BYTES = 1 << 12  # for the record of the warm-up, which comes last


def entries_of(folder: Folder, models: Iterable[About], with_kernels: bool = True) -> set[str]:
    """Their names. The weights and kernels of another version's stages cannot be told."""
    names = set()
    for about in models:
        stages = stages_of(folder, about.key)
        names |= {*stages, about.locations, *(f"sources/{digest}" for digest in about.digests)}
        names |= {f"models/{about.key}{suffix}" for suffix in ("", ".about", ".warmups")}
        for stage in map(decode, filter(None, map(folder.read, stages if is_current(about.key) else ()))):
            names.update(weight_names(stage))
            names.update(kernel_name(call.kernel) for call in stage.calls.values() if with_kernels)
    return names


def drop_models(folder: Folder, keys: Collection[str]) -> list[Listed]:
    """What other models share with them stays."""
    held = list(models_in(folder))
    names = entries_of(folder, [about for about in held if about.key in keys])
    names -= entries_of(folder, [about for about in held if about.key not in keys])
    return folder.trim(0, lambda entry: entry.name in names)


def of_other_versions(folder: Folder) -> list[Listed]:
    sources = {f"sources/{each}" for about in models_in(folder) if is_current(about.key) for each in about.digests}

    def is_stale(entry: Listed) -> bool:
        return entry.name not in sources if entry.kind == "sources" else not is_current(entry.name.split("/")[1])

    return list(filter(is_stale, folder.entries()))


def drop_other_versions(folder: Folder) -> list[Listed]:
    return folder.trim(0, set(of_other_versions(folder)).__contains__)


def make_room(folder: Folder, key: str) -> int | None:
    """Evicts, and spares that model and all that are warmed up. If those pass the limit, it only gives their bytes."""
    limit = folder.limit - _RECORD_BYTES
    if folder.usage() <= limit:
        return None
    current = (about for about in models_in(folder) if is_current(about.key))
    warmed = [about for about in current if about.key == key or warmups_of(folder, about.key)]
    spared = entries_of(folder, warmed, with_kernels=False)
    if (needed := folder.usage(lambda entry: entry.name in spared)) > limit:
        return needed
    folder.evict(lambda entry: entry.name not in spared)
    return None
