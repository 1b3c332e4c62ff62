"""Reads the tables of a FlatBuffer that may be damaged. The Python library has no verifier."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from flatbuffers import number_types
from flatbuffers.table import Table

# What reading raises if an offset or a length is wrong.
DAMAGE = (struct.error, TypeError, ValueError, LookupError)

_OFFSET_BYTES = 4
# Strings may be shared, so a file can stand for more than its size. These bound how much, in bytes.
_MOST_GROWTH, _ALLOWANCE, _COST_OF_ELEMENT = 32, 1 << 24, 64


class FlatFile:
    """Keeps the work in proportion to the file, wherever its offsets point."""

    def __init__(self, content: memoryview, layouts: dict[str, str]) -> None:
        """`layouts` has the names of each kind of table's fields, in their order."""
        self.content = content
        self.slots = {kind: {name: 4 + 2 * n for n, name in enumerate(row.split())} for kind, row in layouts.items()}
        self._seen: set[int] = set()
        self._budget = _MOST_GROWTH * len(content) + _ALLOWANCE

    def table(self, kind: str, reference: int = 0) -> FlatTable:
        """The table that the offset at `reference` points to. The first is the root's."""
        position = Table(self.content, 0).Indirect(reference)
        if position in self._seen:
            raise ValueError("a table is used twice")
        self._seen.add(position)
        return FlatTable(self, Table(self.content, position), self.slots[kind])

    def vector(self, reference: int, itemsize: int, cost: int) -> range:
        """Where the elements lie."""
        root = Table(self.content, 0)
        head = root.Indirect(reference)
        start, count = head + _OFFSET_BYTES, root.Get(number_types.UOffsetTFlags, head)
        if start + count * itemsize > len(self.content):
            raise ValueError("a list reaches past the end")
        self._budget -= count * cost
        if self._budget < 0:
            raise ValueError("its lists overlap")
        return range(start, start + count * itemsize, itemsize)

    def data(self, reference: int) -> memoryview:
        span = self.vector(reference, 1, 1)
        return self.content[span.start : span.stop]


class FlatTable:
    """A field that is left out reads as zero, as empty or as None."""

    def __init__(self, file: FlatFile, table: Table, slots: dict[str, int]) -> None:
        self._file, self._table, self._slots = file, table, slots

    def number(self, field: str, type: str, default: int = 0) -> Any:
        return self._table.GetSlot(self._slots[field], default, getattr(number_types, f"{type}Flags"))

    def numbers(self, field: str, type: str) -> list[Any]:
        dtype = np.dtype(type.lower()).newbyteorder("<")
        span = self._vector(field, dtype.itemsize)
        return np.frombuffer(self._file.content, dtype, len(span), span.start).tolist()

    def data(self, field: str) -> memoryview | None:
        reference = self._position(field)
        return self._file.data(reference) if reference else None

    def string(self, field: str) -> bytes | None:
        data = self.data(field)
        return None if data is None else bytes(data)

    def strings(self, field: str) -> list[bytes]:
        return [bytes(self._file.data(reference)) for reference in self._vector(field, _OFFSET_BYTES)]

    def table(self, field: str, kind: str) -> FlatTable | None:
        reference = self._position(field)
        return self._file.table(kind, reference) if reference else None

    def required(self, field: str, kind: str) -> FlatTable:
        if table := self.table(field, kind):
            return table
        raise ValueError(f"a {kind} is missing")

    def tables(self, field: str, kind: str) -> Iterator[FlatTable]:
        return (self._file.table(kind, reference) for reference in self._vector(field, _OFFSET_BYTES))

    def _position(self, field: str) -> int:
        offset = self._table.Offset(self._slots[field])
        return offset and self._table.Pos + offset

    def _vector(self, field: str, itemsize: int) -> range:
        reference = self._position(field)
        return self._file.vector(reference, itemsize, _COST_OF_ELEMENT) if reference else range(0)
