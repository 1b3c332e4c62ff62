"""Gives every stored tensor a buffer, and turns each fused group into a kernel over buffers."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from jitort.graph.model import Node
from jitort.ir import sizes
from jitort.ir.dataflow import Dataflow, Launch, Repetition, Step
from jitort.ir.dtypes import DType
from jitort.ir.expr import Expr, Rewriter, const
from jitort.ir.fused import Epilogue, Fused, Nest, RowPasses
from jitort.ir.loops import Buffer, Kernel, Register, rewrite_block
from jitort.ir.record import record
from jitort.ir.sizes import Atom, Shape, Size, Var
from jitort.lower.contraction.product import Tiled
from jitort.lower.passes.fusion import Anchor, Fusion, Group, Part, innermost_loop
from jitort.lower.passes.layout import Order
from jitort.lower.stage import LoweredStage
from jitort.lower.tensor import Computed, Input, Tensor, folding, variables
from jitort.lower.tensor.procedure import Called, Repeated, Written

Results = dict[Tensor, tuple[str, DType]]


@record
class Contents:
    """What a buffer holds, for reports."""

    node: str
    shape: Shape
    declined: str  # why it was not fused with its readers


@record
class _Placed:
    buffer: Buffer
    strides: Shape

    def __getitem__(self, index: Shape) -> Expr:
        return self.buffer[sizes.dot(index, self.strides)]


def owned_results(stage: LoweredStage) -> Results:
    """A tensor for each result that is computed straight into the result's array: itself, or else a copy."""
    results: Results = {}
    for name, (tensor, dtype) in stage.results.items():
        computed = isinstance(tensor, Tiled | Written) or (isinstance(tensor, Computed) and not tensor.is_view)
        if not computed or tensor.is_constant or tensor in results or tensor.lies_otherwise:
            tensor = tensor.stored()
            tensor.is_constant = False
        results[tensor] = name, dtype
    return results


def assign_buffers(
    stage: LoweredStage, results: Results, fusion: Fusion, orders: dict[Tensor, Order]
) -> tuple[Dataflow, dict[Buffer, Contents]]:
    assignment = _Assignment(stage, results, fusion, orders)
    return assignment.dataflow(), assignment.contents()


class _Resolver(Rewriter):
    """Replaces each read by what is inlined for it, or by a load."""

    def __init__(self, load: Callable[[Expr], Expr], inlined: dict[Expr, Expr], values: dict[Var, Size]) -> None:
        super().__init__(values, lambda expr: load(expr) if expr.op == "read" else None)
        self.inlined = inlined

    def __call__(self, expr: Expr) -> Expr:
        while expr in self.inlined:
            expr = self.inlined[expr]
        return super().__call__(expr)


class _Assignment:
    def __init__(self, stage: LoweredStage, results: Results, fusion: Fusion, orders: dict[Tensor, Order]) -> None:
        self.results, self.fusion, self.orders = results, fusion, orders
        self.nodes, self.starts = stage.nodes, [serial for serial, _ in stage.nodes]
        # The copy of a result is made after the last node, and belongs to the node whose output it is.
        makers = {name: node for _, node in stage.nodes for name in node.outputs}
        self.copies = {
            tensor: makers.get(name) for tensor, (name, _) in results.items() if tensor is not stage.results[name][0]
        }
        self.placed: dict[Tensor, _Placed] = {}
        self.scalars = {tensor: folding.fold(tensor).item() for tensor in fusion.folded if tensor.size == 1}

    def dataflow(self) -> Dataflow:
        steps: dict[Atom | None, list[Step]] = defaultdict(list)
        for group in self.fusion.groups:
            root = group.root
            if isinstance(root, Repeated):
                steps[innermost_loop(root)].append(Repetition(root.counter, root.condition, steps[root.counter]))
            elif (group.parts or isinstance(root, Called)) and 0 not in root.shape:
                nodes = map(self.node_of, reversed(group.members))
                names = tuple(dict.fromkeys(node.place for node in nodes if node))
                steps[innermost_loop(root)].append(self.launch(group, names))
        weights = [tensor for tensor in self.fusion.folded if tensor in self.placed]
        return Dataflow(
            steps[None],
            {placed.buffer: tensor.name for tensor, placed in self.placed.items() if isinstance(tensor, Input)},
            {self.place(tensor).buffer: (*result, tensor.shape) for tensor, result in self.results.items()},
            {
                self.placed[each].buffer: (partial(folding.digest, each), partial(folding.fold, each))
                for each in weights
            },
            lambda failure: node.place if (node := self.node_at(failure.serial)) else "",
        )

    def contents(self) -> dict[Buffer, Contents]:
        return {
            placed.buffer: Contents(
                node.place if (node := self.node_of(tensor)) else "", tensor.shape, self.fusion.declined.get(tensor, "")
            )
            for tensor, placed in self.placed.items()
        }

    def node_of(self, tensor: Tensor) -> Node | None:
        return self.copies[tensor] if tensor in self.copies else self.node_at(tensor.serial)

    def node_at(self, serial: int) -> Node | None:
        position = bisect.bisect(self.starts, serial)
        return self.nodes[position - 1][1] if position else None

    def place(self, tensor: Tensor, local_index: Shape | None = None, rows: tuple[Var, ...] = ()) -> _Placed:
        """The tensor's memory. A local has only the axes that are not rows."""
        if tensor not in self.placed:
            strides: list[Size] = [0] * tensor.rank
            length: Size = 1
            for axis in reversed(self.orders[tensor]):
                if local_index is None or local_index[axis] not in rows:
                    strides[axis], length = length, length * (tensor.capacity or tensor.shape)[axis]
            own = Buffer(tensor.dtype, length, scratch=local_index is not None)
            self.placed[tensor] = _Placed(tensor.buffer if isinstance(tensor, Written) else own, tuple(strides))
        return self.placed[tensor]

    def load(self, read: Expr) -> Expr:
        if read.subject in self.scalars:
            return const(self.scalars[read.subject], read.dtype)
        return self.place(read.subject)[read.indices]

    def target(self, part: Part) -> Expr:
        destination = part.tensor.destination if isinstance(part.tensor, Computed) else None
        return self.place(part.tensor)[part.index] if destination is None else destination

    def axes(self, part: Part) -> tuple[Var, ...]:
        return variables(part.index[axis] for axis in self.orders[part.tensor])

    def launch(self, group: Group, names: tuple[str, ...]) -> Launch:
        kernel = self.kernel(group)
        if not group.parts:
            return Launch(kernel, names)
        target, copied = self.target(group.parts[0]), None
        if target.subject.length != group.root.size:
            return Launch(kernel, names)
        if isinstance(kernel, RowPasses) and len(kernel.nests) == 1 and not kernel.nests[0].over:
            value = kernel.nests[0].value
            if value.op == "load" and (value.indices, value.subject.length) == (target.indices, target.subject.length):
                copied = value.subject
        return Launch(kernel, names, target.subject, copied)

    def kernel(self, group: Group) -> Fused:
        if isinstance(group.root, Called):
            kernel = group.root.kernel
            return Kernel(kernel.task, rewrite_block(kernel.body, _Resolver(self.load, {}, {})), kernel.work)
        if group.anchor:
            return self.tiled(group.parts[0], group.anchor)
        rows = tuple(var for var in self.axes(group.parts[0]) if group.rows is None or var in group.rows)
        for part in group.parts[1:]:
            self.place(part.tensor, part.index, rows)
        return RowPasses(rows, tuple(self.nest(part, rows) for part in reversed(group.parts)))

    def nest(self, part: Part, rows: tuple[Var, ...]) -> Nest:
        assert isinstance(part.tensor, Computed)
        axes = tuple(var for var in self.axes(part) if var not in rows)
        value = _Resolver(self.load, part.inlined, {})(part.value)
        return Nest(self.target(part), axes, value, part.tensor.combiner, part.over)

    def tiled(self, part: Part, anchor: Anchor) -> Fused:
        total = Register(anchor.product.dtype)
        resolve = _Resolver(self.load, part.inlined | {anchor.read: total.value}, anchor.root_index)
        inlined = anchor.prologue.inlined if anchor.prologue else {}
        load = _Resolver(lambda read: self.place(read.subject)[read.indices], inlined, {})
        return anchor.product.kernel(load, Epilogue(total, resolve(self.target(part)), resolve(part.value)))
