"""Decides which tensors share a kernel.

Tensors are visited from last to first, so all uses of one are known when its turn comes. It is then

* folded, if it is constant;
* inlined, if a single kernel needs each element once;
* the anchor of its one reader, if it is a product and that reader can be its epilogue;
* a local of the kernel that reads it, computed a row at a time, if it is a reduction or lies between reductions;
* and otherwise stored, as the root of a new kernel.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterable
from dataclasses import field

from jitort.ir import sizes
from jitort.ir.expr import Expr, cost, walk
from jitort.ir.record import mutable_record, record
from jitort.ir.sizes import Atom, Compound, Shape, Size, Var
from jitort.lower.contraction.product import Tiled
from jitort.lower.tensor import Computed, Input, Tensor, folding, variables

_LARGEST_PART = 100  # expressions; it bounds compile time, and the depth of every recursion over an expression
_DEAREST_PROLOGUE = 6  # instructions; overlapping tiles repeat them
_SHORTEST_TRANSPOSED = 4
_MOST_LOCALS = 16
_LARGEST_ROW = 1 << 17  # elements; more would leave the cache between two passes


@mutable_record
class Part:
    """One loop nest of a kernel: `tensor[index] = value`, with the reads in `inlined` replaced."""

    group: Group
    tensor: Tensor
    index: Shape
    value: Expr
    over: tuple[Var, ...] = ()
    inlined: dict[Expr, Expr] = field(default_factory=dict)
    seen: set[Expr] = field(default_factory=set)

    @property
    def variables(self) -> tuple[Var, ...]:
        return variables(self.index) + self.over


@mutable_record
class Group:
    """One kernel. The first part is its root, and the others are its locals, last first."""

    root: Tensor
    parts: list[Part] = field(default_factory=list)
    members: list[Tensor] = field(default_factory=list)
    rows: tuple[Var, ...] | None = None
    anchor: Anchor | None = None


@record
class Anchor:
    product: Tiled
    read: Expr
    root_index: dict[Var, Size]  # the root's variables in terms of the product's
    prologue: Part | None = None


@record
class Use:
    part: Part
    read: Expr


@mutable_record
class Fusion:
    groups: list[Group] = field(default_factory=list)  # in the order in which they run
    folded: list[Tensor] = field(default_factory=list)
    tensors: list[Tensor] = field(default_factory=list)  # all that are needed, oldest first
    declined: dict[Tensor, str] = field(default_factory=dict)  # why each root was not fused with its readers


def fuse(results: Iterable[Tensor], enabled: bool) -> Fusion:
    return _Fuser(enabled).run(results)


def innermost_loop(tensor: Tensor) -> Atom | None:
    return max(tensor.counters, key=lambda counter: counter.serial, default=None)


class _Fuser:
    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self.uses: dict[Tensor, list[Use]] = {}
        self.in_memory: set[Tensor] = set()
        self.queue: list[tuple[int, Tensor]] = []
        self.fusion = Fusion()

    def run(self, results: Iterable[Tensor]) -> Fusion:
        self.results = dict.fromkeys(results)
        self.need_in_memory(self.results)
        while self.queue:
            _, tensor = heapq.heappop(self.queue)
            self.fusion.tensors.append(tensor)
            self.place(tensor, self.uses[tensor])
        self.fusion.groups.reverse()
        self.fusion.tensors.reverse()
        return self.fusion

    def reach(self, tensor: Tensor) -> list[Use]:
        if tensor not in self.uses:
            heapq.heappush(self.queue, (-tensor.serial, tensor))
        return self.uses.setdefault(tensor, [])

    def add_reads(self, part: Part, value: Expr) -> None:
        for expr in walk(value):
            if expr.op != "const" and expr not in part.seen:
                part.seen.add(expr)
                if expr.op == "read":
                    self.reach(expr.subject).append(Use(part, expr))

    def need_in_memory(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            self.reach(tensor)
            self.in_memory.add(tensor)

    def place(self, tensor: Tensor, uses: list[Use]) -> None:
        if folding.worth_folding(tensor):
            self.fusion.folded.append(tensor)
            return
        if not isinstance(tensor, Computed | Tiled):
            self.fusion.groups.append(Group(tensor, members=[tensor]))
            self.need_in_memory(tensor.sources)
            return
        reason = self.obstacle(tensor, uses)
        if not reason and isinstance(tensor, Tiled):
            reason = self.anchor(tensor, uses)
        elif not reason and isinstance(tensor, Computed):
            reason = self.inline(tensor, uses)
            reason = reason and self.make_local(tensor, uses) and reason
        if reason:
            self.fusion.declined[tensor] = reason
            self.start_group(tensor)

    def obstacle(self, tensor: Tensor, uses: list[Use]) -> str:
        if not self.enabled:
            return "fusion is switched off"
        if tensor in self.in_memory or (isinstance(tensor, Computed) and tensor.pinned):
            return "it is needed in memory"
        if any(innermost_loop(use.part.group.root) is not innermost_loop(tensor) for use in uses):
            return "it does not change within the loop that reads it"
        return ""

    def start_group(self, tensor: Computed | Tiled) -> None:
        group = Group(tensor, members=[tensor])
        self.fusion.groups.append(group)
        if isinstance(tensor, Tiled):
            group.parts.append(Part(group, tensor, tensor.axes, tensor[tensor.axes]))
            self.attach(group, tensor, tensor[tensor.axes], {})
        else:
            group.parts.append(Part(group, tensor, tensor.axes, tensor.body, tensor.over))
            self.add_reads(group.parts[0], tensor.body)

    def inline(self, tensor: Computed, uses: list[Use]) -> str:
        if tensor.over:
            return "it is a reduction"
        weight = sum(expr.op != "const" for expr in walk(tensor.body))
        free_of_charge = not tensor.sources and weight <= 3
        for use in () if free_of_charge else uses:
            if len(uses) > 1:
                return "it has several readers"
            if _repeats(use.part, use.read) and not (use.part.over and _is_padding(tensor.body)):
                return "each element is read many times"
            if any(_divides_loop(index) for index in use.read.indices):
                return "it is read through a reshape that would divide in the inner loop"
            is_prologue = use.part.group.anchor is not None and use.part is use.part.group.anchor.prologue
            if is_prologue and (cost(tensor.body) > _DEAREST_PROLOGUE or not set(tensor.sources) <= self.uses.keys()):
                return "it is better computed where its operands are"
            if len(use.part.seen) + weight > _LARGEST_PART:
                return "the kernel is large enough"
        for use in uses:
            use.part.inlined[use.read] = tensor.body_at(use.read.indices)
            use.part.group.members.append(tensor)
            self.add_reads(use.part, use.part.inlined[use.read])
        return ""

    def anchor(self, product: Tiled, uses: list[Use]) -> str:
        part, read = uses[0].part, uses[0].read
        if len(uses) > 1:
            return "it has several readers"
        if part.group.anchor or len(part.group.parts) > 1 or part.over:
            return "its reader is already a product or a reduction"
        root_index = _invert(read.indices, product.axes, product.shape, part.variables)
        if root_index is None:
            return "its reader does not take each element exactly once"
        if part.tensor in self.results and _scatters(part, root_index, product.column):
            return "its reader is a result, whose rows it would have to scatter"
        part.group.members.append(product)
        self.attach(part.group, product, read, root_index)
        return ""

    def attach(self, group: Group, product: Tiled, read: Expr, root_index: dict[Var, Size]) -> None:
        operands, prologue = list(product.sources), None
        if (copied := product.copied) is not None:
            operands.remove(copied.subject)
            self.add_reads(prologue := Part(group, product, copied.indices, copied), copied)
        group.anchor = Anchor(product, read, root_index, prologue)
        self.need_in_memory(operands)

    def make_local(self, tensor: Computed, uses: list[Use]) -> str:
        groups = {use.part.group for use in uses}
        group = groups.pop()
        if groups or group.anchor or len(group.parts) > _MOST_LOCALS:
            return "its readers are not one kernel of rows"
        is_gathered = len(uses) > 1 and all(
            use.read.parts and any(i in use.part.variables for i in use.read.indices) for use in uses
        )
        if group.root in self.results and tensor.innermost is not None:
            last = variables(group.parts[0].index)[-1:]
            if (
                any(sizes.free(use.read.indices[tensor.innermost]).isdisjoint(last) for use in uses)
                and tensor.lies_otherwise
            ):
                return "its reader is a result, whose rows it would have to scatter"
        if group.rows is None and not tensor.over and all(any(map(_divides_loop, use.read.indices)) for use in uses):
            return "it is read through a reshape, which leaves no rows to share"
        if group.rows is None and not _comes_from_reduction(tensor) and not is_gathered:
            return "there are no rows to share"
        candidates = variables(group.parts[0].index) if group.rows is None else group.rows
        index = []
        for extent, *asked in zip(tensor.shape, *[use.read.indices for use in uses]):
            shared = len(set(asked)) == 1 and asked[0] in candidates and asked[0].extent == extent
            index.append(asked[0] if shared and asked[0] not in index else sizes.variable(extent))
        rows = tuple(var for var in candidates if var in index)
        if group.rows is not None and rows != group.rows:
            return "it would be computed again for each row"
        row = [var.extent for var in (*variables(index), *tensor.over) if var not in rows]
        if len(row) > len(tensor.over) and _slides(tensor):
            return "its windows are better computed side by side"
        longest = max(sizes.estimate(sizes.product(row)), _row_length(group, rows))
        if longest > _LARGEST_ROW:
            return "its rows are too long"
        group.rows = rows
        group.parts.append(part := Part(group, tensor, tuple(index), tensor.body_at(tuple(index)), tensor.over))
        group.members.append(tensor)
        self.add_reads(part, part.value)
        return ""


def _scatters(root: Part, root_index: dict[Var, Size], column: Var) -> bool:
    """Whether neighbouring columns lie apart in a row-major root, whose rows are long enough to be transposed."""
    last = root_index[root.variables[-1]]
    return column not in sizes.free(last) and sizes.estimate(root.variables[-1].extent) >= _SHORTEST_TRANSPOSED


def _row_length(group: Group, rows: tuple[Var, ...]) -> int:
    return sizes.estimate(sizes.product(var.extent for var in group.parts[0].variables if var not in rows))


def _slides(tensor: Computed) -> bool:
    """Whether it reduces windows, which move with its own axes."""
    moving = [sizes.free(index) for part in walk(tensor.body) for index in part.indices]
    return any(not free.isdisjoint(tensor.over) and not free.isdisjoint(tensor.axes) for free in moving)


def _comes_from_reduction(tensor: Tensor, steps: int = 8) -> bool:
    """Whether it is a reduction, or a little elementwise work away from one."""
    frontier = [tensor]
    for _ in range(steps):
        computed = [each for each in frontier if isinstance(each, Computed) and each.size == tensor.size]
        if any(each.over for each in computed):
            return True
        frontier = list(dict.fromkeys(source for each in computed for source in each.sources))
    return False


def _is_padding(value: Expr) -> bool:
    """Whether it pads a tensor that is not a feed. With channels last, inlining that costs less than a copy."""
    is_border = value.op == "when" and [side.op for side in value.args[1:]] == ["read", "const"]
    return is_border and not isinstance(value.args[1].subject, Input)


def _repeats(part: Part, read: Expr) -> bool:
    if not read.free.issuperset(part.variables):
        return True
    if all(len(sizes.atoms(index)) < 2 and not _divides_loop(index) for index in read.indices):
        return False
    iterations = sizes.product(var.extent for var in part.variables)
    return sizes.estimate(iterations) > 1.5 * sizes.estimate(read.subject.size)


def _divides_loop(index: Size) -> bool:
    compounds = [atom for atom in sizes.atoms(index) if isinstance(atom, Compound)]
    return any(isinstance(atom, Var) for compound in compounds for atom in compound.free)


def _invert(index: Shape, axes: Shape, shape: Shape, unknowns: tuple[Var, ...]) -> dict[Var, Size] | None:
    """Solve `index == axes` for the unknowns, if the mapping between them is one to one."""
    by_axis = zip(index, axes, shape)
    flattened = [(sizes.flatten(index, shape), sizes.flatten(axes, shape), sizes.product(shape))]
    for equations in by_axis, flattened:
        solved = [_digits(*equation, unknowns) for equation in equations]
        pairs = [pair for digits in solved for pair in (digits or {}).items()]
        if None not in solved and len(pairs) == len(dict(pairs)) == len(unknowns):
            return dict(pairs)
    return None


def _digits(number: Size, value: Size, extent: Size, unknowns: tuple[Var, ...]) -> dict[Var, Size] | None:
    """If the unknowns are the digits of `number`, which covers `extent`: each of them, given that it equals `value`."""
    digits: list[Var] = []
    place: Size = 1
    while number != 0:
        digit = next((var for var in unknowns if var not in digits and sizes.stride(number, var) == place), None)
        if digit is None or digit.extent == 0:
            return None
        digits.insert(0, digit)
        number, place = number - place * digit, place * digit.extent
    return dict(zip(digits, sizes.unflatten(value, tuple(var.extent for var in digits)))) if place == extent else None
