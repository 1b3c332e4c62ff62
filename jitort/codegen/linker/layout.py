"""Places sections, stubs and words in an image, and resolves the references between them."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from jitort.codegen.linker.elf import UNDEFINED, ObjectFile, Section, Symbol, read_object
from jitort.codegen.linker.relocations import MACHINES, Machine
from jitort.ir.compiled.image import Image
from jitort.ir.errors import Fail

Word = int | str | tuple[str, int]  # a number, signed or not, or a symbol's address, perhaps with an offset in bytes
Block = bytes | Sequence[Word]

_Address = int | str  # an offset in the image, or the name of an import
_Reference = tuple[int, int, _Address, int]  # place, type of relocation, target, addend

_DATA_ALIGNMENT, _STUB_ALIGNMENT = 64, 16


class Renamed(NamedTuple):
    """An object file, with other names for some of the symbols that it defines or uses."""

    content: bytes
    names: Mapping[str, str]


class Code(NamedTuple):
    """A function in machine code, which refers to nothing."""

    name: str
    content: bytes


def link(objects: Iterable[bytes], words: Sequence[Word], architecture: str) -> Image:
    """An image that is read-only once it is loaded. What no object defines is imported."""
    machine, files = _read(objects, architecture)
    if name := next((each.name for file in files for each in file.sections.values() if each.is_writable), None):
        raise Fail(f"Cannot link: the section {name} holds writable data, and an image is read-only")
    return _link([*files, _as_object("", words, machine)], machine, 0)


def link_with_data(
    objects: Iterable[bytes | Renamed | Code], data: Mapping[str, Block], architecture: str, gap: int
) -> Image:
    """An image that may be written from its `data_start` on. So many unused bytes lie before that."""
    machine, files = _read(objects, architecture)
    return _link([*files, *(_as_object(name, block, machine) for name, block in data.items())], machine, gap)


def _read(objects: Iterable[bytes | Renamed | Code], architecture: str) -> tuple[Machine, list[ObjectFile]]:
    if architecture not in MACHINES:
        raise Fail(f"Cannot link for {architecture}, but only for {' and '.join(MACHINES)}")
    machine, files = MACHINES[architecture], [_read_one(each, MACHINES[architecture]) for each in objects]
    if any(file.machine != machine.number for file in files):
        raise Fail(f"Cannot link: an object file is not for {architecture}")
    return machine, files


def _read_one(given: bytes | Renamed | Code, machine: Machine) -> ObjectFile:
    if isinstance(given, bytes):
        return read_object(given)
    if isinstance(given, Code):
        section = Section(given.name, given.content, _STUB_ALIGNMENT, True, False, [])
        return ObjectFile(machine.number, {1: section}, [Symbol(given.name, True, 1, 0)])
    file = read_object(given.content)
    return file._replace(symbols=[each._replace(name=given.names.get(each.name, each.name)) for each in file.symbols])


def _as_object(name: str, block: Block, machine: Machine) -> ObjectFile:
    symbols, relocations = [Symbol(name, bool(name), 1, 0)], []
    if not isinstance(block, bytes):
        for position, word in enumerate(block):
            if isinstance(word, str | tuple):
                target, offset = (word, 0) if isinstance(word, str) else word
                relocations.append((8 * position, machine.absolute, len(symbols), offset))
                symbols.append(Symbol(target, True, UNDEFINED, 0))
        block = b"".join(bytes(8) if isinstance(word, str | tuple) else _word(word) for word in block)
    return ObjectFile(machine.number, {1: Section(name, block, _DATA_ALIGNMENT, False, True, relocations)}, symbols)


def _link(files: list[ObjectFile], machine: Machine, gap: int) -> Image:
    content = bytearray()
    starts: list[dict[int, int]] = [{} for _ in files]  # for each file, its sections' offsets by their indices
    _place_sections(content, files, starts, is_code=True, is_writable=False)
    _place_sections(content, files, starts, is_code=False, is_writable=False)
    stubs = {name: _place(content, machine.stub, _STUB_ALIGNMENT) for name in _called_imports(files, machine)}
    data_start = _place(content, bytes(gap), _DATA_ALIGNMENT) + gap
    _place_sections(content, files, starts, is_code=False, is_writable=True)

    exports = _exports(files, starts)
    references = _references(files, starts, exports)
    for name, start in stubs.items():
        references += [(start + offset, kind, name, addend) for offset, kind, addend in machine.stub_relocations]
    rebased, imports = [], []
    for place, target in _relocate(content, machine, references, stubs).items():
        if isinstance(target, str):
            imports.append((place, target))
        else:
            struct.pack_into("<Q", content, place, target)
            rebased.append(place)
    return Image(bytes(content), data_start, exports, tuple(rebased), tuple(imports))


def _word(value: int) -> bytes:
    if not -(2**63) <= value < 2**64:
        raise Fail(f"Cannot link: {value} does not fit in a word of 64 bits")
    return int(value).to_bytes(8, "little", signed=value < 0)


def _place(content: bytearray, part: bytes, alignment: int) -> int:
    content += bytes(-len(content) % alignment) + part
    return len(content) - len(part)


def _place_sections(
    content: bytearray, files: list[ObjectFile], starts: list[dict[int, int]], is_code: bool, is_writable: bool
) -> None:
    for file, placed in zip(files, starts):
        for index, section in file.sections.items():
            if (section.is_code, section.is_writable) == (is_code, is_writable):
                placed[index] = _place(content, section.content, section.alignment)


def _called_imports(files: list[ObjectFile], machine: Machine) -> list[str]:
    """Those that code refers to directly. Each needs a stub."""
    defined = {each.name for file in files for each in file.symbols if each.is_global and each.section != UNDEFINED}
    symbols = (
        file.symbols[number]
        for file in files
        for section in file.sections.values()
        for _, kind, number, _ in section.relocations
        if kind in machine.direct
    )
    return list(dict.fromkeys(each.name for each in symbols if each.section == UNDEFINED and each.name not in defined))


def _exports(files: list[ObjectFile], starts: list[dict[int, int]]) -> dict[str, int]:
    exports = {}
    for file, placed in zip(files, starts):
        for symbol in file.symbols:
            if symbol.is_global and symbol.section != UNDEFINED:
                if symbol.name in exports:
                    raise Fail(f"Cannot link: {symbol.name} is defined twice")
                exports[symbol.name] = _offset(symbol, placed)
    return exports


def _offset(symbol: Symbol, placed: dict[int, int]) -> int:
    if symbol.section not in placed:
        raise Fail(f"Cannot link: the symbol {symbol.name!r} is neither code nor a constant")
    return placed[symbol.section] + symbol.offset


def _references(files: list[ObjectFile], starts: list[dict[int, int]], exports: dict[str, int]) -> list[_Reference]:
    references = []
    for file, placed in zip(files, starts):
        for index, section in file.sections.items():
            for offset, kind, number, addend in section.relocations:
                symbol = file.symbols[number]
                is_foreign = symbol.section == UNDEFINED
                target = exports.get(symbol.name, symbol.name) if is_foreign else _offset(symbol, placed)
                references.append((placed[index] + offset, kind, target, addend))
    return references


def _relocate(
    content: bytearray, machine: Machine, references: list[_Reference], stubs: dict[str, int]
) -> dict[int, _Address]:
    """Appends the slots that the code reads. Returns the offsets of all words that hold an address, each with that."""
    addresses: dict[int, _Address] = {}
    slots: dict[_Address, int] = {}
    for place, kind, target, addend in references:
        if patch := machine.direct.get(kind):
            patch(content, place, (stubs[target] if isinstance(target, str) else target) + addend)
        elif patch := machine.indirect.get(kind):
            if target not in slots:
                slots[target] = _place(content, bytes(8), 8)
            patch(content, place, slots[target] + addend)
        elif kind != machine.absolute:
            raise Fail(f"Cannot link: the relocation of type {kind} is unknown")
        elif isinstance(target, str) and addend:
            raise Fail(f"Cannot link: a word points into {target}, which is not defined")
        else:
            addresses[place] = target if isinstance(target, str) else target + addend
    return addresses | {slot: target for target, slot in slots.items()}
