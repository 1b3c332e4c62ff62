"""From LLVM IR to ELF objects, in this process or in a worker.

A worker runs beside Python, on several threads. It also keeps from the host LLVM's global options, its memory, and its
habit of aborting.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, Protocol, Self

from jitort.codegen.llvm import worker
from jitort.ir.errors import Fail
from jitort.ir.record import record
from jitort.ir.target import Target


class Process(Protocol):
    input: BinaryIO
    output: BinaryIO

    @property
    def close(self) -> Callable[[], object]: ...

    def detach(self) -> None: ...


@record
class Workers:
    """`start` runs a script with some packages on its path, or gives None where no process can be started."""

    start: Callable[[str, list[str]], Process | None] = lambda script, packages: None
    threads: int = 1

    @contextmanager
    def starting(self) -> Iterator[None]:
        """A worker loads LLVM meanwhile, unless one is idle."""
        process = _take_idle() or self.start(worker.__file__, ["llvmlite"])
        try:
            yield
        finally:
            if process:
                process.detach()
                _idle.append((os.getpid(), process))


def module_text(functions: Iterable[str], declarations: Iterable[str], target: Target) -> str:
    bits = 8 * target.vector_bytes
    widths = f'"prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
    attributes = f'attributes #0 = {{ nounwind noredzone null_pointer_is_valid {widths} "tune-cpu"="{target.cpu}" }}'
    return "\n\n".join([*functions, "\n".join(declarations), attributes]) + "\n"


def object_code(text: str, target: Target, system: str = "", optimise: bool = False) -> bytes:
    """To `optimise` is for IR whose locals are still on the stack, and whose small functions are to be inlined."""
    return worker.compile_text(*_job(text, worker.OPTIMISED_OBJECT if optimise else worker.OBJECT, target, system))


def assembly(text: str, target: Target, reduce_strength: bool = True, workers: Workers | None = None) -> str:
    with Batch(workers or Workers()) as batch:
        batch.submit(text, target, reduce_strength, worker.ASSEMBLY)
        return batch.results()[0].decode()


def _job(text: str, product: str, target: Target, system: str = "") -> tuple[str, str, str, tuple[str, ...], str]:
    return text, product, target.architecture, tuple(sorted(target.features)), system


_idle: list[tuple[int, Process]] = []  # each with the id of the process that started it


class Batch:
    """Where no worker can be started, its jobs are compiled here."""

    def __init__(self, workers: Workers) -> None:
        self._workers, self._jobs = workers, list[Any]()
        self._process: Process | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._process and (failure or self._jobs):
            self._process.close()
        elif self._process:
            _idle.append((os.getpid(), self._process))

    def submit(self, text: str, target: Target, reduce_strength: bool, product: str = worker.OBJECT) -> None:
        if not self._jobs and not self._process:
            self._process = _take_idle() or self._start()
        self._jobs.append((self._workers.threads, reduce_strength, _job(text, product, target)))
        if self._process and not _sent(self._process, self._jobs[-1:]):
            self._restart()

    def results(self) -> list[bytes]:
        """In the order of the jobs."""
        if (results := self._collect()) is None:
            self._restart()  # It may have just ended for being idle.
            results = self._collect()
        if results is None:
            raise Fail("LLVM's process has ended without a result. It may have run out of memory")
        self._jobs.clear()
        if failure := next((each for each in results if isinstance(each, str)), None):
            raise RuntimeError(failure)
        return results

    def _collect(self) -> list[Any] | None:
        if self._process is None:
            return [worker.compile_text(*job[-1]) for job in self._jobs]
        with suppress(EOFError):
            return worker.receive(self._process.output) if _sent(self._process, [None]) else None
        return None

    def _start(self) -> Process | None:
        if process := self._workers.start(worker.__file__, ["llvmlite"]):
            process.detach()
        return process

    def _restart(self) -> None:
        if self._process:
            self._process.close()
        self._process = self._start()
        if self._process:
            _sent(self._process, self._jobs)


def _take_idle() -> Process | None:
    with suppress(IndexError):
        while True:
            owner, process = _idle.pop()
            if owner == os.getpid():
                return process
            process.close()
    return None


def _sent(process: Process, messages: Iterable[Any]) -> bool:
    with suppress(OSError):
        for message in messages:
            worker.send(process.input, message)
        return True
    return False
