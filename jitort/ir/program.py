"""What a program is compiled for, beside the model. Stored pickles name this module."""

from __future__ import annotations

from typing import NamedTuple

PRECISIONS = "float32", "bfloat16", "int8"


class ScalarSignature(NamedTuple):
    """The types of a native function of single elements."""

    inputs: tuple[str, ...]
    output: str
    attributes: tuple[tuple[str, str, float | None], ...]  # the parameters after the inputs: name, type and default


class CustomDeclaration(NamedTuple):
    """An operator of the user's. Unless it is scalar, it is a host step."""

    operator: str
    scalar: ScalarSignature | None = None


class Settings(NamedTuple):
    """All that shapes the code, beside the model."""

    target: str
    fuse: bool = True
    custom: tuple[CustomDeclaration, ...] = ()
    check_finite: bool = False
    round_activations: bool = True  # to int8, where a MatMulNBits allows it
    requirements: tuple[tuple[str, str], ...] = ()  # config entries that the model must satisfy
    required_sizes: tuple[tuple[str, int], ...] = ()  # the named dimensions with which it must do so
    precision: str = "float32"  # of products with constant weights
