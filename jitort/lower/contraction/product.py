"""The tensors that have a tiled schedule of their own, and the plain matrix product."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from jitort.ir import fused, sizes
from jitort.ir.expr import Expr, Rewriter, walk, when
from jitort.ir.record import record
from jitort.ir.sizes import Data, Shape, Size, Var
from jitort.lower.tensor import Computed, Tensor, variables


@record
class Sum:
    """`left * right` summed over `depth`, at each value of `axes`. Of the two, only `right` depends on `column`."""

    axes: Shape
    column: Var
    depth: tuple[Var, ...]
    left: Expr
    right: Expr

    @property
    def shape(self) -> Shape:
        return _shape(self.axes)

    @property
    def batch(self) -> tuple[Var, ...]:
        return tuple(axis for axis in variables(self.axes) if axis is not self.column and axis in self.right.free)

    @property
    def rows(self) -> tuple[Var, ...]:
        return tuple(axis for axis in variables(self.axes) if axis is not self.column and axis not in self.right.free)


class Tiled(Tensor):
    """A tensor whose kernel reads `operands` from memory, writes along `column`, and takes any epilogue."""

    copied: Expr | None = None  # an operand that the kernel copies anyway, so that cheap work can join that copy

    def __init__(self, axes: Shape, column: Var, bound: Iterable[Var], operands: Iterable[Expr]) -> None:
        operands = tuple(operands)
        sources = [part.subject for part in walk(*operands) if part.op == "read"]
        super().__init__(_shape(axes), operands[-1].dtype, sources)
        self.axes, self.column = axes, column
        outer = {atom for operand in operands for atom in operand.free if isinstance(atom, Var)} - {*axes, *bound}
        self.counters |= outer

    @property
    def lies_otherwise(self) -> bool:
        return self.column is not variables(self.axes)[-1]

    def contiguous_reads(self) -> Iterable[tuple[Expr, Var]]:
        """Reads, and for each the variable along which it had best be contiguous."""
        return ()

    def kernel(self, load: Callable[[Expr], Expr], epilogue: fused.Epilogue) -> fused.Fused:
        """The kernel, given how to turn reads into loads."""
        raise NotImplementedError


class Operands(Computed):
    """What a product reads, in the order in which it reads it."""


def tensor_of(value: Expr, index: Iterable[Size], over: tuple[Var, ...] = (), combiner: str = "add") -> Tensor:
    """The tensor whose element at `index` is the value, combined over some other variables."""
    index = tuple(index)

    def element(own: Shape, terms: Shape) -> Expr:
        return Rewriter({var: i for var, i in zip(index + over, own + terms) if isinstance(var, Var)})(value)

    return Computed(_shape(index), element, combiner, fused.extents(over))


def _shape(index: Shape) -> Shape:
    return tuple(i.extent if isinstance(i, Var) else 1 for i in index)


def stored(value: Expr, axes: Iterable[Var]) -> Expr:
    """A read of the value from memory that is laid out along the axes."""
    axes = tuple(axes)
    tensor = Operands([var.extent for var in axes], lambda i, _: Rewriter(dict(zip(axes, i)))(value), pinned=True)
    return tensor[axes]


def loadable(value: Expr, axes: Iterable[Var]) -> Expr:
    """The value as a plain read, for which it is stored if need be."""
    plain = value.op == "read" and not any(isinstance(atom, Data) for atom in value.free)
    return value if plain else stored(value, [var for var in axes if var in value.free])


def in_panels(value: Expr, batch: tuple[Var, ...], depth: tuple[Var, ...], column: Var, width: int) -> fused.Panels:
    panel, offset = Var(sizes.ceil_div(column.extent, width), "panel"), Var(width, "j")
    position = panel * width + offset
    distinct = [Var(period) if (period := _period(value, var)) else var for var in batch]
    padded = when(position < column.extent, Rewriter(dict(zip((*batch, column), (*distinct, position))))(value), 0)
    packed = stored(padded, (*distinct, panel, *depth, offset))
    return fused.Panels(
        panel, offset, Rewriter({own: var % own.extent for own, var in zip(distinct, batch) if own is not var})(packed)
    )


def _period(value: Expr, var: Var) -> int:
    """After how many steps the value repeats, as behind a Tile, or else 0. Then it is packed only once."""
    for period in sizes.divisors_of(var, value.indices):
        if isinstance(period, int) and var.extent % period == 0:
            own = Var(period)
            if Rewriter({var: Var(var.extent) * period + own})(value) is Rewriter({var: own})(value):
                return period
    return 0


def definition(read: Expr) -> Expr | None:
    """What an elementwise tensor's element is made of."""
    elementwise = read.op == "read" and isinstance(read.subject, Computed) and not read.subject.over
    return read.subject.body_at(read.indices) if elementwise else None


class Product(Tiled):
    def __init__(self, total: Sum, width: int) -> None:
        self.terms = total
        self.left = loadable(total.left, (*total.batch, *total.rows, *total.depth))
        self.right = in_panels(total.right, total.batch, total.depth, total.column, width)
        bound = (*total.depth, self.right.panel, self.right.offset)
        super().__init__(total.axes, total.column, bound, (self.left, self.right.value))

    def contiguous_reads(self) -> Iterable[tuple[Expr, Var]]:
        return [(self.left, self.terms.depth[-1])]

    def kernel(self, load: Callable[[Expr], Expr], epilogue: fused.Epilogue) -> fused.Fused:
        right = fused.Panels(self.right.panel, self.right.offset, load(self.right.value))
        total = self.terms
        return fused.Contraction(total.batch, total.rows, total.column, total.depth, right, load(self.left), epilogue)
