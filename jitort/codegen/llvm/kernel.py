"""Wraps a scheduled kernel in the function that the driver calls."""

from __future__ import annotations

from jitort.codegen.llvm import backend
from jitort.codegen.llvm.resuming import ResumingEmitter, resumable
from jitort.codegen.llvm.ssa import Value
from jitort.ir import loops, sizes
from jitort.ir.compiled import abi
from jitort.ir.dtypes import INT64, UINT8
from jitort.ir.loops import Buffer, Kernel
from jitort.ir.printer import Printer
from jitort.ir.sizes import Size, Symbol
from jitort.ir.target import Target


def emit_kernel(name: str, kernel: Kernel, printed: Printer, threads: Symbol, target: Target) -> tuple[str, Size]:
    """Its LLVM IR, and the bytes of scratch memory that each thread needs."""
    may_pause, slices, stride = printed.work_between_pauses > 0, Symbol("slices"), Symbol("stride")
    body, state = resumable(kernel.body, slices) if may_pause else (kernel.body, [])
    stores = [statement for statement in loops.statements(body) if isinstance(statement, loops.Store)]
    written = dict.fromkeys(store.target.subject for store in stores)
    emitter = ResumingEmitter(written, printed.errors, target)
    words, scratch = Buffer(INT64, 0), Buffer(UINT8, 0)
    first, end = Value("%first", "i64"), Value("%end", "i64")
    emitter.bound = {words: Value("%arguments", "ptr"), scratch: Value("%scratch", "ptr")}
    for position, argument in enumerate(
        [*printed.buffers, *printed.parameters, threads, *[slices, stride] * may_pause]
    ):
        word = emitter.load(words[position])
        emitter.bound[argument] = emitter.f.convert("inttoptr", word, "ptr") if isinstance(argument, Buffer) else word
    used: Size = 0
    loaded = [expr.subject for expr in loops.expressions(kernel.body) if expr.op == "load"]
    own = [buffer for buffer in dict.fromkeys(state + loaded) if buffer.scratch]
    for buffer in own:
        emitter.bound[buffer] = emitter.pointer(scratch, used)
        used += sizes.ceil_div(buffer.length * buffer.dtype.itemsize, abi.ALIGNMENT) * abi.ALIGNMENT
    if may_pause:
        emitter.task, emitter.scratch, emitter.stride = kernel.task, own, stride
    emitter.count(kernel.task, first, end, body)
    function = emitter.f.finish(name, [emitter.bound[words], first, end, emitter.bound[scratch]], Value("0", "i64"))
    return backend.module_text([function], emitter.f.declarations.values(), target), used
