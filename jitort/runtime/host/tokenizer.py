"""Cuts strings into tokens. As in onnxruntime, patterns are RE2's, and the longest match wins."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np

from jitort.ir.errors import InvalidArgument, InvalidGraph
from jitort.runtime.host.patterns import compile_pattern
from jitort.runtime.host.registry import host_operator

_START_MARK, _END_MARK = "\x02", "\x03"
_ATOMS = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]])*\]|\(\?", re.DOTALL)  # whose signs are not operators


@host_operator("com.microsoft.Tokenizer")
def tokenizer(
    x: np.ndarray, *, mark: int, mincharnum: int, pad_value: str, separators: Sequence[str] = (), tokenexp: str = ""
) -> np.ndarray:
    if x.ndim not in (1, 2) or x.dtype != object:
        raise InvalidArgument(f"the input must be strings of rank 1 or 2, and is {x.dtype} of shape {list(x.shape)}")
    cut = _cutter(tuple(separators), tokenexp, mincharnum)
    if not x.size:
        return np.empty((*x.shape[:-1], 0), object)
    rows = list(map(cut, x.ravel().tolist()))
    if mark and any(rows):
        rows = [[_START_MARK, *row, _END_MARK] for row in rows]
    padding = [pad_value] * max(map(len, rows))
    tokens: list[str] = []
    for row in rows:
        tokens += row
        tokens += padding[len(row) :]
    return np.fromiter(tokens, object, len(tokens)).reshape(*x.shape, len(padding))


@lru_cache(maxsize=64)
def _cutter(separators: tuple[str, ...], tokenexp: str, shortest: int) -> Callable[[str], list[str]]:
    if shortest < 1 or not (separators or tokenexp):
        raise InvalidGraph("mincharnum must be positive, and separators or a tokenexp must be given")
    if separators == ("",) or (not separators and tokenexp == "."):
        if shortest > 1:
            raise InvalidGraph("mincharnum must be 1 where each character is a token")
        return list
    if separators:
        return partial(_between, [_Longest(separator) for separator in separators], shortest)
    token = _Longest(tokenexp)
    if token.is_greedy and shortest == 1 and not token.pattern.groups:
        return lambda text: list(filter(None, token.pattern.findall(text)))
    return partial(_matches, token, shortest)


class _Longest:
    """Finds the longest of the leftmost matches, where `re` finds the first that it tries."""

    def __init__(self, pattern: str) -> None:
        self.pattern = compile_pattern(pattern)
        operators = re.findall(r"[*+?{|]", _ATOMS.sub("", self.pattern.pattern))
        self.is_greedy = len(operators) <= 1 and "|" not in operators  # Then the first match is the longest.

    def search(self, text: str, position: int) -> tuple[int, int] | None:
        if position > len(text) or not (match := self.pattern.search(text, position)):
            return None
        start, end = match.span()
        if self.is_greedy:
            return start, end
        cut = max(start - 1, 0)  # One character before the match is enough for `\b` and `^`.
        rest = text[cut:]
        while longer := _ending_after(self.pattern, end - cut).match(rest, start - cut):
            end = cut + longer.end()
        return start, end


@lru_cache(maxsize=1024)
def _ending_after(pattern: re.Pattern[str], position: int) -> re.Pattern[str]:
    body = re.sub(r"^(\(\?[a-zA-Z]+\))+", "", pattern.pattern)  # Leading flags cannot go inside a group.
    return re.compile(f"(?:{body})(?<=(?s:.){{{position + 1}}})", pattern.flags)


def _matches(token: _Longest, shortest: int, text: str) -> list[str]:
    tokens, position = [], 0
    while span := token.search(text, position):
        start, end = span
        if end - start >= shortest:
            tokens.append(text[start:end])
        position = end if end - start >= shortest else start + 1
    return tokens


def _between(separators: Sequence[_Longest], shortest: int, text: str) -> list[str]:
    """Each separator in turn cuts what those before it have left."""
    tokens = [text]
    for separator in separators:
        pieces = []
        for token in tokens:
            position = 0
            while span := separator.search(token, position):
                pieces.append(token[position : span[0]])
                position = max(span[1], span[0] + 1)
            pieces.append(token[position:])
        tokens = [piece for piece in pieces if len(piece) >= shortest]
    return tokens
