"""A compiled stage. It is plain data, and running it needs neither the compiler nor onnx.

A Program is a tree of stages. An `Entry` says how far a run has come; each `Stage` compiled for it holds under its
own guards, and names the next `Entry`. Sizes are formulas: Python expressions over the stage's symbols and `threads`.
The records are named tuples, which every start defines several times faster than it would dataclasses.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from jitort.ir.signature import ValueInfo

Formula: TypeAlias = str

ENTROPY = "\0entropy"  # An input that the runtime supplies to a stage that draws random numbers.
FUNCTIONS = "\0functions"  # Another: the address in this process of each of `Settings.custom`.
NOT_FINITE = "its output {!r} holds a NaN or an infinity"


class Alias(NamedTuple):
    """Lets an output be written into an input's own memory.

    With an axis, the input is the front of a larger array, and only what is appended along that axis may be written.
    The value named `buffer` has that array's shape. Without one, the input itself may be overwritten.
    """

    input: str
    output: str  # empty once no output may be written there any more
    axis: int | None = None

    @property
    def buffer(self) -> str:
        return f"\0buffer of {self.input}"


class Entry(NamedTuple):
    available: tuple[ValueInfo, ...]
    wanted: tuple[str, ...]
    branches: tuple[tuple[int, bool], ...] = ()  # the way that each If went, by node number
    scope: int = 0  # the graph's number: 0 for the model's own, others for the bodies of loops
    aliases: tuple[Alias, ...] = ()  # An output that is available already lies in that memory.


class Source(NamedTuple):
    """Where a symbol's value comes from: a dimension of a value, or with `element` one of its elements."""

    symbol: str
    value: str
    position: int
    element: bool = False


class Guard(NamedTuple):
    """If the condition fails, the call is wrong (given a message) or needs another stage (given none)."""

    condition: Formula
    message: str = ""
    details: Formula = "()"  # one for each {} of the message
    error: int = 1
    place: str = ""


class Result(NamedTuple):
    name: str
    dtype: str
    shape: tuple[Formula, ...]


class CompiledKernel(NamedTuple):
    """A kernel's machine code. Its formulas name its size arguments {0}, {1} and so on."""

    code: bytes  # an object file that defines the function `k<key>`
    tasks: Formula = "1"
    work: Formula = "0"
    scratch: Formula = "0"  # bytes for each thread


class Call(NamedTuple):
    """One line of the stage's script, for people: in errors and profiles."""

    line: int  # where it starts in the script
    kernel: str
    nodes: tuple[str, ...]
    errors: tuple[tuple[int, str], ...]  # the error's code and text, for each status from 1 up


class HostStep(NamedTuple):
    """A node that runs in Python, after the stage's native call."""

    operator: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    place: str
    check_finite: bool = False


class Instruction(IntEnum):
    """A stage's script is a list of integers. Operands are positions in the frame, except where they are lines."""

    STOP = 0
    CALL = 1  # function, tasks, work, how many arguments, arguments...
    TEST = 2  # counter, trips, address of a bool or -1, line after the loop
    NEXT = 3  # counter, line of the TEST


class Stage(NamedTuple):
    """One native call and the host steps after it.

    The call works on a frame of 64-bit words, in this order: the addresses of `inputs` and `results`, of `blocks`,
    of `weights` and of `kernels`, and then the values of `sizes`.
    """

    kinds: tuple[tuple[str, str], ...]  # for each available value, the type and rank that this stage is for
    pinned: tuple[tuple[str, str], ...]  # float values that it is for, as hexadecimal bytes
    sources: tuple[Source, ...]
    guards: tuple[Guard, ...]
    inputs: tuple[str, ...]
    results: tuple[Result, ...]
    blocks: tuple[Formula, ...]  # the arena's parts, in bytes
    scratch: Formula
    weights: tuple[str, ...]
    kernels: tuple[str, ...]
    sizes: tuple[Formula, ...]
    script: tuple[int, ...]
    calls: tuple[Call, ...]
    strings: tuple[str, ...] = ()  # how the stage's table of strings begins
    host_steps: tuple[HostStep, ...] = ()
    next: Entry | None = None
    aliases: tuple[Alias, ...] = ()  # those of its entry that it writes results into


class Store(Protocol):
    """Keeps kernels and weights by key. `make` is called only for what is new."""

    def reuse_kernel(self, key: str) -> CompiledKernel | None: ...

    def ensure_kernel(self, key: str, make: Callable[[], CompiledKernel]) -> CompiledKernel: ...

    def ensure_weight(self, key: str, make: Callable[[], np.ndarray]) -> None: ...


def kind_of(value: object) -> str:
    """What a stage must know of a value, beside its sizes."""
    return _tensor_kind(value.dtype, value.ndim) if isinstance(value, np.ndarray) else "other"


@cache  # numpy takes microseconds to name a type, and a decoder's every step asks for dozens.
def _tensor_kind(dtype: np.dtype, rank: int) -> str:
    return f"{dtype.name}[{rank}]"
