"""Cuts a long reduction into tasks, where its kernel has too few rows for threads to share.

A new kernel totals each whole block of the outermost loop. The old one then combines those totals with the rest of the
loop. The blocks' length is fixed, so the bits do not depend on the number of threads.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from jitort.ir import sizes
from jitort.ir.dataflow import Dataflow, Launch, Step
from jitort.ir.expr import Rewriter, apply, walk
from jitort.ir.fused import Nest, RowPasses, extents, merge_loops
from jitort.ir.loops import Buffer
from jitort.ir.sizes import Var

_BLOCK = 1 << 15  # elements
_LEAST_BLOCKS = 4
_MOST_ROWS = 8


def split_reductions(flow: Dataflow) -> Dataflow:
    return replace(flow, steps=[part for step in flow.steps for part in _split(step)])


def _split(step: Step) -> Iterator[Step]:
    if isinstance(step, Launch) and isinstance(kernel := step.kernel, RowPasses):
        rows = sizes.product(extents(kernel.rows))
        nests: list[Nest] = []
        for nest in kernel.nests if isinstance(rows, int) and rows <= _MOST_ROWS else ():
            first, rest = _in_blocks(nest, kernel.rows)
            if first:
                yield Launch(first, step.nodes)
            nests += rest
        if len(nests) > len(kernel.nests):
            step = Launch(RowPasses(kernel.rows, tuple(nests)), step.nodes)
    yield step


def _in_blocks(nest: Nest, rows: tuple[Var, ...]) -> tuple[RowPasses | None, list[Nest]]:
    """The kernel for the blocks, if there is to be one, and what takes the nest's place."""
    if nest.axes or not nest.over or any(part.op == "load" and part.subject.scratch for part in walk(nest.value)):
        return None, [nest]
    (outer, *inner), merged = merge_loops(nest.over, [nest.value])
    length = -(-_BLOCK // max(sizes.estimate(sizes.product(var.extent for var in inner)), 1))
    count = outer.extent // length
    if sizes.bounds(count)[1] < _LEAST_BLOCKS:
        return None, [nest]
    value, block, within, rest = (
        Rewriter(merged)(nest.value),
        Var(count, "block"),
        Var(length, "k"),
        Var(outer.extent - count * length, "k"),
    )
    shape = (*extents(rows), count)
    total = Buffer(value.dtype, sizes.product(shape))[sizes.flatten((*rows, block), shape)]
    over = (*[within] * (length > 1), *inner)
    first = Nest(total, (), Rewriter({outer: block * length + within * (length > 1)})(value), nest.combiner, over)
    of_blocks, of_rest = (Buffer(value.dtype, 1, scratch=True)[0] for _ in range(2))
    return RowPasses((*rows, block), (first,)), [
        Nest(of_blocks, (), total, nest.combiner, (block,)),
        Nest(of_rest, (), Rewriter({outer: count * length + rest})(value), nest.combiner, (rest, *inner)),
        Nest(nest.target, (), apply(nest.combiner, of_blocks, of_rest)),
    ]
