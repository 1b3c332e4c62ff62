"""The process that startup.py measures: `first_result.py ENGINE MODEL THREADS FEED.npz REPORT`.

It imports only numpy before the clock starts, so that neither engine pays for the other.
"""

import importlib
import os
import pickle
import re
import sys
import time
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def main(engine: str, model: str, threads: str, feed_file: str, report: str) -> None:
    feeds = dict(np.load(feed_file))
    began = time.perf_counter()
    module = importlib.import_module(engine)
    options = module.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = int(threads), 4
    session = module.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    outputs = session.run(None, feeds)
    seconds = time.perf_counter() - began

    peak_kilobytes = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    compiled = engine == "jitort" and session.cache_info().compilations > 0
    Path(report).write_bytes(pickle.dumps((seconds, int(peak_kilobytes) * 1024, compiled, outputs)))


if __name__ == "__main__":
    main(*sys.argv[1:])
