"""Compiles fused kernels: each is scheduled, verified, emitted and handed to LLVM."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Self

import xxhash

from jitort.codegen.llvm import backend
from jitort.codegen.llvm.kernel import emit_kernel
from jitort.codegen.progress import Progress
from jitort.codegen.schedules.selection import schedule
from jitort.codegen.schedules.tasks import THREADS
from jitort.codegen.verifier import verify
from jitort.ir import sizes
from jitort.ir.compiled.stage import CompiledKernel, Formula, Store
from jitort.ir.fused import (
    Fused,
    RowPasses,
)
from jitort.ir.printer import Printer
from jitort.ir.sizes import Atom, Compound, Size
from jitort.ir.target import Target

Dump = Callable[[str, Callable[[], str]], None]  # takes a file's name, and how to make its text


class KernelCompiler:
    """Makes the kernels that a store lacks. LLVM's workers compile them, while the next ones are written."""

    def __init__(self, target: Target, store: Store, dump: Dump, workers: backend.Workers, progress: Progress) -> None:
        self.target, self.store, self.dump, self.workers, self.progress = target, store, dump, workers, progress
        self._ready: dict[str, CompiledKernel] = {}
        self._pending: dict[str, CompiledKernel] = {}  # with no code yet

    def __enter__(self) -> Self:
        self._batch = backend.Batch(self.workers)
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with self._batch:
            for (key, kernel), code in () if failure else zip(self._pending.items(), self._batch.results()):
                self._ready[key] = self.store.ensure_code(key, partial(kernel._replace, code=code))

    def request(self, fused: Fused, printed: Printer) -> tuple[str, CompiledKernel]:
        """The kernel's key and formulas. Its arguments are the buffers and sizes of `printed`, then the threads."""
        key = xxhash.xxh3_128_hexdigest(f"{self.target.name}\n{printed.text}".encode())
        self.progress.advance()
        if key not in self._pending:
            if compiled := self.store.reuse_kernel(key):
                self._ready[key] = compiled
                return key, compiled
            self._pending[key] = self._start(key, fused, printed)
        return key, self._pending[key]

    def objects(self) -> list[bytes]:
        """Of all that were requested, once this has been left."""
        return [self._ready[key].code for key in sorted(self._ready)]

    def _start(self, key: str, fused: Fused, printed: Printer) -> CompiledKernel:
        kernel = schedule(fused, self.target)
        self.dump(f"k{key}.loops", lambda: f"{printed.text}\n# scheduled\n\n{Printer(kernel).text}")
        parameters = [*printed.parameters, THREADS]
        verify(kernel, parameters)
        text, scratch = emit_kernel(f"k{key}", kernel, printed, THREADS, self.target)
        reduce_strength = not isinstance(fused, RowPasses)  # They wait for memory, and not for address arithmetic.
        self.dump(f"k{key}.ll", lambda: text)
        self.dump(f"k{key}.s", lambda: backend.assembly(text, self.target, reduce_strength, self.workers))
        self._batch.submit(text, self.target, reduce_strength)
        return CompiledKernel(b"", *[_formula(size, parameters) for size in (kernel.task.extent, kernel.work, scratch)])


def _formula(size: Size, parameters: list[Atom]) -> Formula:
    def factor(atom: Atom) -> object:
        if isinstance(atom, Compound):
            return atom.op, _formula(atom.left, parameters), _formula(atom.right, parameters)
        return parameters.index(atom)

    return tuple((coefficient, *map(factor, monomial)) for monomial, coefficient in sizes.terms(size).items())
