"""Compile models into the cache ahead of time, or verify that they are there."""

from __future__ import annotations

import argparse
from typing import Any

from jitort.cli.arguments import add_inputs, add_json, add_precision, add_sizes, given_inputs, options_for
from jitort.cli.printing import print_json, print_line
from jitort.ir.model_files import path_or_content
from jitort.tools.feeds.inputs import Feeder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL", help="an ONNX file")
    add_sizes(parser, "batch=1,8 also specialises for each listed size, and sequence=1:512 covers that range")
    add_inputs(parser)
    parser.add_argument("--output", action="append", metavar="NAME", help="an output that runs ask for (default: all)")
    parser.add_argument("--cpu", metavar="NAME", help="the processor to compile for (default: this one)")
    add_precision(parser)
    parser.add_argument("--cache-dir", metavar="DIR", help="default: JITORT_CACHE_DIR, or the user's own")
    carry = "a pair that streams carry (default: the caches that the graph extends)"
    parser.add_argument("--carry", action="append", type=_pair, metavar="OUTPUT=INPUT", help=carry)
    parser.add_argument("--verify", action="store_true", help="compile and write nothing, and list what is missing")
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    from jitort.aot.warmup import verify_warmup, warmup

    report: list[dict[str, Any]] = []
    for model in arguments.models:
        source = path_or_content(model)
        options: dict[str, Any] = {
            "inputs": given_inputs(arguments, Feeder(source).signature) if arguments.inputs else None,
            "outputs": arguments.output,
            "carried": arguments.carry and dict(arguments.carry),
            "cpu": arguments.cpu,
            "cache_dir": arguments.cache_dir,
            "sess_options": options_for(arguments),
        }
        if arguments.verify:
            missing = verify_warmup(source, dict(arguments.dim), **options)
            report.append({"model": model, "missing": missing})
            lines = [f"missing: {each}" for each in missing] or ["nothing is missing"]
        else:
            compiled = warmup(source, dict(arguments.dim), **options)
            report.append({"model": model, "stages_compiled": compiled})
            lines = [f"stages compiled: {compiled}"]
        for line in [] if arguments.json else lines:
            print_line(f"{model}: {line}")
    if arguments.json:
        print_json(report)
    return int(any(each.get("missing") for each in report))


def _pair(text: str) -> tuple[str, str]:
    output, _, input = text.partition("=")
    if not output or not input:
        raise argparse.ArgumentTypeError(f"{text!r} is not like present=past")
    return output, input
