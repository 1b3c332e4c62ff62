"""Einsum and Det."""

from __future__ import annotations

import re
from collections.abc import Sequence

from jitort.ir.dtypes import FLOAT64
from jitort.ir.errors import InvalidArgument, InvalidGraph
from jitort.ir.expr import Expr, as_index, const, where
from jitort.ir.guards import equal, require
from jitort.ir.record import record
from jitort.ir.sizes import Shape, Size
from jitort.lower.contraction import contract
from jitort.lower.ops.operands import require_shape
from jitort.lower.registry import Site, lowering
from jitort.lower.tensor import Tensor, broadcast_shapes, compute, reduction
from jitort.lower.tensor.heap import below
from jitort.lower.tensor.procedure import Procedure

_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"

Label = str | int  # a letter, or one of the axes of the ellipsis, counted from the end


@record
class _Factor:
    """A tensor with a label for each axis. An axis that is broadcast has none."""

    tensor: Tensor
    labels: Sequence[Label | None]

    def at(self, labels: Sequence[Label], index: Shape) -> Expr:
        positions = dict(zip(labels, index))
        return self.tensor[[0 if label is None else positions[label] for label in self.labels]]


@lowering("Einsum", since=12)
def einsum(*operands: Tensor, equation: str, site: Site) -> Tensor:
    terms, output = _parse(equation, operands)
    extents: dict[Label, Size] = {}
    for x, term in zip(operands, terms):
        for label, extent in zip(term, x.shape):
            (extents[label],) = broadcast_shapes((extents.get(label, 1),), (extent,))
    factors = [
        _Factor(x, [label if equal(extent, extents[label]) else None for label, extent in zip(term, x.shape)])
        for x, term in zip(operands, terms)
    ]

    def needed_beside(others: Sequence[_Factor]) -> list[Label]:
        rest = [label for label in extents if any(label in other.labels for other in others)]
        return [label for label in rest if label not in output] + output

    factors = [_summed(each, needed_beside(factors[:n] + factors[n + 1 :]), extents) for n, each in enumerate(factors)]
    while len(factors) > 1:  # Each step takes a factor that shares the most labels, to avoid outer products.
        first = factors.pop(0)
        second = factors.pop(max(range(len(factors)), key=lambda n: len({*first.labels} & {*factors[n].labels})))
        factors.insert(0, _multiplied(site, first, second, needed_beside(factors), extents))
    return compute([extents[label] for label in output], lambda *i: factors[0].at(output, i))


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[list[Label]], list[Label]]:
    """The labels of each operand's axes, and those of the result's."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    if len(texts) != len(operands) or not all(re.fullmatch(_TERM, text) for text in (*texts, right)):
        raise InvalidGraph(f"{equation!r} is not an equation for {len(operands)} operands")

    def labels(text: str, unnamed: int) -> list[Label]:
        before, dots, after = text.partition("...")
        return [*before, *range(-unnamed if dots else 0, 0), *after]

    unnamed = [x.rank - len(text.replace(".", "")) for x, text in zip(operands, texts)]
    terms = [labels(text, count) for text, count in zip(texts, unnamed)]
    if any(len(term) != x.rank for term, x in zip(terms, operands)):
        raise InvalidArgument(f"the equation {equation!r} does not suit the ranks {[x.rank for x in operands]}")
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    output = labels(right, max(unnamed))
    if len(set(output)) < len(output) or not all(any(label in term for term in terms) for label in output):
        raise InvalidGraph(f"the result of {equation!r} has a label twice, or one that no operand has")
    return terms, output


def _summed(factor: _Factor, needed: Sequence[Label], extents: dict[Label, Size]) -> _Factor:
    kept = [label for label in needed if label in factor.labels]
    gone = [label for label in extents if label in factor.labels and label not in needed]
    shape, over = [extents[label] for label in kept], [extents[label] for label in gone]
    return _Factor(reduction("add", shape, over, lambda i, k: factor.at(kept + gone, i + k)), kept)


def _multiplied(site: Site, a: _Factor, b: _Factor, needed: Sequence[Label], extents: dict[Label, Size]) -> _Factor:
    kept = [label for label in needed if label in a.labels or label in b.labels]
    gone = [label for label in extents if label in a.labels and label not in needed]
    shape, over, labels = [extents[label] for label in kept], [extents[label] for label in gone], kept + gone
    columns = [label for label in kept if (label in a.labels) != (label in b.labels) and extents[label] != 1]
    if not columns:
        return _Factor(reduction("add", shape, over, lambda i, k: a.at(labels, i + k) * b.at(labels, i + k)), kept)
    # The factor that has the columns is packed, which costs nothing if it is constant.
    column = max(reversed(columns), key=lambda label: (a if label in a.labels else b).tensor.is_constant)
    left, right = (b, a) if column in a.labels else (a, b)
    product = contract(
        site.target,
        shape,
        over,
        lambda i, k: left.at(labels, i + k),
        lambda i, k: right.at(labels, i + k),
        kept.index(column),
        site.precision,
    )
    return _Factor(product, kept)


@lowering("Det", since=11)
def det(x: Tensor, *, site: Site) -> Tensor:
    """Gaussian elimination with partial pivoting, in float64."""
    require(x.rank >= 2, "the shape {} is not that of square matrices", x.shape, error=InvalidArgument)
    batch, order = x.shape[:-2], x.shape[-1]
    require_shape(x, "the matrices", *batch, order, order)
    p = Procedure(tasks=batch, work=x.size * order)
    y, a, result = p.array(batch, FLOAT64), p.scratch((order, order), FLOAT64), p.register(const(1, FLOAT64))
    lanes = 1 if isinstance(order, int) and order < 8 else site.target.lanes(FLOAT64)
    for cell in p.loops((order, order)):
        p.store(a[cell], x[*p.index, *cell].cast(FLOAT64))
    for k in p.loop(order):
        best, rest = p.register(k), order - k - 1
        for i in p.loop(rest):
            p.assign(best, where(below(abs(a[as_index(best.value), k]), abs(a[k + 1 + i, k])), k + 1 + i, best.value))
        for j in p.loop(order):
            held = p.let(a[as_index(best.value), j])
            p.store(a[as_index(best.value), j], a[k, j])
            p.store(a[k, j], held)
        p.assign(result, result.value * where(best.value.eq(k), a[k, k], -a[k, k]))
        for i in p.loop(rest):
            factor = p.let(where(a[k, k].eq(0), 0, a[k + 1 + i, k] / a[k, k]))
            for j, _ in p.vectors(rest, lanes, lanes):
                p.store(a[k + 1 + i, k + 1 + j], a[k + 1 + i, k + 1 + j] - factor * a[k, k + 1 + j])
    p.store(y[p.index], result.value)
    return p.results(y)[0].as_type(x.type)
