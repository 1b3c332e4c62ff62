"""From LLVM IR to ELF objects, in this process or in workers.

Workers run beside Python and beside each other. They also keep from the host LLVM's global options, its memory, and its
habit of aborting.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, BinaryIO, Protocol, Self

from jitort.codegen.llvm import worker
from jitort.ir.errors import Fail
from jitort.ir.target import Target

_SECONDS_FOR_A_BYTE = 1.5e-6  # of IR, roughly
_LONGEST_BACKLOG = 0.25  # seconds; starting another worker takes about half of that


class Process(Protocol):
    input: BinaryIO
    output: BinaryIO

    @property
    def close(self) -> Callable[[], object]: ...


@dataclass(frozen=True)
class Workers:
    """`start` runs a script with some packages on its path, or gives None where no process can be started."""

    start: Callable[[str, list[str]], Process | None] = lambda script, packages: None
    most: int = 1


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


@dataclass
class _Queue:
    """The jobs of one worker, by their numbers. With no process, they are compiled here."""

    process: Process | None
    jobs: dict[int, Any] = field(default_factory=dict)
    busy_until: float = 0.0  # an estimate


_idle: list[tuple[int, Process]] = []  # each with the id of the process that started it


class Batch:
    def __init__(self, workers: Workers) -> None:
        self._workers, self._count = workers, 0
        self._queues: list[_Queue] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        for queue in self._queues:
            if queue.process and (failure or queue.jobs):
                queue.process.close()
            elif queue.process:
                _idle.append((os.getpid(), queue.process))

    def submit(self, text: str, target: Target, reduce_strength: bool, product: str = worker.OBJECT) -> None:
        now = time.monotonic()
        queue = min(self._queues, key=lambda queue: queue.busy_until, default=None)
        if not queue or (queue.busy_until > now + _LONGEST_BACKLOG and len(self._queues) < self._workers.most):
            self._queues.append(queue := _Queue(self._take_idle() or self._start()))
        queue.busy_until = max(queue.busy_until, now) + len(text) * _SECONDS_FOR_A_BYTE
        job = queue.jobs[self._count] = reduce_strength, _job(text, product, target)
        self._count += 1
        if queue.process and not _sent(queue.process, [job]):
            self._restart(queue)

    def results(self) -> list[bytes]:
        """In the order of the jobs."""
        found: dict[int, bytes | str] = {}
        for queue in self._queues:
            if (results := _collect(queue)) is None:
                self._restart(queue)  # It may have just ended for being idle.
                results = _collect(queue)
            if results is None:
                raise Fail("LLVM's process has ended without a result. It may have run out of memory")
            found.update(zip(queue.jobs, results))
            queue.jobs.clear()
        if failure := next((each for each in found.values() if isinstance(each, str)), None):
            raise RuntimeError(failure)
        return [result for _, result in sorted(found.items()) if isinstance(result, bytes)]

    def _take_idle(self) -> Process | None:
        with suppress(IndexError):
            while True:
                owner, process = _idle.pop()
                if owner == os.getpid():
                    return process
                process.close()
        return None

    def _start(self) -> Process | None:
        return self._workers.start(worker.__file__, ["llvmlite"])

    def _restart(self, queue: _Queue) -> None:
        if queue.process:
            queue.process.close()
        queue.process = self._start()
        if queue.process:
            _sent(queue.process, queue.jobs.values())


def _sent(process: Process, messages: Iterable[Any]) -> bool:
    with suppress(OSError):
        for message in messages:
            worker.send(process.input, message)
        return True
    return False


def _collect(queue: _Queue) -> list[bytes | str] | None:
    if queue.process is None:
        return [worker.compile_text(*arguments) for _, arguments in queue.jobs.values()]
    with suppress(EOFError):
        return worker.receive(queue.process.output) if _sent(queue.process, [None]) else None
    return None
