"""Prefetches, during a long computation, the memory of a later step that is too short to hide the latency itself."""

from __future__ import annotations

from collections.abc import Iterable

from jitort.ir import sizes
from jitort.ir.expr import Expr, Rewriter, walk
from jitort.ir.loops import Builder
from jitort.ir.sizes import Size, Var, ceil_div
from jitort.ir.target import CACHE_LINE


def streams_of(exprs: Iterable[Expr], rows: Iterable[Var], column: Var) -> list[Expr]:
    """The loads that run along the column, in other memory for each row."""
    loads = [part for part in walk(*exprs) if part.op == "load" and not part.parts and not part.subject.scratch]
    return [load for load in loads if sizes.stride(load.indices[0], column) == 1 and not load.free.isdisjoint(rows)]


def prefetch_row(b: Builder, streams: Iterable[Expr], start: dict[Var, Size], length: Size) -> None:
    for load in streams:
        first, step = Rewriter(start)(load).indices[0], CACHE_LINE // load.dtype.itemsize
        lines = ceil_div(length, step)
        for line in range(lines) if isinstance(lines, int) and lines <= 4 else b.loop(lines, "line"):
            b.prefetch(load.subject.address(first + line * step))
