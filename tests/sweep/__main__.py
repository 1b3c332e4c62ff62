"""python -m tests.sweep SEED [OPERATOR ...]"""

import argparse
import faulthandler
import os
import sys
import tempfile

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

from .compare import sweep
from .operators import MAKERS

parser = argparse.ArgumentParser(description="Compare single operators with onnxruntime.")
parser.add_argument("seed", type=int, help="an odd seed leaves shapes open, and feeds every input")
parser.add_argument("operators", nargs="*", help="all of them by default")
parser.add_argument("--count", type=int, default=20, help="nodes for each operator")
arguments = parser.parse_args()
if unknown := set(arguments.operators) - set(MAKERS):
    parser.error(f"no nodes are generated for {', '.join(sorted(unknown))}")

faulthandler.enable()
onnxruntime.set_default_logger_severity(4)
failed = False
with tempfile.TemporaryDirectory() as os.environ["JITORT_CACHE_DIR"]:
    for operator in arguments.operators or MAKERS:
        count, differences = sweep(operator, arguments.seed, arguments.count)
        print(f"{operator}: {len(differences)} of {count} differ", *differences, sep="\n  ", flush=True)
        failed |= bool(differences)
sys.exit(failed)
