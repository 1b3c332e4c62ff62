"""What the tools show on a terminal."""

from __future__ import annotations

from contextlib import AbstractContextManager


def printable(text: str) -> str:
    """Names come from the model, and must not move a terminal's cursor."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def working(doing: str, is_shown: bool = True) -> AbstractContextManager[object]:
    """Shows on a terminal what is going on, for work that has no steps to count."""
    from tqdm import tqdm

    return tqdm(desc=doing, bar_format="{desc}...", leave=False, disable=None if is_shown else True)
