"""Compiles what a library will hold for one target. It starts from an empty store, so no cache has a say in that."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jitort.aot.export.exporter import Exporter
from jitort.aot.export.refusals import check_ranks
from jitort.aot.warmer import Job
from jitort.ir import dtypes
from jitort.ir.compiled.signature import ValueInfo
from jitort.ir.compiled.stage import Code, Entry, Stage
from jitort.ir.target import Target
from jitort.loader import Loader
from jitort.runtime.cache.prebuilt import prebuilt_routines
from jitort.runtime.execution.store import MemoryStore
from jitort.runtime.options import SessionOptions
from jitort.runtime.system.processor import runnable_targets


class Program(NamedTuple):
    target: Target
    inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]
    stages: dict[Entry, list[Stage]]  # A run starts at the first entry.
    kernels: list[bytes]
    routines: dict[str, bytes]
    weights: dict[str, np.ndarray]
    gaps: list[str]


class KeepingStore(MemoryStore):
    """It keeps all the code that it is given. Targets share the weights that they pack alike."""

    def __init__(self) -> None:
        super().__init__()
        self.code: dict[str, Any] = {}

    def ensure_code(self, key: str, make: Callable[[], Code]) -> Code:
        self.code[key] = super().ensure_code(key, make)
        return self.code[key]


def compile_program(
    source: str | bytes, options: SessionOptions, target: Target, job: Job, store: KeepingStore
) -> Program:
    def completed(target: Target) -> Exporter:
        loader = Loader(source, options, target.name)
        loader.store = store
        exporter = Exporter(loader, options, job)
        exporter.refuse_early(target in runnable_targets())
        exporter.complete(target, completed)
        exporter.check()
        return exporter

    exporter = completed(target)
    stages, built = exporter.stages(), prebuilt_routines(target.name)
    kernels = [store.code[key] for key in sorted({call.kernel for each in stages for call in each.calls.values()})]
    routines = sorted({name for kernel in kernels for name in kernel.routines})
    inputs = tuple(_as_fed(info, exporter.survey.samples.get(info.name)) for info in exporter.first.available)
    outputs = tuple(_as_computed(info, stages) for info in exporter.outputs)
    check_ranks(inputs + outputs)
    return Program(
        target,
        inputs,
        outputs,
        exporter.stages_by_entry(),
        [kernel.code for kernel in kernels],
        {name: built.get(name) or store.code[f"{name}.{target.name}"].code for name in routines},
        {key: store.weight(key) for stage in stages for key in stage.weights},
        list(exporter.gaps()),
    )


def _as_fed(info: ValueInfo, sample: np.ndarray | None) -> ValueInfo:
    """The sample tells what the model leaves unsaid. A declared scalar may be fed with any rank."""
    if sample is None:
        return info
    shape = info.shape or (None,) * sample.ndim
    return info._replace(type=f"tensor({dtypes.from_numpy(sample.dtype)})", shape=shape)


def _as_computed(info: ValueInfo, stages: list[Stage]) -> ValueInfo:
    """The stages tell what the model leaves unsaid, where they agree."""
    results = [result for stage in stages for result in stage.results if result.name == info.name]
    types, ranks = {result.dtype for result in results}, {len(result.shape) for result in results}
    if len(types) == 1:
        info = info._replace(type=f"tensor({types.pop()})")
    return info._replace(shape=(None,) * ranks.pop()) if info.shape is None and len(ranks) == 1 else info
