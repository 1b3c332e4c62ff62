"""Wraps a scheduled kernel in the function that the driver calls, and a routine in the one that kernels call."""

from __future__ import annotations

from jitort.codegen.llvm import backend
from jitort.codegen.llvm.emitter import Emitter, routine_type
from jitort.codegen.llvm.resuming import ResumingEmitter, resumable
from jitort.codegen.llvm.ssa import Value
from jitort.ir import loops, sizes
from jitort.ir.compiled import abi
from jitort.ir.dtypes import INT64, UINT8
from jitort.ir.loops import Block, Buffer, Kernel, Routine
from jitort.ir.printer import Printer
from jitort.ir.sizes import Size, Symbol
from jitort.ir.target import Target


def emit_kernel(name: str, kernel: Kernel, printed: Printer, threads: Symbol, target: Target) -> tuple[str, Size]:
    """Its LLVM IR, and the bytes of scratch memory that each thread needs."""
    may_pause, slices, stride = printed.work_between_pauses > 0, Symbol("slices"), Symbol("stride")
    body, state = resumable(kernel.body, slices) if may_pause else (kernel.body, [])
    emitter = ResumingEmitter(_written(body), printed.errors, target)
    words, scratch = Buffer(INT64, 0), Buffer(UINT8, 0)
    first, end = Value("%first", "i64"), Value("%end", "i64")
    emitter.bound = {words: Value("%arguments", "ptr"), scratch: Value("%scratch", "ptr")}
    for position, argument in enumerate(
        [*printed.buffers, *printed.parameters, threads, *[slices, stride] * may_pause]
    ):
        word = emitter.load(words[position])
        emitter.bound[argument] = emitter.f.convert("inttoptr", word, "ptr") if isinstance(argument, Buffer) else word
    used: Size = 0
    loaded = [expr.subject for expr in loops.expressions(kernel.body) if expr.op in ("load", "address")]
    own = [buffer for buffer in dict.fromkeys(state + loaded) if buffer.scratch]
    for buffer in own:
        emitter.bound[buffer] = emitter.pointer(scratch, used)
        used += sizes.ceil_div(buffer.length * buffer.dtype.itemsize, abi.ALIGNMENT) * abi.ALIGNMENT
    if may_pause:
        emitter.task, emitter.scratch, emitter.stride = kernel.task, own, stride
    emitter.count(kernel.task, first, end, body)
    function = emitter.f.finish(name, [emitter.bound[words], first, end, emitter.bound[scratch]], Value("0", "i64"))
    return backend.module_text([function], emitter.f.declarations.values(), target), used


def emit_routine(name: str, routine: Routine, target: Target) -> str:
    emitter = Emitter(_written(routine.body), target=target)
    words = [Value(f"%a{n}", "i64") for n in range(len(routine.parameters))]
    for parameter, word in zip(routine.parameters, words):
        emitter.bound[parameter] = emitter.f.convert("inttoptr", word, "ptr") if isinstance(parameter, Buffer) else word
    emitter.block(routine.body)
    function = emitter.f.finish(name, words, Value("0", "i64"), routine_type(target))
    return backend.module_text([function], emitter.f.declarations.values(), target)


def _written(body: Block) -> set[Buffer]:
    changes = [each for each in loops.statements(body) if isinstance(each, loops.Store | loops.Call)]
    return {each.written if isinstance(each, loops.Call) else each.target.subject for each in changes}
