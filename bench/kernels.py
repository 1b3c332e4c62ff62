"""Times single operators in jitort, onnxruntime and OpenVINO, as a share of what the machine can do.

Without names it runs them all. Each cell gives microseconds, and the floor as a share of that time. The floor is the
longer of two times, both measured with code generated for the target in force:

  fma     the direct method's multiply-adds at the peak rate (Winograd does fewer, and can pass 100%)
  memory  reading as many bytes as the inputs, weights and output hold, from the cache or memory that they fit in

JITORT_CPU holds back jitort and the floor, but not the peers. Times include the call from Python and any change of
layout at the model's edges, which a convolution inside a network does not pay.
"""

import sys

from command import add_comparison_options, conclude, make_parser, print_row, select
from engines import Comparison
from results import Result, format_speedup, speedup
from workloads import WORKLOADS, Workload

from jitort.runtime.system.processor import choose_target
from jitort.tools.peaks import BEYOND_CACHES, Limits

BURST_SECONDS = 0.05
TOLERANCE = 1e-4


def measure(workload: Workload, comparison: Comparison, limits: Limits) -> tuple[dict[str, Result], float]:
    """The engines' results, and the peak rate between their turns. It drifts with the machine's clock and load."""
    model, peaks = workload.model().SerializeToString(), []
    results = comparison.measure(model, workload.feeds(), TOLERANCE, lambda: peaks.append(limits.flops_per_second(5)))
    return results, max(peaks)


def floor(workload: Workload, limits: Limits, peak: float) -> tuple[str, float | None]:
    """What bounds the workload, and the milliseconds that this takes."""
    if workload.group == "call":
        return "-", None
    seconds = {"fma": workload.flops() / peak, "memory": workload.bytes() / limits.bytes_per_second(workload.bytes())}
    bound = max(seconds, key=seconds.__getitem__)
    return bound, 1e3 * seconds[bound]


def format_cell(result: Result, floor_ms: float | None) -> str:
    if "ms" not in result:
        return "fails"
    share = f"{floor_ms / result['ms']:.0%}" if floor_ms else ""
    return f"{1e3 * result['ms']:.1f} {share:>5}"


def main() -> int:
    groups = {name: workload.group for name, workload in WORKLOADS.items()}
    parser = make_parser(__doc__, groups, rounds=5)
    add_comparison_options(parser)
    parser.add_argument("--best", action="store_true", help="take the best time, as the limits do, and not the median")
    options = parser.parse_args()
    names = select(parser, groups, options.names or list(groups))

    target = choose_target()
    limits = Limits(target, options.threads)
    peak, bandwidth = limits.flops_per_second(), limits.bytes_per_second(BEYOND_CACHES)
    print(f"{target.name}, --threads {options.threads}: {peak / 1e9:.0f} GFLOP/s, {bandwidth / 1e9:.1f} GB/s of memory")

    cases, floors = {}, {}
    comparison = Comparison(options.engines, options.threads, options.rounds, BURST_SECONDS, options.best)
    print_row("", [*(f"{engine} us" for engine in comparison.engines), "speedup", "floor"])
    for name in names:
        workload = WORKLOADS[name]
        results, peak_meanwhile = measure(workload, comparison, limits)
        cases[name] = results
        bound, floors[name] = floor(workload, limits, peak_meanwhile)
        cells = [format_cell(result, floors[name]) for result in results.values()]
        print_row(name, [*cells, format_speedup(speedup(results)), bound], results)
    machine = dict(target=target.name, flops_per_second=peak, bytes_per_second=bandwidth, floors_ms=floors)
    return conclude(cases, comparison.engines, options, **machine)


if __name__ == "__main__":
    sys.exit(main())
