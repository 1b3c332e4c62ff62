"""Exports a model, from top to bottom."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jitort.aot.export.header import check_name, header_text
from jitort.aot.export.library import link_library
from jitort.aot.export.programs import KeepingStore, compile_program
from jitort.aot.export.publishing import published
from jitort.aot.export.weights import Weights
from jitort.aot.warmer import job_for, quiet
from jitort.ir.errors import InvalidArgument
from jitort.ir.target import TARGETS, Target
from jitort.loader import compiling
from jitort.runtime.cache.configuration import CACHE_ONLY, CACHE_SIZE
from jitort.runtime.logs import Log
from jitort.runtime.options import SessionOptions
from jitort.runtime.session.environment import pool_for
from jitort.runtime.system.libraries import require_elf
from jitort.runtime.system.processor import CPU_ENTRY, choose_target, named_target
from jitort.tools.models import ModelLike, model_source


class ExportedFiles(NamedTuple):
    library: Path
    header: Path
    weights: Path


def export(
    model: ModelLike,
    name: str,
    output_dir: str | os.PathLike[str] = ".",
    dims: Mapping[str, int | Iterable[int]] | None = None,
    *,
    inputs: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    cpu: str | Iterable[str] | None = None,
    sess_options: SessionOptions | None = None,
    progress: bool = True,
) -> ExportedFiles:
    """Write `lib<name>.so`, `<name>.h` and `<name>.weights`, which run the model with no Python.

    `dims` and `inputs` are as for `warmup`. The library gives only the `outputs`, in the model's order. Of several
    targets in `cpu`, it runs the best that the processor has.
    """
    require_elf("Export")
    check_name(name)
    source, job = job_for(model_source(model), dims, inputs, outputs, None, progress)
    options = quiet(sess_options)
    options._config |= {CACHE_SIZE: "0", CACHE_ONLY: "0"}
    targets, store = _targets(cpu, options), KeepingStore()
    files = ExportedFiles(*(Path(output_dir, each) for each in (f"lib{name}.so", f"{name}.h", f"{name}.weights")))
    programs = [compile_program(source, options, target, job, store) for target in targets]
    with published(Path(output_dir), [path.name for path in reversed(files)]) as folder:
        weights = Weights(folder / files.weights.name, {k: w for each in programs for k, w in each.weights.items()})
        library = compiling(lambda: link_library(name, programs, weights, pool_for(options)))
        (folder / files.library.name).write_bytes(library)
        (folder / files.header.name).write_text(header_text(name, programs), encoding="ascii")
    log = Log(options.logid, (sess_options or SessionOptions()).log_severity_level)
    for gap in dict.fromkeys(gap for program in programs for gap in program.gaps):
        log.write(logging.WARNING, f"{files.library.name} {gap}")
    return files


def _targets(cpu: str | Iterable[str] | None, options: SessionOptions) -> list[Target]:
    """The most capable first."""
    names = cpu.split(",") if isinstance(cpu, str) else list(cpu or ())
    chosen = [*map(named_target, names)] or [choose_target(options._config.get(CPU_ENTRY))]
    if other := next((target for target in chosen if target.architecture != chosen[0].architecture), None):
        raise InvalidArgument(
            f"A library is for one architecture, and {chosen[0].name} is {chosen[0].architecture}, while {other.name} "
            f"is {other.architecture}. Export the model once for each"
        )
    return [target for target in reversed(TARGETS.values()) if target in chosen]
