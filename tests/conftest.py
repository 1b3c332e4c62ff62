import os
import signal
import sys
import tempfile
import types
import zlib
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reports usage over the network by default,
sys.modules["openvino_telemetry"] = None  # and so does OpenVINO, unless this import fails.


class _Absent(types.ModuleType):
    """Stands for a package that is not installed. A test that uses it is skipped from there on."""

    def __getattr__(self, name):
        if name.startswith("_") and name not in ("__path__", "__version__"):
            raise AttributeError(name)
        pytest.skip(f"{self.__name__} is not installed", allow_module_level=True)


sys.modules.update({name: _Absent(name) for name in ("onnxruntime", "re2") if not find_spec(name)})
if not isinstance(onnxruntime := import_module("onnxruntime"), _Absent):
    onnxruntime.set_default_logger_severity(4)  # Under Wine it crashes as it prints a warning.

# A shell's background job ignores Ctrl-C, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Tests neither read nor fill the user's own cache.
_cache = tempfile.TemporaryDirectory(prefix="jitort-tests-", ignore_cleanup_errors=True)
os.environ["JITORT_CACHE_DIR"] = _cache.name


@pytest.fixture(autouse=True)
def cache_dir(monkeypatch):
    """Each test starts with an empty cache, so that what it compiles does not depend on the tests before it."""
    # Windows keeps the files that are still mapped.
    with tempfile.TemporaryDirectory(dir=_cache.name, ignore_cleanup_errors=True) as folder:
        monkeypatch.setenv("JITORT_CACHE_DIR", folder)
        yield folder


@pytest.fixture(autouse=True)
def seeded(request):
    """A test's random numbers do not depend on the tests before it."""
    from support import RANDOM

    RANDOM.bit_generator.state = np.random.default_rng(zlib.crc32(request.node.name.encode())).bit_generator.state


def pytest_collection_finish():
    """The tests have imported the stand-in, and the commands must not take it for the package."""
    if isinstance(onnxruntime, _Absent):
        del sys.modules["onnxruntime"]


def pytest_addoption(parser):
    parser.addoption("--guard-pages", action="store_true", help="put unreadable pages around every buffer")
    parser.addoption("--renew-listings", action="store_true", help="rewrite the listings in docs/architecture.md")


@pytest.fixture(autouse=True)
def guarded(request):
    if not request.config.getoption("--guard-pages"):
        yield
        return
    from fuzz.guard_pages import guard_pages

    with guard_pages():
        yield
