"""Each architecture's relocations and stubs, under the names and numbers of its ELF supplement."""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from jitort.ir.errors import Fail

Patch = Callable[[bytearray, int, int], None]  # makes the place at an offset refer to another offset

_INSTRUCTION = struct.Struct("<I")


class Machine(NamedTuple):
    number: int  # in an ELF header
    direct: dict[int, Patch]  # relocations that refer to a symbol
    indirect: dict[int, Patch]  # those that refer to a slot with the symbol's address
    absolute: int  # the relocation that puts a symbol's address in a word
    stub: bytes  # It jumps to the address in a slot, and changes no register that a call may pass something in.
    stub_relocations: tuple[tuple[int, int, int], ...]  # offset, type, addend


def _signed(value: int, bits: int) -> int:
    if not -1 << bits - 1 <= value < 1 << bits - 1:
        raise Fail(f"Cannot link: the image is too large for a relative address of {bits} bits")
    return value & (1 << bits) - 1


def _relative_32(content: bytearray, place: int, target: int) -> None:
    _INSTRUCTION.pack_into(content, place, _signed(target - place, 32))


def _set_bits(content: bytearray, place: int, bits: int) -> None:
    _INSTRUCTION.pack_into(content, place, _INSTRUCTION.unpack_from(content, place)[0] | bits)


def _branch(content: bytearray, place: int, target: int) -> None:
    _set_bits(content, place, _signed(target - place >> 2, 26))


def _page(content: bytearray, place: int, target: int) -> None:
    pages = _signed((target >> 12) - (place >> 12), 21)
    _set_bits(content, place, (pages & 3) << 29 | pages >> 2 << 5)


def _within_page(size: int, content: bytearray, place: int, target: int) -> None:
    if target % size:
        raise Fail(f"Cannot link: a constant of {size} bytes is not aligned")
    _set_bits(content, place, (target & 0xFFF) // size << 10)


MACHINES = {
    "x86_64": Machine(
        number=62,
        direct={2: _relative_32, 4: _relative_32},  # PC32, PLT32
        indirect={9: _relative_32, 41: _relative_32, 42: _relative_32},  # GOTPCREL, GOTPCRELX, REX_GOTPCRELX
        absolute=1,  # 64
        stub=bytes.fromhex("ff2500000000 cccc"),  # jmp [rip + slot]
        stub_relocations=((2, 9, -4),),
    ),
    "aarch64": Machine(
        number=183,
        direct={
            261: _relative_32,  # PREL32
            275: _page,  # ADR_PREL_PG_HI21
            277: partial(_within_page, 1),  # ADD_ABS_LO12_NC
            278: partial(_within_page, 1),  # LDST8_ABS_LO12_NC
            282: _branch,  # JUMP26
            283: _branch,  # CALL26
            284: partial(_within_page, 2),  # LDST16_ABS_LO12_NC
            285: partial(_within_page, 4),  # LDST32_ABS_LO12_NC
            286: partial(_within_page, 8),  # LDST64_ABS_LO12_NC
            299: partial(_within_page, 16),  # LDST128_ABS_LO12_NC
        },
        indirect={311: _page, 312: partial(_within_page, 8)},  # ADR_GOT_PAGE, LD64_GOT_LO12_NC
        absolute=257,  # ABS64
        stub=struct.pack("<3I", 0x90000010, 0xF9400210, 0xD61F0200),  # adrp x16, slot; ldr x16, [x16, slot]; br x16
        stub_relocations=((0, 311, 0), (4, 312, 0)),
    ),
}
