"""Fused kernels before they are scheduled: what is computed, with no word on tiles, vectors or threads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeAlias

from jitort.ir import sizes
from jitort.ir.expr import Expr, Rewriter, walk
from jitort.ir.layouts.runs import Runs
from jitort.ir.loops import Buffer, Kernel, Register, Store, statements
from jitort.ir.record import record
from jitort.ir.sizes import Size, Var, greatest, least

SPAN = 128  # keys, whose rows and values stay in L2 for all the heads that share them

Matrix: TypeAlias = tuple[tuple[float, ...], ...]


@record
class Nest:
    """For all `axes`: `target = value`, or with a `combiner`, the values for all `over` combined."""

    target: Expr
    axes: tuple[Var, ...]
    value: Expr
    combiner: str = ""
    over: tuple[Var, ...] = ()


@record
class RowPasses:
    """For each value of `rows`, the nests in order. All but the last write to scratch."""

    rows: tuple[Var, ...]
    nests: tuple[Nest, ...]


@record
class Epilogue:
    """What becomes of each element of a tiled kernel: `target = value`, which reads the element from `total`."""

    total: Register
    target: Expr
    value: Expr


@record
class Panels:
    """A right operand, packed: `value` is its element in the column `panel * width + offset`."""

    panel: Var
    offset: Var
    value: Expr

    @property
    def width(self) -> int:
        assert isinstance(self.offset.extent, int)
        return self.offset.extent


@record
class Contraction:
    """`left * right` summed over `depth`. `left` is a load that ignores the column, and `right` ignores the rows."""

    batch: tuple[Var, ...]
    rows: tuple[Var, ...]
    column: Var
    depth: tuple[Var, ...]
    right: Panels
    left: Expr
    epilogue: Epilogue


@record
class PairContraction(Contraction):
    """Each element of either operand is a word of two int16, and both their products count."""


@record
class QuadContraction(Contraction):
    """Each element is a word of four bytes: int8 on the right, and on the left uint8, or with NEON int8."""

    may_saturate: bool  # The target sums neighbouring products in int16, and the right operand might overflow that.


@record
class WideningContraction(Contraction):
    """`right` is computed from narrow panels."""


@record
class BfloatContraction(Contraction):
    """Each element of either operand is a word of two bfloat16. The sums are float32."""


@record
class ByteContraction(Contraction):
    """The last of the `depth` counts runs, and an element of either operand is the first word of a run's record."""

    runs: Runs


@record
class Attention:
    """`softmax(score) * values` summed over `key`, where `score` reads `queries * keys`, summed over `depth`."""

    batch: tuple[Var, ...]
    rows: tuple[Var, ...]  # the query's position, unless there is only one
    column: Var
    key: Var
    depth: Var
    product: Register
    queries: Expr
    keys: Expr
    values: Expr
    score: Expr
    clears_nan: bool  # A row whose softmax is NaN gives zeros.
    span: Var | None = None
    spans: Expr | None = None  # the first element of what `SpanAttention` gave for that span, if queries may be few
    epilogue: Epilogue | None = None


@record
class SpanAttention(Attention):
    """For few queries, attention to each `span` of keys by itself, and not yet divided by the weights' total.

    The last two columns are the largest score and that total.
    """


def few_queries(count: Size, lanes: int) -> Size:
    """The count if it would leave half of a vector empty, and else 0."""
    return greatest(least(count, (lanes // 2 + 1 - count) * lanes), 0)


@record
class WinogradAxis:
    """The first tap of `output` reads `source = output - before`, or zero if that is outside."""

    output: Var
    source: Var
    before: Size
    dilation: int
    into_points: Matrix
    from_points: Matrix


@record
class Winograd:
    """A convolution of `image`. `weights` depend on the `point`, which counts through the points of all axes.

    `depth` is the channel. If the image is of int16, it counts pairs of channels, and the weights are words of two.
    A float image also has `filters`, the weights by `taps`, for outputs that must be computed directly.
    """

    batch: tuple[Var, ...]
    column: Var
    channel: Var
    depth: Var
    point: Var
    taps: tuple[Var, ...]
    spatial: tuple[WinogradAxis, ...]
    weights: Panels
    filters: Panels | None
    image: Expr
    epilogue: Epilogue


@record
class InTurn:
    """For each value of `outer`, one kernel after the other. They pass their values on in scratch memory."""

    outer: tuple[Var, ...]
    kernels: tuple[Fused, ...]


Fused: TypeAlias = InTurn | RowPasses | Contraction | Attention | Winograd | Kernel


def extents(variables: tuple[Var, ...]) -> tuple[Size, ...]:
    return tuple(var.extent for var in variables)


def merge_loops(variables: Sequence[Var], exprs: Sequence[Expr]) -> tuple[tuple[Var, ...], dict[Var, Size]]:
    """Join neighbouring loops that every index treats as one. Gives the new loops, and the old in terms of them."""
    indices = {index for expr in walk(*exprs) for index in expr.indices}

    def joinable(outer: Var, inner: Var) -> bool:
        pairs = [(sizes.stride(index, outer), sizes.stride(index, inner)) for index in indices]
        return all(small is not None and large == small * inner.extent for large, small in pairs)

    runs: list[list[Var]] = []
    for var in variables:
        runs[-1].append(var) if runs and joinable(runs[-1][-1], var) else runs.append([var])
    merged = [Var(sizes.product(var.extent for var in run), run[0].name) if run[1:] else run[0] for run in runs]
    values = {var: new if var is run[-1] else 0 for run, new in zip(runs, merged) if run[1:] for var in run}
    return tuple(merged), dict(values)


def contents(record: Any) -> list[Any]:
    """The record and all its fields' contents, down to expressions and variables."""
    found = [record]
    for part in found:  # It grows meanwhile.
        if isinstance(part, (tuple, list)):
            found += part
        elif is_dataclass(part):
            found += [getattr(part, name) for name in part.__dataclass_fields__]
    return found


def rewritten(part: Any, rewrite: Rewriter) -> Any:
    """The record with all its expressions rewritten."""
    if isinstance(part, Expr):
        return rewrite(part)
    if isinstance(part, tuple | list):
        return type(part)(rewritten(each, rewrite) for each in part)
    if is_dataclass(part) and not isinstance(part, type | Register):
        return replace(part, **{each.name: rewritten(getattr(part, each.name), rewrite) for each in fields(part)})
    return part


def written(kernel: Fused) -> list[Buffer]:
    """The buffers that it stores to, other than its own scratch."""
    match kernel:
        case InTurn():
            buffers = [buffer for each in kernel.kernels for buffer in written(each)]
        case Kernel():
            buffers = [each.target.subject for each in statements(kernel.body) if isinstance(each, Store)]
        case RowPasses():
            buffers = [nest.target.subject for nest in kernel.nests]
        case _:
            buffers = [kernel.epilogue.target.subject] if kernel.epilogue else []
    return [buffer for buffer in dict.fromkeys(buffers) if not buffer.scratch]
