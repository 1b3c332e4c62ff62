"""Weights of float16 and bfloat16 keep their two bytes in memory, and are widened where they are used."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from jitort.ir import fused
from jitort.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, UINT16
from jitort.ir.expr import Expr
from jitort.ir.sizes import Data, Var
from jitort.ir.target import Target
from jitort.lower.contraction.product import Sum, Tiled, in_panels, loadable
from jitort.lower.tensor import Constant, Tensor, narrow_types


class WideningProduct(Tiled):
    """`right.value` computes a float from narrow panels."""

    def __init__(self, total: Sum, right: fused.Panels) -> None:
        self.batch, self.rows, self.depth, self.right = total.batch, total.rows, total.depth, right
        self.left = loadable(total.left, (*self.batch, *self.rows, *self.depth))
        super().__init__(total.axes, total.column, (*self.depth, right.panel, right.offset), (self.left, right.value))

    def contiguous_reads(self) -> Iterable[tuple[Expr, Var]]:
        return [(self.left, self.depth[-1])]

    def kernel(self, load: Callable[[Expr], Expr], epilogue: fused.Epilogue) -> fused.Fused:
        right, left = replace(self.right, value=load(self.right.value)), load(self.left)
        return fused.WideningContraction(self.batch, self.rows, self.column, self.depth, right, left, epilogue)


def as_half_product(total: Sum, target: Target) -> Tensor | None:
    bits = half_bits(total.right)
    if bits is None or any(isinstance(atom, Data) for atom in bits.free):
        return None
    panels = in_panels(bits, total.batch, total.depth, total.column, target.panel_width(total.column.extent, FLOAT32))
    widened = narrow_types.widen(panels.value, total.right.subject.type, target)
    return WideningProduct(total, replace(panels, value=widened))


def half_bits(value: Expr) -> Expr | None:
    """The value's sixteen bits, if it is an element of a float16 or bfloat16 weight."""
    weight = value.subject
    if value.op != "read" or not isinstance(weight, Constant) or weight.type not in (FLOAT16, BFLOAT16):
        return None

    def load() -> np.ndarray:
        return weight.load_as_declared().astype(weight.type.numpy, copy=False).view(np.uint16)

    return Constant(weight.shape, UINT16, load, lambda: f"bits {weight.digest()}")[value.indices]
