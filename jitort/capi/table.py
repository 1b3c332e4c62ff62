"""Reads the table of `slots.py`."""

from __future__ import annotations

import re
from typing import NamedTuple

from jitort.capi.slots import SLOTS

VERSION = "1.32.0"  # the release of onnxruntime that the library stands in for
# Clients of later releases work too, as far as they call only what the table has.
NEWEST_VERSION, SLOT_COUNT = 60, 768
OTHER_APIS = SLOT_COUNT - 1  # This slot never gets a function. It fills the tables of GetCompileApi and its like.
MOST_PARAMETERS = 12

_LINE = re.compile(r" *(-?\d+) (\w+)(?:\((.*)\))?(?: -> (\w+))?(?:  # (.*))?")


class Parameter(NamedTuple):
    type: str
    may_be_null: bool
    is_result: bool


class Function(NamedTuple):
    name: str
    parameters: tuple[Parameter, ...] | None = None  # None if it is not implemented
    result: str = "status"
    remark: str = ""


def _read(line: str) -> tuple[int, Function]:
    match = _LINE.fullmatch(line)
    assert match, line
    slot, name, listed, result, remark = match.groups()
    types = re.findall(r"(\*?)(\w+)(\??)", listed or "")
    parameters = tuple(Parameter(type, bool(mark), bool(star)) for star, type, mark in types)
    return int(slot), Function(name, None if listed is None else parameters, result or "status", remark or "")


FUNCTIONS = dict(map(_read, SLOTS.strip("\n").splitlines()))
SLOT_OF = {function.name: slot for slot, function in FUNCTIONS.items()}
ALL_SLOTS = range(min(FUNCTIONS), SLOT_COUNT)


def stub_name(slot: int) -> str:
    """The symbol of the function that lies in the slot."""
    return f"slot.{slot}"
