"""Takes a stage's messages apart, so that a library can put the numbers of a run into them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from jitort.aot.export.native.structs import Shown
from jitort.ir.compiled.script import Op
from jitort.ir.compiled.stage import Assertion, Operand, Stage
from jitort.ir.errors import Fail

_MARK = "\0\0"  # around an operand


class Described(NamedTuple):
    line: int
    number: int
    code: int
    phrases: list[dict[str, Any]]


def spelt(text: str) -> bytes:
    return text.replace("\0", "\\x00").encode(errors="backslashreplace")


def failures_of(stage: Stage) -> Iterator[Described]:
    for line, call in stage.calls.items():
        for number, (code, before, after) in enumerate(call.errors, 1):
            shown = [] if after is None else [{"text": spelt(before), "shown": Shown.DETAIL}]
            yield Described(line, number, code, [*shown, {"text": spelt(before if after is None else after)}])
    for line, assertion in stage.assertions.items():
        yield Described(line, 0, assertion.error, _phrases(assertion))
    for line, subject in stage.subjects.items():
        is_result = stage.script[line] == Op.ALLOCATE
        yield Described(line, 0, Fail.code, [{"text": spelt(repr(subject) if is_result else subject)}])


def _phrases(assertion: Assertion) -> list[dict[str, Any]]:
    place = f"{assertion.place}: " if assertion.place else ""
    if not assertion.details:
        return [{"text": spelt(place + assertion.message)}]
    *parts, last = (place + assertion.message.format(*map(_marked, assertion.details))).split(_MARK)
    pairs = zip(parts[::2], map(int, parts[1::2]))
    return [*({"text": spelt(text), "shown": Shown.OPERAND, "operand": n} for text, n in pairs), {"text": spelt(last)}]


def _marked(detail: Operand | tuple[Operand, ...]) -> str:
    return f"[{', '.join(map(_marked, detail))}]" if isinstance(detail, tuple) else f"{_MARK}{detail}{_MARK}"
