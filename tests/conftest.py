import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reports usage over the network by default,
sys.modules["openvino_telemetry"] = None  # and so does OpenVINO, unless this import fails.
