"""Times a step of silero_vad from C, on onnxruntime's libonnxruntime and on jitort's. It needs Linux, and gcc.

One program runs on both, in turns. A step makes its tensors, runs, reads the result and releases all. Each figure is
the median of the rounds.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from command import positive
from recipes import FOLDER, obtain

from jitort.capi.library import write_library
from jitort.capi.table import SLOT_OF
from jitort.tools.differences import overall_difference

TOLERANCE = 1e-4


def build(folder: Path) -> Path:
    slots = [f"-DSLOT_{name}={slot}" for name, slot in SLOT_OF.items()]
    source, program = Path(__file__).with_suffix(".c"), folder / "c_api"
    subprocess.run(["gcc", "-std=gnu11", "-O2", *slots, source, "-o", program, "-ldl", "-lm"], check=True)
    return program


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--threads", type=positive, default=1, help="for each engine (default: 1)")
    parser.add_argument("--rounds", type=positive, default=7, help="turns for each engine (default: 7)")
    parser.add_argument("--steps", type=positive, default=10_000, help="in each turn (default: 10000)")
    parser.add_argument("--model", type=Path, help="default: silero_vad, which is fetched once")
    options = parser.parse_args()
    if not (spec := find_spec("onnxruntime")) or not spec.origin:
        parser.error("onnxruntime is not installed")
    model = options.model or obtain("silero_vad", FOLDER)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        libraries = {
            "onnxruntime": next(Path(spec.origin).parent.glob("capi/libonnxruntime.so.*")),
            "jitort": write_library(folder),
        }
        program, times, states = build(Path(folder)), {engine: [] for engine in libraries}, {}
        for _ in range(options.rounds):
            for engine, library in libraries.items():
                printed = subprocess.check_output([program, library, model, str(options.threads), str(options.steps)])
                microseconds, *state = map(float, printed.split())
                times[engine].append(microseconds)
                states[engine] = [np.array(state, np.float32)]
    if (difference := overall_difference(states["jitort"], states["onnxruntime"])) > TOLERANCE:
        sys.exit(f"jitort's state differs from onnxruntime's by {difference:.1e}, over {TOLERANCE:.0e}")
    theirs, ours = map(statistics.median, times.values())
    print(f"onnxruntime {theirs:.1f} µs, jitort {ours:.1f} µs a step: {theirs / ours:.2f} times as fast")
    return 0


if __name__ == "__main__":
    sys.exit(main())
