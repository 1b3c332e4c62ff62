"""The native side of the runtime: the interpreter of a stage's script, and the thread pool. See `ir/abi.py`.

A job is cut into chunks, and `TICKETS` counts those that nobody has taken. Whoever takes one may read the job, which
cannot end before that chunk does. So the caller never waits for a worker that is asleep, or has lost its core.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from typing import Any

from jitort.codegen import machine
from jitort.codegen.emitter import Emitter
from jitort.codegen.ssa import Value
from jitort.ir import abi
from jitort.ir.abi import PlanWord, PoolWord, WorkspaceWord
from jitort.ir.dtypes import INT64
from jitort.ir.expr import Expr, Scalar, as_expr, as_index, maximum, minimum, node, where
from jitort.ir.loops import Buffer, Builder, Register
from jitort.ir.program import Instruction, Routine
from jitort.ir.target import Target

_RUNNING = -2
_WORK_OF_A_CALL = 2048
_LEAST_SHARED_WORK = 1 << 19  # Handing out less, a few microseconds' worth, takes longer than doing it.
_CHUNKS_FOR_A_THREAD = 8
_SPINS_BEFORE_YIELD = 256
_TUPLE_ITEMS = tuple.__basicsize__  # where a tuple keeps its items,
_ARRAY_DATA = object.__basicsize__  # and a numpy array the address of its data

# The floating-point control register, by default and with denormals taken for zero: MXCSR, and FPCR.
_FLOAT_MODES = {"x86_64": (0x1F80, 0x9FC0), "aarch64": (0, 1 << 24)}
_SWAP_MODE = {
    "x86_64": """
declare void @llvm.x86.sse.stmxcsr(ptr)
declare void @llvm.x86.sse.ldmxcsr(ptr)
define internal i64 @swap_mode(i64 %mode) #0 {
  %slot = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %slot)
  %old = load i32, ptr %slot
  %new = trunc i64 %mode to i32
  store i32 %new, ptr %slot
  call void @llvm.x86.sse.ldmxcsr(ptr %slot)
  %result = zext i32 %old to i64
  ret i64 %result
}""",
    "aarch64": """
declare i64 @llvm.aarch64.get.fpcr()
declare void @llvm.aarch64.set.fpcr(i64)
define internal i64 @swap_mode(i64 %mode) #0 {
  %old = call i64 @llvm.aarch64.get.fpcr()
  call void @llvm.aarch64.set.fpcr(i64 %mode)
  ret i64 %old
}""",
}


class _Job(IntEnum):
    FUNCTION, ARGUMENTS, FIRST, END, CHUNK, CHUNKS, SCRATCH, SCRATCH_STRIDE, STATUS = range(
        PoolWord.JOB, PoolWord.JOB + 9
    )


class _Memory:
    """Words at an address that is known only at run time."""

    buffer = Buffer(INT64, 0)

    def __init__(self, address: Expr) -> None:
        self.start = address

    def __getitem__(self, position: Any) -> Expr:
        return self.buffer[as_index(self.address(position) >> 3)]

    def address(self, position: Any) -> Expr:
        return self.start + as_expr(int(position) if isinstance(position, int) else position) * 8

    def atomic(self, op: str, position: Any, *operand: Scalar) -> Expr:
        """The word as it was before `op`: "load", "add" or "xchg"."""
        return node("atomic", INT64, (self.address(position), *map(as_expr, operand)), subject=op)


def build_driver(target: Target) -> Routine:
    functions = [_function(target, abi.DRIVE, _drive, 6, 3), _function(target, abi.SERVE, _serve, 2, 0)]
    declarations = {name: text for _, declared in functions for name, text in declared.items()}
    text = machine.module_text(
        [*[text for text, _ in functions], _SWAP_MODE[target.architecture]], declarations.values(), target
    )
    return Routine(machine.object_code(text, target))


def _function(
    target: Target, name: str, write: Callable[..., Scalar], arity: int, pool_position: int
) -> tuple[str, dict[str, str]]:
    b, parameters = Builder(), {Register(INT64): Value(f"%argument{n}", "i64") for n in range(arity)}
    arguments, swap_mode = [register.value for register in parameters], Register(INT64)
    default, flushing = _FLOAT_MODES[target.architecture]
    flushes = _Memory(arguments[pool_position])[PoolWord.FLUSHES].ne(0)
    own_mode = b.let(_call(swap_mode.value, where(flushes, flushing, default)))
    result = b.register(write(b, *arguments))
    b.let(_call(swap_mode.value, own_mode))
    emitter = Emitter([_Memory.buffer], target=target)
    emitter.bound = {**parameters, _Memory.buffer: Value("null", "ptr")}  # type: ignore[dict-item]
    emitter.bound[swap_mode] = emitter.f.convert("ptrtoint", Value("@swap_mode", "ptr"), "i64")
    emitter.block(b.block)
    return emitter.f.finish(name, list(parameters.values()), emitter.bound[result]), emitter.f.declarations


def _call(function: Expr, *arguments: Scalar) -> Expr:
    return node("call", INT64, (function, *map(as_expr, arguments)))


def _drive(
    b: Builder, plan_at: Expr, arrays: Expr, workspace_at: Expr, pool_at: Expr, given: Expr, fresh: Expr
) -> Expr:
    plan, workspace, pool = _Memory(plan_at), _Memory(workspace_at), _Memory(pool_at)
    frame = _Memory(workspace.address(WorkspaceWord.FRAME))
    with b.branch(fresh.ne(0)):
        _fill_frame(b, frame, plan, arrays, workspace_at)
        b.store(workspace[WorkspaceWord.LINE], 0)
        b.store(workspace[WorkspaceWord.TASK], 0)
    script, arguments = _Memory(b.let(plan[PlanWord.SCRIPT])), _Memory(b.let(frame.address(plan[PlanWord.FRAME_WORDS])))
    line, task = b.register(workspace[WorkspaceWord.LINE]), b.register(workspace[WorkspaceWord.TASK])
    fuel, status = b.register(given), b.register(_RUNNING)

    def word(offset: Any) -> Expr:
        return script[line.value + offset]

    with b.repeat_while(status.value.eq(_RUNNING)):
        instruction = b.let(word(0))
        with b.branch(instruction.eq(Instruction.CALL)):
            for n in b.loop(as_index(b.let(word(4)))):
                b.store(arguments[n], frame[word(5 + n)])
            tasks, work = b.let(frame[word(2)]), b.register(frame[word(3)])
            end = b.register(tasks)
            with b.branch(work.value > abi.FUEL):  # A long kernel is run in parts, with pauses between them.
                part = _part(tasks, work.value / abi.FUEL, pool[PoolWord.THREADS])
                b.assign(end, minimum(tasks, task.value + part))
                b.assign(work, abi.FUEL)
            scratch = workspace_at + plan[PlanWord.SCRATCH], plan[PlanWord.SCRATCH_STRIDE]
            outcome = _run(b, pool, b.let(frame[word(1)]), arguments.start, task.value, end.value, work.value, *scratch)
            b.assign(fuel, fuel.value - work.value - _WORK_OF_A_CALL)
            with b.branch(outcome.ne(0)):
                b.assign(status, outcome)
            with b.otherwise():
                b.assign(line, where(end.value < tasks, line.value, line.value + 5 + word(4)))
                b.assign(task, where(end.value < tasks, end.value, 0))
        with b.branch(instruction.eq(Instruction.TEST)):
            going = b.register(frame[word(1)] < frame[word(2)])
            with b.branch(word(3) >= 0):
                flag = b.let(frame[word(3)])
                b.assign(going, going.value & (_Memory(flag)[0] >> (flag & 7) * 8 & 0xFF).ne(0))
            b.store(frame[word(1)], where(going.value, frame[word(1)], 0))
            b.assign(line, where(going.value, line.value + 5, word(4)))
        with b.branch(instruction.eq(Instruction.NEXT)):
            b.store(frame[word(1)], frame[word(1)] + 1)
            b.assign(line, word(2))
            b.assign(fuel, fuel.value - 64)
        with b.branch(status.value.eq(_RUNNING)):
            paused = where(fuel.value < 0, abi.PAUSED, _RUNNING)
            b.assign(status, where(instruction.eq(Instruction.STOP), abi.DONE, paused))
    b.store(workspace[WorkspaceWord.LINE], line.value)
    b.store(workspace[WorkspaceWord.TASK], task.value)
    return status.value


def _part(tasks: Expr, pauses: Expr, threads: Expr) -> Expr:
    """How many tasks run between two pauses. Several for each thread balance the load, unless even one is long."""
    each = minimum(tasks * _CHUNKS_FOR_A_THREAD / pauses + 1, _CHUNKS_FOR_A_THREAD)
    return maximum(tasks / pauses, threads * each)


def _fill_frame(b: Builder, frame: _Memory, plan: _Memory, arrays: Expr, workspace_at: Expr) -> None:
    for n in b.loop(as_index(b.let(plan[PlanWord.FRAME_WORDS]))):
        b.store(frame[n], plan[n + int(PlanWord.FRAME)])
    count = b.let(plan[PlanWord.ARRAYS])
    for n in b.loop(as_index(count)):
        b.store(frame[n], _Memory(_Memory(arrays + _TUPLE_ITEMS)[n] + _ARRAY_DATA)[0])
    for n in b.loop(as_index(b.let(plan[PlanWord.BLOCKS]))):
        b.store(frame[count + n], frame[count + n] + workspace_at)


def _run(
    b: Builder, pool: _Memory, kernel: Expr, arguments: Expr, first: Expr, end: Expr, work: Expr, *scratch: Expr
) -> Expr:
    """Run some tasks of a kernel, with the pool's help if that pays. Gives the status."""
    threads, status, shared = b.let(pool[PoolWord.THREADS]), b.register(0), b.register(False)
    with b.branch((threads > 1) & (work >= _LEAST_SHARED_WORK) & (end - first > 1)):
        b.assign(shared, pool.atomic("xchg", PoolWord.BUSY, 1).eq(0))
    with b.branch(shared.value):
        chunk = b.let((end - first - 1) / (threads * _CHUNKS_FOR_A_THREAD) + 1)
        chunks = b.let((end - first - 1) / chunk + 1)
        job: list[Scalar] = [kernel, arguments, first, end, chunk, chunks, *scratch, 0]
        for word, value in zip(_Job, job, strict=True):
            b.store(pool[word], value)
        b.store(pool[PoolWord.UNFINISHED], chunks)
        b.let(pool.atomic("xchg", PoolWord.TICKETS, chunks))
        for n in b.loop(as_index(b.let(minimum(threads, chunks) - 1))):
            lock, asleep = _worker_words(as_expr(n + 1))
            with b.branch(pool.atomic("load", asleep).ne(0)), b.branch(pool.atomic("xchg", asleep, 0).ne(0)):
                b.let(_call(pool[PoolWord.RELEASE], pool[lock]))
        _take_chunks(b, pool, as_expr(0))
        spins = b.register(0)
        with b.repeat_while(pool.atomic("load", PoolWord.UNFINISHED) > 0):
            _spin(b, pool, spins)
        b.assign(status, pool[_Job.STATUS])
        b.let(pool.atomic("xchg", PoolWord.BUSY, 0))
    with b.otherwise():
        b.assign(status, _call(kernel, arguments, first, end, scratch[0]))
    return status.value


def _take_chunks(b: Builder, pool: _Memory, thread: Expr) -> None:
    ticket = b.register(pool.atomic("add", PoolWord.TICKETS, -1))
    with b.repeat_while(ticket.value > 0):
        first = b.let(pool[_Job.FIRST] + (pool[_Job.CHUNKS] - ticket.value) * pool[_Job.CHUNK])
        end, scratch = minimum(first + pool[_Job.CHUNK], pool[_Job.END]), thread * pool[_Job.SCRATCH_STRIDE]
        status = b.let(_call(pool[_Job.FUNCTION], pool[_Job.ARGUMENTS], first, end, pool[_Job.SCRATCH] + scratch))
        with b.branch(status.ne(0)):
            b.let(pool.atomic("xchg", _Job.STATUS, status))
        b.let(pool.atomic("add", PoolWord.UNFINISHED, -1))
        b.assign(ticket, pool.atomic("add", PoolWord.TICKETS, -1))


def _spin(b: Builder, pool: _Memory, spins: Register) -> None:
    """One turn of waiting. Now and then it gives the core to any thread that has work and no core."""
    b.let(node("relax", INT64))
    b.assign(spins, spins.value + 1)
    with b.branch((spins.value & _SPINS_BEFORE_YIELD - 1).eq(0)):
        b.let(_call(pool[PoolWord.YIELD]))


def _worker_words(thread: Expr) -> tuple[Expr, Expr]:
    """Where the thread's lock is, and whether it is asleep on it."""
    lock = thread * abi.WORKER_WORDS + int(PoolWord.WORKERS)
    return lock, lock + 1


def _serve(b: Builder, pool_at: Expr, thread: Expr) -> Scalar:
    pool, spins, (lock, asleep) = _Memory(pool_at), b.register(0), _worker_words(thread)
    with b.repeat_while(pool.atomic("load", PoolWord.CLOSED).eq(0)):
        with b.branch(pool.atomic("load", PoolWord.TICKETS) > 0):
            _take_chunks(b, pool, thread)
            b.assign(spins, 0)
        _spin(b, pool, spins)
        with b.branch(spins.value > pool[PoolWord.SPINS]):
            b.let(pool.atomic("xchg", asleep, 1))
            waits = b.register(True)
            with b.branch(pool.atomic("load", PoolWord.TICKETS) > 0):  # Work came meanwhile.
                b.assign(waits, pool.atomic("xchg", asleep, 0).eq(0))  # If somebody woke us, take the lock back.
            with b.branch(waits.value):
                b.let(_call(pool[PoolWord.ACQUIRE], pool[lock], 1))
            b.assign(spins, 0)
    return 0
