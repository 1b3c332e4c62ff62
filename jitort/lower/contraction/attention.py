"""Finds attention, `softmax(f(q @ k)) @ v` for any elementwise `f`, from its arithmetic and not from node names."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from jitort.ir import fused, sizes
from jitort.ir.dtypes import FLOAT32
from jitort.ir.expr import Expr, Rewriter, walk
from jitort.ir.loops import Register
from jitort.ir.sizes import Data, Shape, Var
from jitort.ir.target import Target
from jitort.lower.contraction.product import Product, Sum, Tiled, definition, loadable
from jitort.lower.tensor import Computed, Tensor, variables

_LONGEST_SCORE = 12  # elementwise steps from the product to the softmax
_OPERANDS = "score", "spans", "queries", "keys", "values"


class Attention(Tiled):
    def __init__(self, axes: Shape, form: fused.Attention) -> None:
        self.form = form
        self.operands = {name: value for name in _OPERANDS if (value := getattr(form, name)) is not None}
        bound = form.key, form.depth, form.span or 0
        super().__init__(axes, form.column, variables(bound), self.operands.values())

    def contiguous_reads(self) -> Iterable[tuple[Expr, Var]]:
        form = self.form
        masks = [read for read in walk(form.score) if read.op == "read"]
        by_query = [(mask, query) for mask in masks for query in form.rows if query in mask.free]
        return [(form.queries, form.depth), (form.keys, form.depth), (form.values, form.column), *by_query]

    def kernel(self, load: Callable[[Expr], Expr], epilogue: fused.Epilogue) -> fused.Fused:
        operands = {name: load(value) for name, value in self.operands.items()}
        return replace(self.form, epilogue=epilogue, **operands)  # type: ignore[arg-type]


def as_attention(total: Sum, target: Target) -> Tensor | None:
    key, *more = total.depth
    if more or total.left.dtype is not FLOAT32 or not isinstance(total.column.extent, int):
        return None
    weights, clears_nan = _without_nan_guard(total.left)
    logits = _softmax_argument(weights, key)
    found = None if logits is None else _around_product(logits)
    if found is None or found[1].dtype is not FLOAT32:
        return None
    score, read, register = found
    inner: Sum = read.subject.terms
    at = Rewriter(dict(zip(inner.axes, read.indices)))
    queries, keys, rows = at(inner.left), at(inner.right), total.rows[-1:]
    if len(inner.depth) > 1 or not isinstance(inner.depth[0].extent, int):
        return None
    if key in queries.free or not keys.free.isdisjoint(rows) or any(isinstance(atom, Data) for atom in read.free):
        return None
    batch = tuple(var for var in variables(total.axes) if var is not total.column and var not in rows)
    order = (*batch, *rows, key, *inner.depth, total.column)
    operands = loadable(queries, order), loadable(keys, order), loadable(total.right, order)
    form = fused.Attention(batch, rows, total.column, key, inner.depth[0], register, *operands, score, clears_nan)
    return Attention(total.axes, _with_spans(form, target))


def _with_spans(form: fused.Attention, target: Target) -> fused.Attention:
    """Which kernel does the work is decided in each call: without few queries, the spans are empty."""
    few = fused.few_queries(sizes.product(fused.extents(form.rows)), target.lanes(FLOAT32))
    if few == 0:
        return form
    rows, column = tuple(Var(few) for _ in form.rows), Var(form.column.extent + 2)
    span, at = (
        Var(sizes.ceil_div(form.key.extent, fused.SPAN), "span"),
        Rewriter(dict(zip((*form.rows, form.column), (*rows, column)))),
    )
    operands = at(form.queries), at(form.keys), at(form.values), at(form.score)
    first = fused.SpanAttention(form.batch, rows, column, form.key, form.depth, form.product, *operands, False, span)
    spans = Attention((*form.batch, *rows, span, column), first)
    return replace(form, span=span, spans=spans[*form.batch, *form.rows, span, 0])


def _unfolded(value: Expr) -> Expr:
    """The first operation behind any copies."""
    while (inner := definition(value)) is not None:
        value = inner
    return value


def _without_nan_guard(weights: Expr) -> tuple[Expr, bool]:
    """PyTorch exports `where(isnan(p), 0, p)`, which clears the rows that are masked altogether."""
    value = _unfolded(weights)
    if value.op == "select" and value.args[1].op == "const" and value.args[1].subject == 0:
        test = _unfolded(value.args[0])
        if test.op == "ne" and test.args[0] is test.args[1] is value.args[2]:
            return value.args[2], True
    return weights, False


def _softmax_argument(weights: Expr, key: Var) -> Expr | None:
    """`x`, if the weights are `e / sum(e)` along the keys, for `e = exp(x - max(x))`."""
    value = _unfolded(weights)
    if value.op == "mul" and (scale := _unfolded(value.args[1])).op == "div" and scale.args[0].subject == 1:
        powers, divisor = value.args[0], scale.args[1]
    elif value.op == "div":
        powers, divisor = value.args
    else:
        return None
    power = _unfolded(powers)
    if _reduced(divisor, key, ("add",)) is not powers or power.op != "exp":
        return None
    shifted = _unfolded(power.args[0])
    is_shifted = shifted.op == "sub" and _reduced(shifted.args[1], key, ("max", "larger")) is shifted.args[0]
    return shifted.args[0] if is_shifted else None


def _reduced(read: Expr, key: Var, combiners: tuple[str, ...]) -> Expr | None:
    """The term at `key`, if this reads a reduction over all keys."""
    tensor = read.subject
    if read.op != "read" or not isinstance(tensor, Computed) or tensor.combiner not in combiners or key in read.free:
        return None
    if fused.extents(tensor.over) != (key.extent,):
        return None
    return Rewriter({tensor.over[0]: key})(tensor.body_at(read.indices))


def _around_product(logits: Expr) -> tuple[Expr, Expr, Register] | None:
    """The logits as a function of a register, and the read of a product that the register stands for."""
    definitions: dict[Expr, Expr] = {}
    pending, product = [logits], None
    while pending and product is None and len(definitions) < _LONGEST_SCORE:
        read = pending.pop(0)
        if isinstance(read.subject, Product) and _same_size(read.subject, logits.subject):
            product = read
        elif (inner := definition(read)) is not None and inner.op != "when":
            definitions[read] = inner
            pending += [part for part in walk(inner) if part.op == "read" and _same_size(part.subject, logits.subject)]
    if product is None:
        return None
    register = Register(product.dtype)
    inlined = {product: register.value}
    for read in sorted(definitions, key=lambda read: read.subject.serial):  # Only what leads to the product.
        if not inlined.keys().isdisjoint(walk(definitions[read])):
            inlined[read] = Rewriter({}, inlined.get)(definitions[read])
    return inlined[logits], product, register


def _same_size(a: Tensor, b: Tensor) -> bool:
    return sizes.estimate(a.size) == sizes.estimate(b.size)
