"""Moves the part of a buffer's indices that is fixed for a call into its address.

Kernels that differ only in where they start, such as those for the parts of a Split, are then one kernel.
"""

from __future__ import annotations

from collections import defaultdict

from jitort.ir import sizes
from jitort.ir.expr import Expr, Rewriter, as_expr, node, walk
from jitort.ir.fused import Fused, contents, rewritten
from jitort.ir.loops import Buffer
from jitort.ir.sizes import Size, Symbol, Symbolic, Var

_ACCESSES = ("load", "address")


def find_offsets(kernel: Fused) -> dict[Buffer, Size]:
    """In elements, and only those that are not 0. A buffer has one for all its accesses, so it takes one pointer."""
    parts = list(contents(kernel))
    positions: dict[Buffer, list[Size]] = defaultdict(list)
    for expr in walk(*[part for part in parts if isinstance(part, Expr)]):
        if expr.op in _ACCESSES and not expr.subject.scratch:
            positions[expr.subject].append(expr.indices[0])
    extents = [part.extent if isinstance(part, Var) else part for part in parts if isinstance(part, Symbolic)]
    for expr in walk(*[as_expr(extent) for extent in extents if not isinstance(extent, int)]):
        if expr.op in _ACCESSES:  # Extents are not rewritten.
            positions.pop(expr.subject, None)
    return {buffer: offset for buffer, each in positions.items() if (offset := _least_fixed_part(each)) != 0}


def without_offsets(kernel: Fused, offsets: dict[Buffer, Size]) -> Fused:
    """The kernel that does the same, given addresses that are further on by the offsets."""

    def moved(expr: Expr) -> Expr | None:
        if expr.op not in _ACCESSES or expr.subject not in offsets:
            return None
        return node(expr.op, expr.dtype, indices=(expr.indices[0] - offsets[expr.subject],), subject=expr.subject)

    return rewritten(kernel, Rewriter({}, moved)) if offsets else kernel


def _least_fixed_part(positions: list[Size]) -> Size:
    terms = [sizes.terms(position) for position in positions]
    monomials = dict.fromkeys(monomial for each in terms for monomial in each)
    fixed = [each for each in monomials if all(isinstance(atom, Symbol) for factor in each for atom in factor.free)]
    return sizes.from_terms({monomial: min(each.get(monomial, 0) for each in terms) for monomial in fixed})
