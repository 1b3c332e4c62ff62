"""The pipeline: from a model and the values at hand to one compiled stage."""

from __future__ import annotations

import gc
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from jitort.codegen.driver import build
from jitort.codegen.driver.script import Script, formula, write_script
from jitort.graph.reader import read_model
from jitort.ir.compiled.stage import CompiledKernel, Entry, Guard, Stage, Store, kind_of
from jitort.ir.fused import Dataflow
from jitort.ir.guards import Fact
from jitort.ir.loops import Buffer
from jitort.ir.model_files import ModelFiles
from jitort.ir.program import Settings
from jitort.ir.target import TARGETS
from jitort.lower.passes.buffers import Contents, assign_buffers, owned_results
from jitort.lower.passes.fusion import fuse
from jitort.lower.passes.layout import choose_orders
from jitort.lower.passes.sharing import share_kernels
from jitort.lower.passes.tiling import tile_together
from jitort.lower.stage import LoweredStage, lower_stage, supported


@dataclass(frozen=True)
class Compilation:
    """What the pipeline made of one stage."""

    entry: Entry
    lowered: LoweredStage
    flow: Dataflow
    contents: dict[Buffer, Contents]
    script: Script
    stage: Stage


class Observer:
    """Is shown the compiler's products. This one ignores them."""

    def listing(self, name: str, text: Callable[[], str]) -> None:
        """`k<key>.loops`, `.ll` or `.s`, of a kernel that the store lacks. It comes even if the next step fails."""

    def compiled(self, compilation: Compilation) -> None:
        pass


class _Dump(Observer):
    def __init__(self, folder: str) -> None:
        self.folder = Path(folder)

    def listing(self, name: str, text: Callable[[], str]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text(), encoding="utf-8", errors="backslashreplace")

    def compiled(self, compilation: Compilation) -> None:
        """The stage's nodes, symbols and guards, and which nodes became which kernel."""
        stage, nodes = compilation.stage, compilation.lowered.nodes
        lines = [f"{list(node.outputs)} = {node.place} of {list(node.inputs)}" for _, node in nodes]
        lines += [
            f"{s.symbol} is {'element' if s.element else 'dimension'} {s.position} of {s.value!r}"
            for s in stage.sources
        ]
        lines += [f"{'assert' if guard.message else 'guard'} {guard.condition}" for guard in stage.guards]
        lines += [f"k{call.kernel} computes {', '.join(call.nodes)}" for call in stage.calls]
        self.listing(
            f"stage{xxhash.xxh3_64_hexdigest(repr(stage.calls).encode())}.graph", lambda: "\n".join(lines) + "\n"
        )


@contextmanager
def _without_collections() -> Iterator[None]:
    """Nearly all that a compilation makes lives until it ends, so looking for garbage is a tenth of its time lost."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Compiler:
    def __init__(
        self,
        source: str | bytes | ModelFiles,
        settings: Settings,
        replacements: Mapping[str, np.ndarray] | None = None,
        observer: Observer | None = None,
    ) -> None:
        self.settings, self.target = settings, TARGETS[settings.target]
        self.observer = observer or (_Dump(folder) if (folder := os.environ.get("JITORT_DUMP")) else Observer())
        is_supported = partial(supported, custom={each.operator for each in settings.custom})
        self.model = read_model(source, is_supported, replacements=replacements or {})
        self.signature = self.model.signature

    @_without_collections()
    def stage(self, entry: Entry, values: Mapping[str, Any], store: Store) -> Stage:
        lowered = lower_stage(self.model, entry, values, self.settings)
        results = owned_results(lowered)
        fusion = fuse(results, self.settings.fuse)
        orders = choose_orders(fusion, results)  # After fusion, which decides what is stored at all.
        flow, contents = assign_buffers(lowered, results, fusion, orders)
        flow = share_kernels(flow)
        flow = tile_together(flow, self.target) if self.settings.fuse else flow
        boundary = lowered.boundary
        script = write_script(flow, self.target, store, boundary.guards.hint, self.observer.listing)
        stage = Stage(
            **script.fields,
            kinds=tuple((info.name, kind_of(values[info.name])) for info in entry.available),
            pinned=tuple(boundary.pinned.items()),
            sources=tuple(boundary.sources),
            guards=tuple(map(_guard, boundary.guards.facts.values())),
            strings=tuple(boundary.strings),
            host_steps=lowered.host_steps,
            next=lowered.next,
            aliases=lowered.aliases,
        )
        self.observer.compiled(Compilation(entry, lowered, flow, contents, script, stage))
        return stage


def build_driver(target: str) -> CompiledKernel:
    return build.build_driver(TARGETS[target])


def _guard(fact: Fact) -> Guard:
    details = [
        f"({''.join(formula(size) + ', ' for size in detail)})" if isinstance(detail, tuple) else formula(detail)
        for detail in fact.details
    ]
    condition = f"{formula(fact.size)} {fact.relation} 0"
    return Guard(condition, fact.message, f"({''.join(text + ', ' for text in details)})", fact.error.code, fact.place)
