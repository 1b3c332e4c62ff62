"""From a fused kernel to machine code: schedule, verify, emit, compile."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jitort.codegen import machine
from jitort.codegen.emitter import Emitter
from jitort.codegen.schedules.attention import schedule_attention
from jitort.codegen.schedules.contraction import schedule_contraction
from jitort.codegen.schedules.narrow import schedule_bytes, schedule_pairs, schedule_widening
from jitort.codegen.schedules.rows import schedule_rows
from jitort.codegen.schedules.tasks import THREADS
from jitort.codegen.schedules.winograd import schedule_winograd
from jitort.codegen.ssa import Value
from jitort.ir import abi, loops, sizes
from jitort.ir.dtypes import INT64, UINT8
from jitort.ir.expr import Rewriter
from jitort.ir.fused import (
    Attention,
    ByteContraction,
    Contraction,
    Fused,
    InTurn,
    PairContraction,
    RowPasses,
    WideningContraction,
    Winograd,
    extents,
)
from jitort.ir.loops import Block, Buffer, For, Kernel, Store
from jitort.ir.printer import Printer
from jitort.ir.program import Routine
from jitort.ir.sizes import Size, Var
from jitort.ir.target import Target
from jitort.ir.verifier import verify

Dump = Callable[[str, Callable[[], str]], None]  # takes a file's name, and how to make its text


def _schedule_in_turn(fused: InTurn, target: Target) -> Kernel:
    slabs = extents(fused.outer)
    task, parts = Var(sizes.product(slabs), "slab"), [_SCHEDULES[type(each)](each, target) for each in fused.kernels]
    body: Block = [For(part.task, part.task.extent, part.body) for part in parts]
    body = loops.rewrite_block(body, Rewriter(dict(zip(fused.outer, sizes.unflatten(task, slabs)))))
    return Kernel(task, body, task.extent * sum(part.work for part in parts))


_SCHEDULES: dict[type, Callable[[Any, Target], Kernel]] = {
    InTurn: _schedule_in_turn,
    RowPasses: schedule_rows,
    Contraction: schedule_contraction,
    PairContraction: schedule_pairs,
    WideningContraction: schedule_widening,
    ByteContraction: schedule_bytes,
    Attention: schedule_attention,
    Winograd: schedule_winograd,
    Kernel: lambda kernel, _: kernel,
}


def compile_routine(key: str, fused: Fused, printed: Printer, target: Target, dump: Dump) -> Routine:
    """The function's arguments are the buffers and sizes of `printed`, and then the number of threads."""
    kernel = _SCHEDULES[type(fused)](fused, target)
    dump(f"k{key}.loops", lambda: f"{printed.text}\n# scheduled\n\n{Printer(kernel).text}")
    parameters = [*printed.parameters, THREADS]
    verify(kernel, parameters)
    text, scratch = _emit(f"k{key}", kernel, printed, target)
    dump(f"k{key}.ll", lambda: text)
    dump(f"k{key}.s", lambda: machine.assembly(text, target))
    formulas = [
        sizes.spell(size, lambda atom: f"{{{parameters.index(atom)}}}")
        for size in (kernel.task.extent, kernel.work, scratch)
    ]
    return Routine(machine.object_code(text, target), *formulas)


def _emit(name: str, kernel: Kernel, printed: Printer, target: Target) -> tuple[str, Size]:
    stores = [statement for statement in loops.statements(kernel.body) if isinstance(statement, Store)]
    written = dict.fromkeys(store.target.subject for store in stores)
    emitter = Emitter(written, printed.complaints, target)
    words, scratch = Buffer(INT64, 0), Buffer(UINT8, 0)
    first, end = Value("%first", "i64"), Value("%end", "i64")
    emitter.bound = {words: Value("%arguments", "ptr"), scratch: Value("%scratch", "ptr")}
    for position, argument in enumerate([*printed.buffers, *printed.parameters, THREADS]):
        word = emitter.load(words[position])
        emitter.bound[argument] = emitter.f.convert("inttoptr", word, "ptr") if isinstance(argument, Buffer) else word
    used: Size = 0
    for buffer in dict.fromkeys(expr.subject for expr in loops.expressions(kernel.body) if expr.op == "load"):
        if buffer.scratch:
            emitter.bound[buffer] = emitter.pointer(scratch, used)
            used += sizes.ceil_div(buffer.length * buffer.dtype.itemsize, abi.ALIGNMENT) * abi.ALIGNMENT
    emitter.count(kernel.task, first, end, kernel.body)
    function = emitter.f.finish(name, [emitter.bound[words], first, end, emitter.bound[scratch]], Value("0", "i64"))
    return machine.module_text([function], emitter.f.declarations.values(), target), used
