"""Times exported models from C: their first result beside onnxruntime's, and their later runs beside the JIT's.

The first result is counted from before the process is made, with the files in the page cache. Both C programs come
from export.c, and onnxruntime's is linked to the library in its wheel. The exported outputs must have the JIT's bits.
Each figure is the median of the rounds. Without names it runs minilm_1x16. It prints a Markdown table, and needs Linux
and gcc.
"""

import json
import os
import statistics
import struct
import subprocess
import sys
import tempfile
import time
import timeit
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from caches import filled
from cases import CASES, Feeds
from command import make_parser, select
from models import gather
from recipes import FOLDER
from startup import NoFigure, print_cells

import jitort
from jitort.capi.table import SLOT_OF
from jitort.ir import dtypes
from jitort.tools.differences import overall_difference

BURST_SECONDS = 0.3
HEADINGS = "library, KB", "onnxruntime's first, ms", "first, ms", "ratio", "JIT's run, ms", "run, ms", "ratio"


class Result(NamedTuple):
    first: float
    later: float
    outputs: list[np.ndarray]


def build(folder: Path, session: jitort.InferenceSession, outputs: list[np.ndarray]) -> None:
    def listed(items: list[str] | list[int]) -> str:
        return f"{{{json.dumps(items)[1:-1]}}}"

    (folder / "names.h").write_text(
        f"static const char *INPUTS[] = {listed([each.name for each in session.get_inputs()])};\n"
        f"static const char *OUTPUTS[] = {listed([each.name for each in session.get_outputs()])};\n"
        f"static const size_t OUTPUT_BYTES[] = {listed([each.nbytes for each in outputs])};\n"
        + "".join(f"#define SLOT_{name} {slot}\n" for name, slot in SLOT_OF.items())
    )
    peer = next(Path(find_spec("onnxruntime").origin).parent.glob("capi/libonnxruntime.so.*"))
    (folder / "libonnxruntime.so.1").symlink_to(peer)
    common = ["gcc", "-std=gnu11", "-O2", Path(__file__).with_suffix(".c").resolve(), "-I.", "-Wl,-rpath,$ORIGIN"]
    subprocess.run([*common, "-DEXPORTED", "-L.", "-lnet", "-o", "exported"], cwd=folder, check=True)
    subprocess.run([*common, "libonnxruntime.so.1", "-o", "onnxruntime"], cwd=folder, check=True)


def packed(array: np.ndarray) -> bytes:
    head = dtypes.from_numpy(array.dtype).code, array.ndim, array.nbytes, *array.shape
    return np.array(head, np.int64).tobytes() + array.tobytes()


def start(program: Path, model: Path, threads: int, runs: int, like: list[np.ndarray]) -> Result:
    with program.with_name("inputs").open("rb") as inputs:
        began = time.monotonic()
        done = subprocess.run([program, model, str(threads), str(runs)], stdin=inputs, capture_output=True)
    if done.returncode:
        raise NoFigure(f"{program.name} ended with the status {done.returncode}: {done.stderr.decode()[-300:]}")
    (first, later), offsets = struct.unpack_from("dd", done.stdout), np.cumsum([16, *(each.nbytes for each in like)])
    outputs = [np.frombuffer(done.stdout, x.dtype, x.size, offset).reshape(x.shape) for x, offset in zip(like, offsets)]
    return Result(first - began, later, outputs)


def measure(model: Path, feeds: Feeds, tolerance: float, threads: int, rounds: int) -> list[str]:
    options = jitort.SessionOptions()
    options.intra_op_num_threads = threads
    session = jitort.InferenceSession(model, options)
    expected, figures = session.run(None, feeds), []
    runs = max(round(BURST_SECONDS / timeit.timeit(lambda: session.run(None, feeds), number=1)), 3)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        size = jitort.export(model, "net", folder, inputs=feeds).library.stat().st_size
        build(folder, session, expected)
        (folder / "inputs").write_bytes(b"".join(packed(feeds[each.name]) for each in session.get_inputs()))
        for _ in range(1 + rounds):  # The first may have to read from the disk, and is not counted.
            theirs = start(folder / "onnxruntime", model, threads, 0, expected)
            ours = start(folder / "exported", model, threads, runs, expected)
            if [each.tobytes() for each in ours.outputs] != [each.tobytes() for each in expected]:
                raise NoFigure("the exported outputs do not have the JIT's bits")
            if (difference := overall_difference(ours.outputs, theirs.outputs)) > tolerance:
                raise NoFigure(f"the outputs differ from onnxruntime's by {difference:.1e}, over {tolerance:.0e}")
            jit = statistics.median(timeit.repeat(lambda: session.run(None, feeds), number=1, repeat=runs))
            figures.append((theirs.first, ours.first, jit, ours.later))
    peer, first, jit, later = (1e3 * statistics.median(column) for column in zip(*figures[1:]))
    cells = [f"{size / 1e3:.0f}", f"{peer:.1f}", f"{first:.1f}", f"{first / peer:.2f}x"]
    return [*cells, f"{jit:.3f}", f"{later:.3f}", f"{later / jit:.2f}x"]


def main() -> int:
    groups = {name: case.group for name, case in CASES.items()}
    parser = make_parser(__doc__, groups, rounds=7)
    parser.add_argument("--folder", type=Path, default=FOLDER, help="of the models (default: %(default)s)")
    options = parser.parse_args()
    names, measured = select(parser, groups, options.names or ["minilm_1x16"]), 0
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    print_cells("Case", HEADINGS)
    print_cells("---", ["--:"] * len(HEADINGS))
    for name, path in gather(names, options.folder).items():
        case = CASES[name]
        try:
            feeds = filled(case.feeds(), path)
            print_cells(name, measure(path, feeds, case.tolerance, options.threads, options.rounds))
            measured += 1
        except (NoFigure, jitort.NotImplemented) as error:
            print(f"{name}: {error}", file=sys.stderr)
            print_cells(name, ["fails"] * len(HEADINGS))
    return int(measured < len(names))


if __name__ == "__main__":
    sys.exit(main())
