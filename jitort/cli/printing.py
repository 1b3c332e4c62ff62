"""How commands write their results."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any


def printable(text: str) -> str:
    """Names come from the model, and must not move a terminal's cursor."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def print_line(text: str) -> None:
    print(printable(text))


def print_table(rows: Iterable[Sequence[object]], alignment: str) -> None:
    """`alignment` has a `<` or a `>` for each column."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for row in cells:
        print("  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, alignment, widths)).rstrip())


def print_json(result: Any) -> None:
    """JSON has no NaN or infinity, so they are written as strings."""
    print(json.dumps(_strict(result), indent=2))


def working(doing: str) -> AbstractContextManager[object]:
    """Shows on a terminal what is going on, for work that has no steps to count."""
    from tqdm import tqdm

    return tqdm(desc=doing, bar_format="{desc}...", leave=False, disable=None)


def megabytes(size: float) -> str:
    return f"{size / (1 << 20):,.1f} MB"


def _strict(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
