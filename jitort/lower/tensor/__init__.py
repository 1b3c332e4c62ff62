"""What operators are written with. A tensor is a shape, and a function from index to value.

This package also has views, windows, procedures, and the values that are known while lowering.
Nothing here decides what is stored. A view is resolved the moment that it is indexed, and fusion settles the rest.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Iterable, Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import xxhash

from jitort.ir import dtypes, maths, sizes
from jitort.ir.dtypes import DType
from jitort.ir.errors import Fail, InvalidArgument, InvalidGraph
from jitort.ir.expr import Expr, Operand, Rewriter, Scalar, as_expr, check, const, identity, node, walk, when
from jitort.ir.guards import equal, require, require_equal
from jitort.ir.sizes import Compound, Data, Shape, Size, Symbolic, Var
from jitort.lower.tensor import broadcasting

MOST_ELEMENTS = 1 << 56  # Far beyond any memory, and sizes in bytes still fit in 64 bits.
ROWS_AT_ONCE = 16  # Down whole columns, each row would be on a page of its own. So many are streams to prefetch.
_WIDE = 64
_DEEPEST_VIEW = 4  # quotients within quotients


class InPlace(Protocol):
    """Writes an output into an input's own memory: see `passes.in_place`."""

    def can_append(self, axis: int) -> bool: ...

    def can_overwrite(self) -> bool: ...

    def append(self, new: Tensor, axis: int) -> Tensor: ...

    def overwrite(self, axis: int, start: Callable[..., Expr], stop: Size, element: Callable[..., Expr]) -> Tensor: ...


class Tensor(Operand):
    """`dtype` is what the elements are computed in, and `declared` the ONNX type, if that has been stated."""

    is_constant = False
    innermost: int | None = None  # the axis that its readers want contiguous
    capacity: Shape | None = None  # the shape of a larger array, at whose front it lies
    in_place: InPlace | None = None  # of an input whose memory may take an output

    def __init__(self, shape: Iterable[Size], dtype: DType, sources: Iterable[Tensor] = ()) -> None:
        self.shape: Shape = tuple(shape)
        self.dtype = dtype.wide
        self.declared: DType | None = None
        self.sources = tuple(dict.fromkeys(sources))
        self.counters = sizes.NO_ATOMS
        for source in self.sources:
            if source.counters:
                self.counters |= source.counters
        self.serial = next(sizes.serials)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @cached_property
    def size(self) -> Size:
        return sizes.product(self.shape)

    @property
    def lies_otherwise(self) -> bool:
        """Whether it is computed along another axis than its last. To be row-major, it is then best transposed."""
        return self.innermost is not None and any(extent != 1 for extent in self.around(self.innermost)[2])

    @property
    def type(self) -> DType:
        """The element type as ONNX sees it."""
        return self.declared or self.dtype

    def __getitem__(self, index: Size | Sequence[Size]) -> Expr:
        index = (index,) if isinstance(index, (int, Symbolic)) else index
        if len(index) != len(self.shape):
            raise InvalidGraph(f"an operand has rank {self.rank}, and should have rank {len(index)}")
        if 1 not in self.shape:
            return self.element(tuple(index))
        element = self.element(tuple([0 if extent == 1 else i for i, extent in zip(index, self.shape)]))
        for i, extent in zip(index, self.shape):
            for atom in (
                sizes.atoms(i) if extent == 1 and not isinstance(i, int) else ()
            ):  # The index is dropped, and must still be checked.
                if isinstance(atom, Data) and atom.expr.op == "check":
                    element = check(atom.expr.args[0], element, atom.expr.subject, *atom.expr.args[2:])
        return element

    def element(self, index: Shape) -> Expr:
        return node("read", self.dtype, indices=index, subject=self)

    def lift(self, function: Callable[..., Expr], *operands: Any) -> Any:
        tensors = [operand for operand in operands if isinstance(operand, Tensor)]
        shapes, is_general = [tensor.shape for tensor in tensors], _broadcasts_generally(tensors)
        shape = broadcasting.general_shape(shapes) if is_general else broadcast_shapes(*shapes)
        at = Tensor._at_any if is_general else Tensor.at
        return Computed(
            shape,
            lambda i, _: function(*[at(x, i, shape) if isinstance(x, Tensor) else x for x in operands]),
            like=tensors,
        )

    def at(self, index: Sequence[Size], shape: Shape) -> Expr:
        """The element at `index` of this tensor broadcast to `shape`, which it is known to fit."""
        skipped = len(shape) - self.rank
        pairs = zip(index[skipped:], self.shape, shape[skipped:])
        return self[[i if own != 1 and (own is extent or equal(own, extent)) else 0 for i, own, extent in pairs]]

    def _at_any(self, index: Sequence[Size], shape: Shape) -> Expr:
        """Like `at`, with no guard on which extents are 1."""
        index, shape = index[len(shape) - self.rank :], shape[len(shape) - self.rank :]
        steps = [1 if own == extent else broadcasting.step(own) for own, extent in zip(self.shape, shape)]
        source = [i * step for i, step in zip(index, steps)]
        last = max((axis for axis, own in enumerate(self.shape) if own != 1), default=None)
        if last is None or isinstance(steps[last], int):
            return self[source]
        moving, still = (self[*source[:last], i, *source[last + 1 :]] for i in (index[last], 0))
        return when(steps[last] > 0, moving, still)  # With an open stride, vectors would be gathered.

    def axis(self, axis: int) -> int:
        return normal_axis(axis, self.rank)

    def around(self, axis: int) -> tuple[Shape, Size, Shape]:
        """The extents before the axis, its own, and those after it."""
        axis = self.axis(axis)
        return self.shape[:axis], self.shape[axis], self.shape[axis + 1 :]

    def as_type(self, dtype: DType) -> Tensor:
        """Converted as C does, and declared to be `dtype`. It is not rounded to a narrow type until it is output."""
        result = Computed(self.shape, lambda i, _: self[i].cast(dtype.wide), like=[self])
        result.declared = dtype
        return result

    def stored(self, innermost: int | None = None) -> Tensor:
        """The same values, kept in memory whatever fusion would do, with the given axis contiguous."""
        result = Computed(self.shape, lambda i, _: self[i], pinned=True)
        result.innermost = innermost
        return result

    # Views

    def broadcast_to(self, shape: Shape) -> Tensor:
        message = "the shape {} does not broadcast to {}"
        require(self.rank <= len(shape), message, self.shape, shape)
        for own, extent in zip(reversed(self.shape), reversed(shape)):
            if own != 1 and not equal(own, extent):
                require_equal(own, 1, message, self.shape, shape)
        return compute(shape, lambda *i: self.at(i, shape))

    def transpose(self, *order: int) -> Tensor:
        if sorted(order) != list(range(self.rank)):
            raise InvalidGraph(f"{list(order)} is not a permutation of {self.rank} axes")
        places = [order.index(axis) for axis in range(self.rank)]
        return compute([self.shape[axis] for axis in order], lambda *i: self[[i[place] for place in places]])

    def move_axis(self, source: int, destination: int) -> Tensor:
        order = [axis for axis in range(self.rank) if axis != self.axis(source)]
        order.insert(self.axis(destination), self.axis(source))
        return self.transpose(*order)

    def reshape(self, *shape: Size) -> Tensor:
        require_equal(self.size, sizes.product(shape), "the shape {} cannot be reshaped to {}", self.shape, shape)
        if 0 in shape or 0 in self.shape:
            return full(shape, 0, self.dtype)

        def element(*index: Size) -> Expr:
            source: list[Size] = []
            for old, new in _matching_runs(self.shape, shape):
                source += sizes.unflatten(sizes.flatten(index[new], shape[new]), self.shape[old])
            return self[source]

        return compute(shape, element)

    def unsqueeze(self, axis: int) -> Tensor:
        axis = normal_axis(axis, self.rank + 1)
        return compute((*self.shape[:axis], 1, *self.shape[axis:]), lambda *i: self[i[:axis] + i[axis + 1 :]])

    def pick(self, axis: int, position: Size) -> Tensor:
        """One position along the axis, which is dropped. It must be in range."""
        before, _, after = self.around(axis)
        return compute(before + after, lambda *i: self[*i[: len(before)], position, *i[len(before) :]])

    def slice(self, axis: int, start: Size, count: Size, step: Size = 1) -> Tensor:
        """`count` positions along the axis. They must be in range."""
        before, _, after = self.around(axis)
        return compute_parts((before, (count,), after), lambda i, j, k: self[*i, start + j[0] * step, *k])

    # Reductions

    def reduce(self, combiner: str, axes: int | Iterable[int] | None = None, keepdims: bool = False) -> Tensor:
        listed = range(self.rank) if axes is None else [axes] if isinstance(axes, int) else axes
        gone = sorted({self.axis(axis) for axis in listed})
        kept = [axis for axis in range(self.rank) if axis not in gone]

        def element(index: Shape, over: Shape) -> Expr:
            positions = dict(zip(kept, index)) | dict(zip(gone, over))
            return self[[positions[axis] for axis in range(self.rank)]]

        shape, over = [self.shape[axis] for axis in kept], [self.shape[axis] for axis in gone]
        if isinstance(self, Input) and gone == [0] and kept and sizes.estimate(sizes.product(shape)) >= _WIDE:
            result = reduction_in_blocks(combiner, shape, over[0], ROWS_AT_ONCE, element)
        else:
            result = reduction(combiner, shape, over, element)
        for axis in gone if keepdims else ():
            result = result.unsqueeze(axis)
        return result

    def sum(self, axes: int | Iterable[int] | None = None, keepdims: bool = False) -> Tensor:
        return self.reduce("add", axes, keepdims)

    def max(self, axes: int | Iterable[int] | None = None, keepdims: bool = False) -> Tensor:
        return self.reduce("max", axes, keepdims)

    def min(self, axes: int | Iterable[int] | None = None, keepdims: bool = False) -> Tensor:
        return self.reduce("min", axes, keepdims)

    def mean(self, axes: int | Iterable[int] | None = None, keepdims: bool = False) -> Tensor:
        listed = range(self.rank) if axes is None else [axes] if isinstance(axes, int) else axes
        gone = {self.axis(axis) for axis in listed}
        return self.sum(gone, keepdims) / sizes.product(self.shape[axis] for axis in gone)


class Input(Tensor):
    """A value that the stage is given. `peek(position)` tells an element of it, if that may decide a shape."""

    def __init__(self, name: str, shape: Shape, dtype: DType, peek: Callable[[int], Size | float]) -> None:
        super().__init__(shape, dtype)
        self.name, self.peek = name, peek


class Constant(Tensor):
    """Known values. They and their digest are computed on first use."""

    is_constant = True

    def __init__(self, shape: Shape, dtype: DType, load: Callable[[], np.ndarray], digest: Callable[[], str]) -> None:
        super().__init__(shape, dtype)
        self.load, self.digest = load, digest
        self.load_as_declared = load  # It may spare a narrow type its widening.

    def element(self, index: Shape) -> Expr:
        if 0 in self.shape:
            return const(0, self.dtype)
        if all(isinstance(i, int) for i in index):
            in_range = all(i >= 0 and i < extent for i, extent in zip(index, self.shape))
            return const(self.load()[index].item() if in_range else 0, self.dtype)  # type: ignore[index]
        return super().element(index)


class Computed(Tensor):
    """`body` at each value of `axes`; with a `combiner`, combined for all values of `over`."""

    def __init__(
        self,
        shape: Iterable[Size],
        element: Callable[[Shape, Shape], Scalar],
        combiner: str = "",
        over: Iterable[Size] = (),
        pinned: bool = False,
        like: Iterable[Tensor] = (),
    ) -> None:
        """It shares its variables with a tensor that it is `like`, whose body then needs no rewriting to be inlined."""
        shape = tuple(shape)
        alike = [each.axes for each in like if isinstance(each, Computed) and each.shape == shape]
        self.axes: Shape = alike[0] if alike else tuple(map(sizes.variable, shape))
        reduced = tuple(sizes.variable(extent, "k") for extent in over)
        self.body = as_expr(element(self.axes, reduced))
        self.over = variables(reduced)
        self.combiner = combiner if self.over else ""
        self.pinned = pinned
        self.destination: Expr | None = None  # where to store it, in another tensor's buffer
        parts = walk(self.body)
        super().__init__(shape, self.body.dtype, [part.subject for part in parts if part.op == "read"])
        outer = [atom for atom in self.body.free.difference(self.axes, self.over) if not isinstance(atom, Data)]
        if counters := [atom for atom in outer if isinstance(atom, Var)]:
            self.counters = self.counters.union(counters)
        self.is_constant = (
            not outer
            and all(source.is_constant for source in self.sources)
            and all(isinstance(extent, int) for extent in shape + tuple(var.extent for var in self.over))
            and not any(part.op == "call" or maths.calls_library(part.op, part.dtype) for part in parts)
        )

    @cached_property
    def is_view(self) -> bool:
        """Whether it only re-indexes its source. Flipping a byte's signedness counts, so each reader picks its own."""
        source = self.body.args[0] if self.body.op == "flip" else self.body
        if self.pinned or self.over or source.op not in ("read", "const", "index"):
            return False
        return all(_nesting(index) <= _DEEPEST_VIEW and not _is_clamped(index) for index in source.indices)

    def element(self, index: Shape) -> Expr:
        if not self.is_view:
            return super().element(index)
        body = self.body_at(index)
        return body.subject.element(body.indices) if body.op == "read" else body

    def body_at(self, index: Shape) -> Expr:
        values = {axis: i for axis, i in zip(self.axes, index) if axis is not i and isinstance(axis, Var)}
        return Rewriter(values)(self.body) if values else self.body


def compute(shape: Iterable[Size], element: Callable[..., Scalar]) -> Tensor:
    """The tensor whose element at `i, j, ...` is `element(i, j, ...)`."""
    return Computed(shape, lambda index, _: element(*index))


def compute_parts(shapes: Sequence[Shape], element: Callable[..., Scalar]) -> Tensor:
    """Like `compute` for the shapes joined, but `element` gets one tuple of indices for each of them."""
    ends = list(itertools.accumulate(map(len, shapes)))
    joined = [extent for shape in shapes for extent in shape]
    return compute(joined, lambda *i: element(*[i[end - len(shape) : end] for shape, end in zip(shapes, ends)]))


def reduction(
    combiner: str, shape: Iterable[Size], over: Iterable[Size], element: Callable[[Shape, Shape], Scalar]
) -> Tensor:
    """At each index `i`, `element(i, k)` for all `k` within `over`, combined: see `expr.identity`."""
    return Computed(shape, element, combiner, over)


def reduction_in_blocks(
    combiner: str,
    shape: Sequence[Size],
    extent: Size,
    block: int,
    element: Callable[[Shape, Shape], Expr],
) -> Tensor:
    """A reduction over `extent`. Each block of it has a total of its own, and may be a task."""

    def term(i: Shape, k: Shape) -> Expr:
        value = element(i[1:], (position := i[0] * block + k[0],))
        return when(position < extent, value, identity(combiner, value.dtype))

    totals = Computed((sizes.ceil_div(extent, block), *shape), term, combiner, (block,), pinned=True)
    return reduction(combiner, shape, totals.shape[:1], lambda i, k: totals[*k, *i])


def full(shape: Iterable[Size], value: Scalar, dtype: DType) -> Tensor:
    return compute(shape, lambda *_: as_expr(value, dtype.wide))


def from_array(array: np.ndarray) -> Tensor:
    """A constant of any numeric type."""
    dtype = dtypes.from_numpy(array.dtype)
    if dtype is None or dtype is dtypes.STRING:
        raise InvalidGraph(f"a constant of type {array.dtype} cannot be used here")
    wide = np.asarray(array, dtype.wide.numpy, order="C")
    digest = xxhash.xxh3_128_hexdigest(f"{dtype}{array.shape}".encode() + wide.tobytes())
    result = Constant(array.shape, dtype, lambda: wide, lambda: digest)
    result.declared = dtype
    return result


def ancestors(tensors: Iterable[Tensor], known: Container[Tensor] = ()) -> list[Tensor]:
    """The tensors and what they are made from, oldest first, stopping at those that are known."""
    found = set(tensors)
    pending = list(found)
    while pending:
        if (each := pending.pop()) not in known:
            pending += [source for source in each.sources if source not in found]
            found.update(each.sources)
    return sorted(found, key=lambda each: each.serial)


def variables(index: Iterable[Size]) -> tuple[Var, ...]:
    return tuple([i for i in index if isinstance(i, Var)])


def normal_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InvalidArgument(f"the axis {axis} is out of range for rank {rank}")
    return axis % rank


def valid_shape(shape: Iterable[Size]) -> Shape:
    """A shape that came from data, once it is known to make sense."""
    shape = tuple(shape)
    for extent in shape:
        require(extent >= 0, "the shape {} has a negative dimension", shape, error=InvalidArgument)
    require(sizes.product(shape) <= MOST_ELEMENTS, "the shape {} is too large for any memory", shape, error=Fail)
    return shape


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = max(shapes, key=len)
    for shape in shapes:
        if shape is not result:
            skipped = len(result) - len(shape)
            extents = (_broadcast(a, b, (result, shape)) for a, b in zip(result[skipped:], shape))
            result = (*result[:skipped], *extents)
    return result


def _broadcasts_generally(operands: Sequence[Tensor]) -> bool:
    """Whether to use the form that serves every pattern of ones, rather than guard on this call's.

    The answer is itself guarded, so a feed gets the same form, and the same bits, whichever calls came before it.
    """
    pairs = broadcasting.open_pairs([operand.shape for operand in operands])
    if not pairs:
        return False
    # What follows a general broadcast is general too, or a chain of them would double the stages at each link.
    follows = any(broadcasting.is_general(extent) for pair in pairs for extent in pair)
    if not follows and broadcasting.all_equal(pairs):
        return False
    # Epilogues, row kernels and attention are found from plain indices, and are worth a stage for each pattern.
    return all(
        not each.over if isinstance(each, Computed) else isinstance(each, Input | Constant)
        for each in ancestors(operands)
    )


def _broadcast(a: Size, b: Size, shapes: tuple[Shape, Shape]) -> Size:
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if equal(a, b):
        return min(a, b, key=lambda size: (_nesting(size), len(sizes.free(size))))
    if equal(a, 1):
        return b
    if not equal(b, 1):
        require(False, "the shapes {} and {} do not broadcast", *shapes)
    return a


def _nesting(size: Size) -> float:
    """How deeply compounds are nested. An index that depends on data counts as endless."""
    if isinstance(size, (int, Var)):
        return 0
    depths = [
        np.inf if isinstance(atom, Data) else 1 + max(_nesting(atom.left), _nesting(atom.right))
        for atom in sizes.atoms(size)
        if isinstance(atom, Data | Compound)
    ]
    return max(depths, default=0)


def _is_clamped(index: Size) -> bool:
    """Whether it folds back or stops at an edge, as some padding does. No product should read through that."""
    extremes = [atom for atom in sizes.atoms(index) if isinstance(atom, Compound) and atom.op != "//"]
    return any(isinstance(atom, Var) for extreme in extremes for atom in extreme.free)


def _matching_runs(old: Shape, new: Shape) -> Iterable[tuple[slice, slice]]:
    """Cut two shapes of one size into the shortest runs of axes with equal products."""
    tails = {sizes.product(new[axis:]): axis for axis in range(len(new))}
    old_start = new_start = 0
    for axis in range(1, len(old)):
        cut = tails.get(sizes.product(old[axis:]), 0)
        if cut > new_start and sizes.product(old[:axis]) == sizes.product(new[:cut]):
            yield slice(old_start, axis), slice(new_start, cut)
            old_start, new_start = axis, cut
    yield slice(old_start, None), slice(new_start, None)
