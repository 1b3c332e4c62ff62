"""A simulation of a run on more cores than this machine has. Its figures are not measurements of such a machine.

The model is compiled as for N threads and run on one, which times each task. Those times are then replayed on N
workers, by the pool's own rules for chunks, ranges and stealing. Each shared kernel also pays for a barrier, which is
measured on two cores, and is taken to grow with log2(N). No kernel is faster than its weights, inputs and results can
pass at the stated bandwidth. Traffic between the cores' caches is left out, so the check on two real cores shows how
hopeful that is.
"""

import ctypes
import heapq
import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import numpy as np
from cases import CASES, Feeds, decoder_step
from command import make_parser, print_row, select
from recipes import FOLDER, obtain

import jitort
from jitort.codegen import kernels
from jitort.codegen.driver import pool
from jitort.codegen.driver.interpreter import tasks_between_pauses
from jitort.codegen.schedules.tasks import THREADS
from jitort.ir.compiled.abi import FUEL
from jitort.ir.dataflow import launches_in
from jitort.ir.expr import Rewriter
from jitort.ir.loops import Kernel, rewrite_block
from jitort.ir.sizes import Var
from jitort.runtime.system.processor import choose_target, processor_name
from jitort.tools.engines import Setup, open_model
from jitort.tools.explain.recording import Recording
from jitort.tools.explain.work import bytes_moved
from jitort.tools.models import model_source
from jitort.tools.peaks import BEYOND_CACHES, Limits

MODELS = {name: (CASES[name].model, CASES[name].feeds) for name in ("vit_base", "resnet50", "smollm2_decode")}
MODELS["smollm2_512"] = "smollm2", lambda: decoder_step(30, 3, length=512, past=0)

# The kernel, a task at a time. The log's first word counts its entries, and each is two readings of the clock.
_TIMED = """
define i64 @{name}(ptr %arguments, i64 %first, i64 %end, ptr %scratch) #0 {{
entry:
  %some = icmp slt i64 %first, %end
  br i1 %some, label %each, label %done
each:
  %task = phi i64 [%first, %entry], [%next, %each]
  %next = add i64 %task, 1
  %count = load i64, ptr inttoptr (i64 {log} to ptr)
  %more = add i64 %count, 1
  store i64 %more, ptr inttoptr (i64 {log} to ptr)
  %began = getelementptr [4 x i64], ptr inttoptr (i64 {log} to ptr), i64 %more
  %ended = getelementptr i64, ptr %began, i64 2
  call i32 inttoptr (i64 {clock} to ptr)(i32 {monotonic}, ptr %began)
  call i64 @{name}.tasks(ptr %arguments, i64 %task, i64 %next, ptr %scratch)
  call i32 inttoptr (i64 {clock} to ptr)(i32 {monotonic}, ptr %ended)
  %again = icmp slt i64 %next, %end
  br i1 %again, label %each, label %done
done:
  ret i64 0
}}
"""
_LOG = np.zeros((1 << 20, 4), np.int64)


@dataclass
class Launch:
    seconds: np.ndarray  # of each task
    work: int
    outer_bytes: int


def measure_tasks(model: Path, feeds: Feeds, threads: int, rounds: int) -> list[Launch]:
    """For a model of one stage, with no loops."""
    schedule, emit, fixed = kernels.schedule, kernels.emit_kernel, Rewriter({THREADS: threads})
    clock = ctypes.cast(ctypes.CDLL(None).clock_gettime, ctypes.c_void_p).value

    def as_for_threads(*arguments):
        kernel = schedule(*arguments)
        task = Var(fixed.size(kernel.task.extent), "task")
        return Kernel(task, rewrite_block(kernel.body, Rewriter({THREADS: threads, kernel.task: task})), kernel.work)

    def timed(name, kernel, printed, *rest):
        text, scratch = emit(name, kernel, printed, *rest)
        if printed.work_between_pauses:
            raise SystemExit("The model has a kernel that pauses within a task, which cannot be timed")
        wrapper = _TIMED.format(name=name, log=_LOG.ctypes.data, clock=clock, monotonic=time.CLOCK_MONOTONIC)
        return text.replace(f"i64 @{name}(", f"i64 @{name}.tasks(") + wrapper, fixed.size(scratch)

    options = jitort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    with mock.patch.multiple(kernels, schedule=as_for_threads, emit_kernel=timed):
        recording = Recording(str(model), options)
        recording.run(None, feeds)
    recording.measure(feeds)
    runs = []
    for _ in range(rounds):
        _LOG[0, 0] = 0
        recording.run(None, feeds)
        runs.append(_LOG[1 : _LOG[0, 0] + 1] @ [-1, -1e-9, 1, 1e-9])
    return list(_by_launch(recording, np.median(runs, 0)))


def _by_launch(recording: Recording, seconds: np.ndarray) -> Iterator[Launch]:
    (compilation,) = recording.compilations
    flow, stage = compilation.flow, compilation.script.stage
    (binding,) = recording.bindings[id(stage)]
    for launch, call in zip(launches_in(flow.steps), stage.calls.values(), strict=True):
        compiled, parameters = recording.store.find_code(call.kernel), [*launch.printed.parameters, 1]
        tasks, work = (binding.value(kernels.size_of(each, parameters)) for each in (compiled.tasks, compiled.work))
        moved = bytes_moved(launch.kernel, binding.value)
        outer = sum(
            moved[each] for each in moved if each in flow.weights or each in flow.inputs or each in flow.results
        )
        yield Launch(seconds[:tasks], work, outer)
        seconds = seconds[tasks:]
    assert not len(seconds)


def replay(launch: Launch, threads: int, barrier: float, bandwidth: float) -> float:
    tasks, pauses = len(launch.seconds), launch.work // FUEL
    step = tasks_between_pauses(tasks, pauses, threads) if launch.work > FUEL else max(tasks, 1)
    parts = [replace(launch, seconds=launch.seconds[first : first + step]) for first in range(0, tasks, step)]
    return max(sum(_shared(part, threads, barrier) for part in parts), launch.outer_bytes / bandwidth)


def _shared(launch: Launch, threads: int, barrier: float) -> float:
    tasks = len(launch.seconds)
    threads = min(threads, tasks, min(launch.work, FUEL) // pool._WORK_FOR_A_THREAD)
    if threads < 2 or launch.work < pool._LEAST_SHARED_WORK:
        return launch.seconds.sum()
    chunk = -(-tasks // (threads * pool.CHUNKS_FOR_A_THREAD))
    chunks = np.add.reduceat(launch.seconds, range(0, tasks, chunk)).tolist()
    ranges = [chunks[n * len(chunks) // threads : (n + 1) * len(chunks) // threads] for n in range(threads)]
    workers = [(0.0, n) for n in range(threads)]
    for _ in chunks:
        free_at, n = heapq.heappop(workers)
        heapq.heappush(workers, (free_at + next(filter(None, ranges[n:] + ranges[:n])).pop(0), n))
    return max(workers)[0] + barrier * math.log2(threads)


def real_seconds(model: str | bytes, feeds: Feeds, rounds: int) -> list[float]:
    """On one thread and on two, in turns."""
    runs = [open_model("jitort", model, Setup(threads)) for threads in (1, 2)]
    times = [[_median_seconds(lambda run=run: run(feeds)) for run in runs] for _ in range(rounds)]
    return np.median(times, 0).tolist()


def _median_seconds(run: Callable[[], object]) -> float:
    time.sleep(0.05)  # for the other session's workers to stop spinning
    times: list[float] = []
    while sum(times) < 0.2 or len(times) < 2:
        began = time.perf_counter()
        run()
        times.append(time.perf_counter() - began)
    return statistics.median_low(times)


def barrier_seconds(rounds: int, layers: int = 40) -> float:
    """What two threads lose at each of a chain of products that are only just worth sharing."""
    calls = "MatMul(" * layers + "float[24,128]" + ", const float[128,96]), const float[96,128])" * (layers // 2)
    one, two = real_seconds(model_source(calls), {"input0": np.zeros((24, 128), np.float32)}, rounds)
    return max(two - one / 2, 0) / layers


def main() -> None:
    groups = dict.fromkeys(MODELS, "all")
    parser = make_parser(__doc__, groups, rounds=5)
    parser.add_argument("--workers", type=int, nargs="+", default=[8, 16, 64], help="default: %(default)s")
    parser.add_argument("--bandwidth", type=float, default=100, help="of the simulated machine, in GB/s (default: 100)")
    parser.add_argument("--folder", type=Path, default=FOLDER, help="of the models (default: %(default)s)")
    options = parser.parse_args()
    barrier, own = barrier_seconds(options.rounds), Limits(choose_target(), 2).bytes_per_second(BEYOND_CACHES)
    print(f"{processor_name()}: a barrier takes {barrier * 1e6:.1f} us, and two cores read {own / 1e9:.0f} GB/s.")
    print(f"Gains over one thread. Beyond two, they are simulated with {options.bandwidth:g} GB/s.")
    print_row(
        "", ["1 thread, ms", "2, measured", "2, simulated", *[f"{n}, simulated" for n in options.workers], "16 alike"]
    )
    for name in select(parser, groups, options.names or ["all"]):
        path, feeds = obtain(MODELS[name][0], options.folder), MODELS[name][1]()
        one, two = real_seconds(str(path), feeds, options.rounds)
        measured = {n: measure_tasks(path, feeds, n, options.rounds) for n in {1, 2, 16, *options.workers}}
        alone = sum(launch.seconds.sum() for launch in measured[1])
        gains = [
            alone / sum(replay(launch, n, barrier, bandwidth) for launch in measured[n])
            for n, bandwidth in [(2, own), *[(n, options.bandwidth * 1e9) for n in options.workers]]
        ]
        print_row(
            name, [f"{one * 1e3:.1f}", *[f"{gain:.2f}x" for gain in (one / two, *gains)], f"{alike(measured[16]):.1%}"]
        )


def alike(launches: list[Launch], count: int = 16) -> float:
    """The share of the time in kernels that have so many tasks of at least a third of their largest's time."""
    good = [each for each in launches if (each.seconds >= each.seconds.max(initial=0) / 3).sum() >= count]
    return sum(each.seconds.sum() for each in good) / sum(each.seconds.sum() for each in launches)


if __name__ == "__main__":
    main()
