"""Chooses the schedule for a fused kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jitort.codegen.schedules.attention import schedule_attention
from jitort.codegen.schedules.attention.decoding import schedule_spans
from jitort.codegen.schedules.contraction import schedule_contraction
from jitort.codegen.schedules.narrow_products import (
    schedule_bfloats,
    schedule_bytes,
    schedule_pairs,
    schedule_quads,
    schedule_widening,
)
from jitort.codegen.schedules.rows import schedule_rows
from jitort.codegen.schedules.winograd import schedule_winograd
from jitort.ir import loops, sizes
from jitort.ir.expr import Rewriter
from jitort.ir.fused import (
    Attention,
    BfloatContraction,
    ByteContraction,
    Contraction,
    Fused,
    InTurn,
    PairContraction,
    QuadContraction,
    RowPasses,
    SpanAttention,
    WideningContraction,
    Winograd,
    extents,
)
from jitort.ir.loops import Block, For, Kernel
from jitort.ir.sizes import Var
from jitort.ir.target import Target


def schedule(fused: Fused, target: Target) -> Kernel:
    return _SCHEDULES[type(fused)](fused, target)


def _schedule_in_turn(fused: InTurn, target: Target) -> Kernel:
    strips = extents(fused.outer)
    task, parts = Var(sizes.product(strips), "strip"), [schedule(each, target) for each in fused.kernels]
    body: Block = [For(part.task, part.task.extent, part.body) for part in parts]
    body = loops.rewrite_block(body, Rewriter(dict(zip(fused.outer, sizes.unflatten(task, strips)))))
    return Kernel(task, body, task.extent * sum(part.work for part in parts))


_SCHEDULES: dict[type, Callable[[Any, Target], Kernel]] = {
    InTurn: _schedule_in_turn,
    RowPasses: schedule_rows,
    Contraction: schedule_contraction,
    PairContraction: schedule_pairs,
    QuadContraction: schedule_quads,
    WideningContraction: schedule_widening,
    BfloatContraction: schedule_bfloats,
    ByteContraction: schedule_bytes,
    Attention: schedule_attention,
    SpanAttention: schedule_spans,
    Winograd: schedule_winograd,
    Kernel: lambda kernel, _: kernel,
}
