"""Compiles a model afresh and runs it, noting all that the compiler makes and how long each step takes."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from jitort.compiler import Compilation, Compiler, Observer, Workers, build_driver
from jitort.ir import sizes
from jitort.ir.compiled.stage import Call, Code, HostStep
from jitort.ir.program import Settings
from jitort.ir.sizes import Atom, Size, Symbol, Var
from jitort.runtime.execution.dispatch import Values
from jitort.runtime.execution.probing import Sizes
from jitort.runtime.execution.store import MemoryStore
from jitort.runtime.options import SessionOptions
from jitort.runtime.session.base import Session
from jitort.runtime.session.config import PRECISION, choose_precision
from jitort.runtime.system.libraries import ARCHITECTURE
from jitort.runtime.system.processes import start_helper
from jitort.runtime.system.processor import choose_target


@dataclass(frozen=True)
class Binding:
    """A stage's sizes in one call."""

    symbols: tuple[tuple[str, int], ...]
    scratch: int
    workspace: int

    def value(self, size: Size) -> int:
        return sizes.evaluate(size, self._atom)

    @cached_property
    def _values(self) -> dict[str, int]:
        return dict(self.symbols)

    def _atom(self, atom: Atom) -> int:
        if isinstance(atom, Var):
            return self.value(atom.extent) // 2
        if isinstance(atom, Symbol) and atom.definition is not None and atom.name not in self._values:
            self._values[atom.name] = self.value(atom.definition)
        return self._values.get(atom.name, 0)


@dataclass
class Tally:
    """A step's share of one run."""

    nanoseconds: int = 0
    calls: Counter[Binding] = field(default_factory=Counter)


class _Stopwatch:
    """A profile that adds up. Its clock skips what has been recorded, so a loop's own time excludes its body's."""

    def __init__(self, bindings: dict[int, set[Binding]]) -> None:
        self.tallies: dict[int, Tally] = defaultdict(Tally)  # by the step's identity: equal steps are not the same
        self._bindings, self._recorded = bindings, 0

    def now(self) -> int:
        return time.perf_counter_ns() - self._recorded

    def record(self, name: str, began: int, category: str = "Session", **args: Any) -> None:
        """Only steps count."""

    def record_stage(self, found: Sizes) -> None:
        stage = found.stage
        symbols = tuple((name, found[operand]) for name, (_, operand) in stage.symbols.items())
        self._latest = Binding(symbols, found[stage.scratch], found[stage.workspace])
        self._bindings[id(stage)].add(self._latest)

    def record_call(self, call: Call | HostStep, began: int) -> None:
        """A stage's kernels come straight after its sizes."""
        elapsed, tally = self.now() - began, self.tallies[id(call)]
        tally.nanoseconds += elapsed
        tally.calls[self._latest] += 1
        self._recorded += elapsed

    record_step = record_call


class _FreshStore(MemoryStore):
    """It takes no kernel from other sessions, since only what is compiled has listings."""

    def __init__(self) -> None:
        super().__init__()
        self._own: dict[str, Any] = {}

    def find_code(self, key: str) -> Any:
        return self._own.get(key)

    def ensure_code(self, key: str, make: Callable[[], Code]) -> Code:
        return self._own.get(key) or self._own.setdefault(key, make())


class Recording(Session, Observer):
    """A session that watches its own compiler, and has no cache."""

    def __init__(self, model: str | bytes, options: SessionOptions) -> None:
        super().__init__(options)
        self.target, self.store = choose_target(), _FreshStore()
        self.compilations: list[Compilation] = []
        self.listings: dict[str, Callable[[], str]] = {}
        self.seconds: list[float] = []  # of whole runs, with no stopwatch
        self._tallies: dict[int, list[Tally]] = defaultdict(list)
        self.settings = Settings(self.target.name, precision=choose_precision(options._config.get(PRECISION)))
        compiler = Compiler(model, self.settings, observer=self, workers=Workers(start_helper))
        driver = MemoryStore().ensure_code(f"driver-{ARCHITECTURE}", lambda: build_driver(ARCHITECTURE))
        self._start(compiler.signature, compiler.stage, self.store, driver)
        self.model, self.threads = compiler.model, self._executor.pool.threads
        self.bindings: dict[int, set[Binding]] = defaultdict(set)  # by the stage's identity

    def listing(self, name: str, text: Callable[[], str]) -> None:
        self.listings[name] = text

    def compiled(self, compilation: Compilation) -> None:
        self.compilations.append(compilation)

    def measure(self, feed: Values) -> None:
        """Run once as a session would, and once step by step."""
        self.seconds.append(self._time(feed, None))
        self._time(feed, stopwatch := _Stopwatch(self.bindings))
        for step, tally in stopwatch.tallies.items():
            self._tallies[step].append(tally)

    def typical(self, step: Call | HostStep) -> Tally:
        """From the run in which its time was the median."""
        tallies = sorted(self._tallies[id(step)], key=lambda tally: tally.nanoseconds)
        return tallies[(len(tallies) - 1) // 2] if tallies else Tally()

    def _time(self, feed: Values, stopwatch: _Stopwatch | None) -> float:
        executor, began = self._executor.under(None, profile=stopwatch), time.perf_counter()
        self._runner.request(None, feed).run(executor if stopwatch else self._executor, feed)
        return time.perf_counter() - began
