"""The C API's native code, loaded into this process when this module is imported."""

from __future__ import annotations

import ctypes
from typing import Any

from jitort.capi.layout import Shared
from jitort.capi.table import SLOT_COUNT, stub_name
from jitort.ir import errors
from jitort.ir.compiled.image import Image
from jitort.ir.compiled.structs import Words
from jitort.loader import compiling
from jitort.runtime.cache.configuration import cache_folder
from jitort.runtime.cache.disk import DiskStore
from jitort.runtime.cache.prebuilt import prebuilt_c_api
from jitort.runtime.execution.driver import python_functions
from jitort.runtime.execution.store import MemoryStore
from jitort.runtime.system.functions import function_address
from jitort.runtime.system.libraries import ARCHITECTURE
from jitort.runtime.system.loading import LoadedImage


def for_ever(thing: Any) -> Any:
    """Clients call while Python shuts down and after, so what native code reads must outlive even this module."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


def function_at(address: int, parameter_count: int) -> Any:
    """A C function of words. It is called without Python's lock."""
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * parameter_count)(address)


def _image() -> Image:
    if found := prebuilt_c_api(ARCHITECTURE):
        return found
    try:
        function_address("aligned_alloc")
    except errors.Fail:
        raise errors.NotImplemented("This system lacks the C API, which libraries of custom operators call") from None
    key, folder = f"capi-{ARCHITECTURE}", cache_folder({})
    store = DiskStore(folder, None) if folder and folder.limit else MemoryStore()
    return store.find_code(key) or store.ensure_code(key, lambda: compiling(_build))


def _build() -> Image:
    from jitort.capi.native.build import build_core

    return build_core(ARCHITECTURE)


SHARED: Shared = for_ever(Shared.new())
API: Words = for_ever(Words.new([0] * SLOT_COUNT))
_IMAGE = _image()
_LOADED = for_ever(LoadedImage(_IMAGE, python_functions(_IMAGE) | {"shared_state": SHARED.address, "api": API.address}))

NATIVE: dict[str, int] = {name: _LOADED.address(name) for name in _IMAGE.exports}
API_BASE: Words = for_ever(Words.new([NATIVE["get_api"], NATIVE["get_version_string"]]))
for _slot in range(SLOT_COUNT):
    API[_slot] = NATIVE[stub_name(_slot)]
