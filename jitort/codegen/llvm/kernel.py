"""Wraps a scheduled kernel in the function that the driver calls."""

from __future__ import annotations

from jitort.codegen.llvm import backend
from jitort.codegen.llvm.emitter import Emitter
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
    stores = [statement for statement in loops.statements(kernel.body) if isinstance(statement, loops.Store)]
    written = dict.fromkeys(store.target.subject for store in stores)
    emitter = Emitter(written, printed.errors, target)
    words, scratch = Buffer(INT64, 0), Buffer(UINT8, 0)
    first, end = Value("%first", "i64"), Value("%end", "i64")
    emitter.bound = {words: Value("%arguments", "ptr"), scratch: Value("%scratch", "ptr")}
    for position, argument in enumerate([*printed.buffers, *printed.parameters, threads]):
        word = emitter.load(words[position])
        emitter.bound[argument] = emitter.f.convert("inttoptr", word, "ptr") if isinstance(argument, Buffer) else word
    used: Size = 0
    for buffer in dict.fromkeys(expr.subject for expr in loops.expressions(kernel.body) if expr.op == "load"):
        if buffer.scratch:
            emitter.bound[buffer] = emitter.pointer(scratch, used)
            used += sizes.ceil_div(buffer.length * buffer.dtype.itemsize, abi.ALIGNMENT) * abi.ALIGNMENT
    emitter.count(kernel.task, first, end, kernel.body)
    function = emitter.f.finish(name, [emitter.bound[words], first, end, emitter.bound[scratch]], Value("0", "i64"))
    return backend.module_text([function], emitter.f.declarations.values(), target), used
