"""Compile models into the cache ahead of time."""

from __future__ import annotations

import argparse
import re
from zipfile import BadZipFile

import numpy as np

from jitort.ir.errors import InvalidArgument
from jitort.warming import warmup


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument(
        "--dim",
        action="append",
        default=[],
        type=_dimension,
        metavar="NAME=SIZES",
        help="batch=1,8 compiles for each listed size, and sequence=1:512 for that range, with both its ends",
    )
    parser.add_argument("--inputs", metavar="FILE.npz", help="sample inputs, to reach the stages that depend on data")
    parser.add_argument("--output", action="append", metavar="NAME", help="an output that runs ask for (default: all)")
    parser.add_argument("--cpu", metavar="NAME", help="the processor to compile for (default: this one)")
    parser.add_argument("--cache-dir", metavar="DIR")


def run(arguments: argparse.Namespace) -> None:
    inputs = _read_arrays(arguments.inputs) if arguments.inputs else None
    for model in arguments.models:
        compiled = warmup(
            model,
            dict(arguments.dim),
            inputs=inputs,
            outputs=arguments.output,
            cpu=arguments.cpu,
            cache_dir=arguments.cache_dir,
        )
        print(f"{model}: stages compiled: {compiled}")


def _dimension(text: str) -> tuple[str, range | list[int]]:
    name, _, sizes = text.rpartition("=")
    if name and (ends := re.fullmatch(r"([0-9]+):([0-9]+)", sizes)):
        return name, range(int(ends[1]), int(ends[2]) + 1)
    if name and re.fullmatch(r"[0-9]+(,[0-9]+)*", sizes):
        return name, [int(size) for size in sizes.split(",")]
    raise argparse.ArgumentTypeError(f"{text!r} is not like batch=1,8 or sequence=1:512")


def _read_arrays(path: str) -> dict[str, np.ndarray]:
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return dict(archive)
    except (OSError, ValueError, BadZipFile) as error:
        raise InvalidArgument(f"Cannot read the sample inputs in {path}: {error}") from None
