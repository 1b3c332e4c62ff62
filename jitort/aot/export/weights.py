"""Writes the file of packed weights. It is plain bytes: the library has the offsets and the checksums."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import xxhash

from jitort.aot.export.native.structs import SPAN_BYTES
from jitort.ir.compiled.abi import ALIGNMENT

_TITLE = b"jitort weights\n".ljust(ALIGNMENT, b"\0")  # So the file is never empty.


class Weights:
    def __init__(self, path: Path, arrays: Mapping[str, np.ndarray]) -> None:
        self.name, self.offsets, self._ends = path.name, dict[str, int](), dict[str, int]()
        with path.open("w+b") as file:
            file.write(_TITLE)
            for key, array in arrays.items():
                self.offsets[key] = file.tell()
                file.write(array.reshape(-1).view(np.uint8).data)
                file.write(bytes(-array.nbytes % ALIGNMENT))
                self._ends[key] = file.tell()
            self.size = file.tell()
            file.seek(0)
            self._checksums = [*map(xxhash.xxh64_intdigest, iter(lambda: file.read(SPAN_BYTES), b""))]

    def spans_of(self, keys: Iterable[str]) -> list[tuple[int, int]]:
        """The offset and the checksum of the first span, and of each that holds some of these weights."""
        held = (range(self.offsets[key] // SPAN_BYTES, -(-self._ends[key] // SPAN_BYTES)) for key in keys)
        return [(n * SPAN_BYTES, self._checksums[n]) for n in sorted({0}.union(*held))]
