"""Where the cache lies and how it is used, from a session's config entries or else from the environment."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from jitort.ir.errors import InvalidArgument
from jitort.runtime.cache.folder import Folder

CACHE_DIR, CACHE_SIZE, CACHE_ONLY = "jitort.cache_dir", "jitort.cache_size", "jitort.cache_only"

_DEFAULT_SIZE = "10G"
_SHIFTS = {"": 0, "K": 10, "M": 20, "G": 30, "T": 40}


def cache_folder(config: Mapping[str, str]) -> Folder:
    """Its limit is 0 if the cache is switched off."""
    size = _setting(config, CACHE_SIZE) or _DEFAULT_SIZE
    if not (match := re.fullmatch(r"([0-9]+)([KMGT]?)B?", size.upper())):
        raise InvalidArgument(f"The cache's size must be like 0, 500M or 10G, and is {size!r}")
    return Folder(_setting(config, CACHE_DIR) or _users_folder(), int(match[1]) << _SHIFTS[match[2]])


def may_compile(config: Mapping[str, str]) -> bool:
    value = _setting(config, CACHE_ONLY)
    if value not in ("", "0", "1"):
        raise InvalidArgument(f"{CACHE_ONLY} and JITORT_CACHE_ONLY must be 0 or 1, and one is {value!r}")
    return value != "1"


def _setting(config: Mapping[str, str], key: str) -> str:
    return config.get(key) or os.environ.get(key.upper().replace(".", "_"), "")


def _users_folder() -> str:
    from platformdirs import user_cache_dir

    return user_cache_dir("jitort")
