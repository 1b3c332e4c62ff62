import os
import signal
import sys
import tempfile

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reports usage over the network by default,
sys.modules["openvino_telemetry"] = None  # and so does OpenVINO, unless this import fails.

# A shell's background job ignores Ctrl-C, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Tests neither read nor fill the user's own cache.
_cache = tempfile.TemporaryDirectory(prefix="jitort-tests-")
os.environ["JITORT_CACHE_DIR"] = _cache.name


@pytest.fixture(autouse=True)
def cache_dir(monkeypatch):
    """Each test starts with an empty cache, so that what it compiles does not depend on the tests before it."""
    with tempfile.TemporaryDirectory(dir=_cache.name) as folder:
        monkeypatch.setenv("JITORT_CACHE_DIR", folder)
        yield folder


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
