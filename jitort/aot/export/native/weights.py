"""Finds the file of weights beside the library, maps it, checks it, and tells the scripts where it lies."""

from __future__ import annotations

from typing import Any

from jitort.aot.export.native import libc
from jitort.aot.export.native.messages import NO_MEMORY, say, the_model
from jitort.aot.export.native.structs import PATH_BYTES, SPAN_BYTES, Library
from jitort.codegen.driver.pool import run_tasks
from jitort.codegen.driver.primitives import free, from_int32, load_byte, store_byte
from jitort.codegen.llvm.translator import address_named
from jitort.ir.compiled.abi import FUEL, Pool
from jitort.ir.compiled.structs import WORD, Struct, Words

_FROM_END, _READABLE, _PRIVATE = 2, 1, 2
_SLASH = ord("/")
_STALE = b"The weights in %s are damaged, or come from another export: "
_PRIME_1, _PRIME_2, _PRIME_3, _PRIME_4 = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x85EBCA77C2B2AE63


class LoadedObject(Struct):
    """How `dl_phdr_info` starts."""

    base: int
    name: int
    segments: Segment


class Segment(Struct):
    kind: int
    offset: int
    start: int
    physical_start: int
    bytes_in_file: int


def the_library() -> Library:
    return Library(address_named("library"))


def note_path() -> None:
    """As the library is loaded, for its path may be relative, and the program may then change its folder."""
    libc.dl_iterate_phdr(note_own_path, note_path)


def note_own_path(loaded: LoadedObject, size: int, own_code: int) -> int:
    offset, path = own_code - loaded.base - loaded.segments.start, address_named("path")
    if offset < 0 or offset >= loaded.segments.bytes_in_file:
        return False
    length = 0 if load_byte(loaded.name) == _SLASH or not libc.getcwd(path, PATH_BYTES) else libc.strlen(path)
    libc.snprintf(path + length, PATH_BYTES - length, b"/%s" if length else b"%s", loaded.name)
    return True


def load_weights(pool: Pool, message: int) -> int:
    """Whether it worked."""
    library, path = the_library(), libc.calloc(2, PATH_BYTES)
    if not path:
        say(message, NO_MEMORY)
        return False
    descriptor = open_weights(path, message)
    if descriptor >= 0:
        library.weights = map_weights(descriptor, path, message)
        libc.close(descriptor)
    kernel: Any = hash_spans
    if library.weights and run_tasks(pool, kernel, Words(0), 0, library.program.span_count, FUEL, 0, 0):
        say(message, _STALE, path)
        say(message, b"a checksum differs")
        unload_weights()
    free(path)
    places = library.program.places
    for n in range(library.program.place_count if library.weights else 0):
        Words(places[2 * n])[0] = library.weights + places[2 * n + 1]
    return library.weights != 0


def unload_weights() -> None:
    libc.munmap(the_library().weights, the_model().weights_bytes)
    the_library().weights = 0


def open_weights(path: int, message: int) -> int:
    """Beside the library, or else beside the file that it is a link to. It leaves the file's name in `path`."""
    libc.snprintf(path, PATH_BYTES, b"%s", address_named("path"))
    descriptor = open_beside(path)
    if descriptor < 0:
        say(message, b"Cannot open the weights in %s: %m. They belong beside the library", path)
        descriptor = open_beside(path) if libc.realpath(address_named("path"), path) else -1
        if descriptor >= 0:
            store_byte(message, 0)
    return descriptor


def open_beside(path: int) -> int:
    slash = libc.strrchr(path, _SLASH)
    libc.snprintf(slash + 1 if slash else path, PATH_BYTES, b"%s", the_model().weights_name)
    return from_int32(libc.open(path, libc.READ_ONLY))


def map_weights(descriptor: int, path: int, message: int) -> int:
    size = libc.lseek(descriptor, 0, _FROM_END)
    if size != the_model().weights_bytes:
        say(message, _STALE, path)
        say(message, b"the file has %ld bytes, and should have %ld", max(size, 0), the_model().weights_bytes)
        return 0
    weights = libc.mmap(0, size, _READABLE, _PRIVATE, descriptor, 0)
    if weights == -1:
        say(message, b"Cannot map the weights in %s: %m", path)
        return 0
    return weights


def hash_spans(arguments: Words, first: int, end: int, scratch: int) -> int:
    """A kernel that fails on a damaged span. The page faults that it takes are spared the first run."""
    spans = the_library().program.spans
    for n in range(first, end):
        size = min(the_model().weights_bytes - spans[2 * n], SPAN_BYTES)
        if xxh64(Words(the_library().weights + spans[2 * n]), size) != spans[2 * n + 1]:
            return 1
    return 0


def xxh64(words: Words, size: int) -> int:
    """With no seed, for a positive multiple of 32 bytes."""
    a, b, c, d = _PRIME_1 + _PRIME_2, _PRIME_2, 0, -_PRIME_1
    for n in range(size // (4 * WORD)):
        a, b = mixed(a, words[4 * n]), mixed(b, words[4 * n + 1])
        c, d = mixed(c, words[4 * n + 2]), mixed(d, words[4 * n + 3])
    digest = rotated(a, 1) + rotated(b, 7) + rotated(c, 12) + rotated(d, 18)
    digest = merged(merged(merged(merged(digest, a), b), c), d) + size
    digest = (digest ^ shifted(digest, 33)) * _PRIME_2
    digest = (digest ^ shifted(digest, 29)) * _PRIME_3
    return digest ^ shifted(digest, 32)


def mixed(lane: int, word: int) -> int:
    return rotated(lane + word * _PRIME_2, 31) * _PRIME_1


def merged(digest: int, lane: int) -> int:
    return (digest ^ mixed(0, lane)) * _PRIME_1 + _PRIME_4


def rotated(word: int, bits: int) -> int:
    return word << bits | shifted(word, 64 - bits)


def shifted(word: int, bits: int) -> int:
    """To the right, with no sign."""
    return word >> bits & (1 << 64 - bits) - 1
