"""Reads a relocatable ELF file: 64 bits, little-endian."""

from __future__ import annotations

import struct
from typing import NamedTuple

from jitort.ir.errors import Fail

UNDEFINED = 0  # in place of a symbol's section

_MAGIC, _RELOCATABLE = b"\x7fELF\x02\x01", 1
_HEADER = struct.Struct("<6s10xHH20xQ12xHH")
_SECTION = struct.Struct("<IIQ8xQQIIQ8x")
_SYMBOL = struct.Struct("<IBxHQ8x")
_RELOCATION = struct.Struct("<QIIq")
_SYMBOL_TABLE, _RELOCATIONS, _ZEROS = 2, 4, 8
_WRITABLE, _ALLOCATED, _EXECUTABLE = 1, 2, 4


class Section(NamedTuple):
    name: str
    content: bytes
    alignment: int
    is_code: bool
    is_writable: bool
    relocations: list[tuple[int, int, int, int]]  # offset, type, the symbol's index, addend


class Symbol(NamedTuple):
    name: str
    is_global: bool
    section: int
    offset: int


class ObjectFile(NamedTuple):
    machine: int
    sections: dict[int, Section]  # by index; only those that running needs
    symbols: list[Symbol]


def read_object(content: bytes) -> ObjectFile:
    try:
        return _read(content)
    except (struct.error, IndexError, ValueError):
        raise Fail("Cannot link: an object file is cut short or damaged") from None


def _read(content: bytes) -> ObjectFile:
    magic, file_type, machine, table, count, names_index = _HEADER.unpack_from(content)
    if (magic, file_type) != (_MAGIC, _RELOCATABLE):
        raise Fail("Cannot link: an object file is not relocatable ELF of 64 bits, little-endian")
    headers = list(_SECTION.iter_unpack(content[table : table + count * _SECTION.size]))
    bodies = [bytes(size) if kind == _ZEROS else content[at : at + size] for _, kind, _, at, size, *_ in headers]
    sections, symbols = {}, []
    for index, (name_offset, kind, flags, _, size, link, _, alignment) in enumerate(headers):
        if kind == _SYMBOL_TABLE:
            symbols = [
                Symbol(_string(bodies[link], start), info >= 16, section, offset)
                for start, info, section, offset in _SYMBOL.iter_unpack(bodies[index])
            ]
        elif flags & _ALLOCATED:
            name = _string(bodies[names_index], name_offset)
            if name != ".eh_frame":  # Nothing unwinds through generated code.
                is_code, is_writable = bool(flags & _EXECUTABLE), bool(flags & _WRITABLE and size)
                sections[index] = Section(name, bodies[index], alignment or 1, is_code, is_writable, [])
    for (_, kind, _, _, _, _, patched, _), body in zip(headers, bodies):
        if kind == _RELOCATIONS and patched in sections:
            sections[patched].relocations.extend(_RELOCATION.iter_unpack(body))
    return ObjectFile(machine, sections, symbols)


def _string(table: bytes, start: int) -> str:
    return table[start : table.index(0, start)].decode()
