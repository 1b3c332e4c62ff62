"""Run a model once, and describe or save its outputs."""

from __future__ import annotations

import argparse

from jitort.api import InferenceSession
from jitort.cli.arguments import add_model_arguments, feed_for, options_for
from jitort.cli.printing import print_json, print_table
from jitort.graph.file.formats import require_name_for
from jitort.ir.errors import Error
from jitort.runtime.session.request import check_known
from jitort.tools.feeds.inputs import Feeder
from jitort.tools.models import model_source
from jitort.tools.outputs import describe, save_arrays
from jitort.tools.terminal import working


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--output", action="append", metavar="NAME", help="an output to compute (default: all)")
    parser.add_argument("--save", metavar="FILE.npz", help="write the outputs to this file")


def run(arguments: argparse.Namespace) -> None:
    require_name_for("NPZ", arguments.save or "", "--save")
    with working("compiling and running"):
        session = InferenceSession(source := model_source(arguments.model), options_for(arguments))
        feed = feed_for(arguments, feeder := Feeder(source, session._signature))
        names = arguments.output or [output.name for output in session.get_outputs()]
        check_known("output", names, session._signature.outputs)
        try:
            outputs = dict(zip(names, session.run(names, feed)))
        except Error as error:
            raise feeder.with_sizes(error, feed) from None
    if arguments.save:
        save_arrays(arguments.save, outputs)
    sides = {"inputs": feed, "outputs": outputs}
    report = {side: {name: describe(value) for name, value in values.items()} for side, values in sides.items()}
    if arguments.json:
        return print_json(report)
    has_nans = any(about.get("nans") for described in report.values() for about in described.values())
    keys = ["min", "mean", "max", *["nans"] * has_nans]
    rows = [["", "name", "type", *keys, "first"]]
    for side, described in report.items():
        for name, about in described.items():
            figures = [_brief(about.get(key, "")) for key in keys]
            first = " ".join(map(_brief, about["first"]))
            rows.append([side.removesuffix("s"), name, f"{about['type']}{about['shape']}", *figures, first])
    print_table(rows, f"<<<{'>' * len(keys)}<")


def _brief(value: object) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    return text if len(text) <= 24 else f"{text[:21]}..."
