"""Places sections, stubs and words in an image, and resolves the references between them."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence

from jitort.codegen.linker.elf import UNDEFINED, ObjectFile, Symbol, read_object
from jitort.codegen.linker.relocations import MACHINES, Machine
from jitort.ir.compiled.image import Image
from jitort.ir.errors import Fail

_Address = int | str  # an offset in the image, or the name of an import
_Reference = tuple[int, int, _Address, int]  # place, type of relocation, target, addend

_DATA_ALIGNMENT, _STUB_ALIGNMENT = 64, 16


def link(objects: Iterable[bytes], words: Sequence[int | str], architecture: str) -> Image:
    """A str among the words is a symbol's address. What no object defines is imported.

    A word may be signed or unsigned.
    """
    if architecture not in MACHINES:
        raise Fail(f"Cannot link for {architecture}, but only for {' and '.join(MACHINES)}")
    machine, files = MACHINES[architecture], [read_object(each) for each in objects]
    if any(file.machine != machine.number for file in files):
        raise Fail(f"Cannot link: an object file is not for {architecture}")
    content = bytearray()
    starts = _place_sections(content, files)
    exports = _exports(files, starts)
    references = _references(files, starts, exports)
    stubs = _place_stubs(content, machine, references)
    data_start = _align(content, _DATA_ALIGNMENT)
    slots = _relocate(content, machine, references, stubs, data_start + 8 * len(words))

    addresses = {data_start + 8 * n: exports.get(word, word) for n, word in enumerate(words) if isinstance(word, str)}
    addresses |= {slot: target for target, slot in slots.items()}
    content += b"".join(bytes(8) if isinstance(word, str) else _word(word) for word in words) + bytes(8 * len(slots))
    rebased, imports = [], []
    for place, target in addresses.items():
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


def _align(content: bytearray, alignment: int) -> int:
    content += bytes(-len(content) % alignment)
    return len(content)


def _place_sections(content: bytearray, files: list[ObjectFile]) -> list[dict[int, int]]:
    """For each file, its sections' offsets by their indices."""
    starts: list[dict[int, int]] = [{} for _ in files]
    for is_code in True, False:
        for file, placed in zip(files, starts):
            for index, section in file.sections.items():
                if section.is_code == is_code:
                    placed[index] = _align(content, section.alignment)
                    content += section.content
    return starts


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


def _place_stubs(content: bytearray, machine: Machine, references: list[_Reference]) -> dict[str, int]:
    """One for each import that code refers to directly. Their own references join the others."""
    called = [target for _, kind, target, _ in references if isinstance(target, str) and kind in machine.direct]
    stubs = {}
    for name in dict.fromkeys(called):
        start = stubs[name] = _align(content, _STUB_ALIGNMENT)
        content += machine.stub
        references += [(start + offset, kind, name, addend) for offset, kind, addend in machine.stub_relocations]
    return stubs


def _relocate(
    content: bytearray, machine: Machine, references: list[_Reference], stubs: dict[str, int], first_slot: int
) -> dict[_Address, int]:
    """Returns the offsets of the slots that the code now reads, by the address that each must hold."""
    slots: dict[_Address, int] = {}
    for place, kind, target, addend in references:
        if patch := machine.direct.get(kind):
            patch(content, place, (stubs[target] if isinstance(target, str) else target) + addend)
        elif patch := machine.indirect.get(kind):
            patch(content, place, slots.setdefault(target, first_slot + 8 * len(slots)) + addend)
        else:
            raise Fail(f"Cannot link: the relocation of type {kind} is unknown")
    return slots
