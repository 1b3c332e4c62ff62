"""A model checker for the pool. It runs the source of `codegen.driver.pool` itself, with its threads in every order.

Threads change places only at atomic operations. That covers weakly ordered processors too, given two things that it
also checks: no load follows a `publish` without a fence, and plain accesses never race, by C++'s happens-before.

    python tests/codegen/pool_model.py THREADS CALLERS JOBS TASKS
"""

import builtins
import inspect
import re
import sys
from collections import defaultdict
from typing import NamedTuple

from jitort.codegen.driver import pool as protocol
from jitort.ir.compiled.abi import APART

SOURCE = inspect.getsource(protocol)
_POOL, _BOARD, _WORKERS, _JOBS, _JOB_BYTES = (n * 100 * APART for n in (1, 2, 3, 10, 1))
_STEPS = "atomic_load", "atomic_add", "atomic_swap", "publish", "relaxed_store", "post_semaphore", "wait_semaphore"
_FAILURE = 7  # the status of the last task of a caller's first job


class Scenario(NamedTuple):
    threads: int  # of the pool
    callers: int
    jobs: int  # for each caller
    tasks: int  # in each job
    spins: int = 0
    most_posts: int = 99  # that a semaphore counts; 1 on Windows
    is_interrupted: bool = False  # whether a wait may return early, as on a signal
    has_workers: bool = True  # or none ever gets a core


class Fault(Exception):
    pass


class _Paused(BaseException):
    pass


class _Program:
    """A thread as an automaton, found by running its code anew up to each operation."""

    def __init__(self, scenario, source, main):
        self._scenario, self._main, self._known, self._after = scenario, main, {}, {}
        self.operations, self._histories = [], []
        self._code = code = {}
        exec(re.sub(r"address_of\(([\w.]+)\.(\w+)\)", r"(\1.address, '\2')", source), code)
        code.update({name: self._operation(name) for name in (*_STEPS, "read", "write", "join")})
        code["wait_semaphore"] = lambda handle, _: self._do(
            "wait_semaphore", handle, sys._getframe(1).f_locals["heard"]
        )
        code["call_kernel"], code["range"], code["spin"] = self._call_kernel, self._range, lambda spins: 1
        code["float_mode"] = code["swap_float_mode"] = int
        code["Job"] = code["Worker"] = lambda address: _Struct(address, self)
        self.start = self._run(())

    def after(self, state, result):
        if (state, result) not in self._after:
            self._after[state, result] = self._run((*self._histories[state], result))
        return self._after[state, result]

    def field(self, address, name):
        if address >= _JOBS:
            return self._do("read", (address, name))
        pool = {**self._scenario._asdict(), "workers": _WORKERS, "jobs": _JOBS, "job_bytes": _JOB_BYTES, "flushes": 0}
        worker = {"pool": _Struct(_POOL, self), "number": (address - _WORKERS) // APART, "semaphore": address}
        return {**pool, **worker, "board": _Struct(_BOARD, self)}[name]

    def _run(self, history):
        self._results, self._loops, self._plain = iter(history), [], []
        try:
            self._main(self._code)
            place = operation = ("end",)
        except _Paused as paused:
            place, operation = paused.args
        if (place, operation) not in self._known:
            self._known[place, operation] = len(self.operations)
            self.operations.append(operation)
            self._histories.append(history)
        return self._known[place, operation]

    def _operation(self, name):
        return lambda *arguments: self._do(name, *arguments)

    def _do(self, *operation):
        for result in self._results:
            self._plain = [*self._plain, result] if operation[0] == "read" else []
            return result
        # With the loops' ends and the values just read, the frames' variables are all of a thread's state.
        frame, place = sys._getframe(1), [tuple(self._loops), tuple(self._plain) * (operation[0] not in _STEPS)]
        while frame.f_code is not _Program._run.__code__:
            values = (getattr(value, "address", value) for value in frame.f_locals.values())
            place.append((frame.f_code, frame.f_lasti, *(value for value in values if isinstance(value, int))))
            frame = frame.f_back
        raise _Paused(tuple(place), operation)

    def _range(self, *bounds):
        (loops := self._loops).append(bounds)
        try:
            yield from builtins.range(*bounds)
        finally:
            loops.pop()

    def _call_kernel(self, job, caller, first, end, scratch):
        for task in builtins.range(first, end):
            _require(self._do("read", (caller, task)) == (job, "to do"), "A task runs twice, or outside its job")
            self._do("write", (caller, task), (job, "done"))
        return _FAILURE * (job == 0 and end == self._scenario.tasks)


class _Struct:
    def __init__(self, address, program):
        vars(self).update(address=address, _program=program)

    def __bool__(self):
        return bool(self.address)

    def __getattr__(self, name):
        return self._program.field(self.address, name)

    def __setattr__(self, name, value):
        self._program._do("write", (self.address, name), value)


def _require(condition, fault):
    if not condition:
        raise Fault(fault)


def _mains(scenario):
    def caller(code, number):
        for job in range(scenario.jobs):
            for task in range(scenario.tasks):
                code["write"]((number, task), (job, "to do"))
            status = code["run_tasks"](code["Job"](_POOL), job, number, 0, scenario.tasks, 1 << 40, 0, 0)
            _require(status == _FAILURE * (job == 0), "A status is lost, or is another job's")
            for task in range(scenario.tasks):
                _require(code["read"]((number, task)) == (job, "done"), "A job ends before its tasks")

    def closer(code):
        """As `runtime.execution.pool` does, with a plain store."""
        code["join"]()
        code["relaxed_store"]((_BOARD, "is_closed"), 1)
        for address in workers:
            code["post_semaphore"](address)

    workers = [_WORKERS + n * APART for n in range(1, scenario.threads) if scenario.has_workers]
    callers = [lambda code, n=n: caller(code, n) for n in range(scenario.callers)]
    return [*callers, *(lambda code, at=at: code["serve"](code["Worker"](at)) for at in workers), closer]


class _Memory:
    """Words, and for each thread and atomic word the set of plain accesses that happen before it, as bits."""

    def __init__(self, bits, words=(), knowledge=()):
        self._bits, self.words, self._knows = bits, defaultdict(int, words), defaultdict(int, knowledge)

    def frozen(self, shared):
        parts = (frozenset(item for item in each.items() if item[1]) for each in (self.words, self._knows))
        return tuple(shared.setdefault(part, part) for part in parts)

    def apply(self, thread, most_posts, name, place=None, value=None):
        words, knows = self.words, self._knows
        if name == "join":
            return None
        if name.endswith("semaphore"):
            place = place, "semaphore"
        old = words[place]
        if name in ("read", "write") or (isinstance(place, tuple) and place[1] == "status"):
            self._access(thread, place, is_write=name == "write")  # The status is only swapped between plain accesses.
        if name == "atomic_load":
            _require(not words[thread, "is unfenced"], "A load may overtake a publish")
        if name.startswith("atomic"):
            knows["thread", thread] |= knows[place]
        if name in ("atomic_add", "atomic_swap", "publish", "relaxed_store"):
            kept = 0 if name in ("publish", "relaxed_store") else knows[place]
            is_ordering = isinstance(place, int) or place[1] == "is_taken"  # The protocol may rely on no other word.
            knows[place] = kept | knows["thread", thread] * (is_ordering and name != "relaxed_store")
            words[thread, "is unfenced"] = name == "publish"
        if name.endswith("semaphore"):
            words[place] = min(old + 1, most_posts) if name == "post_semaphore" else max(old - 1, 0)
        elif value is not None:
            words[place] = old + value if name == "atomic_add" else value
        return old if name in ("read", "atomic_load", "atomic_add", "atomic_swap") else None

    def _access(self, thread, place, is_write):
        knows, written = self._knows, self._bit(place, "write")
        earlier = knows["all"] & (self._bits[place] if is_write else written)
        _require(not earlier & ~knows["thread", thread], f"Threads race for {place}")
        new = written if is_write else self._bit(place, thread)
        for holder in knows:
            knows[holder] &= ~(new | earlier * is_write)
        knows["all"] |= new
        knows["thread", thread] |= new

    def _bit(self, place, access):
        bit = self._bits.setdefault((place, access), 1 << len(self._bits))
        self._bits[place] = self._bits.get(place, 0) | bit
        return bit


def check(scenario, source=SOURCE):
    """Gives the number of states, or raises a `Fault`."""
    programs, bits, shared = [_Program(scenario, source, main) for main in _mains(scenario)], {}, {}
    workers = range(scenario.callers, len(programs) - 1)

    def step(states, frozen, thread):
        memory, program, state = _Memory(bits, *frozen), programs[thread], states[thread]
        while True:
            state = program.after(state, memory.apply(thread, scenario.most_posts, *program.operations[state]))
            if program.operations[state][0] not in ("read", "write"):
                return (*states[:thread], state, *states[thread + 1 :]), memory.frozen(shared)

    def runnable(states, frozen):
        operations, words = [each.operations[state] for each, state in zip(programs, states)], dict(frozen[0])
        waiting = {n for n in workers if operations[n][0] == "wait_semaphore"}
        asleep = {n for n in waiting if (operations[n][1], "semaphore") not in words}
        are_done = all(each == ("end",) for each in operations[: scenario.callers])
        if are_done and operations[-1] == ("join",) and len(asleep) == len(workers):
            heard = {operations[n][2] for n in workers[: scenario.tasks - 1]}
            _require(heard <= {words[_BOARD, "announcements"]}, "A worker sleeps through a job")
        blocked = (set() if scenario.is_interrupted else asleep) | (set() if are_done else {len(programs) - 1})
        return [n for n, operation in enumerate(operations) if operation != ("end",) and n not in blocked]

    first = tuple(program.start for program in programs), ((), ())
    sources, pending, ends = {first: []}, [first], []
    while pending:
        state = pending.pop()
        if all(program.operations[each] == ("end",) for program, each in zip(programs, state[0])):
            ends.append(state)
        for thread in runnable(*state):
            if (following := step(*state, thread)) not in sources:
                pending.append(following)
            sources.setdefault(following, []).append(state)
    count = len(sources)
    while ends:
        ends += sources.pop(ends.pop(), ())
    _require(not sources, "Threads can get where they never end")
    return count


if __name__ == "__main__":
    print(f"No fault in {check(Scenario(*map(int, sys.argv[1:]))):,} states")
