"""Compiles a stage's kernels, writes the script that calls them, and links both into the stage's image."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import numpy as np
import xxhash

from jitort.codegen.driver import memory_plan
from jitort.codegen.driver.assembler import Assembler, Instruction, Label
from jitort.codegen.driver.loop_steps import may_fail, write_loop
from jitort.codegen.driver.skipping import output_masks
from jitort.codegen.kernels import KernelCompiler
from jitort.codegen.linker import link
from jitort.ir.compiled.abi import ALIGNMENT, OPAQUE
from jitort.ir.compiled.script import DECODE, ENCODE, RELATIONS, Op, listing
from jitort.ir.compiled.stage import (
    ENTRY,
    WEIGHT,
    Assertion,
    Call,
    CompiledKernel,
    Entry,
    HostStep,
    Operand,
    Result,
    Stage,
)
from jitort.ir.compiled.structs import WORD
from jitort.ir.dataflow import ENTROPY, FUNCTIONS, Dataflow, Interface, Launch, Repetition, Step, Swap, launches_in
from jitort.ir.dtypes import INT64, STRING
from jitort.ir.expr import KernelError
from jitort.ir.loops import Buffer
from jitort.ir.record import record
from jitort.ir.sizes import Atom, Size, Var

T = TypeVar("T")

_SYMBOL_OF_KERNEL = "k{}"


@record
class Script:
    stage: Stage
    plan: memory_plan.MemoryPlan
    text: Callable[[], str]


def write_script(
    interface: Interface, flow: Dataflow, kernels: KernelCompiler, typical: Callable[[Size], int]
) -> Script:
    with kernels:
        compiled = {launch: kernels.request(launch.shared, launch.printed) for launch in launches_in(flow.steps)}
        plan = memory_plan.plan_memory(flow, typical)  # LLVM is at work during all that follows.
        writer = _Writer(interface, flow, compiled)
        writer.write(plan)
        kernels.store.ensure_weights(writer.makers)
    a, words = writer.a, writer.a.finish()
    image = link(kernels.objects(), [*reversed(a.constants.values()), *words], kernels.target.architecture)
    stage = Stage(
        key=xxhash.xxh3_128_hexdigest(repr((words[: writer.accept.line], list(a.constants.values()))).encode()),
        image=image,
        start=image.data_start + len(a.constants) * WORD,
        weights=tuple(writer.weights),
        entries=tuple(writer.entries),
        next=interface.next,
        word_count=a.word_count,
        symbols={symbol.name: (source, a.size(symbol)) for symbol, source in interface.sources.items()},
        workspace=writer.workspace,
        scratch=writer.scratch,
        results=tuple(writer.results),
        strings=interface.strings,
        host_steps=tuple(writer.host_steps),
        calls=_by_line(writer.calls),
        assertions=_by_line(writer.assertions),
        subjects=_by_line(writer.subjects),
        other_ways=interface.other_ways,
    )
    notes = {line: ascii(subject) for line, subject in stage.subjects.items()}
    notes |= {line: ascii(assertion.message) for line, assertion in stage.assertions.items()}
    notes |= {line: ", ".join(call.nodes) for line, call in stage.calls.items()}
    return Script(stage, plan, partial(listing, words, a.constants, notes))


def _mask_words(mask: int) -> list[int]:
    """The position of its first word that is not zero, and the words from there."""
    first = max((mask & -mask).bit_length() - 1, 0) // 64
    rest = mask >> 64 * first
    return [first, *memoryview(rest.to_bytes(-(-rest.bit_length() // 64) * WORD, "little")).cast("q")]


def _described(failure: KernelError, place: str) -> tuple[int, str, str | None]:
    before, braces, after = failure.text.partition("{}") if failure.shows_number else (failure.text, "", "")
    return failure.error.code, f"{place}: {before}", after if braces else None


def _by_line(records: dict[Instruction, T]) -> dict[int, T]:
    return {instruction.line: record for instruction, record in records.items()}


class _Writer:
    def __init__(self, interface: Interface, flow: Dataflow, kernels: dict[Launch, tuple[str, CompiledKernel]]) -> None:
        self.interface, self.flow, self.kernels, self.entry = interface, flow, kernels, interface.entry
        self.a = Assembler(self.entry.arguments, interface.sources)
        self.places: dict[Buffer | Atom, Operand] = {}  # of buffers' addresses, and of loops' counters
        self.weights: dict[str, int] = {}
        self.makers: dict[str, Callable[[], np.ndarray]] = {}
        self.entries: dict[Entry, int] = {}
        self.results: list[Result] = []
        self.host_steps: list[HostStep] = []
        self.calls: dict[Instruction, Call] = {}
        self.assertions: dict[Instruction, Assertion] = {}
        self.subjects: dict[Instruction, str] = {}
        self.scratch_needs: list[Operand] = []
        may_skip = self.entry.scope == 0 and len(self.entry.wanted) > 1
        self.masks = output_masks(interface, flow) if may_skip else {}
        self.assured = sum(bool(name) << n for n, name in enumerate(self.entry.wanted))  # One of these is wanted.
        self.skip: tuple[int, Label] | None = None  # the latest

    def write(self, plan: memory_plan.MemoryPlan) -> None:
        a = self.a
        self.test_arguments()
        self.grow_buffers()
        self.bind_inputs()
        self.allocate_results()
        end_of_blocks = self.bind_blocks(plan)
        self.scratch_at, self.scratch_stride = a.compute(Op.BLOCK, end_of_blocks), a.new_word()
        self.run(self.flow.steps)
        self.scratch = self.aligned(a.largest(self.scratch_needs))  # Only now is it known.
        a.emit(Op.SET, self.scratch_stride, self.scratch, in_head=True)
        self.workspace = a.sum([(1, [end_of_blocks]), (1, [self.scratch, a.threads()])])
        self.accept = a.emit(Op.ACCEPT, self.workspace, in_head=True)
        if strings := [a.values[name] for name, dtype, _ in self.flow.results.values() if dtype is STRING]:
            a.emit(Op.HOST, DECODE, len(strings), *strings, *strings)
        self.run_steps()
        self.pass_on()

    # The head

    def test_arguments(self) -> None:
        a, strided = self.a, self.entry.strided
        for name, expected in self.interface.expected.items():
            type, shape = (expected[0].code, expected[1]) if expected else (OPAQUE, ())
            extents = [-1 if extent is None else extent for extent in shape]
            a.emit(Op.EXPECT, a.values[name], -type if name in strided else type, *extents, in_head=True)
        for fact in self.interface.facts:
            test = RELATIONS[fact.relation], a.size(fact.size)
            if not fact.message:
                a.emit(Op.GUARD, *test, in_head=True)
                continue
            details = [tuple(map(a.size, each)) if isinstance(each, tuple) else a.size(each) for each in fact.details]
            assertion = Assertion(fact.error.code, fact.message, tuple(details), fact.place)
            self.assertions[a.emit(Op.ASSERT, *test, in_head=True)] = assertion
        for symbol in self.interface.sources:  # Tools ask for them all.
            a.size(symbol)

    def aligned(self, size: Operand) -> Operand:
        a = self.a
        units = a.binary("//", a.sum([(1, [size]), (ALIGNMENT - 1, [])]), a.constant(ALIGNMENT))
        return a.sum([(ALIGNMENT, [units])])

    # Memory

    def grow_buffers(self) -> None:
        a, shapes = self.a, {name: shape for name, _, shape in self.flow.results.values()}
        for alias in self.interface.aliases:
            if alias.axis is not None:
                length = a.size(shapes[alias.output][alias.axis])
                a.emit(Op.GROW, a.values[alias.input], a.values[alias.buffer], alias.axis, length)

    def bind_inputs(self) -> None:
        a, kinds = self.a, self.interface.expected
        strings = [name for name in self.flow.inputs.values() if (kind := kinds.get(name)) and kind[0] is STRING]
        numbers = {name: a.new_values() for name in strings}
        if strings:
            a.emit(Op.HOST, ENCODE, len(numbers), *[a.values[name] for name in numbers], *numbers.values())
        for buffer, name in self.flow.inputs.items():
            if name == ENTROPY:
                self.places[buffer] = a.compute(Op.ENTROPY, a.new_word(), a.new_word())
            elif name == FUNCTIONS:
                self.places[buffer] = a.compute(Op.FUNCTIONS)
            else:
                self.places[buffer] = a.compute(Op.ADDRESS, numbers.get(name, a.values[name]))

    def allocate_results(self) -> None:
        a, aliases = self.a, {alias.output: alias for alias in self.interface.aliases}
        outputs = {name: number for number, name in enumerate(self.entry.wanted) if self.entry.scope == 0}
        for buffer, (name, dtype, shape) in self.flow.results.items():
            position = a.values[name] = a.new_values()
            extents, elements = tuple(map(a.size, shape)), self.interface.elements.get(name)
            known = None if elements is None else tuple(map(a.size, elements))
            self.results.append(Result(name, dtype.name, extents, known))
            with self.unless_skipped(buffer):
                if alias := aliases.get(name):
                    type, base = (dtype.code, alias.input) if alias.axis is None else (-dtype.code, alias.buffer)
                    made = a.emit(Op.ALIAS, position, type, outputs[name], a.values[base], *extents)
                else:
                    type, output = (INT64.code, -1) if dtype is STRING else (dtype.code, outputs.get(name, -1))
                    made = a.emit(Op.ALLOCATE, position, type, output, *extents)
                self.subjects[made], self.places[buffer] = name, a.compute(Op.ADDRESS, position)

    def bind_blocks(self, plan: memory_plan.MemoryPlan) -> Operand:
        """The offset in the workspace at which they end."""
        a, offset = self.a, self.a.constant(0)
        for block in plan.blocks:
            address = a.compute(Op.BLOCK, offset)
            for buffer in block.buffers:
                self.places[buffer] = a.compute(Op.SET, address) if buffer in plan.swapped else address
            size = a.largest(self.if_needed(a.size(memory_plan.byte_size(buffer)), buffer) for buffer in block.buffers)
            offset = a.sum([(1, [offset]), (1, [self.aligned(size)])])
        return offset

    def address(self, buffer: Buffer) -> Operand:
        if buffer not in self.flow.weights:
            return self.places[buffer]
        find_key, make = self.flow.weights[buffer]
        self.makers[key := find_key()] = make
        return self.a.constant(WEIGHT.format(self.weights.setdefault(key, len(self.weights))))

    def address_within(self, buffer: Buffer, offset: Size) -> Operand:
        address = self.address(buffer)
        return address if offset == 0 else self.a.add(address, self.a.size(offset * buffer.dtype.itemsize))

    # Kernels

    def run(self, steps: list[Step]) -> None:
        for step in steps:
            with self.unless_skipped(step):
                match step:
                    case Launch():
                        self.launch(step)
                    case Repetition():
                        self.repeat(step)
                    case Swap():
                        self.a.emit(Op.SWAP, *map(self.address, step.buffers))

    def launch(self, launch: Launch) -> None:
        a, printed = self.a, launch.printed
        key, compiled = self.kernels[launch]
        numbers = [self.places[atom] if isinstance(atom, Var) else a.size(atom) for atom in printed.parameters]
        fixed = [a.constant(0) if isinstance(atom, Var) else n for atom, n in zip(printed.parameters, numbers)]
        tasks, work, scratch = (a.formula(formula, [*fixed, a.threads()]) for formula in compiled[1:4])
        self.scratch_needs.append(scratch)
        addresses = [self.address_within(buffer, launch.offsets.get(buffer, 0)) for buffer in printed.buffers]
        function, arguments = a.constant(_SYMBOL_OF_KERNEL.format(key)), [*addresses, *numbers, a.threads()]
        if printed.work_between_pauses:
            arguments += a.constant(printed.work_between_pauses), a.constant(0)  # See `interpreter.launch`.
        call = a.emit(Op.KERNEL, function, tasks, work, self.scratch_at, self.scratch_stride, *arguments)
        errors = tuple(_described(each, self.flow.node_of(each)) for each in printed.errors)
        self.calls[call] = Call(key, launch.nodes, errors)

    def repeat(self, loop: Repetition) -> None:
        a, flag = self.a, None if loop.condition is None else self.address(loop.condition.subject)
        going = a.constant(1) if flag is None else a.compute(Op.BYTE, flag)
        with a.loop(a.size(loop.counter.extent), going) as self.places[loop.counter]:
            self.run(loop.body)
            if flag is not None:
                a.emit(Op.BYTE, going, flag)

    # After the kernels

    def run_steps(self) -> None:
        a = self.a
        for position, step in enumerate(self.interface.steps):
            with self.unless_skipped(position):
                start = len(a.body)
                if isinstance(step, HostStep):
                    a.values |= {name: a.new_values() for name in step.outputs if name}
                    values = [a.values[name] if name else -1 for name in step.inputs + step.outputs]
                    self.subjects[a.emit(Op.HOST, len(self.host_steps), len(step.inputs), *values)] = step.place
                    self.host_steps.append(step)
                else:
                    write_loop(a, step, self.dispatch(step.body))
                    self.subjects |= dict.fromkeys(filter(may_fail, a.body[start:]), step.place)

    def pass_on(self) -> None:
        a, following = self.a, self.interface.next
        for number, name in enumerate(self.entry.wanted):
            if name and not (following and following.wanted[number]):
                a.emit(Op.OUTPUT, number, a.values[name])
        if following:
            with self.unless_skipped(following):
                a.emit(Op.CONTINUE, self.dispatch(following), *[a.values[name] for name in following.arguments])
        a.emit(Op.RETURN)

    def dispatch(self, entry: Entry) -> Operand:
        return self.a.constant(ENTRY.format(self.entries.setdefault(entry, len(self.entries))))

    def if_needed(self, size: Operand, part: Hashable) -> Operand:
        """The size, or 0 in a run that skips the part."""
        if not self.masks or self.masks[part] == self.assured:
            return size
        return self.a.sum([(1, [size, self.a.shared(Op.WANTED, *_mask_words(self.masks[part]))])])

    @contextmanager
    def unless_skipped(self, part: Hashable) -> Iterator[None]:
        """What is emitted meanwhile runs only if an output that this part serves is wanted."""
        a, assured = self.a, self.assured
        mask = self.masks[part] if self.masks else assured
        if mask == assured:
            yield
            return
        if self.skip and self.skip[0] == mask and a.body[-1] is self.skip[1]:  # It goes on from the last such part.
            end = a.body.pop()
        else:
            a.emit(Op.SKIP, end := Label(), *_mask_words(mask))
        assert isinstance(end, Label)
        self.assured = mask
        yield
        a.body.append(end)
        self.assured, self.skip = assured, (mask, end)
