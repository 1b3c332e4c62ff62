"""Operators that look inside strings."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import methodcaller
from string import ascii_lowercase, ascii_uppercase
from typing import Any

import numpy as np

from jitort.ir.errors import InvalidArgument, InvalidGraph
from jitort.runtime.host.registry import host_operator

_TURKIC = frozenset({"tr", "tur", "turkish", "az", "aze", "azerbaijani", "azeri"})  # Their i keeps or lacks its dot.


@lru_cache(maxsize=16)
def _case_changes(locale: str) -> dict[str, Callable[[str], str]]:
    """Only the locale's name is read, so it need not be installed."""
    if locale in ("C", "POSIX"):
        lower, upper = str.maketrans(ascii_uppercase, ascii_lowercase), str.maketrans(ascii_lowercase, ascii_uppercase)
        return {"NONE": str, "LOWER": methodcaller("translate", lower), "UPPER": methodcaller("translate", upper)}
    if not (name := re.fullmatch(r"([A-Za-z]+)([-_.@ ].*)?", locale or "en")):
        raise InvalidGraph(f"{locale!r} is not the name of a locale")
    is_turkic = name[1].lower() in _TURKIC
    return {
        "NONE": str,
        "LOWER": _by_character(str.lower, {"\u0130": "i"} | ({"I": "\u0131"} if is_turkic else {})),
        "UPPER": _by_character(str.upper, {"i": "\u0130"} if is_turkic else {}),
    }


def _by_character(change: Callable[[str], str], exceptions: dict[str, str]) -> Callable[[str], str]:
    """As in onnxruntime, a character never becomes two: ß stays ß in upper case."""

    def one(character: str) -> str:
        return changed if len(changed := change(character)) == 1 else character

    def whole(text: str) -> str:
        for old, new in exceptions.items():
            text = text.replace(old, new)
        changed = change(text)  # Only a capital sigma changes with its neighbours.
        return changed if len(changed) == len(text) and "\u03a3" not in text else "".join(map(one, text))

    return whole


@host_operator("StringNormalizer")
def string_normalizer(
    x: np.ndarray,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    stopwords: Sequence[str] = (),
    locale: str = "",
    memo: dict[str, Any],
) -> np.ndarray:
    if x.ndim == 0 or x.shape[:-1] not in ((), (1,)):
        raise InvalidArgument(f"the input must have the shape [C] or [1, C], and has {list(x.shape)}")
    changes = _case_changes(locale)
    if case_change_action not in changes:
        raise InvalidGraph(f"case_change_action is {case_change_action!r}, and none of {', '.join(changes)}")
    compared, change = changes["NONE" if is_case_sensitive else "LOWER"], changes[case_change_action]
    if "dropped" not in memo:
        memo["dropped"] = set(map(compared, stopwords))
    dropped = memo["dropped"]
    kept = [change(word) for word in x.flat if not dropped or compared(word) not in dropped]
    return np.array(kept or [""], object).reshape(*x.shape[:-1], -1)


@host_operator("Equal", makes_new=True)
def equal(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.asarray(x == y)


@host_operator("StringConcat", makes_new=True)
def string_concat(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.asarray(x + y, object)


def _split(text: str, delimiter: str, most: int) -> list[str]:
    """Without a delimiter, runs of spaces divide. To onnxruntime, tabs and line breaks are not whitespace."""
    if delimiter:
        return text.split(delimiter, most) if text else []
    if not (text := text.strip(" ")):
        return []
    return re.split(" +", text, maxsplit=max(most, 0)) if most else [text]


@host_operator("StringSplit")
def string_split(x: np.ndarray, *, delimiter: str = "", maxsplit: int = -1) -> tuple[np.ndarray, np.ndarray]:
    rows: list[list[str]] = [_split(text, delimiter, maxsplit) for text in x.flat]
    counts = np.array([len(row) for row in rows], np.int64)
    parts = np.full((x.size, counts.max(initial=0)), "", object)
    for number, row in enumerate(rows):
        parts[number, : len(row)] = row
    return parts.reshape(*x.shape, parts.shape[1]), counts.reshape(x.shape)
