"""Cuts strings into tokens. As in onnxruntime, patterns are RE2's, and the longest match wins."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np

from jitort.ir.errors import InvalidArgument, InvalidGraph
from jitort.runtime.host.regex import Regex, encoded, plain_finder
from jitort.runtime.host.registry import host_operator

_START_MARK, _END_MARK = "\x02", "\x03"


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
        return partial(_between, [Regex(separator) for separator in separators], shortest)
    regex = Regex(tokenexp)
    return plain_finder(tokenexp, shortest) or partial(_matches, regex, shortest)


def _decoded(text: bytes) -> str:
    return text.decode(errors="surrogatepass")


def _after(text: bytes, position: int) -> int:
    """Where the next character starts."""
    position += 1
    while position < len(text) and text[position] & 0xC0 == 0x80:
        position += 1
    return position


def _matches(token: Regex, shortest: int, whole: str) -> list[str]:
    tokens, position, text = [], 0, encoded(whole)
    while span := token.search(text, position):
        if len(found := _decoded(text[slice(*span)])) >= shortest:
            tokens.append(found)
        position = span[1] if len(found) >= shortest else _after(text, span[0])
    return tokens


def _between(separators: Sequence[Regex], shortest: int, text: str) -> list[str]:
    """Each separator in turn cuts what those before it have left."""
    tokens = [text]
    for separator in separators:
        pieces = []
        for token in map(encoded, tokens):
            position = 0
            while span := separator.search(token, position):
                pieces.append(token[position : span[0]])
                position = max(span[1], _after(token, span[0]))
            pieces.append(token[position:])
        tokens = [piece for piece in map(_decoded, pieces) if len(piece) >= shortest]
    return tokens
