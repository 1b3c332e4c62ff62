import os
import sys
import tempfile

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reports usage over the network by default,
sys.modules["openvino_telemetry"] = None  # and so does OpenVINO, unless this import fails.

# Tests neither read nor fill the user's own cache.
_cache = tempfile.TemporaryDirectory(prefix="jitort-tests-")
os.environ["JITORT_CACHE_DIR"] = _cache.name
