"""Runs a product and the windows that read it on overlapping strips of the image, so that its result stays in L2.

The expansion of an inverted residual block is cheap to compute and large to store. The rows that two strips share are
computed twice.
"""

from __future__ import annotations

from dataclasses import replace

from jitort.ir import sizes
from jitort.ir.dataflow import Launch
from jitort.ir.expr import Expr, Rewriter, walk
from jitort.ir.fused import Contraction, Fused, InTurn, QuadContraction, RowPasses, contents, extents, rewritten
from jitort.ir.loops import Buffer
from jitort.ir.sizes import Var
from jitort.ir.target import Target

_DEEPEST = 64  # A deeper product waits for arithmetic, and not for memory.
_MOST_REPEATED = 1.3
_FEWEST_STRIPS = 7  # They are the tasks that threads share.


def large_image(kernel: Fused, target: Target) -> Buffer | None:
    """What a shallow product writes, if that is an image of a fixed size that crowds L2."""
    if type(kernel) not in (Contraction, QuadContraction):
        return None
    assert isinstance(kernel, Contraction)
    image, written = extents((*kernel.rows[-2:], kernel.column)), kernel.epilogue.target
    size, depth = sizes.product(image) * written.dtype.itemsize, sizes.product(extents(kernel.depth))
    if kernel.batch or len(image) < 3 or not (isinstance(size, int) and isinstance(depth, int)):
        return None
    is_dense = written.indices[0] == sizes.flatten(
        (*kernel.rows, kernel.column), extents((*kernel.rows, kernel.column))
    )
    return written.subject if is_dense and size > target.l2_bytes // 2 and depth <= _DEEPEST else None


def overlapped(first: Launch, second: Launch, target: Target) -> Launch | None:
    """Only `second` may read the `large_image` of `first`."""
    product, reader = first.kernel, second.kernel
    assert isinstance(product, Contraction)
    *items, height, width = product.rows
    between, channels = product.epilogue.target.subject, sizes.fixed(product.column.extent)
    loops = reader.rows if isinstance(reader, RowPasses) else reader.outer if isinstance(reader, InTurn) else ()
    outer, row = loops[: len(items)], next(iter(loops[len(items) :]), None)
    if row is None or not isinstance(row.extent, int) or extents(outer) != extents(tuple(items)):
        return None
    pixels = sizes.fixed(height.extent * width.extent)
    item = sizes.flatten(outer, extents(outer)) * pixels * channels
    exprs = walk(*[part for part in contents(reader) if isinstance(part, Expr)])
    loads = [expr for expr in exprs if expr.subject is between]
    if len(loads) != 1 or loads[0].parts or loads[0].dtype is not between.dtype:
        return None
    step = sizes.stride(position := loads[0].indices[0] - item, row)
    if not isinstance(step, int) or step <= 0 or step % channels or not sizes.free(position).isdisjoint(outer):
        return None
    low, high = sizes.bounds(position - step * row)
    if high - low > pixels * channels:
        return None
    step, before, reach = step // channels, int(low) // channels, int(high) // channels - int(low) // channels + 1

    def span(rows: int) -> int:
        return step * (rows - 1) + reach  # pixels

    room = target.l2_bytes // 2 // (channels * between.dtype.itemsize)
    rows = max(
        (n for n in range(1, row.extent // _FEWEST_STRIPS + 1) if row.extent % n == 0 and span(n) <= room), default=0
    )
    if not rows or span(rows) > _MOST_REPEATED * step * rows:
        return None

    strip, own_row, pixel = Var(row.extent // rows), Var(rows), Var(span(rows))
    start, scratch = strip * rows * step + before, Buffer(between.dtype, span(rows) * channels, scratch=True)
    place = sizes.unflatten(sizes.least(sizes.greatest(start + pixel, 0), pixels - 1), (height.extent, width.extent))
    product = rewritten(product, Rewriter(dict(zip(product.rows, (*outer, *place)))))
    epilogue = replace(product.epilogue, target=scratch[pixel * channels + product.column])

    def from_scratch(expr: Expr) -> Expr | None:
        return scratch[expr.indices[0] - item - start * channels] if expr.subject is between else None

    reader = rewritten(reader, Rewriter({row: strip * rows + own_row}, from_scratch))
    rest = own_row, *loops[len(items) + 1 :]
    reader = replace(reader, rows=rest) if isinstance(reader, RowPasses) else InTurn(rest, reader.kernels)
    kernel = InTurn((*outer, strip), (replace(product, rows=(pixel,), epilogue=epilogue), reader))
    return Launch(kernel, tuple(dict.fromkeys(first.nodes + second.nodes)))
