"""Compiles a model afresh and runs it, noting all that the compiler makes and how long each step takes."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from jitort.compiler import Compilation, Compiler, Observer, build_driver
from jitort.ir import sizes
from jitort.ir.compiled.stage import Call, CompiledKernel, HostStep
from jitort.ir.program import Settings
from jitort.ir.sizes import Atom, Size, Var
from jitort.runtime.execution.dispatch import Compile, Dispatcher, Program, Values
from jitort.runtime.execution.plan import Plan
from jitort.runtime.execution.store import MemoryStore
from jitort.runtime.logs import Log
from jitort.runtime.options import SessionOptions
from jitort.runtime.session.base import Session
from jitort.runtime.session.profiling import Profile
from jitort.runtime.system.processor import choose_target


@dataclass(frozen=True)
class Binding:
    """A stage's sizes in one of its plans."""

    symbols: dict[str, int]
    blocks: tuple[int, ...]
    scratch: int
    workspace: int

    def value(self, size: Size) -> int:
        return sizes.evaluate(size, self._atom)

    def _atom(self, atom: Atom) -> int:
        return self.value(atom.extent) // 2 if isinstance(atom, Var) else self.symbols.get(atom.name, 0)


@dataclass
class Tally:
    """A step's share of one run."""

    nanoseconds: int = 0
    calls: Counter[Plan] = field(default_factory=Counter)


class _Stopwatch(Profile):
    """A profile that adds up. Its clock skips what has been recorded, so a loop's own time excludes its body's."""

    def __init__(self) -> None:
        self.tallies: dict[int, Tally] = defaultdict(Tally)  # by the step's identity: equal steps are not the same
        self._recorded = 0

    def now(self) -> int:
        return time.perf_counter_ns() - self._recorded

    def record(self, name: str, began: int, category: str = "Session", **args: Any) -> None:
        """Only steps count."""

    def record_call(self, plan: Plan, call: Call, began: int) -> None:
        self._add(self.now() - began, plan, call)

    def record_step(self, plan: Plan, step: HostStep, began: int) -> None:
        self._add(self.now() - began, plan, step)

    def _add(self, elapsed: int, plan: Plan, step: Call | HostStep) -> None:
        tally = self.tallies[id(step)]
        tally.nanoseconds += elapsed
        tally.calls[plan] += 1
        self._recorded += elapsed


class _FreshStore(MemoryStore):
    """It takes no kernel from other sessions, since only what is compiled has listings."""

    def reuse_kernel(self, key: str) -> CompiledKernel | None:
        return self.find_kernel(key)


class _BindingProgram(Program):
    """It keeps the sizes that each plan was made from."""

    def __init__(self, compile: Compile, store: MemoryStore, threads: int) -> None:
        super().__init__(compile, store, threads, Log())
        self.bindings: dict[Plan, Binding] = {}

    def plan(self, dispatcher: Dispatcher, values: Values) -> Plan:
        plan = super().plan(dispatcher, values)
        if plan not in self.bindings:
            formulas, names = plan.linked.formulas, [source.symbol for source in plan.linked.stage.sources]
            symbols, found = formulas.read_symbols(values), formulas.evaluate(values, self._threads)
            assert symbols is not None and found is not None
            self.bindings[plan] = Binding(dict(zip(names, symbols)), found.blocks, found.scratch, plan.workspace)
        return plan


class Recording(Session, Observer):
    """A session that watches its own compiler, and has no cache."""

    def __init__(self, model: str | bytes, options: SessionOptions) -> None:
        super().__init__(options)
        self.target, self.store = choose_target(), _FreshStore()
        self.compilations: list[Compilation] = []
        self.listings: dict[str, Callable[[], str]] = {}
        self.seconds: list[float] = []  # of whole runs, with no stopwatch
        self._tallies: dict[int, list[Tally]] = defaultdict(list)
        compiler = Compiler(model, Settings(self.target.name), observer=self)
        self._start(compiler.signature, compiler.stage, self.store, build_driver(self.target.name))
        self.model, self.threads = compiler.model, self._executor.pool.threads
        self._program = self._executor.program = program = _BindingProgram(compiler.stage, self.store, self.threads)
        self.bindings = program.bindings

    def listing(self, name: str, text: Callable[[], str]) -> None:
        self.listings[name] = text

    def compiled(self, compilation: Compilation) -> None:
        self.compilations.append(compilation)

    def measure(self, feed: Values) -> None:
        """Run once as a session would, and once step by step."""
        self.seconds.append(self._time(feed, None))
        self._time(feed, stopwatch := _Stopwatch())
        for step, tally in stopwatch.tallies.items():
            self._tallies[step].append(tally)

    def typical(self, step: Call | HostStep) -> Tally:
        """From the run in which its time was the median."""
        tallies = sorted(self._tallies[id(step)], key=lambda tally: tally.nanoseconds)
        return tallies[(len(tallies) - 1) // 2] if tallies else Tally()

    def _time(self, feed: Values, stopwatch: _Stopwatch | None) -> float:
        self._executor.profile, began = stopwatch, time.perf_counter()
        self.run(None, feed)
        return time.perf_counter() - began
