"""Cache entries, peak memory and the float mode behave alike on every system."""

import ctypes
import os
import sys

import numpy as np
import pytest

from jitort.runtime.cache.folder import Folder
from jitort.runtime.system.float_mode import DefaultFloatMode
from jitort.runtime.system.libraries import ARCHITECTURE, C_LIBRARY
from jitort.runtime.system.mapping import page_out
from jitort.runtime.system.usage import peak_memory

NAME, OTHER = (f"weights/{n:032x}" for n in range(2))
CONTENT = b"\r\n\n\x1a\0" * 100_000  # Windows' text mode would change it.


@pytest.fixture
def folder(tmp_path):
    folder = Folder(str(tmp_path / "a café"), 1 << 30)
    assert all(folder.write(name, [CONTENT], len(CONTENT)) for name in (NAME, OTHER))
    return folder


def test_entries_keep_their_bytes(folder):
    mapped = folder.map(NAME)
    page_out(mapped)
    assert folder.read(NAME) == mapped.tobytes() == CONTENT


def test_a_mapped_entry_is_no_obstacle(folder):
    mapped = folder.map(NAME)
    folder.write(NAME, [CONTENT], len(CONTENT))
    folder.trim(0)
    assert folder.failure is None and folder.read(OTHER) is None and mapped.tobytes() == CONTENT
    del mapped
    folder.trim(0)
    assert not folder.entries()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="This system has no pipes in folders")
def test_a_pipe_in_place_of_an_entry_is_a_miss(folder):
    os.unlink(f"{folder.path}/{NAME}")
    os.mkfifo(f"{folder.path}/{NAME}", 0o600)
    assert folder.read(NAME) is None


def test_peak_memory_counts_what_was_freed():
    np.ones(50 << 20, np.uint8)
    assert 50 << 20 < peak_memory() < 1 << 40


def test_the_default_float_mode_is_set_and_undone():
    upward = 0x200 if sys.platform == "win32" else 0x800 if ARCHITECTURE == "x86_64" else 0x400000
    one, tiny = ctypes.c_double(1).value, 2.0**-80
    assert C_LIBRARY.fesetround(upward) == 0
    try:
        with DefaultFloatMode():
            within = one + tiny
        after = one + tiny
    finally:
        C_LIBRARY.fesetround(0)
    assert within == 1 < after
