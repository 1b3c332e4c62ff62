"""A store that finds on disk what earlier processes have made, and leaves there what it makes itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jitort.ir.compiled.stage import Code, CompiledKernel, Entry, Stage
from jitort.runtime.cache.catalog import warmups_of
from jitort.runtime.cache.folder import Folder
from jitort.runtime.cache.keys import key_of, sources_are_unchanged
from jitort.runtime.cache.misses import IN_MEMORY, trouble_in, why_stage_is_missing
from jitort.runtime.cache.records import decode, encode
from jitort.runtime.execution.store import MemoryStore
from jitort.runtime.memory.addresses import aligned

_LEAST_MAPPED = 1 << 15  # bytes; a stage's smaller weights share one entry, and are copied out of it
_CHUNK_BYTES = 1 << 20
_SPECIALISED = ".specialised"


class DiskStore(MemoryStore):
    """Its weights are bytes, with no type or shape, so that it makes no difference where they came from."""

    def __init__(self, folder: Folder, shared_weights: dict[str, np.ndarray] | None) -> None:
        super().__init__(shared_weights)
        self.folder = folder
        self.model = ""  # the key of the model and its settings, once that is known
        self.stores_model = False  # Unless it does, all that it writes is machine code.
        self._code: dict[str, Any] = {}  # what is known to be on disk
        self._stages: dict[str, Stage] = {}  # those that have been read, by their entries' names
        self._whole: set[str] = set()  # weights that have been seen on disk
        self._lacks_weights = False

    def load(self, name: str) -> Any:
        content = self.folder.read(name)
        return None if content is None else decode(content)

    def save(self, name: str, record: Any) -> None:
        """For a record that holds something of the model."""
        if self.stores_model:
            self._write(name, record)

    def find_code(self, key: str) -> Any:
        if key not in self._code and (code := self.load(kernel_name(key))):
            self._code[key] = code
        return self._code.get(key) or super().find_code(key)

    def reuse_kernel(self, key: str) -> CompiledKernel | None:
        return super().reuse_kernel(key) if sources_are_unchanged() else super().find_code(key)

    def ensure_code(self, key: str, make: Callable[[], Code]) -> Code:
        if key not in self._code:
            self._code[key] = super().ensure_code(key, make)
            self._write(kernel_name(key), self._code[key])
        return self._code[key]

    def _ensure_weight(self, key: str, make: Callable[[], np.ndarray]) -> None:
        if key in self._weights or (sources_are_unchanged() and self._find_weight(key)):
            return
        name, weight = _weight_name(key), make()
        is_mappable = self.stores_model and weight.nbytes >= _LEAST_MAPPED and sources_are_unchanged()
        is_written = is_mappable and self.folder.write(name, _in_chunks(weight), weight.nbytes)
        mapped = self.folder.map(name, verify=False) if is_written else None
        self._weights.setdefault(key, aligned(_bytes_of(weight)) if mapped is None else mapped)

    def stages(self, entry: Entry, specialised: bool = False) -> Iterator[Stage]:
        for name in self.folder.names(self._group(entry)):
            if name.endswith(_SPECIALISED) == specialised and (stage := self._stages.get(name) or self.load(name)):
                self._stages[name] = stage
                yield stage

    def fetch_weights(self, stage: Stage) -> bool:
        for key, weight in (self.load(_bundle_of(stage)) or {}).items():
            if key not in self._weights:
                self._weights[key] = aligned(weight)
        self._lacks_weights |= not (has_all := all(map(self._find_weight, stage.weights)))
        return has_all

    def is_whole(self, stage: Stage) -> bool:
        """Whether a new session would find all its weights, whatever this one has come by."""
        small = self.load(_bundle_of(stage)) or {}
        for key in {*stage.weights} - {*small} - self._whole:
            if self.folder.map(_weight_name(key)) is None:
                return False
            self._whole.add(key)
        return True

    def lacks_form(self, entry: Entry) -> bool:
        """Whether the model has been warmed up, and has no stage at all for the entry."""
        return not self.folder.names(self._group(entry)) and bool(warmups_of(self.folder, self.model))

    def why_missing(self) -> str:
        if not self.stores_model and not warmups_of(self.folder, self.model):
            return trouble_in(self.folder) or IN_MEMORY
        return why_stage_is_missing(self.folder, self.model, self._lacks_weights)

    def keep_stage(self, entry: Entry, stage: Stage, specialised: bool = False) -> None:
        if small := {key: self._weights[key] for key in stage.weights if self._weights[key].nbytes < _LEAST_MAPPED}:
            self.save(_bundle_of(stage), small)
        self.save(f"{self._group(entry)}/{key_of(stage.key)}{_SPECIALISED * specialised}", stage)

    def _write(self, name: str, record: Any) -> None:
        if sources_are_unchanged():
            content = encode(record)
            self.folder.write(name, [content], len(content))

    def _group(self, entry: Entry) -> str:
        return f"stages/{self.model}/{key_of(entry)}"

    def _find_weight(self, key: str) -> bool:
        if key not in self._weights and (weight := self.folder.map(_weight_name(key))) is not None:
            self._weights[key] = weight
        return key in self._weights


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _in_chunks(array: np.ndarray) -> Iterator[memoryview]:
    """A packed weight is mostly a view with strides. Copied whole, it would take fresh memory and leave the cache."""
    step = max(_CHUNK_BYTES * len(array) // array.nbytes, 1)
    return (_bytes_of(array[start : start + step]).data for start in range(0, len(array), step))


def kernel_name(key: str) -> str:
    return f"kernels/{key_of(key)}"


def weight_names(stage: Stage) -> list[str]:
    """Of all entries that may hold its weights."""
    return [_bundle_of(stage), *map(_weight_name, stage.weights)]


def _weight_name(key: str) -> str:
    return f"weights/{key_of(key)}"


def _bundle_of(stage: Stage) -> str:
    return f"weights/{key_of(*stage.weights)}.small"
