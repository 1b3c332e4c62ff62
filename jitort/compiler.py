"""The pipeline: from a model and the values at hand to one compiled stage."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import xxhash

from jitort.codegen.driver.script import Script, write_script
from jitort.codegen.kernels import KernelCompiler
from jitort.codegen.llvm.backend import Workers
from jitort.codegen.progress import Progress
from jitort.graph.reader import read_model
from jitort.ir.compiled.image import Image
from jitort.ir.compiled.stage import Entry, Sample, Stage, Store
from jitort.ir.dataflow import Dataflow, launches_in
from jitort.ir.loops import Buffer
from jitort.ir.model_files import ModelFiles
from jitort.ir.program import Settings
from jitort.ir.record import record
from jitort.ir.sizes import Symbol
from jitort.ir.target import TARGETS
from jitort.lower.passes.buffers import Contents, assign_buffers, owned_results
from jitort.lower.passes.fusion import fuse
from jitort.lower.passes.layout import choose_orders
from jitort.lower.passes.sharing import share_kernels
from jitort.lower.passes.splitting import split_reductions
from jitort.lower.passes.swapping import swap_copies
from jitort.lower.passes.tiling import tile_together
from jitort.lower.stage import LoweredStage, lower_stage, supported


@record
class Compilation:
    """What the pipeline made of one stage."""

    entry: Entry
    lowered: LoweredStage
    flow: Dataflow
    contents: dict[Buffer, Contents]
    script: Script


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
        """The stage's nodes, symbols and guards, which nodes became which kernel, and its script."""
        script, lowered = compilation.script, compilation.lowered
        lines = [f"{list(node.outputs)} = {node.place} of {list(node.inputs)}" for _, node in lowered.nodes]
        for symbol in lowered.guards.hints:
            assert isinstance(symbol, Symbol)
            lines.append(f"{symbol} is {lowered.interface.sources.get(symbol, symbol.definition)}")
        facts = lowered.interface.facts
        lines += [f"{'assert' if fact.message else 'guard'} {fact.size} {fact.relation} 0" for fact in facts]
        lines += [f"k{call.kernel} computes {', '.join(call.nodes)}" for call in script.stage.calls.values()]
        name = f"stage{xxhash.xxh3_64_hexdigest(repr((compilation.entry, script.stage.key)).encode())}"
        self.listing(f"{name}.graph", lambda: "\n".join(lines) + "\n")
        self.listing(f"{name}.script", script.text)


class Compiler:
    def __init__(
        self,
        source: str | bytes | ModelFiles,
        settings: Settings,
        replacements: Mapping[str, np.ndarray] | None = None,
        observer: Observer | None = None,
        workers: Workers | None = None,
        routines: Mapping[str, bytes] | None = None,
    ) -> None:
        """Without workers, LLVM runs in this process. `routines` are those that have been built beforehand."""
        self.workers = workers or Workers()
        self.settings, self.target = settings, TARGETS[settings.target]
        self.observer = observer or (_Dump(folder) if (folder := os.environ.get("JITORT_DUMP")) else Observer())
        self.routines = {} if isinstance(self.observer, _Dump) else routines or {}  # A dump shows them too.
        is_supported = partial(supported, custom={each.operator for each in settings.custom})
        self.model = read_model(source, is_supported, replacements=replacements or {})
        self.signature = self.model.signature
        if settings.requirements:
            from jitort.graph.file.requirements import check_requirements

            files = source if isinstance(source, ModelFiles) else ModelFiles(source)
            check_requirements(files, settings.requirements, settings.required_sizes)

    def stage(self, entry: Entry, samples: Mapping[str, Sample], store: Store) -> Stage:
        progress = Progress()
        lowered = lower_stage(self.model, entry, samples, self.settings)
        results = owned_results(lowered)
        fusion = fuse(results, self.settings.fuse)
        orders = choose_orders(fusion, results)  # After fusion, which decides what is stored at all.
        flow, contents = assign_buffers(lowered, results, fusion, orders)
        flow = split_reductions(flow)  # After layout, which decides which loops run through memory as one.
        flow = share_kernels(flow)
        flow = tile_together(flow, self.target) if self.settings.fuse else flow
        flow = swap_copies(flow)  # Last, as the passes above know only launches and loops.
        with progress:
            progress.total = sum(1 for _ in launches_in(flow.steps))
            kernels = KernelCompiler(self.target, store, self.routines, self.observer.listing, self.workers, progress)
            script = write_script(lowered.interface, flow, kernels, lowered.guards.hint)
        self.observer.compiled(Compilation(entry, lowered, flow, contents, script))
        return script.stage


def build_driver(architecture: str) -> Image:
    from jitort.codegen.driver import build

    return build.build_driver(architecture)
