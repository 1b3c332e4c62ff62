"""What there is to say about a model, as plain data. It is also the form of `--json`."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class Step:
    """A kernel's call, or a node that runs in Python. Times and counts cover all its calls in one run."""

    number: int
    kind: str
    nodes: list[str]
    calls: int
    seconds: float
    absorbed: list[str] = field(default_factory=list)  # nodes that it takes in, and that left no code of their own
    kernel: str | None = None  # the key of its code
    tasks: int | None = None  # that threads can share, in its largest call
    writes: list[str] = field(default_factory=list)
    readers: list[int] = field(default_factory=list)
    declined: str | None = None  # why it was not fused with them
    operations: int | None = None
    bytes: int | None = None
    bound: str | None = None  # "arithmetic" or "memory"
    floor_seconds: float | None = None

    @property
    def share_of_limit(self) -> float | None:
        return self.floor_seconds / self.seconds if self.floor_seconds and self.seconds else None


@dataclass
class Symbol:
    name: str
    value: int
    source: str


@dataclass
class Condition:
    """A guard, or with an `error` an assertion."""

    condition: str
    error: str | None = None


@dataclass
class Temporary:
    node: str
    type: str
    bytes: int
    first: int  # the steps between which it lives
    last: int


@dataclass
class Block:
    bytes: int
    temporaries: list[Temporary]


@dataclass
class Memory:
    workspace_bytes: int  # the blocks, every thread's scratch, and the frame
    scratch_bytes: int  # of one thread
    weight_bytes: int
    blocks: list[Block]


@dataclass
class Stage:
    number: int
    role: str
    symbols: list[Symbol]
    guards: list[Condition]
    memory: Memory
    steps: list[Step]


@dataclass
class Bandwidth:
    working_set_bytes: int
    bytes_per_second: float


@dataclass
class Machine:
    target: str
    threads: int
    precision: str
    operations_per_second: float
    bandwidths: list[Bandwidth]  # from the smallest working set to main memory


@dataclass
class Report:
    machine: Machine
    inputs: dict[str, str]
    runs: int
    seconds: float  # of a whole run
    stages: list[Stage]
    without_kernel: dict[str, list[str]]  # nodes, by the reason

    @property
    def steps(self) -> list[Step]:
        return [step for stage in self.stages for step in stage.steps]

    @property
    def parallel_share(self) -> float:
        """Of the steps' time, the part in kernels that have a task for every thread."""
        shared = sum(step.seconds for step in self.steps if (step.tasks or 0) >= self.machine.threads)
        return shared and shared / sum(step.seconds for step in self.steps)
