"""Compiles fused kernels: each is scheduled, verified, emitted and handed to LLVM."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import xxhash

from jitort.codegen.llvm import backend
from jitort.codegen.llvm.kernel import emit_kernel, emit_routine
from jitort.codegen.progress import Progress
from jitort.codegen.schedules.routines.building import build_routine, common_routines
from jitort.codegen.schedules.selection import schedule
from jitort.codegen.schedules.tasks import THREADS
from jitort.codegen.verifier import verify
from jitort.ir import loops, sizes
from jitort.ir.compiled.stage import CompiledKernel, Formula, Store
from jitort.ir.fused import Fused
from jitort.ir.printer import Printer
from jitort.ir.sizes import Atom, Compound, Size
from jitort.ir.target import Target

Dump = Callable[[str, Callable[[], str]], None]  # takes a file's name, and how to make its text


class KernelCompiler:
    """Makes the kernels that a store lacks. LLVM's workers compile them, while the next ones are written."""

    def __init__(
        self,
        target: Target,
        store: Store,
        routines: Mapping[str, bytes],
        dump: Dump,
        workers: backend.Workers,
        progress: Progress,
    ) -> None:
        """`routines` are those that have been built beforehand."""
        self.routines = routines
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
        kernel = self._ensure(key, partial(self._start_kernel, key, fused, printed))
        for name in kernel.routines:
            if name in self.routines:
                self._ready[name] = CompiledKernel(self.routines[name])
            else:
                self._ensure(f"{name}.{self.target.name}", partial(self._start_routine, name))
        return key, kernel

    def objects(self) -> list[bytes]:
        """Of all that were requested, once this has been left."""
        return [self._ready[key].code for key in sorted(self._ready)]

    def _ensure(self, key: str, start: Callable[[], CompiledKernel]) -> CompiledKernel:
        if key not in self._ready and key not in self._pending:
            if compiled := self.store.reuse_kernel(key):
                self._ready[key] = compiled
            else:
                self._pending[key] = start()
        return self._ready.get(key) or self._pending[key]

    def _start_kernel(self, key: str, fused: Fused, printed: Printer) -> CompiledKernel:
        kernel = schedule(fused, self.target)
        self.dump(f"k{key}.loops", lambda: f"{printed.text}\n# scheduled\n\n{Printer(kernel).text}")
        parameters = [*printed.parameters, THREADS]
        verify(kernel, parameters)
        text, scratch = emit_kernel(f"k{key}", kernel, printed, THREADS, self.target)
        self._submit(f"k{key}", text, reduce_strength=False)  # Only a register tile waits for address arithmetic.
        tasks, work, room = (_formula(size, parameters) for size in (kernel.task.extent, kernel.work, scratch))
        routines = {each.routine for each in loops.statements(kernel.body) if isinstance(each, loops.Call)}
        return CompiledKernel(b"", tasks, work, room, tuple(sorted(routines)))

    def _start_routine(self, name: str) -> CompiledKernel:
        self._submit(name, emit_routine(name, build_routine(name, self.target), self.target), reduce_strength=True)
        return CompiledKernel(b"")

    def _submit(self, name: str, text: str, reduce_strength: bool) -> None:
        self.dump(f"{name}.ll", lambda: text)
        self.dump(f"{name}.s", lambda: backend.assembly(text, self.target, reduce_strength, self.workers))
        self._batch.submit(text, self.target, reduce_strength)


def build_routines(target: Target) -> dict[str, bytes]:
    """For any system."""
    texts = {name: emit_routine(name, build_routine(name, target), target) for name in common_routines(target)}
    return {name: backend.object_code(text, target, "none") for name, text in texts.items()}


def size_of(formula: Formula, parameters: Sequence[Size]) -> Size:
    def factor(part: Any) -> Size:
        if isinstance(part, int):
            return parameters[part]
        return sizes.compound(part[0], size_of(part[1], parameters), size_of(part[2], parameters))

    return sum(coefficient * sizes.product(map(factor, factors)) for coefficient, *factors in formula)


def _formula(size: Size, parameters: list[Atom]) -> Formula:
    def factor(atom: Atom) -> object:
        if isinstance(atom, Compound):
            return atom.op, _formula(atom.left, parameters), _formula(atom.right, parameters)
        return parameters.index(atom)

    return tuple((coefficient, *map(factor, monomial)) for monomial, coefficient in sizes.terms(size).items())
