"""Tensors that are written step by step: by loops spelled out in a procedure, or by a loop around other tensors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from jitort.ir import loops, sizes
from jitort.ir.dtypes import BOOL, DType
from jitort.ir.expr import Expr, Scalar
from jitort.ir.loops import Buffer, Builder, Kernel
from jitort.ir.sizes import Atom, Shape, Size, Var
from jitort.lower.tensor import Computed, Tensor, valid_shape


class Array:
    """A row-major buffer with a shape."""

    def __init__(self, shape: Iterable[Size], dtype: DType, scratch: bool = False) -> None:
        self.shape = tuple(shape)
        self.buffer = Buffer(dtype.wide, sizes.product(self.shape), scratch)

    def __getitem__(self, index: Size | Sequence[Size]) -> Expr:
        return self.buffer[sizes.flatten(index if isinstance(index, Sequence) else (index,), self.shape)]

    def filled_by(self, tensor: Tensor, *leading: Size) -> Computed:
        """A copy of the tensor into the array, or into its part at the leading indices."""
        copy = Computed(tensor.shape, lambda index, _: tensor[index], pinned=True)
        copy.destination, copy.is_constant = self[*leading, *copy.axes], False
        return copy


class Written(Tensor):
    """The contents of an array, once its sources have run."""

    def __init__(self, array: Array, writers: Iterable[Tensor]) -> None:
        super().__init__(array.shape, array.buffer.dtype, writers)
        self.buffer = array.buffer


class Effect(Tensor):
    """A step that has no value of its own, and writes to arrays. `setup` fills them just before it."""

    def __init__(self, setup: Sequence[Tensor], sources: Iterable[Tensor], counters: Iterable[Atom]) -> None:
        super().__init__((), BOOL, [*setup, *sources])
        self.counters = frozenset(counters).union(*[copy.counters for copy in setup])
        for copy in setup:
            copy.counters |= self.counters  # However invariant it is, it must be done again whenever the step is.


class Called(Effect):
    def __init__(self, kernel: Kernel, setup: Sequence[Tensor]) -> None:
        parts = list(loops.expressions(kernel.body))
        sources = [part.subject for part in parts if part.op == "read"]
        own = {kernel.task} | {each.var for each in loops.statements(kernel.body) if isinstance(each, loops.For)}
        outer = {atom for part in parts for atom in part.free if isinstance(atom, Var)} - own
        super().__init__(setup, sources, outer.union(*[source.counters for source in sources]))
        self.kernel = kernel


class Repeated(Effect):
    def __init__(self, counter: Var, condition: Expr | None, setup: Sequence[Tensor], ends: Sequence[Tensor]) -> None:
        super().__init__(setup, ends, frozenset().union(*[end.counters for end in ends]) - {counter})
        self.counter, self.condition = counter, condition


class Procedure(Builder):
    """A kernel whose loops are written out, for what is not a function of the index: scatters, scans, sorts.

    The statements run once for each `index` within `tasks`, perhaps at the same time. They may read any tensor.

        p = Procedure(tasks=(rows,), work=x.size)
        (row,), sums, total = p.index, p.array(x.shape, x.dtype), p.register(const(0, x.dtype))
        for i in p.loop(length):
            p.assign(total, total.value + x[row, i])
            p.store(sums[row, i], total.value)
        return p.results(sums)
    """

    def __init__(self, tasks: Shape = (), work: Size = 0) -> None:
        super().__init__()
        self._task, self._work = Var(sizes.product(tasks), "task"), work
        self._setup: list[Tensor] = []
        self.index = sizes.unflatten(self._task, tasks)

    def array(self, shape: Iterable[Size], dtype: DType) -> Array:
        """Memory that all tasks share. It starts with arbitrary contents."""
        return Array(shape, dtype)

    def copy_of(self, tensor: Tensor) -> Array:
        array = Array(tensor.shape, tensor.dtype)
        self._setup.append(array.filled_by(tensor))
        return array

    def scratch(self, shape: Iterable[Size], dtype: DType) -> Array:
        """Memory for one task alone. It starts with arbitrary contents."""
        return Array(shape, dtype, scratch=True)

    def increase(self, register: loops.Register, amount: Scalar = 1) -> None:
        self.assign(register, register.value + amount)

    def results(self, *arrays: Array) -> list[Tensor]:
        """End the procedure."""
        call = Called(Kernel(self._task, self.block, self._work), self._setup)
        return [Written(array, [call]) for array in arrays]


class Loop:
    """Repeats the computation of whatever tensors depend on `counter` or on a carried value, in native code.

    Everything else is computed once, before the loop. Shapes cannot change from trip to trip.
    """

    def __init__(self, trips: Size) -> None:
        self.counter = Var(trips, "trip")
        self._arrays: dict[Tensor, Array] = {}
        self._setup: list[Tensor] = []

    def carry(self, initial: Tensor) -> Tensor:
        """A value that starts as `initial`, and that `finish` gives its next value."""
        array = Array(initial.shape, initial.dtype)
        self._setup.append(array.filled_by(initial))
        current = Written(array, ())
        current.counters, current.declared = frozenset([self.counter]), initial.declared
        self._arrays[current] = array
        return current

    def finish(
        self, following: Sequence[Tensor], stacked: Sequence[Tensor] = (), condition: Tensor | None = None
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The last value of each carried tensor, and each of `stacked` for all trips along a new first axis.

        `following` has the next value of each carried tensor, in order and of the same shape. `condition` is a carried
        bool that ends the loop as soon as it is false, and leaves the rest of the stacks arbitrary.
        """
        # The next values are all computed before any carried one is overwritten.
        kept = {tensor: tensor.stored() for tensor in following}
        stacks = [Array(valid_shape((self.counter.extent, *tensor.shape)), tensor.dtype) for tensor in stacked]
        ends = [stack.filled_by(kept.get(tensor, tensor), self.counter) for stack, tensor in zip(stacks, stacked)]
        ends += [array.filled_by(kept[tensor]) for array, tensor in zip(self._arrays.values(), following, strict=True)]
        for end in ends:
            end.counters |= {self.counter}
        flag = None if condition is None else self._arrays[condition].buffer[0]
        loop = [Repeated(self.counter, flag, self._setup, ends)]
        return [Written(array, loop) for array in self._arrays.values()], [Written(stack, loop) for stack in stacks]
