"""Fused kernels before they are scheduled: what is computed, with no word on tiles, vectors or threads."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from jitort.ir.dtypes import DType
from jitort.ir.expr import Complaint, Expr
from jitort.ir.loops import Buffer, Kernel, Register
from jitort.ir.sizes import Shape, Size, Var


@dataclass(frozen=True, eq=False)
class Nest:
    """For all `axes`: `target = value`, or with a `combiner`, the values for all `over` combined."""

    target: Expr
    axes: tuple[Var, ...]
    value: Expr
    combiner: str = ""
    over: tuple[Var, ...] = ()


@dataclass(frozen=True, eq=False)
class RowPasses:
    """For each value of `rows`, the nests in order. All but the last write to scratch."""

    rows: tuple[Var, ...]
    nests: tuple[Nest, ...]


@dataclass(frozen=True, eq=False)
class Contraction:
    """`total = sum(left * right for all depth)`, and then `target = value`, which reads `total`.

    `left` is a load that does not depend on the column. `right` is stored in panels of `width` columns, and is given
    for column `panel * width + offset`. It does not depend on the rows.
    """

    batch: tuple[Var, ...]
    rows: tuple[Var, ...]
    column: Var
    depth: tuple[Var, ...]
    left: Expr
    right: Expr
    panel: Var
    offset: Var
    total: Register
    target: Expr
    value: Expr

    @property
    def width(self) -> int:
        assert isinstance(self.offset.extent, int)
        return self.offset.extent


Fused: TypeAlias = RowPasses | Contraction | Kernel  # A Kernel needs no schedule: its loops were written out.


@dataclass(frozen=True, eq=False)
class Launch:
    kernel: Fused
    nodes: tuple[str, ...]  # the graph's nodes that it computes


@dataclass(frozen=True, eq=False)
class Repetition:
    """`body` for each value of `counter`, for as long as the bool that `condition` loads is true."""

    counter: Var
    condition: Expr | None
    body: list[Step]


Step: TypeAlias = Launch | Repetition


def extents(variables: tuple[Var, ...]) -> tuple[Size, ...]:
    return tuple(var.extent for var in variables)


@dataclass(frozen=True)
class Dataflow:
    """A stage's kernels in order, and the buffers that are not temporaries."""

    steps: list[Step]
    inputs: dict[Buffer, str]
    results: dict[Buffer, tuple[str, DType, Shape]]
    weights: dict[Buffer, tuple[str, Callable[[], np.ndarray]]]  # the key, and how to make the contents
    blame: Callable[[Complaint], str]  # the node that a complaint comes from
