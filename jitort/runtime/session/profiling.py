"""Records where a session's time goes, in Chrome's trace format and under onnxruntime's names."""

from __future__ import annotations

import ast
import json
import logging
import os
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from jitort.ir.compiled.stage import Call, HostStep
from jitort.ir.errors import Fail
from jitort.runtime.execution.probing import Sizes
from jitort.runtime.logs import Log
from jitort.runtime.session.providers import CPU

MOST_EVENTS = 1_000_000


class Profile:
    """It is written when it ends, which is at the latest when it is dropped or the process exits."""

    def __init__(self, prefix: str, log: Log, origin: int) -> None:
        """Times count from `origin`, a reading of `perf_counter_ns`."""
        self._origin, self._log = origin, log
        self.start_time_ns = time.time_ns() - 1000 * self.now()
        self._events: list[dict[str, Any]] = []
        self._path = f"{prefix}_{datetime.now().strftime('%Y-%m-%d_%H-%M-%S_%f')[:-3]}.json"
        self._write = weakref.finalize(self, _write, os.path.abspath(self._path), self._events, os.getpid())

    def now(self) -> int:
        return (time.perf_counter_ns() - self._origin) // 1000

    def record(self, name: str, began: int, category: str = "Session", **args: Any) -> None:
        """An event that lasted until now."""
        if len(self._events) < MOST_EVENTS:
            times = {"ts": began, "dur": self.now() - began, "ph": "X"}
            origin = {"cat": category, "pid": os.getpid(), "tid": threading.get_native_id()}
            self._events.append({**origin, **times, "name": name, "args": args})

    def record_stage(self, sizes: Sizes) -> None:
        """A profile lists no shapes."""

    def record_call(self, call: Call, began: int) -> None:
        self._record_nodes(call.nodes, began, kernel=call.kernel)

    def record_step(self, step: HostStep, began: int) -> None:
        self._record_nodes([step.place], began)

    def _record_nodes(self, places: Sequence[str], began: int, **args: Any) -> None:
        """The time of a kernel or a host step, which may compute many nodes."""
        nodes = [_operator_and_name(place) for place in places] or [("Copy", "copy")]
        operators, names = zip(*nodes)
        details = {"op_name": "+".join(operators), "nodes": names, "provider": CPU, **args}
        self.record(f"{'+'.join(names)}_kernel_time", began, "Node", **details)

    def timed(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def record_call(*arguments: Any) -> Any:
            began, result = self.now(), function(*arguments)
            self.record(name, began)
            return result

        return record_call

    def end(self) -> str:
        if len(self._events) >= MOST_EVENTS:
            self._log.write(logging.WARNING, f"The profile holds only its first {MOST_EVENTS:,} events")
        self._write()
        return self._path


def _operator_and_name(place: str) -> tuple[str, str]:
    operator, _, quoted = place.partition(" node ")
    return operator, ast.literal_eval(quoted) if quoted else operator


def _write(path: str, events: list[dict[str, Any]], owner: int) -> None:
    if os.getpid() != owner:  # A forked child must not overwrite its parent's profile.
        return
    try:
        with open(path, "w", encoding="utf-8") as file:
            json.dump(list(events), file)
    except OSError as error:
        raise Fail(f"Cannot write the profile to {path}: {error.strerror}") from None
