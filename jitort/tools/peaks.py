"""Measures how fast this machine can multiply and add, and read memory, with loops generated for a target."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from jitort.codegen.linker import link
from jitort.codegen.llvm.backend import module_text, object_code
from jitort.ir.target import Target
from jitort.runtime.system.loading import LoadedImage

BEYOND_CACHES = 2**29  # bytes
READ_STREAMS = 8  # One stream alone keeps too few cache lines in flight.

_LOOP = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


def fma_loop(target: Target) -> str:
    """A chain of multiply-adds in every register but the two that hold the operands, with no load in the loop."""
    vector, intrinsic = _vector(target), f"@llvm.fmuladd.v{_lanes(target)}f32"

    def step(n: int) -> str:
        return f"%next{n} = call {vector} {intrinsic}({vector} %sum{n}, {vector} %a, {vector} %b)"

    return _loop(target, fma_chains(target), step, f"declare {vector} {intrinsic}({vector}, {vector}, {vector})")


def fma_chains(target: Target) -> int:
    return target.registers - 2


def read_loop(target: Target) -> str:
    """Sums `READ_STREAMS` neighbouring stretches of `steps` vectors, side by side."""
    vector = _vector(target)

    def step(n: int) -> str:
        return f"""%first{n} = mul i64 %steps, {n}
            %stream{n} = getelementptr {vector}, ptr %data, i64 %first{n}
            %address{n} = getelementptr {vector}, ptr %stream{n}, i64 %step
            %item{n} = load volatile {vector}, ptr %address{n}, align 4
            %next{n} = fadd {vector} %sum{n}, %item{n}"""

    return _loop(target, READ_STREAMS, step)


def _loop(target: Target, chains: int, step: Callable[[int], str], *declarations: str) -> str:
    """`loop(data, steps, passes)`, in which `step(n)` takes chain n from %sum{n} to %next{n}.

    The chains start from volatile loads and end in volatile stores, so LLVM can neither merge nor drop them.
    """
    vector = _vector(target)
    load = f"load volatile {vector}, ptr %data, align 4"
    lines = [
        "define void @loop(ptr %data, i64 %steps, i64 %passes) #0 {",
        "entry:",
        f"%result = alloca {vector}",
        f"%a = {load}",
        f"%b = {load}",
        *(f"%start{n} = {load}" for n in range(chains)),
        "br label %pass",
        "pass:",
        "%left = phi i64 [%passes, %entry], [%fewer, %passed]",
        *(f"%carried{n} = phi {vector} [%start{n}, %entry], [%next{n}, %passed]" for n in range(chains)),
        "br label %body",
        "body:",
        "%step = phi i64 [0, %pass], [%following, %body]",
        *(f"%sum{n} = phi {vector} [%carried{n}, %pass], [%next{n}, %body]" for n in range(chains)),
        *map(step, range(chains)),
        "%following = add i64 %step, 1",
        "%more = icmp slt i64 %following, %steps",
        "br i1 %more, label %body, label %passed",
        "passed:",
        "%fewer = sub i64 %left, 1",
        "%again = icmp sgt i64 %fewer, 0",
        "br i1 %again, label %pass, label %exit",
        "exit:",
        *(f"store volatile {vector} %next{n}, ptr %result" for n in range(chains)),
        "ret void",
        "}",
    ]
    return module_text(["\n".join(lines)], declarations, target)


def _lanes(target: Target) -> int:
    return target.vector_bytes // 4


def _vector(target: Target) -> str:
    return f"<{_lanes(target)} x float>"


class Limits:
    """Rates of all the threads together. Each is the best of several tries, as a disturbance can only lower it."""

    def __init__(self, target: Target, threads: int) -> None:
        self._target, self._threads = target, threads
        self._fma, self._read = (
            LoadedImage(link([object_code(loop(target), target)], [], target.architecture))
            for loop in (fma_loop, read_loop)
        )

    def flops_per_second(self, tries: int = 50) -> float:
        steps = 1_000_000
        seconds = self._best_time(self._fma, vectors=1, steps=steps, passes=1, tries=tries)
        return self._threads * steps * fma_chains(self._target) * _lanes(self._target) * 2 / seconds

    def bytes_per_second(self, working_set: int) -> float:
        """Of reading that many bytes over and over, from whichever cache or memory holds them."""
        step_bytes = self._threads * READ_STREAMS * self._target.vector_bytes
        steps = working_set // step_bytes | 1  # Odd, or the streams would compete for the same sets of the cache.
        passes = 1 + 2**26 // (steps * step_bytes)
        seconds = self._best_time(self._read, READ_STREAMS * steps, steps, passes, tries=4)
        return passes * steps * step_bytes / seconds

    def _best_time(self, image: LoadedImage, vectors: int, steps: int, passes: int, tries: int) -> float:
        loop, width = _LOOP(image.address("loop")), self._target.vector_bytes
        # Halves keep the chains clear of denormals and infinities. The spare vector is room to align in.
        buffers = [np.full((vectors + 1, _lanes(self._target)), 0.5, np.float32) for _ in range(self._threads)]
        addresses = [buffer.ctypes.data + -buffer.ctypes.data % width for buffer in buffers]

        def run(address: int) -> tuple[float, float]:
            start = time.perf_counter()
            loop(address, steps, passes)
            return start, time.perf_counter()

        times = []
        with ThreadPoolExecutor(self._threads) as pool:
            for _ in range(tries):
                starts, ends = zip(*pool.map(run, addresses))
                times.append(max(ends) - min(starts))
        return min(times)
