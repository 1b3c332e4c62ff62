"""Operators that write at indices which are given as a tensor."""

from __future__ import annotations

from collections.abc import Callable

from jitort.ir.dtypes import BOOL, FLOAT64, INT64, STRING, UINT64
from jitort.ir.errors import InvalidArgument, InvalidGraph
from jitort.ir.expr import Expr, KernelError, apply, as_expr, as_index, check, checked, when, where
from jitort.ir.guards import pin, require
from jitort.ir.record import record
from jitort.ir.sizes import Shape, Size
from jitort.lower.ops.operands import require_shape
from jitort.lower.ops.tensor.gathers import coordinates, require_within
from jitort.lower.registry import lowering
from jitort.lower.tensor import Tensor, compute_parts, full
from jitort.lower.tensor.procedure import Procedure

_LOGICAL = {"add": "or", "max": "or", "mul": "and", "min": "and"}


@lowering("Scatter", "ScatterElements", since=9)
def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none") -> Tensor:
    axis = x.axis(axis)
    require_within(x, indices, axis)
    require_shape(updates, "the updates", *indices.shape)
    scatter = _Scatter(indices.shape, lambda i: (*i[:axis], checked(indices[i], x.shape[axis]), *i[axis + 1 :]))
    return scatter.reduce(x, updates, reduction)


@lowering("ScatterND", since=11)
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    message = "indices of shape {} do not fit data of shape {}", indices.shape, x.shape
    require(indices.rank > 0 and pin(indices.shape[-1]) <= x.rank, *message, error=InvalidArgument)
    rows, depth = indices.shape[:-1], pin(indices.shape[-1])
    require_shape(updates, "the updates", *rows, *x.shape[depth:])
    return _Scatter(rows, lambda i: coordinates(indices, i, x.shape[:depth])).reduce(x, updates, reduction)


@record
class _Scatter:
    """Sends the slice of the updates at each index within `rows` to the slice of the data at `target(index)`."""

    rows: Shape
    target: Callable[[Shape], Shape]

    def reduce(self, x: Tensor, updates: Tensor, reduction: str) -> Tensor:
        allowed = (
            ("none",) if x.type is STRING else ("none", *_LOGICAL) if x.type is BOOL else ("none", "mean", *_LOGICAL)
        )
        if reduction not in allowed or updates.dtype is not x.dtype:
            raise InvalidGraph(f"{updates.type} cannot be scattered into {x.type} with the reduction {reduction!r}")
        if reduction == "mean":
            return self._mean(x, updates).as_type(x.type)
        return self._combine(x, updates, _LOGICAL.get(reduction, "none") if x.type is BOOL else reduction)

    def _combine(self, x: Tensor, updates: Tensor, op: str) -> Tensor:
        p = Procedure(work=updates.size)
        y = p.copy_of(x)
        for row in p.loops(self.rows):
            target = [as_index(p.let(as_expr(position))) for position in self.target(row)]
            for rest in p.loops(updates.shape[len(row) :]):
                old, new = y[*target, *rest], updates[*row, *rest]
                p.store(old, new if op == "none" else apply(op, old, new))
        return p.results(y)[0]

    def _mean(self, x: Tensor, updates: Tensor) -> Tensor:
        """Each term is divided before it is added, so that no sum overflows."""
        dtype = {"f": FLOAT64, "i": INT64, "u": UINT64}[x.dtype.kind]
        x, updates = x.as_type(dtype), updates.as_type(dtype)
        counts = self._combine(full(x.shape, 1, dtype), full(updates.shape, 1, dtype), "add")
        shares = compute_parts((self.rows, updates.shape[len(self.rows) :]), lambda i, k: counts[*self.target(i), *k])
        whole = self._combine(x / counts, updates / shares, "add")
        if dtype.is_float:
            return whole
        rest = self._combine(apply("rem", x, counts), apply("rem", updates, shares), "add")
        return whole + rest / counts - (apply("rem", rest, counts) < 0).as_type(dtype)


@lowering("TensorScatter", since=24)
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    axis = cache.axis(axis)
    if axis == 0 or mode not in ("linear", "circular"):
        raise InvalidGraph(
            f"the axis cannot be 0 and the mode must be linear or circular: they are {axis} and {mode!r}"
        )
    (before, capacity, after), length = cache.around(axis), update.shape[update.axis(axis)]
    require_shape(update, "the updates", *before, length, *after)
    require(length <= capacity, "an update of shape {} does not fit a cache of shape {}", update.shape, cache.shape)
    firsts = full(before[:1], 0, INT64) if starts is None else starts.reshape(before[0])
    failure = KernelError("the write index {} is out of range for the cache", shows_number=True)

    def element(i: Shape, j: tuple[Size], k: Shape) -> Expr:
        first = firsts[i[0]]
        first = check((first >= 0) & (mode == "circular" or first <= capacity - length), first, failure, first)
        offset = j[0] - first
        if mode == "circular":
            offset = apply("rem", offset, capacity)
            offset = where(offset < 0, offset + capacity, offset)
        return when((offset >= 0) & (offset < length), update[*i, as_index(offset), *k], cache[*i, *j, *k])

    return compute_parts((before, (capacity,), after), element)
