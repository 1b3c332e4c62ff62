"""Writes a linked image as an ELF shared library, which the system's loader maps and its linker can link against.

    header, segments' table, dynamic tables, code and constants    read and executed
    data, slots, the dynamic section                               read and written
    sections' names and table                                      for linkers only

The two segments follow each other in the file, and lie a page apart in memory.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from types import MappingProxyType
from typing import NamedTuple

from jitort.codegen.linker import Block, Code, Renamed, link_with_data
from jitort.codegen.linker.relocations import MACHINES
from jitort.ir.compiled.image import Image
from jitort.ir.errors import Fail

# By architecture: the largest page of Linux, and the relocation that adds the load address.
_PAGES, _RELATIVE = {"x86_64": 1 << 12, "aarch64": 1 << 16}, {"x86_64": 8, "aarch64": 1027}
_IMAGE_ALIGNMENT = 4096
_INITIALIZERS = ".init_array"

_HEADER, _SEGMENT = struct.Struct("<16sHHIQQQIHHHHHH"), struct.Struct("<IIQQQQQQ")
_SECTION, _SYMBOL = struct.Struct("<IIQQQQIIQQ"), struct.Struct("<IBxHQQ")
_RELOCATION, _TAG, _VERSION = struct.Struct("<QIIq"), struct.Struct("<qQ"), struct.Struct("<HHHHIIIII")
_SHARED_OBJECT, _GLOBAL, _FUNCTION = 3, 0x10, 2
_LOAD, _DYNAMIC, _STACK, _SEGMENT_COUNT = 1, 2, 0x6474E551, 4
_READ_EXECUTE, _READ_WRITE = 5, 6
_BIND_NOW, _NO_DELETE = 1, 8


class _Tag(IntEnum):
    END, NEEDED, HASH, STRTAB, SYMTAB, RELA, RELASZ, RELAENT, STRSZ, SYMENT, SONAME = 0, 1, 4, 5, 6, 7, 8, 9, 10, 11, 14
    INIT_ARRAY, INIT_ARRAYSZ = 25, 27
    VERSYM, FLAGS_1, VERDEF, VERDEFNUM = 0x6FFFFFF0, 0x6FFFFFFB, 0x6FFFFFFC, 0x6FFFFFFD


class _Kind(NamedTuple):
    type: int
    flags: int = 2  # 1 for written, 2 for loaded, 4 for executed
    link: str = ""
    entry_size: int = 0
    alignment: int = 8


_KINDS = {  # in the order of the file
    "": _Kind(0, 0, alignment=0),
    ".hash": _Kind(5, link=".dynsym", entry_size=4),
    ".dynsym": _Kind(11, link=".dynstr", entry_size=_SYMBOL.size),
    ".dynstr": _Kind(3),
    ".gnu.version": _Kind(0x6FFFFFFF, link=".dynsym", entry_size=2),
    ".gnu.version_d": _Kind(0x6FFFFFFD, link=".dynstr"),
    ".rela.dyn": _Kind(4, link=".dynsym", entry_size=_RELOCATION.size),
    ".text": _Kind(1, 6, alignment=_IMAGE_ALIGNMENT),
    ".data": _Kind(1, 3),
    ".dynamic": _Kind(6, 3, ".dynstr", _TAG.size),
    ".shstrtab": _Kind(3, 0),
}


def shared_library(
    objects: Iterable[bytes | Renamed | Code],
    architecture: str,
    *,
    soname: str,
    exports: Mapping[str, str],
    needed: Sequence[str] = (),
    versions: Sequence[str] = (),
    data: Mapping[str, Block] = MappingProxyType({}),
    initializers: Sequence[str] = (),
    stays_loaded: bool = False,
) -> bytes:
    """`exports` gives, for each name that the library offers, a function of the objects. `data` is writable.

    The `versions` are defined, and every export serves for all of them. What nothing defines is imported, with no
    version, when the library is loaded. The `initializers` are then called.
    """
    data = {**data, _INITIALIZERS: initializers} if initializers else data
    image = link_with_data(objects, data, architecture, _PAGES.get(architecture, 0))
    if missing := [symbol for symbol in exports.values() if symbol not in image.exports]:
        raise Fail(f"Cannot link: {missing[0]} is to be exported, and is not defined")
    flags = _BIND_NOW | _NO_DELETE * stays_loaded
    writer = _Writer(image, architecture, soname, exports, needed, versions, len(initializers), flags)
    writer.place(writer.sections())  # No size depends on an address.
    return writer.file(writer.sections())


class _Strings:
    def __init__(self, texts: Iterable[str]) -> None:
        self.content, self.offsets = b"", dict[str, int]()
        for text in dict.fromkeys(["", *texts]):
            self.offsets[text] = len(self.content)
            self.content += text.encode() + b"\0"


class _Writer:
    def __init__(
        self,
        image: Image,
        architecture: str,
        soname: str,
        exports: Mapping[str, str],
        needed: Sequence[str],
        versions: Sequence[str],
        initializers: int,
        flags: int,
    ) -> None:
        self.image, self.architecture, self.page = image, architecture, _PAGES[architecture]
        self.soname, self.exports, self.needed, self.flags = soname, exports, needed, flags
        self.versions = [soname, *versions] if versions else []  # The first stands for the file itself.
        self.initializers = initializers
        self.imports = list(dict.fromkeys(name for _, name in image.imports))
        self.strings = _Strings([soname, *needed, *self.imports, *exports, *versions])
        self.names = [name for name in _KINDS if versions or not name.startswith(".gnu.version")]
        self.section_names = _Strings(self.names)
        self.offsets = dict.fromkeys(self.names, 0)

    def place(self, sections: Mapping[str, bytes]) -> None:
        end = _HEADER.size + _SEGMENT_COUNT * _SEGMENT.size
        for name in self.names[1:]:
            self.offsets[name] = end + -end % _KINDS[name].alignment
            end = self.offsets[name] + len(sections[name])

    def address(self, name: str) -> int:
        flags = _KINDS[name].flags
        return self.offsets[name] + self.page * (flags & 1) if flags else 0

    def sections(self) -> dict[str, bytes]:
        content, data_start = self.image.content, self.image.data_start
        return {
            "": b"",
            ".hash": self.hash_table(),
            ".dynsym": self.symbols(),
            ".dynstr": self.strings.content,
            ".gnu.version": b"\0\0" + b"\1\0" * (len(self.imports) + len(self.exports)),
            ".gnu.version_d": self.version_definitions(),
            ".rela.dyn": self.relocations(),
            ".text": content[: data_start - self.page],
            ".data": content[data_start:],
            ".dynamic": self.dynamic(),
            ".shstrtab": self.section_names.content,
        }

    def hash_table(self) -> bytes:
        """Exports are few, so one chain leads from the last to the first."""
        first, count = 1 + len(self.imports), 1 + len(self.imports) + len(self.exports)
        chain = [number - 1 if number > first else 0 for number in range(count)]
        return struct.pack(f"<{3 + count}I", 1, count, count - 1, *chain)

    def symbols(self) -> bytes:
        names, text, start = self.strings.offsets, self.names.index(".text"), self.address(".text")
        symbols = [(0, 0, 0, 0), *((names[name], _GLOBAL, 0, 0) for name in self.imports)]
        for name, function in self.exports.items():
            symbols.append((names[name], _GLOBAL | _FUNCTION, text, start + self.image.exports[function]))
        return b"".join(_SYMBOL.pack(*symbol, 0) for symbol in symbols)

    def version_definitions(self) -> bytes:
        """Each is followed by the record of its name, of 8 bytes."""
        definitions = []
        for number, name in enumerate(self.versions, 1):
            distances = _VERSION.size - 8, _VERSION.size * (number < len(self.versions))
            definitions.append(
                _VERSION.pack(1, number == 1, number, 1, _hash(name), *distances, self.strings.offsets[name], 0)
            )
        return b"".join(definitions)

    def relocations(self) -> bytes:
        image, start = self.image, self.address(".text")
        relative, absolute = _RELATIVE[self.architecture], MACHINES[self.architecture].absolute
        listed = [(at, relative, 0, start + struct.unpack_from("<Q", image.content, at)[0]) for at in image.rebased]
        listed += [(at, absolute, 1 + self.imports.index(name), 0) for at, name in image.imports]
        if any(at < image.data_start for at, *_ in listed):
            raise Fail("Cannot link: the code is not independent of its position")
        return b"".join(_RELOCATION.pack(start + at, *rest) for at, *rest in listed)

    def dynamic(self) -> bytes:
        tags = {
            _Tag.SONAME: self.strings.offsets[self.soname],
            _Tag.HASH: self.address(".hash"),
            _Tag.SYMTAB: self.address(".dynsym"),
            _Tag.SYMENT: _SYMBOL.size,
            _Tag.STRTAB: self.address(".dynstr"),
            _Tag.STRSZ: len(self.strings.content),
            _Tag.RELA: self.address(".rela.dyn"),
            _Tag.RELASZ: _RELOCATION.size * (len(self.image.rebased) + len(self.image.imports)),
            _Tag.RELAENT: _RELOCATION.size,
            _Tag.FLAGS_1: self.flags,
        }
        if self.versions:
            tags[_Tag.VERSYM], tags[_Tag.VERDEF] = self.address(".gnu.version"), self.address(".gnu.version_d")
            tags[_Tag.VERDEFNUM] = len(self.versions)
        if self.initializers:
            tags[_Tag.INIT_ARRAY] = self.address(".text") + self.image.exports[_INITIALIZERS]
            tags[_Tag.INIT_ARRAYSZ] = 8 * self.initializers
        needed = [(_Tag.NEEDED, self.strings.offsets[name]) for name in self.needed]
        return b"".join(_TAG.pack(*tag) for tag in [*needed, *tags.items(), (_Tag.END, 0)])

    def file(self, sections: Mapping[str, bytes]) -> bytes:
        content = bytearray()
        for name in self.names:
            content += bytes(self.offsets[name] - len(content)) + sections[name]
        content += bytes(-len(content) % 8)
        head = _HEADER.pack(
            *(b"\x7fELF\2\1\1", _SHARED_OBJECT, MACHINES[self.architecture].number, 1, 0),
            *(_HEADER.size, len(content), 0, _HEADER.size),
            *(_SEGMENT.size, _SEGMENT_COUNT, _SECTION.size, len(self.names), self.names.index(".shstrtab")),
        )
        head += self.segments(len(sections[".dynamic"]))
        content[: len(head)] = head
        return bytes(content) + b"".join(self.section_header(name, len(sections[name])) for name in self.names)

    def segments(self, dynamic_size: int) -> bytes:
        data, dynamic = self.offsets[".data"], self.offsets[".dynamic"]
        segments = [
            (_LOAD, _READ_EXECUTE, 0, 0, data, self.page),
            (_LOAD, _READ_WRITE, data, self.address(".data"), dynamic + dynamic_size - data, self.page),
            (_DYNAMIC, _READ_WRITE, dynamic, self.address(".dynamic"), dynamic_size, 8),
            (_STACK, _READ_WRITE, 0, 0, 0, 16),
        ]
        return b"".join(_SEGMENT.pack(*start, at, at, size, size, align) for *start, at, size, align in segments)

    def section_header(self, name: str, size: int) -> bytes:
        kind = _KINDS[name]
        info = {".dynsym": 1, ".gnu.version_d": len(self.versions)}.get(name, 0)  # the first global; their count
        return _SECTION.pack(
            *(self.section_names.offsets[name], kind.type, kind.flags, self.address(name), self.offsets[name], size),
            *(self.names.index(kind.link), info, kind.alignment, kind.entry_size),
        )


def _hash(name: str) -> int:
    """ELF's own."""
    value = 0
    for byte in name.encode():
        value = (value << 4) + byte
        value = (value ^ value >> 24 & 0xF0) & 0x0FFFFFFF
    return value
