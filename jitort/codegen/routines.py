"""From a fused kernel to machine code: schedule, verify, emit, compile."""

from __future__ import annotations

import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, Self

import xxhash

from jitort.codegen import machine
from jitort.codegen.emitter import Emitter
from jitort.codegen.schedules.attention import schedule_attention
from jitort.codegen.schedules.contraction import schedule_contraction
from jitort.codegen.schedules.narrow import schedule_bytes, schedule_pairs, schedule_quads, schedule_widening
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
    QuadContraction,
    RowPasses,
    WideningContraction,
    Winograd,
    extents,
)
from jitort.ir.loops import Block, Buffer, For, Kernel
from jitort.ir.printer import Printer
from jitort.ir.program import Routine, Store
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
    QuadContraction: schedule_quads,
    WideningContraction: schedule_widening,
    ByteContraction: schedule_bytes,
    Attention: schedule_attention,
    Winograd: schedule_winograd,
    Kernel: lambda kernel, _: kernel,
}


class Foundry:
    """Makes the kernels that a store lacks. LLVM works on them in another thread, while the next ones are written."""

    def __init__(self, target: Target, store: Store, dump: Dump) -> None:
        self.target, self.store, self.dump = target, store, dump
        self._drafts: dict[str, tuple[Routine, Future[bytes]]] = {}

    def __enter__(self) -> Self:
        self._llvm, self._switch_interval = ThreadPoolExecutor(1, "jitort-llvm"), sys.getswitchinterval()
        sys.setswitchinterval(2e-4)  # llvmlite needs the GIL a dozen times for a kernel, and would wait 5 ms for each.
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            for key, (draft, code) in () if failure else self._drafts.items():
                self.store.offer_kernel(key, partial(draft._replace, code=code.result()))
        finally:
            self._llvm.shutdown(cancel_futures=True)
            sys.setswitchinterval(self._switch_interval)

    def order(self, fused: Fused, printed: Printer) -> tuple[str, Routine]:
        """The kernel's key and formulas. Its arguments are the buffers and sizes of `printed`, then the threads."""
        key = xxhash.xxh3_128_hexdigest(f"{self.target.name}\n{printed.text}".encode())
        if key not in self._drafts:
            if routine := self.store.recall_kernel(key):
                return key, routine
            self._drafts[key] = self._draft(key, fused, printed)
        return key, self._drafts[key][0]

    def _draft(self, key: str, fused: Fused, printed: Printer) -> tuple[Routine, Future[bytes]]:
        kernel = _SCHEDULES[type(fused)](fused, self.target)
        self.dump(f"k{key}.loops", lambda: f"{printed.text}\n# scheduled\n\n{Printer(kernel).text}")
        parameters = [*printed.parameters, THREADS]
        verify(kernel, parameters)
        text, scratch = _emit(f"k{key}", kernel, printed, self.target)
        thorough = not isinstance(fused, RowPasses)  # They wait for memory, and not for their address arithmetic.
        self.dump(f"k{key}.ll", lambda: text)
        self.dump(f"k{key}.s", lambda: machine.assembly(text, self.target, thorough))
        formulas = [
            sizes.spell(size, lambda atom: f"{{{parameters.index(atom)}}}")
            for size in (kernel.task.extent, kernel.work, scratch)
        ]
        return Routine(b"", *formulas), self._llvm.submit(machine.object_code, text, self.target, thorough)


def _emit(name: str, kernel: Kernel, printed: Printer, target: Target) -> tuple[str, Size]:
    stores = [statement for statement in loops.statements(kernel.body) if isinstance(statement, loops.Store)]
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
