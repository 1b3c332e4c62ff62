"""Regular expressions in RE2's syntax, which ONNX prescribes, rewritten for Python's `re`."""

from __future__ import annotations

import itertools
import re
import sys
import unicodedata
from collections.abc import Callable, Iterator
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
_ESCAPE = r"\\(?:Q.*?(?:\\E|\Z)|[pPx]\{[^}]*\}|x..|0[0-7]{0,2}|[1-7][0-7]{1,2}|[pP].|.)"
_GROUP = r"\((?:\?(?:<?[=!]|P?<\w+>|[a-zA-Z-]*[:)]))?"
_REPEAT = r"(?:[*+?]|\{(?:0|[1-9]\d*)(?:,(?:0|[1-9]\d*)?)?\})[?+]?"
_MEMBER = re.compile(rf"\[:\^?[a-z]+:\]|{_ESCAPE}|.", re.DOTALL)
_TOKEN = re.compile(rf"\[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^\]\\])*\]|{_ESCAPE}|{_GROUP}|{_REPEAT}|.", re.DOTALL)
_FLAGS = re.compile(r"\(\?([a-zA-Z]*)-?([a-zA-Z]*)([:)])")
_RESPELLED = {r"\A": r"\A", r"\z": r"\Z", r"\b": r"(?a:\b)", r"\B": r"(?!(?a:\b))", "{": r"\{", "^": "^", "|": "|"}
_NOT_IN_RE2 = re.compile(r"\(\?<?[=!]|\\[1-9]")
_DOTTED, _DOTLESS = "\u0130", "\u0131"


@lru_cache(maxsize=256)
def compile_pattern(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile("".join(_translated(pattern)))
    except (re.error, LookupError, ValueError) as error:
        raise errors.Fail(f"the regular expression {pattern!r} is invalid or not supported: {error}") from None


def _translated(pattern: str) -> Iterator[str]:
    flags: list[set[str]] = [set()]  # within each open group
    for token in _TOKEN.findall(pattern):
        if _NOT_IN_RE2.fullmatch(token):
            raise ValueError(f"RE2 has no {token}")
        if token.startswith("("):
            change = _FLAGS.fullmatch(token)
            inner = (flags[-1] | set(change[1])) - set(change[2]) if change else flags[-1]
            if token.endswith(")"):
                flags.pop()
            flags.append(inner)
            yield token.replace("(?<", "(?P<")
        elif token == ")":
            if len(flags) == 1:
                raise ValueError("a parenthesis closes no group")
            flags.pop()
            yield token
        elif token == "$":
            yield "$" if "m" in flags[-1] else r"\Z"  # Python's $ also matches before a last \n.
        elif re.fullmatch(_REPEAT, token):
            if token[1:].endswith("+"):
                raise ValueError(f"RE2 has no {token}")
            yield token
        elif token.startswith(r"\Q") and "i" in flags[-1]:
            yield from (_folded(re.escape(character)) for character in token[2:].removesuffix(r"\E"))
        else:
            yield _RESPELLED.get(token) or (_folded(_atom(token, True)) if "i" in flags[-1] else _atom(token, False))


def _atom(token: str, ignores_case: bool) -> str:
    if token.startswith("[") and len(token) > 1:
        opening = "[^" if token.startswith("[^") else "["
        listed = _MEMBER.findall(token[len(opening) : -1])
        return opening + "".join(_class(member, ignores_case) or _literal(member, "[]&~|") for member in listed) + "]"
    return f"[{members}]" if (members := _class(token, ignores_case)) else _literal(token, "")


def _folded(atom: str) -> str:
    """A pattern for one character, in either case. Python takes the two Turkish forms for cases of i, and RE2 not."""
    letters, exact = "iI" + _DOTTED + _DOTLESS, re.compile(atom).fullmatch
    has_i = (all if atom.startswith("[^") else any)(map(exact, "iI"))
    wanted = "iI" * has_i + "".join(filter(exact, _DOTTED + _DOTLESS))
    if wanted == "".join(re.findall(atom, letters, re.IGNORECASE)):
        return atom
    others = f"(?-i:(?![{letters}])){atom}"
    return f"(?:{others}|(?-i:[{wanted}]))" if wanted else f"(?:{others})"


def _literal(token: str, special: str) -> str:
    if token.startswith(r"\Q"):
        return re.escape(token[2:].removesuffix(r"\E"))
    if token.startswith(r"\x{"):
        return re.escape(chr(int(token[3:-1], 16)))
    if re.fullmatch(r"\\[0-7]{2,3}", token):  # Python would take some of these for references to groups.
        return re.escape(chr(int(token[1:], 8)))
    return re.escape(token) if len(token) == 1 and token in special else token


@cache
def _class(token: str, ignores_case: bool) -> str:
    """What a named class stands for between brackets. Empty for any other token."""
    if token.startswith("[:"):
        members, negated = _ASCII_CLASSES[token.strip("[:^]")], "^" in token
    elif token.startswith("\\") and token[1:].lower() in _PERL_CLASSES:
        members, negated = _ASCII_CLASSES[_PERL_CLASSES[token[1].lower()]], token[1].isupper()
    elif token.startswith((r"\p", r"\P")):
        members, negated = _category(token[2:].strip("{^}")), (token[1] == "P") != ("^" in token)
    else:
        return ""
    if not negated:
        return members
    return _ranges(
        re.compile(_folded(f"[^{members}]"), re.IGNORECASE).match if ignores_case else re.compile(f"[^{members}]").match
    )


def _category(name: str) -> str:
    def belongs(character: str) -> bool:
        category = unicodedata.category(character)
        return name == "Any" or (category.startswith(name) and category != "Cn")  # Cn is for the unassigned.

    members = _ranges(belongs)
    if not name or not members:
        raise ValueError(f"{name!r} is no general category of Unicode")
    return members


def _ranges(belongs: Callable[[str], object]) -> str:
    runs = itertools.groupby(range(sys.maxunicode + 1), lambda code: bool(belongs(chr(code))))
    spans = [list(codes) for inside, codes in runs if inside]
    return "".join(rf"\U{span[0]:08x}-\U{span[-1]:08x}" for span in spans)
