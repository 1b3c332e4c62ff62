"""How commands write their results."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from jitort.tools.terminal import printable


def print_line(text: str) -> None:
    print(_shown(text))


def print_note(command: str, text: str) -> None:
    """One line on standard error."""
    print(f"jitort {command}: {printable(text)}", file=sys.stderr)


def print_table(rows: Iterable[Sequence[object]], alignment: str) -> None:
    """`alignment` has a `<` or a `>` for each column."""
    cells = [[_shown(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for row in cells:
        print("  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, alignment, widths)).rstrip())


def print_json(result: Any) -> None:
    """JSON has no NaN or infinity, so they are written as strings."""
    print(json.dumps(_strict(result), indent=2))


def megabytes(size: float) -> str:
    return f"{size / (1 << 20):,.1f} MB"


def _shown(text: str) -> str:
    """With escapes for the letters that the output's encoding lacks, as standard error has by itself."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return printable(text).encode(encoding, "backslashreplace").decode(encoding)


def _strict(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
