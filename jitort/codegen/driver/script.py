"""Compiles a stage's kernels, and writes the script that calls them and the frame that it works on."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from jitort.codegen.driver import memory_plan
from jitort.codegen.kernels import Dump, KernelCompiler
from jitort.ir import sizes
from jitort.ir.compiled.stage import Call, Formula, Instruction, Result, Store
from jitort.ir.fused import Dataflow, Launch, Repetition, Step
from jitort.ir.loops import Buffer
from jitort.ir.printer import Printer
from jitort.ir.sizes import Size, Var
from jitort.ir.target import Target


@dataclass(frozen=True)
class _Slot:
    """A word of the frame. Its position is known once the whole script is."""

    section: str
    key: Hashable


@dataclass(frozen=True)
class Script:
    fields: dict[str, Any]  # those of a `Stage` that describe its native call
    blocks: list[memory_plan.Block]
    lives: dict[Buffer, memory_plan.Life]  # in lines of the script


def formula(size: Size) -> Formula:
    return sizes.spell(size, lambda atom: atom.name)


def write_script(flow: Dataflow, target: Target, store: Store, typical: Callable[[Size], int], dump: Dump) -> Script:
    with KernelCompiler(target, store, dump) as kernels:
        writer = _Writer(flow, kernels)
        writer.steps(flow.steps)
    blocks = memory_plan.plan_blocks(writer.lives, typical)
    return Script(writer.fields(blocks), blocks, writer.lives)


def _largest(formulas: Iterable[Formula]) -> Formula:
    return f"max(0, 0, {', '.join(dict.fromkeys(formulas))})"


class _Writer:
    def __init__(self, flow: Dataflow, kernels: KernelCompiler) -> None:
        self.flow, self.kernels = flow, kernels
        self.words: list[int | _Slot] = []
        self.calls: list[Call] = []
        self.scratch: list[Formula] = []
        self.lives: dict[Buffer, memory_plan.Life] = {}
        self.touched: list[Buffer] = []  # temporaries, once for each use
        self.born_in: dict[Buffer, int] = {}  # the start of the outermost ended loop in which each was first used

    def steps(self, steps: list[Step]) -> None:
        for step in steps:
            self.launch(step) if isinstance(step, Launch) else self.repetition(step)

    def buffer(self, buffer: Buffer) -> _Slot:
        if buffer in self.flow.weights:
            key, make = self.flow.weights[buffer]
            self.kernels.store.ensure_weight(key, make)
            return _Slot("weights", key)
        if buffer in self.flow.inputs or buffer in self.flow.results:
            return _Slot("arrays", buffer)
        now = len(self.words)
        first, _ = self.lives.get(buffer, (now, now))
        # What is read after the loop that wrote it must survive the beginning of every later trip.
        self.lives[buffer] = self.born_in.get(buffer, first), now
        self.touched.append(buffer)
        return _Slot("blocks", buffer)

    def launch(self, launch: Launch) -> None:
        printed = Printer(launch.kernel)
        key, compiled = self.kernels.request(launch.kernel, printed)
        names = ["0" if isinstance(atom, Var) else atom.name for atom in printed.parameters] + ["threads"]
        numbers = [atom if isinstance(atom, Var) else atom.name for atom in printed.parameters] + ["threads"]
        arguments = [*map(self.buffer, printed.buffers), *[_Slot("sizes", number) for number in numbers]]
        errors = tuple((each.error.code, f"{self.flow.node_of(each)}: {each.text}") for each in printed.errors)
        self.calls.append(Call(len(self.words), key, launch.nodes, errors))
        self.scratch.append(compiled.scratch.format(*names))
        counts = [_Slot("sizes", text.format(*names)) for text in (compiled.tasks, compiled.work)]
        self.words += [Instruction.CALL, _Slot("kernels", key), *counts, len(arguments), *arguments]

    def repetition(self, loop: Repetition) -> None:
        start, counter, before = len(self.words), _Slot("sizes", loop.counter), len(self.touched)
        condition = -1 if loop.condition is None else self.buffer(loop.condition.subject)
        self.words += [Instruction.TEST, counter, _Slot("sizes", formula(loop.counter.extent)), condition, 0]
        self.steps(loop.body)
        self.words += [Instruction.NEXT, counter, start]
        self.words[start + 4] = len(self.words)
        for buffer in self.touched[before:]:
            first, _ = self.lives[buffer]
            if first < start:  # The next trip needs it too.
                self.lives[buffer] = first, len(self.words) - 1
            else:
                self.born_in[buffer] = start

    def fields(self, blocks: list[memory_plan.Block]) -> dict[str, Any]:
        def keys(section: str) -> list[Any]:
            return list(dict.fromkeys(word.key for word in slots if word.section == section))

        slots = [word for word in self.words if isinstance(word, _Slot)]
        layout: list[list[_Slot]] = [[_Slot("arrays", buffer)] for buffer in (*self.flow.inputs, *self.flow.results)]
        layout += [[_Slot("blocks", buffer) for buffer in block.buffers] for block in blocks]
        layout += [[_Slot(section, key)] for section in ("weights", "kernels", "sizes") for key in keys(section)]
        positions = {slot: position for position, sharing in enumerate(layout) for slot in sharing}
        return {
            "inputs": tuple(self.flow.inputs.values()),
            "results": tuple(
                Result(name, dtype.name, tuple(map(formula, shape)))
                for name, dtype, shape in self.flow.results.values()
            ),
            "blocks": tuple(
                _largest(formula(memory_plan.byte_size(each)) for each in block.buffers) for block in blocks
            ),
            "scratch": _largest(self.scratch),
            "weights": tuple(keys("weights")),
            "kernels": tuple(keys("kernels")),
            "sizes": tuple("0" if isinstance(key, Var) else key for key in keys("sizes")),
            "script": (*[positions[w] if isinstance(w, _Slot) else int(w) for w in self.words], int(Instruction.STOP)),
            "calls": tuple(self.calls),
        }
