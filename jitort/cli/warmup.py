"""Compile models into the cache ahead of time."""

from __future__ import annotations

import argparse
from typing import Any

from jitort.aot.warmup import warmup
from jitort.cli.arguments import add_inputs, add_json, add_sizes
from jitort.cli.printing import print_json, print_line
from jitort.ir.model_files import path_or_content
from jitort.tools.inputs import read_inputs, signature_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL", help="an ONNX file")
    add_sizes(parser, "batch=1,8 compiles for each listed size, and sequence=1:512 for that range, with both its ends")
    add_inputs(parser)
    parser.add_argument("--output", action="append", metavar="NAME", help="an output that runs ask for (default: all)")
    parser.add_argument("--cpu", metavar="NAME", help="the processor to compile for (default: this one)")
    parser.add_argument("--cache-dir", metavar="DIR", help="default: JITORT_CACHE_DIR, or the user's own")
    add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    report = []
    for model in arguments.models:
        source = path_or_content(model)
        compiled = warmup(
            source,
            dict(arguments.dim),
            inputs=_samples(source, arguments.inputs) if arguments.inputs else None,
            outputs=arguments.output,
            cpu=arguments.cpu,
            cache_dir=arguments.cache_dir,
        )
        report.append({"model": model, "stages_compiled": compiled})
        if not arguments.json:
            print_line(f"{model}: stages compiled: {compiled}")
    if arguments.json:
        print_json(report)


def _samples(model: str | bytes, sources: list[str]) -> dict[str, Any]:
    signature = signature_of(model, cached=False)  # The warm-up may be for another folder and another processor.
    return read_inputs(signature, sources)
