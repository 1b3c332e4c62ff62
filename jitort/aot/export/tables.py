"""Lays out structs, words and text as one block of data for the linker."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from jitort.codegen.linker import Word
from jitort.ir.compiled.structs import WORD, Struct

Address: TypeAlias = tuple[str, int]


class Tables:
    """Equal contents of one kind are stored once. A field that is given `bytes` points to that C string."""

    def __init__(self, symbol: str) -> None:
        self.symbol, self.words = symbol, list[Word]()
        self._placed: dict[tuple[type | None, tuple[Word, ...]], Address] = {}

    def array(self, items: Iterable[Word | bytes]) -> Address:
        return self._place(None, tuple(map(self._word, items)))

    def struct(self, kind: type[Struct], **fields: Word | bytes) -> Address:
        return self._place(kind, tuple(self.fields(kind, **fields)))

    def fields(self, kind: type[Struct], **fields: Word | bytes) -> list[Word]:
        """Those that are left out are 0."""
        words: list[Word] = [0] * (kind.SIZE // WORD)
        for name, value in fields.items():
            words[getattr(kind, name).offset // WORD] = self._word(value)
        return words

    def chain(self, kind: type[Struct], items: Sequence[Mapping[str, Any]]) -> Word:
        """A list of structs, each with the `next`."""
        first: Word = 0
        for fields in reversed(items):
            first = self.struct(kind, next=first, **fields)
        return first

    def _place(self, kind: type | None, words: tuple[Word, ...]) -> Address:
        if (kind, words) not in self._placed:
            self._placed[kind, words] = self.symbol, len(self.words) * WORD
            self.words += words
        return self._placed[kind, words]

    def _word(self, value: Word | bytes) -> Word:
        if not isinstance(value, bytes):
            return value
        return self.array(memoryview(value + bytes(WORD - len(value) % WORD)).cast("q"))
