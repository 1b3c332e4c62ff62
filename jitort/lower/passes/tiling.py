"""Runs a kernel and the product that reads it strip by strip, so that a large tensor between them never leaves L2.

A depthwise convolution and the pointwise one after it, for one, take turns on each row of the image.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from jitort.ir import sizes
from jitort.ir.dataflow import Dataflow, Launch
from jitort.ir.expr import Expr, Rewriter
from jitort.ir.fused import Contraction, InTurn, RowPasses, extents
from jitort.ir.loops import Buffer
from jitort.ir.printer import Printer
from jitort.ir.sizes import Var
from jitort.ir.target import Target
from jitort.lower.passes.overlapping import large_image, overlapped

_LEAST_ROWS = 24  # of a strip; with fewer, the product's last tile wastes more than is gained


def tile_together(flow: Dataflow, target: Target) -> Dataflow:
    def take_turns(first: Launch, second: Launch, is_private: Callable[[Buffer], bool]) -> Launch | None:
        return _joined(first, second, is_private) if _is_worthwhile(first, second, target) else None

    def overlap(first: Launch, second: Launch, is_private: Callable[[Buffer], bool]) -> Launch | None:
        between = large_image(first.kernel, target)
        return overlapped(first, second, target) if between and is_private(between) else None

    @cache
    def users() -> Counter[Buffer]:
        return Counter(buffer for step in flow.steps for buffer in step.buffers)

    steps = flow.steps
    for join in take_turns, overlap:
        pending, steps = steps, []
        for step in pending:
            joined = None
            if steps and isinstance(steps[-1], Launch) and isinstance(step, Launch):
                joined = join(steps[-1], step, lambda buffer: users()[buffer] == 2 and buffer not in flow.results)
            steps[len(steps) - bool(joined) :] = [joined or step]
    return replace(flow, steps=steps)


def _is_worthwhile(first: Launch, second: Launch, target: Target) -> bool:
    producer, product = first.kernel, second.kernel
    if not isinstance(producer, RowPasses) or type(product) is not Contraction or product.batch or not product.rows[1:]:
        return False
    between, strip_rows = producer.nests[-1].target.subject, product.rows[-1].extent
    strips = sizes.product(extents(product.rows[:-1]))
    weights = sizes.product(extents((product.column, *product.depth))) * product.right.value.dtype.itemsize
    return (
        between is product.left.subject
        and sizes.estimate(between.length) * between.dtype.itemsize > target.l2_bytes
        and sizes.estimate(between.length // strips) * between.dtype.itemsize <= target.l2_bytes // 2
        and isinstance(weights, int)
        and weights <= target.l2_bytes // 2
        and (not isinstance(strip_rows, int) or strip_rows >= _LEAST_ROWS)
    )


def _joined(first: Launch, second: Launch, is_private: Callable[[Buffer], bool]) -> Launch | None:
    assert isinstance(first.kernel, RowPasses) and isinstance(second.kernel, Contraction)
    producer, product, count = first.kernel, second.kernel, len(second.kernel.rows) - 1
    *local_nests, last = producer.nests
    outer, between = producer.rows[:count], last.target.subject
    if not is_private(between) or extents(outer) != extents(product.rows[:count]):
        return None
    shared = Rewriter(dict(zip(product.rows, outer)))
    strip = Buffer(between.dtype, between.length // sizes.product(extents(outer)), scratch=True)
    target, left = _within(strip, last.target, outer), _within(strip, shared(product.left), outer)
    if target is None or left is None or between in Printer(product.epilogue).buffers:
        return None
    epilogue = replace(product.epilogue, target=shared(product.epilogue.target), value=shared(product.epilogue.value))
    kernels = (
        RowPasses(producer.rows[count:], (*local_nests, replace(last, target=target))),
        replace(product, rows=product.rows[count:], left=left, epilogue=epilogue),
    )
    return Launch(InTurn(outer, kernels), tuple(dict.fromkeys(first.nodes + second.nodes)))


def _within(strip: Buffer, element: Expr, outer: tuple[Var, ...]) -> Expr | None:
    """The element's place in the strip, if for each value of the outer variables it stays within their own."""
    position = element.indices[0] - sizes.flatten(outer, extents(outer)) * strip.length
    fits = sizes.provably_natural(position) and sizes.provably_natural(strip.length - 1 - position)
    return strip[position] if fits and element.dtype is strip.dtype and sizes.free(position).isdisjoint(outer) else None
