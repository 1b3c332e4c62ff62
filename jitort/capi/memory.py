"""Reads and writes a client's memory: arrays, strings, and what its allocators give."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitort.capi.core import function_at
from jitort.capi.layout import Allocator
from jitort.ir.compiled.abi import MOST_BYTES
from jitort.ir.compiled.structs import WORD, Words
from jitort.ir.errors import InvalidArgument
from jitort.runtime.memory.addresses import bytes_at


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def decode(content: bytes | bytearray) -> str:
    """What is not UTF-8 comes back as it went in."""
    return content.decode(errors="surrogateescape")


def text_at(address: int) -> str:
    return decode(ctypes.string_at(address))


def address_in(content: bytes) -> int:
    """A C string that lasts as long as the object."""
    return ctypes.cast(ctypes.c_char_p(content), ctypes.c_void_p).value or 0


def array_at(address: int, count: int, dtype: Any, what: str) -> np.ndarray:
    """The client's own memory. `what` is for an error's message."""
    size = count * np.dtype(dtype).itemsize
    if not 0 <= size <= MOST_BYTES:
        raise InvalidArgument(f"The array of {what} cannot have the length {count}")
    if count and not address:
        raise InvalidArgument(f"The array of {what} is null")
    return bytes_at(address, size).view(dtype) if count else np.empty(0, dtype)


def words_at(address: int, count: int, what: str) -> list[int]:
    return array_at(address, count, np.int64, what).tolist()


def strings_at(address: int, count: int, what: str) -> list[bytes]:
    if not all(addresses := words_at(address, count, what)):
        raise InvalidArgument(f"One of the {what} is null")
    return [*map(ctypes.string_at, addresses)]


def texts_at(address: int, count: int, what: str) -> list[str]:
    return [*map(decode, strings_at(address, count, what))]


def write_words(address: int, room: int, words: Sequence[int], what: str) -> None:
    if room != len(words):
        raise InvalidArgument(f"The array has room for {room} {what}, and there are {len(words)}")
    array_at(address, room, np.int64, what)[:] = words


def fill(address: int, room: int, content: bytes, item_size: int = 1) -> None:
    """`room` points to the buffer's count of items, and is given the content's. A null buffer only asks for that."""
    count, had = len(content) // item_size, Words(room)[0]
    Words(room)[0] = count
    if address and 0 <= had < count:
        raise InvalidArgument(f"Result buffer is not large enough: it has room for {had} items, of {count}")
    if address:
        ctypes.memmove(address, content, len(content))


def fill_text(address: int, room: int, text: str) -> None:
    fill(address, room, encode(text) + b"\0")


def allocate(allocator: Allocator, size: int) -> int:
    address = function_at(allocator.alloc, 2)(allocator.address, size) if size else 0
    if size and not address:
        raise MemoryError(f"The allocator has no {size} bytes")
    return address


def deallocate(allocator: Allocator, address: int) -> None:
    function_at(allocator.free, 2)(allocator.address, address)


def copy_out(allocator: Allocator, content: bytes) -> int:
    """The client frees it with that allocator."""
    ctypes.memmove(address := allocate(allocator, len(content)), content, len(content))
    return address


def copy_out_text(allocator: Allocator, text: str) -> int:
    return copy_out(allocator, encode(text) + b"\0")


def copy_out_words(allocator: Allocator, words: Sequence[int]) -> int:
    return copy_out(allocator, struct.pack(f"{len(words)}q", *words))


def copy_out_texts(allocator: Allocator, texts: Sequence[str]) -> int:
    """The client frees each of them, and the array."""
    addresses: list[int] = []
    try:
        for text in texts:
            addresses.append(copy_out_text(allocator, text))
        return copy_out_words(allocator, addresses)
    except MemoryError:
        for address in addresses:
            deallocate(allocator, address)
        raise


class Texts:
    """C strings that last as long as this object, for what a function only lends."""

    def __init__(self) -> None:
        self._encoded: dict[str, bytes] = {}
        self._arrays: dict[tuple[str, ...], Words] = {}

    def address(self, text: str) -> int:
        return address_in(self._encoded.setdefault(text, encode(text)))

    def array(self, texts: Sequence[str]) -> Words:
        """It ends in 0."""
        return self._arrays.setdefault(tuple(texts), Words.new([*map(self.address, texts), 0]))


def place_words(address: int, words: Sequence[int]) -> Words:
    ctypes.memmove(address, struct.pack(f"{len(words)}q", *words), WORD * len(words))
    return Words(address)
