"""Linked machine code, which runs at any address that is a multiple of 4,096."""

from __future__ import annotations

from typing import NamedTuple


class Image(NamedTuple):
    """Loading changes only words, and never code. Every offset is from the start of `content`."""

    content: bytes  # code, constants, stubs, then 8-byte words
    data_start: int  # where the caller's words begin, aligned to 64; the import slots follow them
    exports: dict[str, int]  # the offsets of global symbols
    rebased: tuple[int, ...]  # the offsets of words to which the load address is added
    imports: tuple[tuple[int, str], ...]  # the offset of a word, and the name whose address goes there
