"""A store that finds on disk what earlier processes have made, and leaves there what it makes itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from jitort.ir.compiled.stage import CompiledKernel, Entry, Stage
from jitort.runtime.cache.folder import Folder
from jitort.runtime.cache.keys import key_of, sources_are_unchanged
from jitort.runtime.cache.records import decode, encode
from jitort.runtime.execution.formulas import Formulas
from jitort.runtime.execution.store import MemoryStore
from jitort.runtime.memory.addresses import aligned
from jitort.runtime.system.locks import COMPILING

_LEAST_MAPPED = 1 << 15  # bytes; a stage's smaller weights share one entry, and are copied out of it
_SPECIALISED = ".specialised"


class DiskStore(MemoryStore):
    """Its weights are bytes, with no type or shape, so that it makes no difference where they came from."""

    def __init__(self, folder: Folder, shared_weights: dict[str, np.ndarray] | None) -> None:
        super().__init__(shared_weights)
        self.folder = folder
        self.model = ""  # the key of the model and its settings, once that is known
        self.stores_model = False  # Unless it does, all that it writes is machine code.
        self._guards: dict[str, Formulas] = {}  # of the stages that have been looked at, by their entries' names
        self._specialised: dict[Entry, list[str]] = {}  # those that the session has not taken yet

    def load(self, name: str) -> Any:
        content = self.folder.read(name)
        return None if content is None else decode(content)

    def save(self, name: str, record: Any) -> None:
        """For a record that holds something of the model."""
        if self.stores_model:
            self._write(name, record)

    def reuse_kernel(self, key: str) -> CompiledKernel | None:
        return (sources_are_unchanged() and self.find_kernel(key)) or super().reuse_kernel(key)

    def ensure_kernel(self, key: str, make: Callable[[], CompiledKernel]) -> CompiledKernel:
        if not (key in self._kernels or (sources_are_unchanged() and self.find_kernel(key))):
            self._write(f"kernels/{key_of(key)}", super().ensure_kernel(key, make))
        return self._kernels[key]

    def ensure_weight(self, key: str, make: Callable[[], np.ndarray]) -> None:
        if key in self._weights or (sources_are_unchanged() and self._find_weight(key)):
            return
        name, weight = f"weights/{key_of(key)}", np.ascontiguousarray(make()).reshape(-1).view(np.uint8)
        is_mappable = self.stores_model and len(weight) >= _LEAST_MAPPED and sources_are_unchanged()
        is_written = is_mappable and self.folder.write(name, [weight.data], len(weight))
        mapped = self.folder.map(name, verify=False) if is_written else None
        self._weights[key] = aligned(weight) if mapped is None else mapped

    def find_kernel(self, key: str) -> CompiledKernel | None:
        if key not in self._kernels and (compiled := self.load(f"kernels/{key_of(key)}")):
            self._kernels[key] = compiled
        return self._kernels.get(key)

    def find_stage(self, entry: Entry, values: Mapping[str, Any]) -> Stage | None:
        found = chain.from_iterable(self.stages_for(entry, values, specialised) for specialised in (True, False))
        return next(found, None)

    def stages_for(self, entry: Entry, values: Mapping[str, Any], specialised: bool) -> Iterator[Stage]:
        return filter(None, (self._fetch(name, values) for name in self._names(entry, specialised)))

    def find_specialised(self, entry: Entry, values: Mapping[str, Any]) -> Stage | None:
        if self._specialised.get(entry) == []:
            return None
        with COMPILING:
            if entry not in self._specialised:
                self._specialised[entry] = self._names(entry, specialised=True)
            for name in self._specialised[entry]:
                if stage := self._fetch(name, values):
                    self._specialised[entry].remove(name)
                    return stage
        return None

    def keep_stage(self, entry: Entry, stage: Stage, specialised: bool = False) -> None:
        small = {key: self._weights[key] for key in stage.weights if self._weights[key].nbytes < _LEAST_MAPPED}
        bundle = f"weights/{key_of(*small)}.small" if small else ""
        if small:
            self.save(bundle, small)
        name = key_of(stage.kinds, stage.pinned, stage.sources, stage.guards) + _SPECIALISED * specialised
        self.save(f"{self._group(entry)}/{name}", (stage, bundle))

    def _write(self, name: str, record: Any) -> None:
        if sources_are_unchanged():
            content = encode(record)
            self.folder.write(name, [content], len(content))

    def _group(self, entry: Entry) -> str:
        return f"stages/{key_of(self.model, entry)}"

    def _names(self, entry: Entry, specialised: bool) -> list[str]:
        return [name for name in self.folder.names(self._group(entry)) if name.endswith(_SPECIALISED) == specialised]

    def _fetch(self, name: str, values: Mapping[str, Any]) -> Stage | None:
        """The stage of that name, if it serves the values and all that it needs is there."""
        if name in self._guards and self._guards[name].evaluate(values, 1) is None:
            return None
        if (record := self.load(name)) is None:
            return None
        stage, bundle = record
        self._guards[name] = guards_of(stage)
        if self._guards[name].evaluate(values, 1) is None:
            return None
        for key, weight in ((bundle and self.load(bundle)) or {}).items():
            if key not in self._weights:
                self._weights[key] = aligned(weight)
        is_whole = all(map(self.find_kernel, stage.kernels)) and all(map(self._find_weight, stage.weights))
        return stage if is_whole else None

    def _find_weight(self, key: str) -> bool:
        if key not in self._weights and (weight := self.folder.map(f"weights/{key_of(key)}")) is not None:
            self._weights[key] = weight
        return key in self._weights


def guards_of(stage: Stage) -> Formulas:
    """Formulas that say only whether the stage serves some values."""
    return Formulas(stage._replace(results=(), blocks=(), scratch="0", sizes=(), script=(), calls=(), host_steps=()))
