"""The arguments that several commands share, and what they stand for."""

from __future__ import annotations

import argparse
import math
import re
from functools import partial
from textwrap import shorten
from typing import Any

from jitort.cli.printing import print_note
from jitort.ir.compiled.signature import Signature
from jitort.ir.program import PRECISIONS
from jitort.runtime.options import SessionOptions
from jitort.runtime.session.config import PRECISION
from jitort.tools.feeds.files import read_inputs
from jitort.tools.feeds.inputs import Feeder

_MOST_THREADS = 1024


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    """MODEL, --dim, --inputs, --threads, --precision and --json, for a command that runs a model on one feed."""
    add_model(parser)
    parser.add_argument(
        "--dim",
        action="append",
        default=[],
        type=_one_size,
        metavar="NAME=SIZE",
        help="the size of an open dimension in made-up inputs, such as batch=8. One with no name is INPUT:AXIS",
    )
    add_inputs(parser)
    parser.add_argument("--threads", type=threads, default=0, metavar="N", help="default: one for each core")
    add_precision(parser)
    add_json(parser)


def add_model(parser: argparse.ArgumentParser, nargs: str | None = None) -> None:
    about = "an ONNX file, binary or text, or calls such as 'Relu(MatMul(float[n,512], const float[512,512]))'"
    parser.add_argument("model", nargs=nargs, metavar="MODEL", help=about)


def add_sizes(parser: argparse.ArgumentParser, help: str) -> None:
    """--dim, for a command that takes several sizes of one dimension."""
    parser.add_argument("--dim", action="append", default=[], type=_sizes, metavar="NAME=SIZES", help=help)


def add_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--inputs",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="a .npy, .npz or .pb file, or a folder of input_*.pb. Repeat it for more. The other inputs are made up",
    )


def add_precision(parser: argparse.ArgumentParser) -> None:
    about = "of products and convolutions with constant weights (default: JITORT_PRECISION, or float32)"
    parser.add_argument("--precision", choices=PRECISIONS, help=about)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def given_inputs(arguments: argparse.Namespace, signature: Signature) -> dict[str, Any]:
    note = partial(print_note, arguments.command)
    given = read_inputs(signature, arguments.inputs, note)
    if given and (others := [info.name for info in signature.inputs if info.name not in given]):
        note(f"The inputs that no file gives are made up: {shorten(', '.join(others), 100)}")
    return given


def feed_for(arguments: argparse.Namespace, feeder: Feeder) -> dict[str, Any]:
    """The feed that --inputs and --dim describe."""
    return feeder.feed(dict(arguments.dim), given_inputs(arguments, feeder.signature))


def options_for(arguments: argparse.Namespace) -> SessionOptions:
    """What --precision asks for, and --threads if the command has it."""
    options = SessionOptions()
    options.intra_op_num_threads = getattr(arguments, "threads", 0)
    if arguments.precision:
        options.add_session_config_entry(PRECISION, arguments.precision)
    return options


def count(text: str) -> int:
    if not _number(int, text) >= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a count of 1 or more")
    return int(text)


def threads(text: str) -> int:
    if not 1 <= _number(int, text) <= _MOST_THREADS:
        raise argparse.ArgumentTypeError(f"{text!r} is not a count from 1 to {_MOST_THREADS}")
    return int(text)


def amount(text: str) -> float:
    if not 0 <= _number(float, text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a finite number of 0 or more")
    return float(text)


def _number(kind: type[float], text: str) -> float:
    """The number, or NaN if the text is not one, which fails every range check. argparse's own message is unclear."""
    try:
        return kind(text)
    except ValueError:
        return math.nan


def _sizes(text: str) -> tuple[str, range | list[int]]:
    """NAME=1,8 is a list, and NAME=1:512 a range with both its ends."""
    name, _, written = text.rpartition("=")
    if name and (ends := re.fullmatch(r"([0-9]{1,18}):([0-9]{1,18})", written)):
        return name, range(int(ends[1]), int(ends[2]) + 1)
    if name and re.fullmatch(r"[0-9]{1,18}(,[0-9]{1,18})*", written):
        return name, [int(size) for size in written.split(",")]
    raise argparse.ArgumentTypeError(f"{text!r} is not like batch=1,8 or sequence=1:512")


def _one_size(text: str) -> tuple[str, int]:
    if not (match := re.fullmatch(r"(.+)=([0-9]{1,18})", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not like batch=8")
    return match[1], int(match[2])
