"""Links the programs' kernels and scripts, the driver and its native host into one shared library."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from jitort.aot.export import features
from jitort.aot.export.failures import failures_of, spelt
from jitort.aot.export.header import declaration
from jitort.aot.export.native import libc, session, structs
from jitort.aot.export.native.weights import note_path
from jitort.aot.export.programs import Program
from jitort.aot.export.tables import Tables
from jitort.aot.export.weights import Weights
from jitort.aot.shared_library import shared_library
from jitort.codegen.linker import Block, Code, Renamed, Word
from jitort.codegen.llvm.backend import module_text, object_code
from jitort.codegen.llvm.translator import translate
from jitort.ir import dtypes
from jitort.ir.compiled.abi import Dispatch
from jitort.ir.compiled.signature import ValueInfo
from jitort.ir.compiled.stage import ENTRY, WEIGHT, Entry, Stage
from jitort.ir.compiled.structs import WORD
from jitort.ir.target import TARGETS
from jitort.runtime.execution.pool import Pool
from jitort.runtime.values.feeds import split_type

_FUNCTIONS = {
    "open": session.open_session,
    "run": session.run_session,
    "error": session.session_error,
    "close": session.close_session,
}
_MUTEX_BYTES = 64


def link_library(name: str, programs: Sequence[Program], weights: Weights, pool: Pool) -> bytes:
    """`programs` come with the best first. Sessions' pools will spin and round as `pool` does."""
    architecture, first = programs[0].target.architecture, programs[0]
    linking, types = _Linking(weights), range(max(dtypes.BY_CODE) + 1)
    tables, described = linking.tables, [linking.add(program) for program in programs]
    model = tables.fields(
        structs.Model,
        inputs=tables.chain(structs.Input, [_input(tables, info) for info in first.inputs]),
        input_count=len(first.inputs),
        output_count=len(first.outputs),
        numbers=tables.array(next(iter(first.stages)).wanted.index(info.name) for info in first.outputs),
        programs=tables.chain(structs.Program, described),
        has_feature=features.ASKERS[architecture].__name__,
        failures=tables.chain(structs.Failure, linking.failures),
        types=tables.array(dtypes.BY_CODE[code].name.encode() if code in dtypes.BY_CODE else 0 for code in types),
        weights_name=weights.name.encode(),
        weights_bytes=weights.size,
        spins=pool.native.spins,
        flushes=pool.native.flushes,
    )
    state = {"library": bytes(structs.Library.SIZE), "lock": bytes(_MUTEX_BYTES), "path": bytes(structs.PATH_BYTES)}
    return shared_library(
        [*_host(architecture), *(each for one in programs for each in _objects(one))],
        architecture,
        soname=f"lib{name}.so",
        exports={f"{name}_{suffix}": function.__name__ for suffix, function in _FUNCTIONS.items()},
        needed=libc.NEEDED,
        data={"model": model, tables.symbol: tables.words, **linking.blocks, **state},
        initializers=[note_path.__name__],
    )


@cache
def _host(architecture: str) -> tuple[Renamed | Code, ...]:
    """With the driver. It runs on any processor of the architecture."""
    target = next(target for target in TARGETS.values() if target.architecture == architecture)
    functions: list[Any] = [*_FUNCTIONS.values(), note_path, features.ASKERS[architecture]]
    code = object_code(module_text(*translate(functions, architecture), target), target, "linux", optimise=True)
    return Renamed(code, libc.DRIVER_NAMES), *(Code(*each) for each in features.MACHINE_CODE[architecture].items())


def _objects(program: Program) -> Iterator[Renamed]:
    """Targets name their routines alike."""
    names = {name: f"{name}.{program.target.name}" for name in program.routines}
    return (Renamed(code, names) for code in (*program.kernels, *program.routines.values()))


def _input(tables: Tables, info: ValueInfo) -> dict[str, Any]:
    return {
        "name": spelt(repr(info.name)),
        "type": dtypes.BY_NAME[split_type(info.type)[1]].code,
        "rank": -1 if info.shape is None else len(info.shape),
        "shape": tables.array(size if isinstance(size, int) else -1 for size in info.shape or ()),
        "declared": spelt(declaration(info)),
    }


class _Linking:
    """A stage's words are those of its own image. Its kernels are shared with the other stages."""

    def __init__(self, weights: Weights) -> None:
        self.tables, self._weights = Tables("tables"), weights
        self.blocks: dict[str, Block] = {}
        self.failures: list[dict[str, Any]] = []

    def add(self, program: Program) -> dict[str, Any]:
        """Gives the fields of its struct."""
        tables, name = self.tables, program.target.name
        dispatches = {entry: f"{name} dispatch {n}" for n, entry in enumerate(program.stages)}
        places: list[Word] = []
        for entry, stages in program.stages.items():
            scripts = [self._add_stage(stage, dispatches, places) for stage in stages]
            self.blocks[dispatches[entry]] = tables.fields(Dispatch, scripts=tables.array([*scripts, 0]))
        spans = self._weights.spans_of(program.weights)
        return {
            "target": name.encode(),
            "features": features.described(tables, program.target),
            "dispatch": next(iter(dispatches.values())),
            "places": tables.array(places),
            "place_count": len(places) // 2,
            "spans": tables.array(word for span in spans for word in span),
            "span_count": len(spans),
        }

    def _add_stage(self, stage: Stage, dispatches: Mapping[Entry, str], places: list[Word]) -> Word:
        """Gives the address of its script."""
        image, symbol = stage.image, f"stage {len(self.blocks)}"
        words: list[Word] = [*memoryview(image.content[image.data_start :]).cast("q")]
        kernels = {offset: name for name, offset in image.exports.items()}
        weights = {WEIGHT.format(n): self._weights.offsets[key] for n, key in enumerate(stage.weights)}
        entries = {ENTRY.format(n): dispatches[entry] for n, entry in enumerate(stage.entries)}
        # Its constants lie before the script. The slots of its own code follow, and are not needed.
        for place in image.rebased:
            if place < stage.start:
                position = (place - image.data_start) // WORD
                words[position] = kernels[words[position]]  # type: ignore[index]
        for place, name in image.imports:
            if name in weights:
                places += (symbol, place - image.data_start), weights[name]
            elif name in entries:
                words[(place - image.data_start) // WORD] = entries[name]
        self.blocks[symbol], start = words, stage.start - image.data_start
        for line, number, code, phrases in failures_of(stage):
            fields = {"number": number, "code": code, "phrases": self.tables.chain(structs.Phrase, phrases)}
            self.failures.append({"instruction": (symbol, start + line * WORD), **fields})
        return symbol, start
