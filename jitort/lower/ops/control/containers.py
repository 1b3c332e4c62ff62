"""Sequences, optionals and strings. An optional that holds a tensor is that tensor; the rest runs in Python.

Most sequences whose structure is known never get here: see sequences.py.
"""

from __future__ import annotations

from typing import Any

from jitort.ir.dtypes import BOOL
from jitort.lower.registry import OnHost, Opaque, lowering, on_host
from jitort.lower.tensor import Tensor, full

on_host("SequenceEmpty", "SequenceConstruct", "SequenceInsert", "SequenceErase", since=11)
on_host("SequenceAt", "SequenceLength", "SplitToSequence", "ConcatFromSequence", since=11)
on_host("StringNormalizer", since=10)
on_host("StringConcat", "StringSplit", "RegexFullMatch", since=20)


@lowering("Optional", "OptionalGetElement", since=15, opaque=True)
def optional(x: Tensor | Opaque | None = None, **_: Any) -> Tensor:
    if not isinstance(x, Tensor):
        raise OnHost
    return x


@lowering("OptionalHasElement", since=15, opaque=True)
def optional_has_element(x: Tensor | Opaque | None = None) -> Tensor:
    if isinstance(x, Opaque):
        raise OnHost
    return full((), x is not None, BOOL)
