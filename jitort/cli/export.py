"""Write a model as a native library with a C header, which needs no Python."""

from __future__ import annotations

import argparse

from jitort.cli.arguments import add_inputs, add_json, add_model, add_precision, add_sizes, given_inputs, options_for
from jitort.cli.printing import print_json, print_line
from jitort.tools.feeds.inputs import Feeder
from jitort.tools.models import model_source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("--name", required=True, help="of the files, and the prefix of the C functions")
    parser.add_argument("--output-dir", default=".", metavar="DIR", help="default: the current folder")
    add_sizes(parser, "batch=1,8 also specialises for each listed size, and sequence=1:512 covers that range")
    add_inputs(parser)
    parser.add_argument("--output", action="append", metavar="NAME", help="an output to give (default: all)")
    about = "a processor to compile for (default: this one). Of several, the library picks the best that can run"
    parser.add_argument("--cpu", action="append", metavar="NAME[,NAME]", help=about)
    add_precision(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    from jitort.aot.export.exporting import export

    source = model_source(arguments.model)
    files = export(
        source,
        arguments.name,
        arguments.output_dir,
        dict(arguments.dim),
        inputs=given_inputs(arguments, Feeder(source).signature) if arguments.inputs else None,
        outputs=arguments.output,
        cpu=arguments.cpu and ",".join(arguments.cpu),
        sess_options=options_for(arguments),
    )
    if arguments.json:
        return print_json({role: str(path) for role, path in files._asdict().items()})
    for path in files:
        print_line(f"{path}: {path.stat().st_size:,} bytes")
