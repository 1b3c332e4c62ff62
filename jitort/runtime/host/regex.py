"""Regular expressions, which are RE2's in syntax, in meaning and in taking linear time.

A call of RE2 costs several times as much as one of `re`, which matters for short strings. So `re` runs the *plain*
patterns for which it cannot differ or backtrack far. A plain pattern is ASCII, and is a row of characters and classes,
each perhaps followed by `*` or `+`. RE2 still validates it, and says which characters each class holds.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jitort.ir.errors import Fail
from jitort.runtime.host.registry import host_operator

_ESCAPE = r"\\[dDsSwWfnrt!-/:-@\[-`{-~]"
_PLAIN_ITEM = rf"(\[\^?+(?:{_ESCAPE}|[^\\\[\]])++\]|{_ESCAPE}|[^\\\[\](){{}}|^$*+?])([*+]?)"
_LONGEST_PLAIN = 256  # characters of a pattern
_BEYOND_ASCII = 128  # A plain class holds all of those characters or none, so the first stands for them all.


class Regex:
    """Works on UTF-8, and finds the longest of the leftmost matches."""

    def __init__(self, pattern: str) -> None:
        import re2

        options = re2.Options()
        options.longest_match, options.never_capture, options.log_errors = True, True, False
        try:
            self._match = re2.compile(encoded(pattern), options)._regexp.Match  # The wrapper takes four times as long.
        except re2.error as error:
            cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
            raise Fail(f"the regular expression {pattern!r} is invalid: {cause}") from None
        self._anywhere, self._whole = re2._Anchor.UNANCHORED, re2._Anchor.ANCHOR_BOTH

    def search(self, text: bytes, position: int) -> tuple[int, int] | None:
        if position > len(text):
            return None
        span = self._match(self._anywhere, text, position, len(text))[0]
        return span if span[0] >= 0 else None

    def matches(self, whole: str) -> bool:
        text = encoded(whole)
        return self._match(self._whole, text, 0, len(text))[0][0] == 0


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


@host_operator("RegexFullMatch")
def regex_full_match(x: np.ndarray, *, pattern: str = "") -> np.ndarray:
    return np.fromiter(map(bool, map(_matcher(pattern), x.ravel().tolist())), bool, x.size).reshape(x.shape)


@lru_cache(maxsize=256)
def _matcher(pattern: str) -> Callable[[str], object]:
    regex = Regex(pattern)
    return plain_matcher(pattern) or regex.matches


def plain_matcher(pattern: str) -> Callable[[str], object] | None:
    """`re`'s full match for a valid pattern, if at most one way through each repeat leads to the next repeat.

    That holds if the repeat is followed by classes within its own, and then by one that shares nothing with it: that
    one can only match where the repeat's characters end. So each repeat is entered once, and the time is linear.
    """
    items = _plain_items(pattern)
    if items is None:
        return None
    repeats = [position for position, item in enumerate(items) if item.repeats]
    for start, end in pairwise(repeats):
        own = items[start].codes
        first_other = next((item.codes for item in items[start + 1 : end] if not item.codes <= own), own)
        if first_other & own:
            return None
    return re.compile(_spelled(items)).fullmatch


def plain_finder(pattern: str, shortest: int) -> Callable[[str], list[str]] | None:
    """`re`'s search for all matches of a valid pattern, if only its end repeats and no match can be too short.

    A match then fails within the pattern's length or not at all, and the first one is the longest. There may be a
    `\\b` before it, and one after a final `\\w+`, where it always holds.
    """
    inner = pattern.removeprefix(r"\b")
    items = _plain_items(inner[:-2] if inner.endswith(r"\w+\b") and r"\\" not in inner else inner)
    if not items or any(item.repeats for item in items[:-1]) or len(items) - items[-1].repeats < shortest:
        return None
    return re.compile(r"\b" * (inner != pattern) + _spelled(items), re.ASCII).findall


class _Item(NamedTuple):
    codes: frozenset[int]
    repeats: bool  # any number of times, or else it is there once


def _plain_items(pattern: str) -> list[_Item] | None:
    if len(pattern) > _LONGEST_PLAIN or not pattern.isascii() or not re.fullmatch(f"(?:{_PLAIN_ITEM})*+", pattern):
        return None
    items = []
    for atom, sign in re.findall(_PLAIN_ITEM, pattern):
        items += [_Item(_codes(atom), repeats) for repeats in {"": [False], "*": [True], "+": [False, True]}[sign]]
    return items if all(item.codes for item in items) else None


@lru_cache(maxsize=256)
def _codes(atom: str) -> frozenset[int]:
    matches = Regex(atom).matches
    return frozenset(code for code in range(_BEYOND_ASCII + 1) if matches(chr(code)))


def _spelled(items: list[_Item]) -> str:
    """Every class is listed, so nothing depends on how `re` would have read the pattern."""
    parts = []
    for codes, repeats in items:
        negated = _BEYOND_ASCII in codes
        listed = "".join(rf"\x{code:02x}" for code in range(_BEYOND_ASCII) if (code in codes) != negated)
        parts.append((f"[{'^' * negated}{listed}]" if listed else "(?s:.)") + "*" * repeats)
    return "".join(parts)
