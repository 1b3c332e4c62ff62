"""Say whether a model is supported, and find the first node whose result differs from another engine's."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING

from jitort.cli.arguments import add_model_arguments, amount, feed_for
from jitort.cli.printing import print_json, print_line, print_table

if TYPE_CHECKING:
    from jitort.tools.check.bisection import Finding, Verdict
    from jitort.tools.check.drift import Drift

_MOST_LISTED = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    against = "onnxruntime (the default if installed), ONNX's reference, or another model to measure the drift from"
    parser.add_argument("--against", metavar="ENGINE|MODEL", help=against)
    tolerance = "of any one element (default: 0.001), or of a narrower precision's RMS error (default: 0.05)"
    parser.add_argument("--tolerance", type=amount, help=tolerance)


def run(arguments: argparse.Namespace) -> int:
    from jitort.tools.check.checking import check_feed
    from jitort.tools.check.drift import Drift
    from jitort.tools.check.narrowing import Narrowing

    make_feed = partial(feed_for, arguments)
    verdict = check_feed(
        arguments.model, make_feed, arguments.against, arguments.tolerance, arguments.threads, arguments.precision
    )
    if arguments.json:
        print_json({"agrees": verdict.agrees, **asdict(verdict)})
    elif isinstance(verdict, Drift):
        _print_drift(verdict)
        if isinstance(verdict, Narrowing):
            times = f"{verdict.median_ms:.3g} ms in {verdict.precision}, and {verdict.float32_ms:.3g} ms in float32"
            print_line(f"A run takes {times}: a speedup of {verdict.float32_ms / verdict.median_ms:.2f}.")
    else:
        for line in _describe(verdict):
            print_line(line)
    return int(not verdict.agrees)


def _print_drift(drift: Drift) -> None:
    rows = [[name, f"{each.rms:.1e}", f"{each.worst:.1e}", each.detail] for name, each in drift.outputs.items()]
    print_table([["output", "RMS", "worst", ""], *rows], "<>><")
    if drift.skipped:
        print_line(f"Not compared, since only one model has them: {', '.join(drift.skipped)}")
    judgement = "agree with" if drift.agrees else "differ from"
    print_line(f"The outputs {judgement} those of {drift.against}, at a tolerance of {drift.tolerance:g}.")


def _describe(verdict: Verdict) -> Iterator[str]:
    peer = "the ONNX reference" if verdict.against == "reference" else verdict.against
    if not verdict.supported:
        yield f"Not supported: {verdict.failure}"
        return
    yield "The model is supported."
    if verdict.failure:
        yield f"jitort fails on these inputs, and {peer} does not: {verdict.failure}"
        return
    if verdict.outputs:
        name, largest = max(verdict.outputs.items(), key=lambda pair: pair[1])
        judgement = "agree with" if largest <= verdict.tolerance else "differ from"
        yield f"The outputs {judgement} {peer}'s. The largest difference is {largest:.1e}, in {name!r}."
    yield from _some([f"Not compared: {what}: {why[:200]}" for what, why in verdict.skipped.items()])
    if verdict.first:
        yield from _describe_finding(verdict.first, peer)
    elif verdict.compared:
        yield f"Nodes compared: {verdict.compared}. None differs by itself."
    elif not verdict.outputs:
        yield "Nothing could be compared. Try another engine with --against."


def _describe_finding(finding: Finding, peer: str) -> Iterator[str]:
    yield f"The first node that differs is {', inside '.join([finding.node, *reversed(finding.inside)])}."
    yield f"Its result {finding.value!r} is off by {finding.difference:.1e}: {finding.detail}."
    if finding.kind == "alone":
        yield f"It differs by itself: {peer} was given the same inputs."
    elif finding.kind == "accumulated":
        yield "Every node agrees when given the same inputs, so small differences add up or are magnified here."
        yield "That is usual for float16 and quantised models, which need a larger --tolerance."
    else:
        yield f"It agrees with fusion off, and differs when optimised{' together with:' if finding.fused_with else '.'}"
        yield from _some([f"  {place}" for place in finding.fused_with])


def _some(lines: list[str]) -> list[str]:
    rest = len(lines) - _MOST_LISTED
    return lines if rest <= 1 else [*lines[:_MOST_LISTED], f"  and {rest} more, which --json lists"]
