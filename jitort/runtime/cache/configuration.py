"""Where the cache lies and how it is used, from a session's config entries or else from the environment."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from jitort.ir.errors import InvalidArgument
from jitort.runtime.cache.folder import Folder

CACHE_DIR, CACHE_SIZE = "jitort.cache_dir", "jitort.cache_size"
CACHE_ONLY, CACHE_WEIGHTS = "jitort.cache_only", "jitort.cache_weights"
NO_FOLDER = "the user has no home folder, and JITORT_CACHE_DIR names no other"

_DEFAULT_SIZE = "10G"
_SHIFTS = {"": 0, "K": 10, "M": 20, "G": 30, "T": 40}


def cache_folder(config: Mapping[str, str]) -> Folder | None:
    """Its limit is 0 if the cache is switched off. There is none if it would lie in a home that the user lacks."""
    size = _setting(config, CACHE_SIZE) or _DEFAULT_SIZE
    if not (match := re.fullmatch(r"([0-9]+)([KMGT]?)B?", size.upper())):
        raise InvalidArgument(f"The cache's size must be like 0, 500M or 10G, and is {size!r}")
    path = os.path.expanduser(_setting(config, CACHE_DIR) or _users_folder())
    return None if path.startswith("~") else Folder(path, int(match[1]) << _SHIFTS[match[2]])


def may_compile(config: Mapping[str, str]) -> bool:
    return not _is_on(config, CACHE_ONLY)


def stores_any_weights(config: Mapping[str, str]) -> bool:
    """Whether even weights that came in memory may be written to the cache."""
    return _is_on(config, CACHE_WEIGHTS)


def _is_on(config: Mapping[str, str], key: str) -> bool:
    value = _setting(config, key)
    if value not in ("", "0", "1"):
        raise InvalidArgument(f"{key} and {_variable(key)} must be 0 or 1, and one is {value!r}")
    return value == "1"


def _setting(config: Mapping[str, str], key: str) -> str:
    return config.get(key) or os.environ.get(_variable(key), "")


def _variable(key: str) -> str:
    return key.upper().replace(".", "_")


def _users_folder() -> str:
    from platformdirs import user_cache_dir

    try:
        return user_cache_dir("jitort", appauthor=False)
    except RuntimeError:  # There is no home. Older versions leave the ~ in the path instead.
        return "~"
