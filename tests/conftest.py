import os
import sys
import tempfile

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reports usage over the network by default,
sys.modules["openvino_telemetry"] = None  # and so does OpenVINO, unless this import fails.

# Tests neither read nor fill the user's own cache.
_cache = tempfile.TemporaryDirectory(prefix="jitort-tests-")
os.environ["JITORT_CACHE_DIR"] = _cache.name


@pytest.fixture(autouse=True)
def cache_dir(monkeypatch):
    """Each test starts with an empty cache, so that what it compiles does not depend on the tests before it."""
    with tempfile.TemporaryDirectory(dir=_cache.name) as folder:
        monkeypatch.setenv("JITORT_CACHE_DIR", folder)
        yield folder
