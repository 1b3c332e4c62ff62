"""A compiled stage. It is plain data, and running it needs neither the compiler nor onnx.

A program is a graph of stages. An `Entry` says how far a run has come; each `Stage` compiled for it holds under its own
guards, and names the next `Entry`. Stages that name the same one join there. The records are named tuples, which every
start defines several times faster than it would dataclasses.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from jitort.ir import dtypes
from jitort.ir.compiled.image import Image
from jitort.ir.compiled.signature import ValueInfo

MOST_KNOWN = 4096  # elements of a tensor that may decide sizes
NOT_FINITE = "its output {!r} holds a NaN or an infinity"
WEIGHT, ENTRY = "weight {}", "entry {}"  # what an image imports, by position in the stage's lists

# Terms, each a coefficient and then factors. A factor is a parameter's number, or an operator and two formulas.
Formula: TypeAlias = tuple[tuple[Any, ...], ...]
Operand: TypeAlias = int  # a word of the frame, or a constant: see `script.Op`


class Alias(NamedTuple):
    """Lets an output be written into an input's own memory.

    With an axis, the input is the front of a larger array, and only what is appended along that axis may be written.
    The value named `buffer` is that array. Without one, the input itself may be overwritten.
    """

    input: str
    output: str  # empty once no output may be written there any more
    axis: int | None = None

    @property
    def buffer(self) -> str:
        return f"\0buffer of {self.input}"


class Entry(NamedTuple):
    available: tuple[ValueInfo, ...]
    wanted: tuple[str, ...]  # the graph's outputs; one that an earlier stage has given is ""
    branches: tuple[tuple[int, bool], ...] = ()  # the way of each If that is not finished, by node number
    scope: int = 0  # the graph's number: 0 for the model's own, others for the bodies of loops
    aliases: tuple[Alias, ...] = ()  # An output that is available already lies in that memory.

    @property
    def arguments(self) -> tuple[str, ...]:
        """The values that a stage starts with, in order."""
        buffers = [alias.buffer for alias in self.aliases if alias.axis is not None]
        return *(info.name for info in self.available), *buffers

    @property
    def strided(self) -> frozenset[str]:
        """Those that are the front of a larger array."""
        return frozenset(name for alias in self.aliases if alias.axis is not None for name in alias[:2] if name)


class Sample(NamedTuple):
    """All that lowering may know of an argument. With no type, it is not a tensor."""

    dtype: str = ""
    shape: tuple[int, ...] = ()
    data: bytes = b""  # its first elements, up to MOST_KNOWN. Those that are left out count as zero.

    @classmethod
    def of(cls, value: object) -> Sample:
        dtype = dtypes.from_numpy(value.dtype) if isinstance(value, np.ndarray) else None
        if dtype is None or not isinstance(value, np.ndarray):
            return cls()
        return cls(dtype.name, value.shape, value.flat[:MOST_KNOWN].tobytes() if dtype is dtype.wide else b"")


class Source(NamedTuple):
    """Where a symbol's value comes from: a dimension of an argument, or with `element` one of its elements."""

    value: str
    position: int
    element: bool = False

    def __str__(self) -> str:
        return f"{'element' if self.element else 'dimension'} {self.position} of {self.value!r}"


class Assertion(NamedTuple):
    """A rule of the model that sizes may break."""

    error: int
    message: str
    details: tuple[Operand | tuple[Operand, ...], ...]  # a size or a shape for each {} of the message
    place: str


class Result(NamedTuple):
    """A tensor that kernels compute. It has `elements` if they follow from sizes, and the next stage is given it."""

    name: str
    dtype: str
    shape: tuple[Operand, ...]
    elements: tuple[Operand, ...] | None = None


class CompiledKernel(NamedTuple):
    """The parameters of its formulas are the kernel's sizes, and then the number of threads."""

    code: bytes  # an object file that defines the function `k<key>`
    tasks: Formula = ()
    work: Formula = ()
    scratch: Formula = ()  # bytes for each thread
    routines: tuple[str, ...] = ()  # that it calls. A routine is stored as a kernel that has only code.


class Call(NamedTuple):
    """A call of a kernel, for people: in errors and profiles."""

    kernel: str
    nodes: tuple[str, ...]
    errors: tuple[tuple[int, str, str | None], ...]  # each one's code, and its text before and after any number


class HostStep(NamedTuple):
    """A node that runs in Python, after the stage's kernels."""

    operator: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    place: str
    check_finite: bool = False


class Stage(NamedTuple):
    """An image with a script, and what the host needs beside it. The dicts are by line of the script."""

    key: str  # It tells the stage from the others of its entry.
    image: Image
    start: int  # of the script, within the image
    weights: tuple[str, ...]  # their keys
    entries: tuple[Entry, ...]  # that it calls or continues with
    next: Entry | None
    word_count: int
    symbols: dict[str, tuple[Source, Operand]]
    workspace: Operand  # in bytes
    scratch: Operand  # in bytes, for each thread
    results: tuple[Result, ...]
    strings: tuple[str, ...]  # how the stage's table of strings begins
    host_steps: tuple[HostStep, ...]
    calls: dict[int, Call]
    assertions: dict[int, Assertion]
    subjects: dict[int, str]  # for other instructions that may fail: a result's name, or a node
    other_ways: tuple[tuple[Source, int], ...]  # values of elements for which an If goes another way

    @property
    def script(self) -> Sequence[int]:
        """Its words, with the image's slots after them."""
        return memoryview(self.image.content)[self.start :].cast("q")


Code = TypeVar("Code", CompiledKernel, Image)


class Store(Protocol):
    """Keeps code and weights by key. `make` is called only for what is new."""

    def reuse_kernel(self, key: str) -> CompiledKernel | None: ...

    def ensure_code(self, key: str, make: Callable[[], Code]) -> Code: ...

    def ensure_weights(self, makers: Mapping[str, Callable[[], np.ndarray]]) -> None: ...
