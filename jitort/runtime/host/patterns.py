"""Regular expressions in RE2's syntax, which ONNX prescribes, rewritten for Python's `re`."""

from __future__ import annotations

import itertools
import re
import sys
import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache

from jitort.ir import errors

_PERL_CLASSES = {"d": "digit", "s": "blank or break", "w": "word"}  # In RE2 these are ASCII only.
_ASCII_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "ascii": r"\x00-\x7f",
    "blank": r"\t ",
    "blank or break": r"\t\n\f\r ",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\t-\r ",
    "upper": "A-Z",
    "word": "0-9A-Za-z_",
    "xdigit": "0-9A-Fa-f",
}
_ESCAPE = r"\\(?:Q.*?(?:\\E|\Z)|[pPx]\{[^}]*\}|[pP].|.)"
_MEMBER = re.compile(rf"\[:\^?[a-z]+:\]|{_ESCAPE}|.", re.DOTALL)
_TOKEN = re.compile(rf"\[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^\]\\])*\]|{_ESCAPE}|\(\?(?:<?[=!]|<)|\{{,|.", re.DOTALL)
_RESPELLED = {r"\z": r"\Z", r"\b": r"(?a:\b)", r"\B": r"(?a:\B)", "(?<": "(?P<", "{,": r"\{,"}
_NOT_IN_RE2 = re.compile(r"\(\?<?[=!]|\\[1-9]")


@lru_cache(maxsize=256)
def compile_pattern(pattern: str) -> re.Pattern[str]:
    multiline = re.match(r"\(\?[is]*m", pattern)
    respelled = _RESPELLED if multiline else {**_RESPELLED, "$": r"\Z"}  # Python's $ also matches before a last \n.
    try:
        return re.compile("".join(respelled.get(token) or _translate(token) for token in _TOKEN.findall(pattern)))
    except (re.error, KeyError, ValueError) as error:
        raise errors.Fail(f"the regular expression {pattern!r} is invalid or not supported: {error}") from None


def _translate(token: str) -> str:
    if _NOT_IN_RE2.fullmatch(token):
        raise ValueError(f"RE2 has no {token}")
    if token.startswith("[") and len(token) > 1:
        opening = "[^" if token.startswith("[^") else "["
        listed = _MEMBER.findall(token[len(opening) : -1])
        return opening + "".join(_class(member) or _literal(member, "[]&~|") for member in listed) + "]"
    return f"[{members}]" if (members := _class(token)) else _literal(token, "")


def _literal(token: str, special: str) -> str:
    if token.startswith(r"\Q"):
        return re.escape(token[2:].removesuffix(r"\E"))
    if token.startswith(r"\x{"):
        return re.escape(chr(int(token[3:-1], 16)))
    return re.escape(token) if len(token) == 1 and token in special else token


@cache
def _class(token: str) -> str:
    """What a named class stands for between brackets. Empty for any other token."""
    if token.startswith("[:"):
        members, negated = _ASCII_CLASSES[token.strip("[:^]")], "^" in token
    elif token.startswith("\\") and token[1:].lower() in _PERL_CLASSES:
        members, negated = _ASCII_CLASSES[_PERL_CLASSES[token[1].lower()]], token[1].isupper()
    elif token.startswith((r"\p", r"\P")):
        members, negated = _category(token[2:].strip("{^}")), (token[1] == "P") != ("^" in token)
    else:
        return ""
    return _ranges(re.compile(f"[^{members}]").match) if negated else members


def _category(name: str) -> str:
    members = _ranges(lambda character: name == "Any" or unicodedata.category(character).startswith(name))
    if not name or not members:
        raise ValueError(f"{name!r} is no general category of Unicode")
    return members


def _ranges(belongs: Callable[[str], object]) -> str:
    runs = itertools.groupby(range(sys.maxunicode + 1), lambda code: bool(belongs(chr(code))))
    spans = [list(codes) for inside, codes in runs if inside]
    return "".join(rf"\U{span[0]:08x}-\U{span[-1]:08x}" for span in spans)
